#include "ops/short_attention.hpp"

#include <ATen/ATen.h>

#include "kernels/attention/short.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/columns.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {

bool is_short(const at::Tensor& q, const KeyValue& keys, int64_t batch) {
  return std::max(q.size(0), keys.k.size(0)) <= batch * kernels::kMaxShortLength &&
         (q.size(2) == 32 || q.size(2) == 64) && keys.v.sizes().slice(1) == q.sizes().slice(1);
}

at::Tensor short_attention(const at::Tensor& q, const KeyValue& keys, int64_t batch, int64_t window,
                           const at::Tensor& key_mask) {
  const Tensors inputs{dense_rows(q), dense_rows(keys.k), dense_rows(keys.v)};
  const auto problem_of = [batch, window, mask = dense(key_mask)](const Tensors& x) {
    return kernels::ShortAttention{element_of(x[0].scalar_type()),
                                   as_int(batch),
                                   as_int(x[0].size(0) / batch),
                                   as_int(x[1].size(0) / batch),
                                   as_int(x[0].size(1)),
                                   as_int(x[0].size(2)),
                                   as_int(window),
                                   rows_of(x[0]),
                                   rows_of(x[1]),
                                   rows_of(x[2]),
                                   pointer<bool>(mask)};
  };
  const auto forward = [&](Tensors& saved) {
    saved = inputs;
    const at::Tensor out = at::empty(inputs[0].sizes(), inputs[0].options());
    kernels::ShortAttention problem = problem_of(inputs);
    problem.out = rows_of(out);
    kernels::short_attention(problem, stream_of(out));
    return Tensors{out};
  };
  return differentiable(inputs, forward, [problem_of](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor d_out = dense_rows(d_outputs[0]);
    const Tensors gradients = room_side_by_side(saved);
    kernels::ShortAttention problem = problem_of(saved);
    problem.d_out = rows_of(d_out);
    problem.dq = rows_of(gradients[0]);
    problem.dk = rows_of(gradients[1]);
    problem.dv = rows_of(gradients[2]);
    kernels::short_attention(problem, stream_of(d_out));
    return gradients;
  })[0];
}

at::Tensor bidirectional_attention(const at::Tensor& q, const KeyValue& keys, int64_t batch, const at::Tensor& key_mask,
                                   Backend backend) {
  const auto& [k, v] = keys;
  require(q.dim() == 3 && k.sizes() == v.sizes() && k.sizes().slice(1) == q.sizes().slice(1) &&
              q.size(0) % batch == 0 && k.size(0) % batch == 0 && k.dtype() == q.dtype() && v.dtype() == q.dtype() &&
              (!key_mask.defined() || (key_mask.scalar_type() == at::kBool && key_mask.numel() == k.size(0))),
          "bidirectional_attention: expected ", batch,
          " sequences of one type with the same heads, and a bool for each key; found ", q.sizes(), ", ", k.sizes(),
          " and ", v.sizes());
  const auto heads_first = [&](const at::Tensor& rows) { return rows.unflatten(0, {batch, -1}).transpose(1, 2); };
  const auto as_rows = [](const at::Tensor& x) { return x.transpose(1, 2).flatten(0, 1); };
  const std::optional<at::Tensor> mask =
      key_mask.defined() ? std::optional(key_mask.view({batch, 1, 1, -1})) : std::nullopt;
  if (backend != Backend::reference && !is_short(q, keys, batch))
    return as_rows(at::scaled_dot_product_attention(heads_first(q), heads_first(k), heads_first(v), mask));

  // Spelled out, since LibTorch's fused CPU kernel turns NaN keys into a finite result.
  const auto reference = [&](const Tensors& x) {
    std::optional<Autocast> exact;
    if (backend == Backend::checked) exact.emplace(AutocastState{q.device().type(), at::kFloat, true});
    at::Tensor scores = upcast(at::matmul(heads_first(x[0]) / std::sqrt(q.size(2)), heads_first(x[1]).transpose(2, 3)));
    if (mask) scores = scores.masked_fill(~*mask, -INFINITY);
    return Tensors{as_rows(at::matmul(scores.softmax(3), heads_first(x[2])))};
  };
  const auto kernel = [&](const Tensors& x) {
    return Tensors{short_attention(x[0], {x[1], x[2]}, batch, 0, key_mask)};
  };
  return dispatch("bidirectional_attention", backend, {q, k, v}, kernel, reference)[0];
}

}  // namespace keel::ops
