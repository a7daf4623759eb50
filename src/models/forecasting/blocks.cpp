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

nn::StackConfig stack_of(const BlocksConfig& config) {
  const int64_t size = config.shape.width / config.heads;
  const nn::BlockSpec spec{{.heads = {config.heads, config.heads, size, size}}};
  nn::StackConfig stack{config.shape, {spec, spec}};  // Along time, and across series.
  stack.shape.style.qkv_bias = stack.shape.style.out_bias = true;
  for (int64_t i = 0; i < config.shape.layers; ++i)
    stack.spec_by_block.push_back(
        config.across_every > 0 && (i + (config.across_first ? 0 : 1)) % config.across_every == 0 ? 1 : 0);
  return stack;
}

}  // namespace

void BlocksConfig::read_sizes(Config& config, const std::string& prefix) {
  shape.width = config.integer(prefix + "width", shape.width, 2, 1 << 14);
  heads = config.integer(prefix + "heads", heads, 1, 1 << 10);
  config.check(shape.width % (2 * heads) == 0, prefix + "heads",
               concat("a width of ", shape.width, " does not divide into ", heads, " heads of an even size"));
  shape.hidden = config.integer(prefix + "feed_forward", shape.hidden, 1, 1 << 20);
}

Blocks::Blocks(nn::Parameters& parameters, const std::string& name, const BlocksConfig& config)
    : stack_(parameters, name, "", stack_of(config)) {
  const int64_t head_size = config.shape.width / config.heads;
  frequencies_ = ops::Rope{kRopeBase}.frequencies(head_size).to(parameters.device());
  if (config.xpos) log_decay_ = xpos_log_decay(head_size).to(parameters.device());
}

at::Tensor Blocks::operator()(const at::Tensor& x, Layout layout, PathCache* cache, const nn::Pass& pass) const {
  const int64_t length = x.size(0) / (layout.groups * layout.series);
  const auto heads_first = [&](const at::Tensor& rows) { return rows.unflatten(0, {-1, length}).transpose(1, 2); };
  const auto causal = [&](const std::string& layer, const at::Tensor& q, const ops::KeyValue& keys) {
    if (cache != nullptr) cache->keep_history(layer, keys);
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
  const int64_t sequences = x.size(0) / positions.size(0);
  // Only distances matter to a score. With its origin fixed, cached keys stay right.
  const at::Tensor decay =
      log_decay_.defined() ? (positions.view({-1, 1, 1}) * log_decay_).exp().to(at::kFloat).repeat({sequences, 1, 1})
                           : at::Tensor();
  const auto attend_in_time = [&](const std::string& layer, ops::Qkv qkv) {
    if (decay.defined()) {
      qkv.q = (qkv.q * decay).to(pass.dtype);
      qkv.keys.k = (qkv.keys.k / decay).to(pass.dtype);
    }
    return along_time(layer, qkv.q, qkv.keys);
  };
  const nn::PositionInfo in_time{.attend = attend_in_time,
                                 .mean_keys = static_cast<double>(positions.size(0) + 1) / 2,
                                 .angles = ops::rope_cos_sin(positions, frequencies_).repeat({sequences, 1})};
  const nn::PositionInfo across{
      .attend = [&](const std::string&, const ops::Qkv& qkv) { return attend_across(qkv, layout); }};
  return stack_(ops::upcast(x), {in_time, across}, pass);
}

}  // namespace keel::forecasting
