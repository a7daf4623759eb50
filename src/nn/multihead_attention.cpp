#include "nn/multihead_attention.hpp"

#include <ATen/ATen.h>

#include "core/strings.hpp"
#include "ops/columns.hpp"
#include "ops/short_attention.hpp"

namespace keel::nn {
namespace {

/// Without adapters it has no parts, and so stays out of FP8.
LinearOptions in_parts(const Parameters& parameters, const BlockShape& shape, size_t parts, int64_t size) {
  return shape.into_branch(false, std::vector(parameters.lora().rank > 0 ? parts : 0, size));
}

}  // namespace

MultiheadAttention::MultiheadAttention(Parameters& parameters, const std::string& name, const ops::HeadShape& heads,
                                       const BlockShape& shape)
    : name_(name),
      heads_(heads.heads),
      query_(parameters, name + ".query", shape.width, heads_ * heads.value_size,
             in_parts(parameters, shape, 1, heads_ * heads.value_size)),
      key_value_(parameters, name + ".key_value", shape.width, 2 * heads_ * heads.value_size,
                 in_parts(parameters, shape, 2, heads_ * heads.value_size)),
      out_(parameters, name + ".out", heads_ * heads.value_size, shape.width, shape.into_stream()) {}

ops::KeyValue MultiheadAttention::project_keys(const at::Tensor& tokens, const Pass& pass) const {
  const at::Tensor both = key_value_(tokens, pass);
  const ops::Tensors halves = ops::split_columns(both, {both.size(1) / 2, both.size(1) / 2});
  return {halves[0].unflatten(1, {heads_, -1}), halves[1].unflatten(1, {heads_, -1})};
}

at::Tensor MultiheadAttention::operator()(const at::Tensor& x, const ops::KeyValue& keys, int64_t batch,
                                          const at::Tensor& key_mask, const Pass& pass) const {
  const auto attend = [&](const at::Tensor& q, const ops::KeyValue& seen) {
    pass.count_flops(static_cast<double>(q.numel()), 2 * seen.k.size(0) / batch);
    return ops::bidirectional_attention(q, seen, batch, key_mask, pass.backend);
  };
  return (*this)(x, keys, attend, pass);
}

at::Tensor MultiheadAttention::operator()(const at::Tensor& x, const ops::KeyValue& keys, const Attend& attend,
                                          const Pass& pass) const {
  return out_(pass.observe(name_, attend(query_(x, pass).unflatten(1, {heads_, -1}), keys)).flatten(1), pass);
}

at::Tensor MultiheadAttention::decode(const at::Tensor& x, const ops::KeyValue& keys,
                                      const ops::Documents& decode_layout, const Pass& pass) const {
  const at::Tensor mixed =
      ops::full_attention(query_(x, pass).unflatten(1, {heads_, -1}), keys, decode_layout, pass.backend);
  return out_(pass.observe(name_, mixed).flatten(1), pass);
}

}  // namespace keel::nn
