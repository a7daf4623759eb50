#include "api/attention_operator.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "api/spans.hpp"
#include "core/error.hpp"
#include "ops/autograd.hpp"
#include "ops/branch.hpp"

namespace keel::operators {
namespace {

constexpr int64_t kLargestBlock = 1 << 20;

void require_like_queries(const std::string& name, const at::Tensor& x, const at::Tensor& q) {
  require(x.device() == q.device(), name, ": expected a tensor on ", q.device(), " like q, found one on ", x.device());
  require(x.scalar_type() == q.scalar_type(), name, ": expected ", q.scalar_type(), " like q, found ", x.scalar_type());
  require(x.dim() == 4, name, ": expected [batch, length, kv heads, size], found ", x.sym_sizes());
}

void check_keys(const OperatorCall& call) {
  const at::Tensor& q = call.q();
  const bool is_sparse = call.has_spans();
  const auto name_of = [&](size_t input) {
    return concat(input % 2 == 1 ? "k" : "v", is_sparse ? concat("_", ops::kBranchNames.at((input - 1) / 2)) : "");
  };
  for (size_t i = 1; i <= 2 * call.branches(); ++i) require_like_queries(name_of(i), call.inputs[i], q);
  const c10::SymInt kv_heads = call.inputs[1].sym_size(2);
  const c10::SymInt value_size = call.inputs[2].sym_size(3);
  require(kv_heads > 0 && q.sym_size(2) % kv_heads == 0, name_of(1), ": expected a number of heads that divides the ",
          q.sym_size(2), " of q, found ", call.inputs[1].sym_sizes());
  require(value_size > 0, name_of(2), ": expected heads of a size above 0, found ", call.inputs[2].sym_sizes());

  const c10::SymInt length = call.key_length();
  for (size_t i = 1; i <= 2 * call.branches(); ++i) {
    const bool is_compressed = is_sparse && i <= 2;
    // How many spans packed documents have depends on the values of cu_seqlens, which the forward pass reads.
    const c10::SymInt rows = !is_compressed    ? length
                             : call.cu_seqlens ? call.inputs[1].sym_size(1)
                                               : span_count(length, call.shape);
    const std::vector<c10::SymInt> expected{q.sym_size(0), rows, kv_heads, i % 2 == 1 ? q.sym_size(3) : value_size};
    require(call.inputs[i].sym_sizes() == c10::SymIntArrayRef(expected), name_of(i),
            is_compressed ? " in the compressed branch" : "", ": expected keys and values [", q.sym_size(0), ", ", rows,
            ", ", kv_heads, ", size], of which this is ", c10::SymIntArrayRef(expected), "; found ",
            call.inputs[i].sym_sizes());
  }
}

/// As autocast treats the arguments of scaled_dot_product_attention. The gates keep their precision.
void autocast(OperatorCall& call) {
  const c10::DeviceType device = call.q().device().type();
  if ((device != c10::kCPU && device != c10::kCUDA) || !at::autocast::is_autocast_enabled(device)) return;
  for (size_t i = 0; i <= 2 * call.branches(); ++i)
    call.inputs[i] = at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), call.inputs[i], device);
}

bool runs_on_kernels(const at::Tensor& q) {
  return q.element_size() == 2 && (q.is_cuda() || (q.is_cpu() && kernels::architectures() == "emulated"));
}

/// Gradients that can be differentiated again, which the backward pass's cannot.
ops::Tensors gradients_with_graph(OperatorCall call, const at::Tensor& d_out) {
  for (at::Tensor& input : call.inputs) input = input.alias();  // One tensor may be passed as several arguments.
  return ops::gradients({forward_pass(call)[0]}, call.inputs, {d_out}, true);
}

at::Tensor differentiable_attention(const OperatorCall& call) {
  const auto forward = [&](ops::Tensors& saved) {
    const ops::Tensors results = dispatch_forward(call);
    saved = call.inputs;
    saved.insert(saved.end(), results.begin(), results.end());
    saved.push_back(call.cu_seqlens.value_or(at::Tensor()));
    return ops::Tensors{results[0]};
  };
  const OperatorCall settings{call.which, {}, call.shape, std::nullopt, call.scale, call.reference};
  const auto backward = [settings, count = call.inputs.size()](const ops::Tensors& saved, const ops::Tensors& d) {
    if (!d[0].defined()) return ops::Tensors(count);
    OperatorCall restored = settings;
    restored.inputs = at::TensorList(saved).slice(0, count).vec();
    if (saved.back().defined()) restored.cu_seqlens = saved.back();
    if (at::GradMode::is_enabled() && restored.reference && restored.q().sym_size(1) <= ops::kSlabQueries)
      return gradients_with_graph(restored, d[0]);
    return dispatch_backward(restored, at::TensorList(saved).slice(count, saved.size() - count - 1), d[0]);
  };
  return ops::differentiable(call.inputs, forward, backward)[0];
}

}  // namespace

const char* OperatorCall::name() const {
  return std::array{"window_attention", "sparse_attention", "choose_blocks", "selected_attention"}.at(
      static_cast<size_t>(which));
}

c10::SymInt OperatorCall::key_length() const {
  if (which == Operator::choose_blocks || cu_seqlens) return q().sym_size(1);
  const c10::SymInt keys = inputs[has_gates() ? 3 : 1].sym_size(1);
  return keys > q().sym_size(1) ? keys : q().sym_size(1);
}

void OperatorCall::check() const {
  require(inputs.size() == (has_gates() ? 8 : 3), name(), " does not take ", inputs.size(), " tensors");
  require_heads("q", q());
  require(q().sym_numel() > 0, "q: expected no empty dimension, found ", q().sym_sizes());
  require(shape.window > 0, "window must be at least 1, found ", shape.window);
  require(!scale || (static_cast<float>(*scale) > 0 && std::isfinite(static_cast<float>(*scale))),
          "scale: expected a finite number above 0, found ", scale.value_or(0));
  if (which != Operator::window_attention) {
    require_span_sizes(shape);
    require(shape.block >= shape.stride && shape.block <= kLargestBlock && shape.span % shape.stride == 0 &&
                shape.block % shape.stride == 0,
            "expected a stride that divides span and block, and a block of up to ", kLargestBlock,
            "; found stride=", shape.stride, ", span=", shape.span, " and block=", shape.block);
    require(shape.selected >= 3 && shape.selected <= kLargestBlock, "selected: expected at least 3 selected blocks",
            " and at most ", kLargestBlock, ", found ", shape.selected);
  }
  if (cu_seqlens) require_cu_seqlens(*cu_seqlens, q());
  check_keys(*this);
  if (!has_gates()) return;
  const at::Tensor& gates = inputs.back();
  const std::vector<c10::SymInt> expected{q().sym_size(0), q().sym_size(1), q().sym_size(2), 3};
  require(
      gates.sym_sizes() == c10::SymIntArrayRef(expected) && gates.is_floating_point() && gates.device() == q().device(),
      "gates: expected gates ", c10::SymIntArrayRef(expected), " of a floating-point type on ", q().device(),
      ", found ", gates.scalar_type(), " ", gates.sym_sizes(), " on ", gates.device());
}

at::Tensor attention(OperatorCall call) {
  autocast(call);
  call.check();
  call.reference = call.reference || !runs_on_kernels(call.q());
  if (call.which == Operator::choose_blocks || !at::GradMode::is_enabled() ||
      std::ranges::none_of(call.inputs, [](const at::Tensor& x) { return x.requires_grad(); })) {
    const at::NoGradGuard no_gradients;
    return dispatch_forward(call)[0];
  }
  if (call.key_length() == call.q().sym_size(1)) return differentiable_attention(call);

  // The backward pass needs a query for every key. Those that are added here get no gradient, and so give none.
  const c10::SymInt missing = call.key_length() - call.q().sym_size(1);
  const auto pad = [&](at::Tensor& x) { x = at::constant_pad_nd_symint(x, {0, 0, 0, 0, missing, 0}); };
  pad(call.inputs.front());
  if (call.has_gates()) pad(call.inputs.back());
  return differentiable_attention(call).slice_symint(1, missing).clone(at::MemoryFormat::Contiguous);
}

}  // namespace keel::operators
