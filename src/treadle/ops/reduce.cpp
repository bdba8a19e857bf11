#include <treadle/ops/reduce.hpp>

#include <cmath>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

/// The dimensions of one reduction. Results are computed with those kept as size 1, so that they broadcast.
class Over {
 public:
  Over(const char* op, const Tensor& x, const Shape& dims, bool keepdim)
      : op_(op), input_(x.shape()), kept_(x.shape()), keepdim_(keepdim) {
    for (const int64_t dim : dims) {
      const DimMask bit = 1U << x.wrap_dim(dim, op, x.dim() == 0);
      TREADLE_CHECK((mask_ & bit) == 0, "{}: dimension {} appears twice in {}", op, dim, dims);
      mask_ |= bit;
    }
    if (dims.rank() == 0) mask_ = ~0U;
    for (int dim = 0; dim < x.dim(); ++dim) {
      if (includes(dim)) count_ *= std::exchange(kept_[dim], 1);
    }
  }

  double count() const { return static_cast<double>(count_); }
  DimMask mask() const { return mask_; }
  const Shape& kept_shape() const { return kept_; }
  Tensor reduce(ReduceOp op, const Tensor& x, DType dtype, const ReduceOptions& options = {}) const {
    return reduce_elements(op, x, mask_, dtype, options);
  }

  /// Drops the kept dimensions, unless they were asked for.
  Tensor finish(const Tensor& kept) const {
    if (keepdim_) return kept;
    Shape shape;
    for (int dim = 0; dim < kept_.rank(); ++dim) {
      if (!includes(dim)) shape.push_back(kept_[dim]);
    }
    return kept.alias(shape, contiguous_strides(shape));
  }

  /// `gradient(g, saved...)` takes the gradient with its dimensions kept, and may return anything that
  /// broadcasts.
  template <class Gradient>
  Tensor record_result(const Tensor& kept, const Tensor& x, TensorRefs saved, Gradient gradient) const {
    return record(op_, finish(kept), {x}, saved, [over = *this, gradient](const Backward& b) {
      return Gradients{gradient(over, b.grad().reshape(over.kept_), b).expand(over.input_)};
    });
  }

  void expect_floating(const Tensor& x) const {
    TREADLE_CHECK(is_floating(x.dtype()), "{}: needs a floating-point tensor, not {}", op_, x.dtype());
  }

  void expect_elements(bool dims_were_given) const {
    if (count_ > 0) return;
    const std::string problem = fmt::format("{}: cannot reduce an empty dimension of {}", op_, input_);
    dims_were_given ? throw IndexError(problem) : throw Error(problem);
  }

 private:
  bool includes(int dim) const { return (mask_ >> dim & 1) != 0; }

  const char* op_;
  Shape input_;
  Shape kept_;
  bool keepdim_;
  DimMask mask_ = 0;
  int64_t count_ = 1;
};

DType sum_dtype(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::i64; }
DType wide_dtype(const Tensor& x) { return x.dtype() == DType::f64 ? DType::f64 : DType::f32; }

Tensor extreme(const char* op, ReduceOp which, const Tensor& x, const Shape& dims, bool keepdim) {
  const Over over(op, x, dims, keepdim);
  over.expect_elements(dims.rank() > 0);
  const Tensor best = over.reduce(which, x, x.dtype());
  return over.record_result(best, x, {x, best}, [](const Over& same, const Tensor& g, const Backward& b) {
    const Tensor ties = eq(b.saved(0), b.saved(1)) | isnan(b.saved(0));
    return ties * (g / same.reduce(ReduceOp::sum, ties, g.dtype() == DType::f64 ? DType::f64 : DType::f32));
  });
}

ValuesAndIndices extreme_at(const char* op, ReduceOp which, const Tensor& x, int dim, bool keepdim) {
  const Over over(op, x, {dim}, keepdim);
  over.expect_elements(true);
  const Tensor indices = Tensor::empty(over.kept_shape(), DType::i64, x.device());
  const Tensor best = over.reduce(which, x, x.dtype(), {.indices = indices});
  return {over.record_result(best, x, {indices},
                             [dim](const Over&, const Tensor& g, const Backward& b) {
                               return scatter_(Tensor::zeros(b.input_shape(0), g.dtype(), g.device()), dim,
                                               b.saved(0), g);
                             }),
          over.finish(indices)};
}

/// Many bools as i64s, if they lie that way along one of `dims`. A GPU needs wide loads to fill its bus.
Tensor eight_at_a_time(const Tensor& flags, DimMask dims) {
  if (flags.numel() < 1 << 20 || !is_dense(flags) || reinterpret_cast<uintptr_t>(flags.raw_data()) % 8 != 0)
    return {};
  const auto inner = static_cast<int>(memory_order(flags)[0]);
  Shape shape = flags.shape();
  if ((dims >> inner & 1) == 0 || shape[inner] % 8 != 0) return {};
  shape[inner] /= 8;
  Strides strides = flags.strides();
  for (int dim = 0; dim < flags.dim(); ++dim) strides[dim] = dim == inner ? 1 : strides[dim] / 8;
  return Tensor::from_memory(flags.raw_data(), shape, strides, DType::i64, flags.device(), nullptr);
}

Tensor every_or_some(const char* op, bool every, const Tensor& x, const Shape& dims, bool keepdim) {
  const Over over(op, x, dims, keepdim);
  const DType dtype = x.dtype() == DType::u8 ? DType::u8 : DType::boolean;
  if (x.numel() == 0) return over.finish(Tensor::full(over.kept_shape(), every, dtype, x.device()));
  const Tensor flags = x.dtype() == DType::boolean ? x : ne(x, 0);
  const ReduceOp extreme = every ? ReduceOp::min : ReduceOp::max;
  const Tensor words = x.device() == Device::cuda ? eight_at_a_time(flags, over.mask()) : Tensor();
  if (!words.defined()) return over.finish(over.reduce(extreme, flags, dtype));
  const Tensor word = over.reduce(extreme, words, DType::i64);
  return over.finish((every ? eq(word, 0x0101010101010101) : ne(word, 0)).to(dtype));
}

Tensor spread(const char* op, bool takes_root, const Tensor& x, const Shape& dims, double correction,
              bool keepdim) {
  const Over over(op, x, dims, keepdim);
  over.expect_floating(x);
  const double freedom = std::max(over.count() - correction, 0.0);
  const auto [center, result] = spread_of(x, over.mask(), freedom, takes_root);
  return over.record_result(result.to(x.dtype()), x, {x, center, takes_root ? result : center},
                            [=](const Over&, const Tensor& g, const Backward& b) {
                              const Tensor slope =
                                  takes_root ? where(eq(b.saved(2), 0), 0, g / b.saved(2)) : 2 * g;
                              return (b.saved(0) - b.saved(1)) * (slope / freedom);
                            });
}

Tensor running_sums(const Tensor& x, int dim) {
  Tensor out = Tensor::empty(x.shape(), x.dtype(), x.device());
  if (x.numel() == 0) return out;
  const int64_t length = x.size(dim);
  const int64_t inner = contiguous_strides(x.shape())[dim];
  kernels::ScanArgs args = {buffer_of(x), out.raw_data(), x.numel() / length / inner, length, inner, 1};
  Tensor totals;
  // On CUDA a long sum is cut into chunks, which each need the total before them.
  if (x.device() == Device::cuda) {
    kernels::ReduceArgs sums = {
        ReduceOp::sum, x.dtype(), args.outer, length, inner, 1, {args.x, {length * inner, inner, 1}}};
    args.chunks = sums.chunks = ceil_div(length, ceil_div(length, cuda::chunks_for(args)));
    if (args.chunks > 1) {
      totals = Tensor::empty({args.outer, args.chunks, inner}, x.dtype(), x.device());
      sums.out = {buffer_of(totals), {args.chunks * inner, inner, 1}};
      sums.divisor = 1;
      cuda::run(sums);
      totals = running_sums(totals, 1);
      args.chunk_totals = totals.raw_data();
    }
  }
  kernels::launch(x.device(), args);
  return out;
}

}  // namespace

Tensor sum(const Tensor& x, const Shape& dims, bool keepdim) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast) return sum(cast(x), dims, keepdim);
  const Over over("sum", x, dims, keepdim);
  return over.record_result(over.reduce(ReduceOp::sum, x, sum_dtype(x)), x, {},
                            [](const Over&, const Tensor& g, const Backward&) { return g; });
}

Tensor mean(const Tensor& x, const Shape& dims, bool keepdim) {
  const Over over("mean", x, dims, keepdim);
  over.expect_floating(x);
  return over.record_result(
      over.reduce(ReduceOp::sum, x, x.dtype(), {.divisor = over.count()}), x, {},
      [](const Over& same, const Tensor& g, const Backward&) { return g / same.count(); });
}

Tensor prod(const Tensor& x, const Shape& dims, bool keepdim) {
  if (const autograd::Caster cast(autograd::kToF32, x); cast) return prod(cast(x), dims, keepdim);
  const Over over("prod", x, dims, keepdim);
  return over.record_result(
      over.reduce(ReduceOp::prod, x, sum_dtype(x)), x, {x},
      [](const Over& same, const Tensor& g, const Backward& b) {
        // The product of the others: of the non-zero ones, unless another is zero.
        const Tensor is_zero = eq(b.saved(0), 0);
        const Tensor factors = where(is_zero, 1, b.saved(0));
        const Tensor others = same.reduce(ReduceOp::prod, factors, wide_dtype(g)) / factors;
        return g * where(eq(same.reduce(ReduceOp::sum, is_zero, DType::i64), is_zero), others, 0);
      });
}

Tensor logsumexp(const Tensor& x, const Shape& dims, bool keepdim) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast) return logsumexp(cast(x), dims, keepdim);
  if (!is_floating(x.dtype())) return logsumexp(x.to(DType::f32), dims, keepdim);
  const Over over("logsumexp", x, dims, keepdim);
  const Tensor largest = over.reduce(ReduceOp::max, x, wide_dtype(x));
  masked_fill_(largest, isinf(largest), 0);
  const Tensor result = add_(log_(over.reduce(ReduceOp::sum_exp_gaps, x, wide_dtype(x), {largest})), largest);
  return over.record_result(
      result.to(x.dtype()), x, {x, result},
      [](const Over&, const Tensor& g, const Backward& b) { return mul_(exp_(b.saved(0) - b.saved(1)), g); });
}

Tensor all(const Tensor& x, const Shape& dims, bool keepdim) {
  return every_or_some("all", true, x, dims, keepdim);
}
Tensor any(const Tensor& x, const Shape& dims, bool keepdim) {
  return every_or_some("any", false, x, dims, keepdim);
}

Tensor var(const Tensor& x, const Shape& dims, double correction, bool keepdim) {
  return spread("var", false, x, dims, correction, keepdim);
}
Tensor stddev(const Tensor& x, const Shape& dims, double correction, bool keepdim) {
  return spread("std", true, x, dims, correction, keepdim);
}

Tensor norm(const Tensor& x, double p, const Shape& dims, bool keepdim) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast) return norm(cast(x), p, dims, keepdim);
  const Over over("norm", x, dims, keepdim);
  over.expect_floating(x);
  if (std::isinf(p)) return p > 0 ? amax(abs(x), dims, keepdim) : amin(abs(x), dims, keepdim);
  const DType wide = wide_dtype(x);
  const Tensor result =
      p == 0   ? over.reduce(ReduceOp::sum, ne(x, 0), wide)
      : p == 1 ? over.reduce(ReduceOp::sum_absolute_gaps, x, wide)
      : p == 2 ? over.reduce(ReduceOp::sum_squared_gaps, x, wide, {.takes_root = true})
               : pow_(over.reduce(ReduceOp::sum, pow_(abs(x.detach().to(wide)), p), wide), 1 / p);
  return over.record_result(
      result.to(x.dtype()), x, {x, result}, [p](const Over&, const Tensor& g, const Backward& b) {
        const Tensor input = b.saved(0);
        if (p == 0) return zeros_like(g);
        if (p == 1) return sign(input) * g;
        const Tensor scale = where(eq(b.saved(1), 0), 0, g / pow(b.saved(1), p - 1));
        return p == 2
                   ? input * scale
                   : where(eq(input, 0), 0, sign(input) * pow(abs(input.to(scale.dtype())), p - 1) * scale);
      });
}

Tensor amax(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme("amax", ReduceOp::max, x, dims, keepdim);
}
Tensor amin(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme("amin", ReduceOp::min, x, dims, keepdim);
}
ValuesAndIndices max(const Tensor& x, int dim, bool keepdim) {
  return extreme_at("max", ReduceOp::argmax, x, dim, keepdim);
}
ValuesAndIndices min(const Tensor& x, int dim, bool keepdim) {
  return extreme_at("min", ReduceOp::argmin, x, dim, keepdim);
}

Tensor argmax(const Tensor& x, int dim, bool keepdim) {
  const NoGrad no_grad;
  return extreme_at("argmax", ReduceOp::argmax, x, dim, keepdim).indices;
}

Tensor argmin(const Tensor& x, int dim, bool keepdim) {
  const NoGrad no_grad;
  return extreme_at("argmin", ReduceOp::argmin, x, dim, keepdim).indices;
}

Tensor cumsum(const Tensor& x, int dim) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast) return cumsum(cast(x), dim);
  dim = x.wrap_dim(dim, "cumsum", x.dim() == 0);
  if (x.dim() == 0) return sum(x);
  const Tensor out = running_sums(dense_as(x, kernels::compute_dtype(x.dtype())), dim).to(sum_dtype(x));
  return record("cumsum", out, {x}, {}, [dim](const Backward& b) {
    return Gradients{flip(cumsum(flip(b.grad(), {dim}), dim), {dim})};
  });
}

}  // namespace treadle
