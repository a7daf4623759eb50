#include "models/forecasting/chronos.hpp"

#include <ATen/ATen.h>

#include <algorithm>

#include "core/strings.hpp"
#include "models/forecasting/moments.hpp"
#include "ops/rope.hpp"

namespace keel::forecasting {
namespace {

constexpr double kDeviationOfAConstant = 1e-5;

nn::StackConfig stack_of_chronos(const ChronosConfig& config) {
  const nn::AttentionConfig attention{.heads = {config.heads, config.heads, config.head_size, config.head_size}};
  nn::StackConfig stack{config.shape, {{attention}, {attention}}};
  stack.feed_forward_every = 2;
  stack.shape.layers *= 2;
  for (int64_t i = 0; i < stack.shape.layers; ++i) stack.spec_by_block.push_back(i % 2);
  return stack;
}

std::vector<double> read_levels(Config& config) {
  std::vector<double> levels;
  for (const std::string& text : config.texts("model.quantiles")) levels.push_back(std::strtod(text.c_str(), nullptr));
  if (levels.empty()) {
    levels = {0.01, 0.99};
    for (int twentieths = 1; twentieths < 20; ++twentieths) levels.insert(levels.end() - 1, twentieths / 20.0);
  }
  config.check(levels.size() >= 2 && levels.front() > 0 && levels.back() < 1 &&
                   std::ranges::adjacent_find(levels, std::not_fn(std::less{})) == levels.end(),
               "model.quantiles", "expected two or more rising levels between 0 and 1");
  return levels;
}

}  // namespace

ChronosConfig ChronosConfig::read(Config& config) {
  ChronosConfig c{.shape = {.style = {.activation = nn::Activation::relu}}};
  c.shape.layers = config.integer("model.layers", 12, 1, nn::kMostLayers);
  c.shape.width = config.integer("model.width", 768, 2, 1 << 14);
  c.heads = config.integer("model.heads", c.heads, 1, 1 << 10);
  c.head_size = config.integer("model.head_size", c.head_size, 2, 1 << 10);
  config.check(c.head_size % 2 == 0, "model.head_size", "expected an even size");
  c.shape.hidden = config.integer("model.feed_forward", 4 * c.shape.width, 1, 1 << 20);
  c.shape.norm_epsilon = config.number("model.norm_epsilon", 1e-6, kPositive);
  c.shape.dropout = config.number("model.dropout", 0, kBelowOne);
  c.rope_base = config.number("model.rope_base", c.rope_base, kPositive);
  c.patch = config.integer("model.patch", c.patch, 1, 1 << 10);
  c.context = config.integer("model.context", c.context, 2, 1 << 20);
  c.reach = config.integer("model.reach", 64 * c.patch, c.patch, 1 << 20);
  config.check(c.reach % c.patch == 0, "model.reach", concat("expected a multiple of model.patch, ", c.patch));
  c.time_scale = config.integer("model.time_scale", c.time_scale, 1);
  c.levels = read_levels(config);
  return c;
}

ChronosScale ChronosScale::of(const at::Tensor& values, const at::Tensor& observed) {
  const Moments moments = Moments::of(values.flatten(0, 1).unsqueeze(1), observed.flatten(0, 1).unsqueeze(1));
  const auto by_series = [&](const at::Tensor& x) { return x.reshape({values.size(0), values.size(1), 1}); };
  const at::Tensor deviation = by_series(moments.variance(0).sqrt());
  const at::Tensor varies = deviation != 0;
  return {by_series(moments.mean()),
          deviation.masked_fill(~varies, kDeviationOfAConstant).masked_fill(~observed.any(2, true), 1), varies};
}

at::Tensor ChronosScale::scaled(const at::Tensor& values, const at::Tensor& observed) const {
  return at::where(observed, ((values - mean) / deviation).asinh(), 0).to(at::kFloat);
}

at::Tensor ChronosScale::unscaled(const at::Tensor& quantiles) const {
  return quantiles.to(at::kDouble).sinh() * (deviation * varies).unsqueeze(3) + mean.unsqueeze(3);
}

Chronos::PatchMap::PatchMap(nn::Parameters& parameters, const std::string& name, int64_t inputs, int64_t inner,
                            int64_t outputs)
    : hidden(parameters, name + ".hidden", inputs, inner, {.bias = true}),
      output(parameters, name + ".output", inner, outputs, {.gain = 0.3, .bias = true}),
      residual(parameters, name + ".residual", inputs, outputs, {.gain = 0.3, .bias = true}) {}

at::Tensor Chronos::PatchMap::operator()(const at::Tensor& x, const nn::Pass& pass) const {
  const at::Tensor rows = x.flatten(0, 2);
  return (ops::upcast(output(hidden(rows, pass).relu(), pass)) + residual(rows, pass))
      .unflatten(0, x.sizes().slice(0, 3));
}

Chronos::Chronos(nn::Parameters& parameters, const ChronosConfig& config)
    : config_(config),
      separator_(parameters.add("separator.weight", {2, config.shape.width}, {.std = 1}, nn::Kind::bias)),
      embed_(parameters, "embed", 3 * config.patch, config.shape.hidden, config.shape.width),
      stack_(parameters, "blocks", "norm", stack_of_chronos(config)),
      head_(parameters, "head", config.shape.width, config.shape.hidden, std::ssize(config.levels) * config.patch),
      frequencies_(ops::Rope{config.rope_base}.frequencies(config.head_size).to(parameters.device())) {}

at::Tensor Chronos::encode(const at::Tensor& tokens, const at::Tensor& seen, const nn::Pass& pass) const {
  const int64_t groups = seen.size(0);
  const int64_t series = seen.size(1);
  const int64_t count = seen.size(2);
  const auto additive = [&](const at::Tensor& mask) { return at::where(mask, 0, -INFINITY).to(pass.dtype); };
  // The scores are not divided by the root of the head's size.
  const auto attention = [](const ops::Qkv& qkv, const auto& arranged, const at::Tensor& mask) {
    return at::scaled_dot_product_attention(arranged(qkv.q), arranged(qkv.keys.k), arranged(qkv.keys.v), mask, 0, false,
                                            1.0);
  };

  const at::Tensor time_mask = additive(seen.view({-1, 1, 1, count}));
  const auto along_time = [=](const std::string&, const ops::Qkv& qkv) {
    const auto by_series = [&](const at::Tensor& rows) { return rows.unflatten(0, {-1, count}).transpose(1, 2); };
    return attention(qkv, by_series, time_mask).transpose(1, 2).flatten(0, 1);
  };
  // Nothing reads a token that is not seen. It sees itself, so as to stay finite.
  const at::Tensor group_mask =
      additive(seen.transpose(1, 2).reshape({-1, 1, 1, series}) | at::eye(series, seen.options()));
  const auto across = [=](const std::string&, const ops::Qkv& qkv) {
    if (series == 1) return qkv.keys.v;
    const auto by_token = [&](const at::Tensor& rows) {
      return rows.unflatten(0, {groups, series, count}).transpose(1, 2).flatten(0, 1).transpose(1, 2);
    };
    return attention(qkv, by_token, group_mask).unflatten(0, {groups, count}).permute({0, 3, 1, 2, 4}).flatten(0, 2);
  };
  const at::Tensor angles = ops::rope_cos_sin(at::arange(count, seen.options().dtype(at::kLong)), frequencies_);
  const nn::PositionInfo in_time{
      .attend = along_time, .mean_keys = static_cast<double>(count), .angles = angles.repeat({groups * series, 1})};
  return stack_(tokens.flatten(0, 2), {in_time, {.attend = across}}, pass).view_as(tokens);
}

at::Tensor Chronos::operator()(const at::Tensor& values, const at::Tensor& observed, int64_t ahead,
                               const nn::Pass& pass) const {
  const int64_t patch = config_.patch;
  const int64_t rows = values.size(2) - ahead;
  const int64_t past = (rows + patch - 1) / patch;
  const int64_t future = (ahead + patch - 1) / patch;
  const auto patches = [&](const at::Tensor& x) {
    return at::constant_pad_nd(x, {past * patch - rows, future * patch - ahead}).unflatten(2, {-1, patch});
  };
  const at::Tensor mask = patches(observed);
  const at::Tensor clock =
      at::arange(-past * patch, future * patch, values.options()).view({-1, patch}) / config_.time_scale;
  const at::Tensor embedded = embed_(at::cat({clock.expand_as(mask), patches(values), mask.to(at::kFloat)}, 3), pass);
  const at::Tensor separator = separator_[1].expand({values.size(0), values.size(1), 1, -1});
  const at::Tensor states = encode(at::cat({embedded.slice(2, 0, past), separator, embedded.slice(2, past)}, 2),
                                   at::constant_pad_nd(mask.slice(2, 0, past).any(3), {0, 1 + future}, true), pass);
  return head_(states.slice(2, past + 1), pass)
      .unflatten(3, {-1, patch})
      .transpose(3, 4)
      .flatten(2, 3)
      .narrow(2, 0, ahead);
}

int64_t Chronos::history_rows(int64_t available, int64_t /*horizon*/) const {
  return std::min(config_.context, (available + config_.patch - 1) / config_.patch * config_.patch);
}

}  // namespace keel::forecasting
