#include "models/forecasting/blocks.hpp"

#include <ATen/ATen.h>

#include "core/strings.hpp"
#include "ops/rope.hpp"

namespace keel::forecasting {
namespace {

constexpr double kRopeBase = 10'000;
constexpr double kXposLength = 512;

/// Toto lays its rates out by halves of the head, but turns neighbours. keel turns the halves, so the rates are
/// reordered as the imported weights are.
at::Tensor xpos_log_decay(int64_t head_size) {
  const auto size = static_cast<double>(head_size);
  const at::Tensor rates = (at::arange(0, head_size, 2, at::kDouble) + 0.4 * size) / (1.4 * size);
  return rates.repeat(2).view({-1, 2}).t().flatten().log() / kXposLength;
}

at::Tensor attend_across(const ops::Qkv& qkv, Layout layout) {
  const auto by_token = [&](const at::Tensor& rows) {
    return rows.unflatten(0, {layout.groups, layout.series, -1}).transpose(1, 2).flatten(0, 1).transpose(1, 2);
  };
  const at::Tensor mixed =
      at::scaled_dot_product_attention(by_token(qkv.q), by_token(qkv.keys.k), by_token(qkv.keys.v));
  return mixed.unflatten(0, {layout.groups, -1}).permute({0, 3, 1, 2, 4}).flatten(0, 2);
}

}  // namespace

void BlocksConfig::read_sizes(Config& config, const std::string& prefix) {
  shape.width = config.integer(prefix + "width", shape.width, 2, 1 << 14);
  heads = config.integer(prefix + "heads", heads, 1, 1 << 10);
  config.check(shape.width % (2 * heads) == 0, prefix + "heads",
               concat("a width of ", shape.width, " does not divide into ", heads, " heads of an even size"));
  shape.hidden = config.integer(prefix + "feed_forward", shape.hidden, 1, 1 << 20);
}

Blocks::Blocks(nn::Parameters& parameters, const std::string& name, const BlocksConfig& config) : config_(config) {
  const nn::BlockShape& shape = config.shape;
  const int64_t head_size = shape.width / config.heads;
  frequencies_ = ops::Rope{kRopeBase}.frequencies(head_size).to(parameters.device());
  if (config.xpos) log_decay_ = xpos_log_decay(head_size).to(parameters.device());
  nn::LinearOptions into_stream = shape.into_stream();
  into_stream.bias = true;
  for (int64_t i = 0; i < shape.layers; ++i) {
    const std::string block = concat(name, ".", i);
    blocks_.push_back({block + ".attention",
                       config.across_every > 0 && (i + (config.across_first ? 0 : 1)) % config.across_every == 0,
                       {parameters, block + ".attention_norm", shape.width, shape.norm_epsilon},
                       {parameters, block + ".attention.qkv", shape.width, 3 * shape.width, shape.into_branch(true)},
                       {parameters, block + ".attention.out", shape.width, shape.width, into_stream},
                       {parameters, block + ".feed_forward_norm", shape.width, shape.norm_epsilon},
                       {parameters, block + ".feed_forward", shape}});
  }
}

at::Tensor Blocks::operator()(const at::Tensor& x, Layout layout, PathCache* cache, const nn::Pass& pass) const {
  const int64_t length = x.size(0) / (layout.groups * layout.series);
  const auto heads_first = [&](const at::Tensor& rows) { return rows.unflatten(0, {-1, length}).transpose(1, 2); };
  const auto causal = [&](const std::string& layer, const at::Tensor& q, const ops::KeyValue& keys) {
    if (cache != nullptr) cache->keep_history(layer, keys);
    pass.count_flops(static_cast<double>(q.numel()), length + 1);
    return at::scaled_dot_product_attention(heads_first(q), heads_first(keys.k), heads_first(keys.v), {}, 0, true)
        .transpose(1, 2)
        .flatten(0, 1);
  };
  return run(x, layout, at::arange(length, x.options().dtype(at::kLong)), causal, pass);
}

at::Tensor Blocks::extend(const at::Tensor& x, Layout layout, PathCache& cache, const PathCache::Slots& slots,
                          const nn::Pass& pass) const {
  const auto cached = [&](const std::string& layer, const at::Tensor& q, const ops::KeyValue& keys) {
    return cache.attend(layer, q, keys, slots, pass.backend);
  };
  return run(x, layout, slots.index + cache.history(), cached, pass);
}

at::Tensor Blocks::run(const at::Tensor& x, Layout layout, const at::Tensor& positions, const AlongTime& along_time,
                       const nn::Pass& pass) const {
  const nn::BlockShape& shape = config_.shape;
  const int64_t head_size = shape.width / config_.heads;
  const ops::HeadShape heads{config_.heads, config_.heads, head_size, head_size};
  const int64_t sequences = x.size(0) / positions.size(0);
  const at::Tensor angles = ops::rope_cos_sin(positions, frequencies_).repeat({sequences, 1});
  // Only distances matter to a score. With its origin fixed, cached keys stay right.
  const at::Tensor decay =
      config_.xpos ? (positions.view({-1, 1, 1}) * log_decay_).exp().to(at::kFloat).repeat({sequences, 1, 1})
                   : at::Tensor();
  nn::Residual stream{ops::upcast(x), {}};
  for (const Block& block : blocks_) {
    ops::Qkv qkv = ops::split_heads(block.qkv(block.attention_norm(stream, pass), pass), heads,
                                    block.is_across ? at::Tensor() : angles, {}, pass.backend);
    if (config_.xpos && !block.is_across) {
      qkv.q = (qkv.q * decay).to(pass.dtype);
      qkv.keys.k = (qkv.keys.k / decay).to(pass.dtype);
    }
    const at::Tensor mixed = block.is_across ? attend_across(qkv, layout) : along_time(block.name, qkv.q, qkv.keys);
    stream.update = shape.dropped(block.out(pass.observe(block.name, mixed).flatten(1), pass), pass);
    stream.update = shape.dropped(block.feed_forward(block.feed_forward_norm, stream, pass), pass);
  }
  return stream.update.defined() ? stream.sum + stream.update : stream.sum;
}

}  // namespace keel::forecasting
