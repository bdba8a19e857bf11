// The backward pass: a loop over nodes from the highest number down, by which time each has all of its
// gradient.
#include <treadle/autograd/backward.hpp>

#include <algorithm>
#include <set>
#include <utility>

#include <treadle/autograd/autocast.hpp>
#include <treadle/autograd/graph.hpp>
#include <treadle/autograd/partial_sum.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/host_hooks.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle::autograd {
namespace {

/// Takes `tensor`'s memory if nothing else can see it, so that it may be changed in place.
bool take_exclusively(Tensor& tensor) {
  if (tensor.impl().base || tensor.impl().history || tensor.handle().use_count() > 1)
    tensor = tensor.detach();
  const auto& storage = tensor.impl().storage;
  return storage.use_count() == 1 && storage->owned_bytes() == tensor.nbytes() && is_dense(tensor);
}

void add_into(Tensor& total, Tensor part) {
  if (!total.defined()) {
    total = std::move(part);
    return;
  }
  const Tensor out = take_exclusively(total)  ? total
                     : take_exclusively(part) ? part
                                              : Tensor::empty(total.shape(), total.dtype(), total.device());
  map_elements(MapOp::add, out, out.dtype(), {total, part});
  total = out;
}

void keep_gradient(const Tensor& keeper, Tensor grad) {
  Tensor& kept = keeper.impl().history->grad;
  if (kept.defined()) {
    TREADLE_CHECK(kept.shape() == grad.shape() && kept.device() == grad.device(),
                  "backward: a grad of {} on {} is left from before its tensor's data changed; clear it",
                  kept.shape(), kept.device());
    if (may_overlap(kept, grad)) grad = copy_of(grad, grad.dtype(), grad.device());
    map_elements(MapOp::add, kept, kept.dtype(), {kept, grad});
    return kept.impl().storage->note_write();
  }
  // Laid out like its tensor, so that an optimiser can walk both as flat arrays.
  const bool is_laid_out =
      keeper.is_contiguous() ? grad.is_contiguous() : grad.strides() == dense_strides_like(keeper);
  if (is_laid_out && take_exclusively(grad)) {
    kept = std::move(grad);
    return;
  }
  kept = Tensor::empty_strided(grad.shape(), dense_strides_like(keeper), grad.dtype(), grad.device());
  copy_elements(kept, grad);
}

/// Gives a gradient the shape, dtype and device of the output that it is for.
Tensor fit(const std::string& op, Tensor grad, const Node::Output& output) {
  if (grad.shape() != output.shape) {
    const int added = grad.dim() - output.shape.rank();
    bool fits = added >= 0;
    for (int dim = 0; fits && dim < output.shape.rank(); ++dim)
      fits = output.shape[dim] == 1 || output.shape[dim] == grad.shape()[dim + added];
    TREADLE_CHECK(fits, "{} gave a gradient of shape {} for an input of shape {}", op, grad.shape(),
                  output.shape);
    grad = sum_to(grad, output.shape);
  }
  return grad.dtype() == output.dtype && grad.device() == output.device
             ? grad
             : copy_of(grad, output.dtype, output.device);
}

class Pass {
 public:
  /// The innermost one that is running on this thread.
  static inline thread_local Pass* current = nullptr;

  Pass(std::span<const Tensor> roots, std::span<const Tensor> gradients) {
    TREADLE_CHECK(gradients.empty() || gradients.size() == roots.size(),
                  "backward: {} gradients were given for {} tensors", gradients.size(), roots.size());
    for (size_t i = 0; i < roots.size(); ++i) {
      const Tensor& root = roots[i];
      TREADLE_CHECK(root.requires_grad(), "backward: the tensor does not require grad and has no grad_fn");
      const bool is_given = !gradients.empty() && gradients[i].defined();
      TREADLE_CHECK(is_given || root.numel() == 1,
                    "backward: a gradient can be implied only for scalar outputs, not for {}", root.shape());
      const Tensor grad = is_given ? gradients[i] : Tensor::ones(root.shape(), root.dtype(), root.device());
      TREADLE_CHECK(grad.shape() == root.shape(), "backward: the gradient has shape {}, but the tensor {}",
                    grad.shape(), root.shape());
      send("backward", edge_of(root), grad);
    }
  }

  /// Restricts the pass to what these edges need, and collects their gradients in place of any grad().
  void capture(std::vector<Edge> edges) {
    wanted_ = std::move(edges);
    captured_.resize(wanted_.size());
    std::map<uint64_t, const Node*> reachable;
    std::vector<const Node*> stack;
    stack.reserve(pending_.size());
    for (const auto& entry : pending_) stack.push_back(entry.second.node.get());
    while (!stack.empty()) {
      const Node* node = stack.back();
      stack.pop_back();
      if (node == nullptr || !reachable.emplace(node->number, node).second) continue;
      for (const Edge& input : node->inputs) stack.push_back(input.node.get());
    }
    std::set<const Node*> useful;
    for (const Edge& edge : wanted_) useful.insert(edge.node.get());
    for (const auto& [number, node] : reachable) {
      if (std::ranges::none_of(node->inputs,
                               [&](const Edge& input) { return useful.contains(input.node.get()); }))
        continue;
      useful.insert(node);
      to_run_.insert(node);
    }
  }

  Tensor take_partial_sum(size_t input) {
    const Edge& edge = running_->inputs.at(input);
    const auto found = edge.node ? pending_.find(edge.node->number) : pending_.end();
    return found == pending_.end() ? Tensor() : std::exchange(found->second.grads[edge.output], {});
  }

  std::vector<Tensor> run(bool retain_graph) {
    struct Restore {
      ~Restore() { current = outer; }
      Pass* outer;
    } const restore = {std::exchange(current, this)};
    while (!pending_.empty()) {
      if (host_hooks.check_interrupt != nullptr) host_hooks.check_interrupt();
      auto [node, grads] = std::move(pending_.extract(pending_.begin()).mapped());
      for (size_t i = 0; i < grads.size(); ++i) {
        if (grads[i].defined()) deliver(*node, i, grads[i]);
      }
      if (!node->function || (!wanted_.empty() && !to_run_.contains(node.get()))) continue;
      differentiate(*node, std::move(grads));
      if (!retain_graph) node->release_saved();
    }
    return std::move(captured_);
  }

 private:
  struct Pending {
    std::shared_ptr<Node> node;
    std::vector<Tensor> grads;
  };

  void send(const std::string& op, const Edge& edge, Tensor grad) {
    Pending& entry = pending_[edge.node->number];
    if (!entry.node) entry = {edge.node, std::vector<Tensor>(edge.node->outputs.size())};
    add_into(entry.grads[edge.output], fit(op, std::move(grad), edge.node->outputs[edge.output]));
  }

  /// Passes an output's finished gradient through its hooks, and on to whoever keeps it.
  void deliver(const Node& node, size_t index, Tensor& grad) {
    const Node::Output& output = node.outputs[index];
    for (const auto& [key, hook] :
         output.hooks ? *output.hooks : Hooks()) {  // a copy, since a hook may remove itself
      const Tensor replacement = hook(grad);
      if (!replacement.defined()) continue;
      TREADLE_CHECK(replacement.shape() == output.shape, "a hook changed a gradient's shape from {} to {}",
                    output.shape, replacement.shape());
      grad = fit("a hook", replacement, output);
    }
    for (size_t i = 0; i < wanted_.size(); ++i) {
      if (wanted_[i].node.get() == &node && wanted_[i].output == index)
        captured_[i] = copy_of(grad, grad.dtype(), grad.device());
    }
    if (const auto keeper = output.keeper.lock(); keeper && wanted_.empty()) {
      keep_gradient(Tensor(keeper), node.function ? grad : std::move(grad));
    }
  }

  void differentiate(const Node& node, std::vector<Tensor> grads) {
    for (size_t i = 0; i < grads.size(); ++i) {
      const Node::Output& output = node.outputs[i];
      if (!grads[i].defined()) grads[i] = Tensor::zeros(output.shape, output.dtype, output.device);
    }
    if (observer) observer(node.name, grads);
    running_ = &node;
    Gradients results = node.function(Backward(node, grads));
    TREADLE_CHECK(results.size() >= node.inputs.size(), "{} gave {} gradients for {} inputs", node.name,
                  results.size(), node.inputs.size());
    grads.clear();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i].node || !results[i].defined()) continue;
      TREADLE_CHECK(!looks_for_nan_ || !holds_nan(results[i]), "the gradient of {} made NaN for its input {}",
                    node.name, i);
      send(node.name, node.inputs[i], std::move(results[i]));
    }
  }

  const bool looks_for_nan_ = anomaly_enabled;
  const Switch blame_whole_gradients_{anomaly_enabled, false};  // not the ops that they are made of
  const NoGrad no_grad_;
  const Autocast exact_on_cpu_{Device::cpu, {}};  // each gradient keeps the dtypes that its op ran in
  const Autocast exact_on_cuda_{Device::cuda, {}};
  std::map<uint64_t, Pending, std::greater<>> pending_;
  std::vector<Edge> wanted_;
  std::vector<Tensor> captured_;
  std::set<const Node*> to_run_;
  const Node* running_ = nullptr;
};

}  // namespace

Tensor take_partial_sum(size_t input) {
  TREADLE_CHECK(Pass::current != nullptr, "take_partial_sum: no backward pass is running");
  return Pass::current->take_partial_sum(input);
}

void backward(std::span<const Tensor> roots, std::span<const Tensor> gradients, bool retain_graph) {
  Pass(roots, gradients).run(retain_graph);
}

std::vector<Tensor> grad(std::span<const Tensor> roots, std::span<const Tensor> inputs,
                         std::span<const Tensor> gradients, bool retain_graph, bool allow_unused) {
  TREADLE_CHECK(!inputs.empty(), "grad: no inputs were given");
  std::vector<Edge> edges;
  for (const Tensor& input : inputs) {
    TREADLE_CHECK(input.requires_grad(), "grad: input {} does not require grad", edges.size());
    edges.push_back(edge_of(input));
  }
  Pass pass(roots, gradients);
  pass.capture(std::move(edges));
  std::vector<Tensor> grads = pass.run(retain_graph);
  for (size_t i = 0; i < grads.size(); ++i) {
    TREADLE_CHECK(allow_unused || grads[i].defined(),
                  "grad: input {} was not used in the graph; pass allow_unused if that is expected", i);
  }
  return grads;
}

}  // namespace treadle::autograd

void treadle::Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  autograd::backward({this, 1}, {&gradient, 1}, retain_graph);
}
