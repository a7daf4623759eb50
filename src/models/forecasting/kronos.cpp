#include "models/forecasting/kronos.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"

namespace keel::forecasting {
namespace {

constexpr int64_t kFineHeads = 4;  // Whatever the blocks have.
constexpr int64_t kFields = kCandleFields.size();

nn::Linear biased(nn::Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs) {
  return {parameters, name, inputs, outputs, {.bias = true}};
}

at::Tensor embedding_table(nn::Parameters& parameters, const std::string& name, int64_t rows, int64_t width) {
  return parameters.add(name + ".weight", {rows, width}, {.std = 1 / std::sqrt(width)}, nn::Kind::embedding);
}

}  // namespace

KronosConfig KronosConfig::read(Config& config) {
  KronosConfig c{.predictor = {.shape = {.width = 512, .hidden = 1024}, .heads = 8},
                 .encoder = {.shape = {.width = 256, .hidden = 512}, .heads = 4}};
  c.predictor.shape.style.activation = c.encoder.shape.style.activation = nn::Activation::swiglu;
  c.predictor.shape.layers = config.integer("model.layers", 8, 1, 1 << 10);
  c.predictor.read_sizes(config, "model.");
  config.check(c.predictor.shape.width % kFineHeads == 0, "model.width", "expected a multiple of 4");
  c.context = config.integer("model.context", c.context, 3, 1 << 16);
  c.coarse_bits = config.integer("model.coarse_bits", c.coarse_bits, 1, 16);
  c.fine_bits = config.integer("model.fine_bits", c.fine_bits, 1, 16);
  c.encoder.read_sizes(config, "model.tokenizer.");
  c.decoder = c.encoder;
  c.encoder.shape.layers = config.integer("model.tokenizer.encoder_layers", 3, 0, 1 << 10);
  c.decoder.shape.layers = config.integer("model.tokenizer.decoder_layers", 3, 0, 1 << 10);
  c.sampling.temperature = config.number("sampling.temperature", 1, kPositive);
  c.sampling.top_p = config.number("sampling.top_p", 1, {.low = 0, .high = 1, .open_low = true});
  return c;
}

CandleTokenizer::CandleTokenizer(nn::Parameters& parameters, const KronosConfig& config)
    : coarse_bits_(config.coarse_bits),
      embed_(biased(parameters, "tokenizer.embed", kFields, config.encoder.shape.width)),
      encoder_(parameters, "tokenizer.encoder", config.encoder),
      to_bits_(biased(parameters, "tokenizer.to_bits", config.encoder.shape.width, coarse_bits_ + config.fine_bits)),
      from_bits_(
          biased(parameters, "tokenizer.from_bits", coarse_bits_ + config.fine_bits, config.decoder.shape.width)),
      decoder_(parameters, "tokenizer.decoder", config.decoder),
      head_(biased(parameters, "tokenizer.head", config.decoder.shape.width, kFields)),
      bit_values_(
          at::pow(2, at::cat({at::arange(coarse_bits_), at::arange(config.fine_bits)})).to(parameters.device())) {}

at::Tensor CandleTokenizer::encode(const at::Tensor& candles) const {
  const auto no_autocast = ops::Autocast::off(candles.device());
  const nn::Pass pass;
  const at::Tensor states = encoder_(embed_(candles.flatten(0, 1), pass), {candles.size(0), 1}, nullptr, pass);
  const at::Tensor bits = (to_bits_(states, pass) > 0) * bit_values_;
  return at::stack({bits.slice(1, 0, coarse_bits_).sum(1), bits.slice(1, coarse_bits_).sum(1)}, 1)
      .view({candles.size(0), -1, 2});
}

at::Tensor CandleTokenizer::embed_bits(const at::Tensor& tokens, const nn::Pass& pass) const {
  const ops::Tensors token = tokens.flatten(0, -2).chunk(2, 1);
  const at::Tensor bits =
      at::cat({token[0] & bit_values_.slice(0, 0, coarse_bits_), token[1] & bit_values_.slice(0, coarse_bits_)}, 1);
  return from_bits_((2 * bits.sign() - 1) / std::sqrt(bits.size(1)), pass);
}

at::Tensor CandleTokenizer::decode(const at::Tensor& history, const at::Tensor& paths, const nn::Pass& pass) const {
  const Layout layout{history.size(0), 1};
  const int64_t horizon = paths.size(2);
  PathCache cache(layout.groups, history.size(1), paths.size(1), horizon, history.device());
  std::ignore = decoder_(embed_bits(history, pass), layout, &cache, pass);
  const at::Tensor states = decoder_.extend(embed_bits(paths, pass), layout, cache, cache.next(horizon), pass);
  return head_(states, pass).view({layout.groups, -1, horizon, kFields});
}

Kronos::Kronos(nn::Parameters& parameters, const KronosConfig& config)
    : config_(config),
      width_(config.predictor.shape.width),
      tokenizer_(parameters, config),
      coarse_embedding_(embedding_table(parameters, "coarse_embedding", 1 << config.coarse_bits, width_)),
      fine_embedding_(embedding_table(parameters, "fine_embedding", 1 << config.fine_bits, width_)),
      fusion_(biased(parameters, "fusion", 2 * width_, width_)),
      time_embeddings_{
          embedding_table(parameters, "time.minute", 60, width_), embedding_table(parameters, "time.hour", 24, width_),
          embedding_table(parameters, "time.weekday", 7, width_), embedding_table(parameters, "time.day", 32, width_),
          embedding_table(parameters, "time.month", 13, width_)},
      blocks_(parameters, "blocks", config.predictor),
      norm_(parameters, "norm", width_, config.predictor.shape.norm_epsilon),
      coarse_head_(biased(parameters, "coarse_head", width_, 1 << config.coarse_bits)),
      fine_query_(biased(parameters, "fine_attention.query", width_, width_)),
      fine_key_value_(biased(parameters, "fine_attention.key_value", width_, 2 * width_)),
      fine_out_(biased(parameters, "fine_attention.out", width_, width_)),
      fine_norm_(parameters, "fine_norm", width_, config.predictor.shape.norm_epsilon),
      fine_head_(biased(parameters, "fine_head", width_, 1 << config.fine_bits)) {}

// The makers slide their window instead. Every cached key would then be wrong, so the history gives way.
int64_t Kronos::history_rows(int64_t available, int64_t horizon) const {
  require(horizon <= config_.context - 2, "this Kronos holds ", config_.context,
          " rows of history and horizon together, so --horizon can be ", config_.context - 2, " at most");
  return std::min(available, config_.context - horizon);
}

at::Tensor Kronos::embed_times(const at::Tensor& stamps) const {
  at::Tensor sum = at::embedding(time_embeddings_[0], stamps.select(-1, 0));
  for (int64_t i = 1; i < std::ssize(time_embeddings_); ++i)
    sum += at::embedding(time_embeddings_[i], stamps.select(-1, i));
  return sum;
}

at::Tensor Kronos::embed(const at::Tensor& tokens, const at::Tensor& times, const nn::Pass& pass) const {
  const at::Tensor both = at::cat(
      {at::embedding(coarse_embedding_, tokens.select(-1, 0)), at::embedding(fine_embedding_, tokens.select(-1, 1))},
      -1);
  return (fusion_(both * std::sqrt(width_), pass) + times).flatten(0, -2);
}

ops::KeyValue Kronos::fine_keys(const at::Tensor& states, const nn::Pass& pass) const {
  const ops::Tensors halves = fine_key_value_(states, pass).unflatten(1, {2 * kFineHeads, -1}).chunk(2, 1);
  return {halves[0], halves[1]};
}

at::Tensor Kronos::draw(const at::Tensor& states, const Attend& attend, const at::Tensor& uniform,
                        const ops::SamplingOptions& sampling, const nn::Pass& pass) const {
  const at::Tensor coarse = ops::sample(coarse_head_(states, pass), uniform.select(1, 0), sampling);
  const at::Tensor q = fine_query_(at::embedding(coarse_embedding_, coarse), pass).unflatten(1, {kFineHeads, -1});
  nn::Residual stream{ops::upcast(states), fine_out_(attend(q).flatten(1), pass)};
  return at::stack({coarse, ops::sample(fine_head_(fine_norm_(stream, pass), pass), uniform.select(1, 1), sampling)},
                   1);
}

}  // namespace keel::forecasting
