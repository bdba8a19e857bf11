// Attention without a cache, and its gradient. A task is one head of one document. It takes the queries a
// strip at a time, so it holds the scores of that strip alone, and the gradient computes them again.
#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/document_attention.cpp"
#include <hwy/foreach_target.h>

#include <treadle/kernels/cpu/functions-inl.hpp>
#include <treadle/kernels/cpu/panels-inl.hpp>
#include <treadle/kernels/cpu/tiles.hpp>
#include <treadle/kernels/training.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using kernels::DocumentAttentionArgs;
using kernels::DocumentAttentionGradientArgs;

constexpr int64_t kStripRows = 48;  // whole tiles and whole panels

/// Row-major floats, whose rows are padded to whole panels.
struct Sheet {
  float* row(int64_t index) const { return data + index * stride; }
  Sheet from(int64_t top, int64_t left) const { return {row(top) + left, stride}; }

  float* data;
  int64_t stride;
};

/// Cuts sheets from a worker's share of the workspace; without one, it only counts.
struct Sheets {
  Sheet take(int64_t rows, int64_t columns) {
    // An odd number of cache lines, so that a column does not crowd into one set.
    const Sheet sheet = {start == nullptr ? nullptr : start + used,
                         (ceil_div(columns, kPanelRows) | 1) * kPanelRows};
    used += rows * sheet.stride;
    if (start != nullptr) std::fill_n(sheet.data, rows * sheet.stride, 0.0F);
    return sheet;
  }

  float* start;
  int64_t used = 0;
};

/// The micro-kernel's view of a Sheet as its right operand.
struct SheetColumns : SingleColumns<float> {
  static HWY_INLINE void prefetch(const float* /*lanes*/) {}
  HWY_INLINE int64_t offset_of(int64_t step) const { return step * stride; }

  int64_t stride;
};

struct Sizes {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// out += a b.
void add_product(Sheet out, Sheet a, Sheet b, Sizes sizes) {
  constexpr int64_t kColumns = 64;  // of b, which stay in L1 while the rows of a pass by
  for (int64_t left = 0; left < sizes.columns; left += kColumns) {
    multiply_panels<SheetColumns>({a.data,
                                   a.stride,
                                   b.data + left,
                                   kPanelRows,
                                   sizes.depth,
                                   out.data + left,
                                   out.stride,
                                   out.data + left,
                                   out.stride,
                                   {{}, b.stride}},
                                  sizes.rows, ceil_div(std::min(kColumns, sizes.columns - left), kPanelRows));
  }
}

void set_product(Sheet out, Sheet a, Sheet b, Sizes sizes) {
  for (int64_t r = 0; r < sizes.rows; ++r) std::fill_n(out.row(r), round_up(sizes.columns, kPanelRows), 0.0F);
  add_product(out, a, b, sizes);
}

void transpose(Sheet to, Sheet from, int64_t rows, int64_t columns) {
  transpose_words(from.data, from.stride, to.data, to.stride, rows, columns);
}

/// Some queries, and the keys that any of them sees.
struct Strip {
  int64_t top;
  int64_t rows;
  int64_t first_key;
  int64_t keys;
};

class HeadTask {
 public:
  HeadTask(const DocumentAttentionArgs& args, int64_t first_row, int64_t length, int64_t head, Sheets& sheets)
      : args_(args),
        first_row_(first_row),
        length_(length),
        size_(args.head_size),
        head_(head),
        sheets_(sheets),
        tokens_(sheets.take(length, size_)),
        keys_across_(sheets.take(size_, length)),
        queries_(sheets.take(kStripRows, size_)),
        results_(sheets.take(kStripRows, size_)),
        weights_(sheets.take(kStripRows, length)),
        slopes_(args.soft_cap != 0 ? sheets.take(kStripRows, length) : Sheet{}) {}

  /// Those that only the gradient needs.
  struct GradientSheets {
    GradientSheets(Sheets& sheets, int64_t length, int64_t size)
        : values_across(sheets.take(size, length)),
          of_keys_across(sheets.take(size, length)),
          of_values_across(sheets.take(size, length)),
          of_scores(sheets.take(kStripRows, length)),
          strip_across(sheets.take(size, kStripRows)) {}

    Sheet values_across, of_keys_across, of_values_across, of_scores, strip_across;
  };

  void attend() const {
    read_across(keys_across_, args_.k);
    read(tokens_, args_.v, kv_head(), 0, length_);
    for (int64_t top = 0; top < length_; top += kStripRows) {
      const Strip strip = weigh(top);
      set_product(results_, weights_, tokens_.from(strip.first_key, 0), {strip.rows, strip.keys, size_});
      write(args_.out, strip);
    }
  }

  void differentiate(const DocumentAttentionGradientArgs& gradient) const {
    const GradientSheets own(sheets_, length_, size_);
    read_across(own.values_across, args_.v);
    read_across(keys_across_, args_.k);  // which leaves the keys in tokens_
    for (int64_t top = 0; top < length_; top += kStripRows) {
      const Strip strip = weigh(top);
      const auto add_to_keys = [&](Sheet sums, Sheet of_strip, Sheet factors) HWY_ATTR {
        transpose(own.strip_across, of_strip, strip.rows, size_);
        add_product(sums.from(0, strip.first_key), own.strip_across, factors,
                    {size_, strip.rows, strip.keys});
      };
      read(results_, args_.out, head_, top, strip.rows);
      add_to_keys(own.of_values_across, results_, weights_);
      set_product(own.of_scores, results_, own.values_across.from(0, strip.first_key),
                  {strip.rows, size_, strip.keys});
      for (int64_t r = 0; r < strip.rows; ++r) pass_through_softmax(own.of_scores.row(r), r, strip.keys);
      add_to_keys(own.of_keys_across, queries_, own.of_scores);
      set_product(results_, own.of_scores, tokens_.from(strip.first_key, 0), {strip.rows, strip.keys, size_});
      write(gradient.of_q, strip);
    }
    const Sheet out = Sheet{gradient.of_kv, size_ * 2 * args_.heads}.from(first_row_, head_ * size_);
    transpose(out, own.of_keys_across, size_, length_);
    transpose(out.from(0, args_.heads * size_), own.of_values_across, size_, length_);
  }

 private:
  int64_t kv_head() const { return head_ / (args_.heads / args_.kv_heads); }
  int64_t oldest_visible(int64_t query) const { return std::max<int64_t>(query - args_.window + 1, 0); }

  template <class T>
  T* place(kernels::HeadRows array, int64_t head, int64_t token) const {
    return static_cast<T*>(array.data) + (first_row_ + token) * array.stride + head * size_;
  }

  void read(Sheet to, kernels::HeadRows from, int64_t head, int64_t top, int64_t rows) const {
    kernels::visit_training_dtype(args_.dtype, [&]<class T>(T) HWY_ATTR {
      for (int64_t r = 0; r < rows; ++r) convert(place<T>(from, head, top + r), to.row(r), size_);
    });
  }

  void read_across(Sheet to, kernels::HeadRows from) const {
    read(tokens_, from, kv_head(), 0, length_);
    transpose(to, tokens_, length_, size_);
  }

  void write(kernels::HeadRows to, Strip strip) const {
    kernels::visit_training_dtype(args_.dtype, [&]<class T>(T) HWY_ATTR {
      for (int64_t r = 0; r < strip.rows; ++r)
        convert(results_.row(r), place<T>(to, head_, strip.top + r), size_);
    });
  }

  /// Fills queries_ and weights_ for the strip that starts at `top`.
  Strip weigh(int64_t top) const {
    const int64_t rows = std::min(kStripRows, length_ - top);
    const int64_t first_key = oldest_visible(top) / kPanelRows * kPanelRows;
    const Strip strip = {top, rows, first_key, top + rows - first_key};
    read(queries_, args_.q, head_, top, rows);
    set_product(weights_, queries_, keys_across_.from(0, first_key), {rows, size_, strip.keys});
    for (int64_t r = 0; r < rows; ++r)
      softmax(r, oldest_visible(top + r) - first_key, top + r + 1 - first_key, strip.keys);
    return strip;
  }

  /// Turns the scores from `begin` to `end` into weights, and the rest of the row into zeros.
  void softmax(int64_t r, int64_t begin, int64_t end, int64_t keys) const {
    float* row = weights_.row(r);
    const Floats scale = splat(args_.scale), cap = splat(args_.soft_cap);
    const int64_t first = begin / kLanes * kLanes, last = round_up(end, kLanes);
    const auto is_visible = [&](int64_t i) HWY_ATTR {
      return hn::AndNot(hn::FirstN(kFloats, std::max<int64_t>(begin - i, 0)),
                        hn::FirstN(kFloats, std::min(end - i, kLanes)));
    };
    Vector maxima = splat(-HUGE_VALF);
    for (int64_t i = first; i < last; i += kLanes) {
      Floats score = scale * load(row + i);
      if (slopes_.data != nullptr) {
        const Floats bent = tanh(score / cap);
        store((Floats(1) - bent * bent).vector, slopes_.row(r) + i);
        score = cap * bent;
      }
      store(score.vector, row + i);
      maxima = hn::Max(maxima, hn::IfThenElse(is_visible(i), score.vector, maxima));
    }
    const Floats largest = hn::MaxOfLanes(kFloats, maxima);
    Floats sums(0.0);
    for (int64_t i = first; i < last; i += kLanes) {
      // Weights that are too small to count would make subnormal products, which are slow.
      const Floats gap = load(row + i) - largest;
      const Mask counts = hn::AndNot(gap < Floats(-40), is_visible(i));
      const Floats weight = select(counts, exp(select(counts, gap, Floats(0.0))), Floats(0.0));
      sums = sums + weight;
      store(weight.vector, row + i);
    }
    const Floats share = Floats(1) / hn::SumOfLanes(kFloats, sums.vector);
    for (int64_t i = first; i < last; i += kLanes) store((share * load(row + i)).vector, row + i);
    std::fill(row, row + first, 0.0F);
    std::fill(row + last, row + round_up(keys, kPanelRows), 0.0F);
  }

  /// Turns the gradients of a row's weights into those of its unscaled scores.
  void pass_through_softmax(float* grads, int64_t r, int64_t keys) const {
    const float* weights = weights_.row(r);
    Vector sums = splat(0);
    for (int64_t i = 0; i < keys; i += kLanes) sums = hn::MulAdd(load(weights + i), load(grads + i), sums);
    const Floats mean = hn::SumOfLanes(kFloats, sums), scale = splat(args_.scale);
    for (int64_t i = 0; i < keys; i += kLanes) {
      const Floats grad = (load(grads + i) - mean) * load(weights + i) * scale;
      store((slopes_.data != nullptr ? grad * load(slopes_.row(r) + i) : grad).vector, grads + i);
    }
  }

  const DocumentAttentionArgs& args_;
  int64_t first_row_, length_, size_, head_;
  Sheets& sheets_;
  Sheet tokens_;  // the document's keys or values
  Sheet keys_across_, queries_, results_, weights_;
  Sheet slopes_;  // of the soft cap, if there is one
};

int64_t worker_floats(const DocumentAttentionArgs& args) {
  Sheets counted = {nullptr};
  const HeadTask task(args, 0, args.longest, 0, counted);
  const HeadTask::GradientSheets more(counted, args.longest, args.head_size);
  return counted.used;
}

/// Attends, or differentiates if `gradient` is given.
void run_heads(const DocumentAttentionArgs& args, const DocumentAttentionGradientArgs* gradient) {
  const int64_t floats = worker_floats(args);
  share_out(int64_t{args.documents} * args.heads, thread_count(), [&](int64_t item, int64_t worker) HWY_ATTR {
    const int32_t* start = args.starts + item / args.heads;
    Sheets sheets = {args.workspace + worker * floats};
    const HeadTask task(args, start[0], start[1] - start[0], item % args.heads, sheets);
    gradient != nullptr ? task.differentiate(*gradient) : task.attend();
  });
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(worker_floats);
int64_t workspace_size(const kernels::DocumentAttentionArgs& args) {
  return thread_count() * HWY_DYNAMIC_DISPATCH(worker_floats)(args);
}

HWY_EXPORT(run_heads);
void run(const kernels::DocumentAttentionArgs& args) { HWY_DYNAMIC_DISPATCH(run_heads)(args, nullptr); }
void run(const kernels::DocumentAttentionGradientArgs& args) {
  HWY_DYNAMIC_DISPATCH(run_heads)(args.forward, &args);
}

}  // namespace treadle::cpu
#endif
