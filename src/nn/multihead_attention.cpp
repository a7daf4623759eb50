#include "nn/multihead_attention.hpp"

#include <ATen/ATen.h>

#include "core/strings.hpp"
#include "ops/short_attention.hpp"

namespace keel::nn {

MultiheadAttention::MultiheadAttention(Parameters& parameters, const std::string& name, int64_t heads,
                                       int64_t head_size, const BlockShape& shape)
    : name_(name),
      heads_(heads),
      query_(parameters, name + ".query", shape.width, heads * head_size, shape.into_branch()),
      key_value_(parameters, name + ".key_value", shape.width, 2 * heads * head_size, shape.into_branch()),
      out_(parameters, name + ".out", heads * head_size, shape.width, shape.into_stream()) {}

ops::KeyValue MultiheadAttention::project_keys(const at::Tensor& tokens, const Pass& pass) const {
  const ops::Tensors halves = key_value_(tokens, pass).unflatten(1, {2 * heads_, -1}).chunk(2, 1);
  return {halves[0], halves[1]};
}

at::Tensor MultiheadAttention::operator()(const at::Tensor& x, const ops::KeyValue& keys, int64_t batch,
                                          const at::Tensor& key_mask, const Pass& pass) const {
  const at::Tensor q = query_(x, pass).unflatten(1, {heads_, -1});
  pass.count_flops(static_cast<double>(q.numel()), 2 * keys.k.size(0) / batch);
  return out_(pass.observe(name_, ops::bidirectional_attention(q, keys, batch, key_mask, pass.backend)).flatten(1),
              pass);
}

at::Tensor MultiheadAttention::decode(const at::Tensor& x, const ops::KeyValue& keys,
                                      const ops::Documents& decode_layout, const Pass& pass) const {
  const at::Tensor mixed =
      ops::full_attention(query_(x, pass).unflatten(1, {heads_, -1}), keys, decode_layout, pass.backend);
  return out_(pass.observe(name_, mixed).flatten(1), pass);
}

TransformerEncoder::TransformerEncoder(Parameters& parameters, const std::string& name, int64_t heads,
                                       int64_t head_size, const BlockShape& shape)
    : shape_(shape) {
  for (int64_t i = 0; i < shape.layers; ++i) {
    const std::string block = concat(name, ".blocks.", i);
    blocks_.push_back({{parameters, block + ".attention_norm", shape.width, shape.norm_epsilon},
                       {parameters, block + ".attention", heads, head_size, shape},
                       {parameters, block + ".feed_forward_norm", shape.width, shape.norm_epsilon},
                       {parameters, block + ".feed_forward", shape}});
  }
  norm_.emplace(parameters, name + ".norm", shape.width, shape.norm_epsilon);
}

at::Tensor TransformerEncoder::operator()(const at::Tensor& x, const at::Tensor& key_mask, const Pass& pass) const {
  Residual stream{x, {}};
  for (const Block& block : blocks_) {
    const at::Tensor normed = block.attention_norm(stream, pass);
    stream.update = shape_.dropped(
        block.attention(normed, block.attention.project_keys(normed, pass), key_mask.size(0), key_mask, pass), pass);
    stream.update = shape_.dropped(block.feed_forward(block.feed_forward_norm, stream, pass), pass);
  }
  return (*norm_)(stream, pass);
}

}  // namespace keel::nn
