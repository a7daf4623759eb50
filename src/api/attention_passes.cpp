// From batches to keel's layout, where sequences lie end to end, and back.

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include "api/attention_operator.hpp"
#include "api/spans.hpp"
#include "core/error.hpp"
#include "ops/autocast.hpp"
#include "ops/branch.hpp"
#include "platform/gpu.hpp"

namespace keel::operators {
namespace {

ops::Documents documents_of(const OperatorCall& call) {
  const at::Tensor& q = call.q();
  if (call.cu_seqlens) return packed_documents(*call.cu_seqlens, q.size(1));
  const int64_t keys = call.key_length().expect_int();
  if (keys == q.size(1)) return ops::Documents::plain(q.size(0), keys, q.device());
  const at::Tensor position = at::full({}, keys - q.size(1), q.options().dtype(at::kInt));
  return ops::Documents::cached(q.size(0), q.size(1), position, keys);
}

/// A call's tensors as ops/branch.hpp takes them.
struct Flattened {
  explicit Flattened(const OperatorCall& call)
      : device((call.check(), call.q().device())),
        types_as_given(ops::Autocast::off(call.q().device())),
        documents(documents_of(call)),
        q(call.q().flatten(0, 1)) {
    const ops::Tensors& x = call.inputs;
    const auto tokens = [&](size_t i) { return ops::KeyValue{x[i].flatten(0, 1), x[i + 1].flatten(0, 1)}; };
    std::optional<ops::SparseShape> sparse;
    if (call.which == Operator::window_attention) {
      branches = {{tokens(1), ops::window_band(call.shape.window)}};
    } else if (call.which == Operator::selected_attention) {
      sparse = call.shape;
      branches = {ops::selected_branch(tokens(1), call.shape)};
    } else {
      sparse = call.shape;
      const ops::KeyValue compressed = place_spans(call);
      branches = call.has_gates()
                     ? ops::sparse_branches({compressed, tokens(3), tokens(5)}, call.shape)
                     : std::vector<ops::Branch>{
                           {.keys = compressed, .band = call.shape.compressed_band(), .choose = call.shape.selected}};
    }
    for (ops::Branch& branch : branches) branch.scale = call.scale.value_or(0);
    ops::require_branches(call.name(), q, branches, sparse, documents,
                          call.reference ? ops::Backend::reference : ops::Backend::cuda);
    if (!call.has_gates()) return;
    gates = x.back().flatten(0, 1).permute({2, 0, 1});
    gates =
        gates.to(q.scalar_type() == at::kDouble ? at::kDouble : at::kFloat, false, false, at::MemoryFormat::Contiguous);
  }

  /// Key i of a document lies at row (the row of its first token) / stride + i. Padding goes to a row past the last.
  ops::KeyValue place_spans(const OperatorCall& call) {
    const ops::SparseShape& shape = call.shape;
    const int64_t count = call.inputs[1].size(1);
    if (call.cu_seqlens) {
      require_packed_spans(documents, count, shape);
      span_rows = span_starts(documents, count, shape).div(shape.stride, "floor");
    } else {
      const at::TensorOptions longs = q.options().dtype(at::kLong);
      const at::Tensor firsts =
          (at::arange(documents.batch(), longs) * documents.capacity()).div(shape.stride, "floor");
      span_rows = (firsts.unsqueeze(1) + at::arange(count, longs)).flatten();
    }
    const int64_t rows = std::max<int64_t>(documents.batch() * documents.capacity() / shape.stride, 1);
    const auto placed = [&](const at::Tensor& x) {
      return x.new_zeros({rows + 1, x.size(2), x.size(3)}).index_copy_(0, span_rows, x.flatten(0, 1)).slice(0, 0, rows);
    };
    return {placed(call.inputs[1]), placed(call.inputs[2])};
  }

  ops::Branch& selected() { return branches[branches.size() / 2]; }

  c10::DeviceGuard device;
  ops::Autocast types_as_given;
  ops::Documents documents;
  at::Tensor q;
  std::vector<ops::Branch> branches;
  at::Tensor gates;
  at::Tensor span_rows;
};

/// An operator's kernel runs with autograd shut out, and the reference takes its gradients from autograd.
c10::impl::ForceDispatchKeyGuard with_autograd() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return {keys.included_ | c10::DispatchKeySet(c10::DispatchKey::ADInplaceOrView),
          keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView};
}

}  // namespace

ops::Tensors forward_pass(const OperatorCall& call) {
  Flattened flat(call);
  const auto batched = [&](const at::Tensor& x) { return x.unflatten(0, {flat.documents.batch(), -1}).contiguous(); };
  if (call.which == Operator::choose_blocks) {
    const ops::Branch& compressed = flat.branches[0];
    return {batched(call.reference ? ops::reference_choice(flat.q, compressed.keys.k, {}, call.shape, flat.documents,
                                                           compressed.scale)
                                   : ops::kernel_choice(flat.q, compressed, {}, flat.documents, false))};
  }
  at::Tensor mixed = call.reference
                         ? ops::reference_forward(flat.q, flat.branches, flat.gates, call.shape, flat.documents)
                         : ops::kernel_forward(flat.q, flat.branches, flat.gates, flat.documents);
  // A graph cannot raise an error when it is replayed.
  if (call.cu_seqlens && gpu::is_capturing(mixed.device()))
    mixed.masked_fill_((*call.cu_seqlens != flat.documents.offsets()).any(), NAN);

  ops::Tensors results{batched(mixed)};
  if (call.keeps_blocks()) results.push_back(flat.selected().blocks.contiguous());
  if (call.has_gates()) {
    for (const ops::Branch& branch : flat.branches) results.push_back(branch.out.contiguous());
  }
  if (call.reference) return results;
  for (const ops::Branch& branch : flat.branches) results.push_back(branch.lse);
  return results;
}

ops::Tensors fake_forward_pass(const OperatorCall& call) {
  call.check();
  const at::TensorOptions options = call.q().options();
  const c10::SymIntArrayRef q = call.q().sym_sizes();
  const c10::SymInt tokens = q[0] * q[1];
  const c10::SymInt kv_heads = call.inputs[2].sym_size(2);
  const c10::SymInt value_size = call.inputs[2].sym_size(3);
  if (call.which == Operator::choose_blocks)
    return {at::empty_symint({q[0], q[1], kv_heads, call.shape.selected}, options.dtype(at::kInt))};
  ops::Tensors results{at::empty_symint({q[0], q[1], q[2], value_size}, options)};
  if (call.keeps_blocks())
    results.push_back(
        at::empty_symint({tokens, call.has_gates() ? kv_heads : q[2], call.shape.selected}, options.dtype(at::kInt)));
  if (call.has_gates()) {
    for (size_t i = 0; i < call.branches(); ++i)
      results.push_back(at::empty_symint({tokens, q[2], value_size}, options));
  }
  for (size_t i = 0; i < call.branches() && !call.reference; ++i)
    results.push_back(at::empty_symint({tokens, q[2]}, options.dtype(at::kFloat)));
  return results;
}

ops::Tensors backward_pass(const OperatorCall& call, at::TensorList results, const at::Tensor& d_out) {
  const c10::InferenceMode inference(false);
  const c10::impl::ForceDispatchKeyGuard autograd = with_autograd();
  const at::NoGradGuard no_gradients;
  std::ignore = fake_backward_pass(call, results, d_out);
  Flattened flat(call);
  const auto* next = results.begin() + 1;
  if (call.keeps_blocks()) flat.selected().blocks = *next++;
  if (call.has_gates()) {
    for (ops::Branch& branch : flat.branches) branch.out = *next++;
  } else {
    flat.branches[0].out = results[0].flatten(0, 1);
  }
  for (size_t i = 0; next != results.end(); ++i) flat.branches[i].lse = *next++;

  const at::Tensor d_mixed = d_out.flatten(0, 1);
  ops::Tensors gradients = call.reference
                               ? ops::reference_backward(flat.q, flat.branches, flat.gates, flat.documents, d_mixed)
                               : ops::kernel_backward(flat.q, flat.branches, flat.gates, flat.documents, d_mixed);
  if (call.has_gates()) {
    for (const size_t i : {1, 2})
      gradients[i] = at::constant_pad_nd(gradients[i], {0, 0, 0, 0, 0, 1}).index_select(0, flat.span_rows);
    gradients.back() = gradients.back().permute({1, 2, 0}).to(call.inputs.back().scalar_type());
  }
  for (size_t i = 0; i < gradients.size(); ++i)
    gradients[i] = gradients[i].contiguous().view(call.inputs[i].sizes()).tensor_data();
  return gradients;
}

ops::Tensors fake_backward_pass(const OperatorCall& call, at::TensorList results, const at::Tensor& d_out) {
  const auto is_like = [](const at::Tensor& x, const at::Tensor& model) {
    return x.sym_sizes() == model.sym_sizes() && x.dtype() == model.dtype() && x.device() == model.device();
  };
  const ops::Tensors expected = fake_forward_pass(call);
  require(call.which != Operator::choose_blocks && call.key_length() == call.q().sym_size(1) &&
              std::ranges::equal(results, expected, is_like) && is_like(d_out, expected[0]),
          "results and d_out are not those of a differentiable call of ", call.name(), " on these inputs");
  ops::Tensors gradients;
  for (const at::Tensor& input : call.inputs) gradients.push_back(at::empty_symint(input.sym_sizes(), input.options()));
  return gradients;
}

}  // namespace keel::operators
