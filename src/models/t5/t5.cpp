#include "models/t5/t5.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <cmath>

#include "models/t5/t5_files.hpp"
#include "models/transformer/config.hpp"

namespace keel::models {
namespace {

nn::StackConfig stack_of_t5(const T5Config& config, bool is_decoder) {
  nn::StackConfig stack{config.shape, {{{.heads = config.heads}}}};
  if (is_decoder) stack.shape.layers = config.decoder_layers;
  stack.cross_attention = is_decoder;
  return stack;
}

/// [rows, 1 or heads, queries, keys]: the `bias` where a query may see a key. Padding sees all, so as to stay finite.
at::Tensor within_segments(const at::Tensor& of_queries, const at::Tensor& of_keys, const at::Tensor& bias,
                           const nn::Pass& pass) {
  const at::Tensor own = of_queries.view({of_queries.size(0), 1, -1, 1});
  return at::where((own == of_keys.view({of_keys.size(0), 1, 1, -1})) | (own == 0), bias.to(pass.dtype), -INFINITY);
}

at::Tensor by_row(const at::Tensor& x, int64_t rows) { return x.unflatten(0, {rows, -1}).transpose(1, 2); }

/// The scores are not divided by the root of the head's size. `keys` are by row already.
at::Tensor biased_attention(const at::Tensor& q, const ops::KeyValue& keys, const at::Tensor& bias) {
  // cuDNN would build a plan for every length that generation meets.
  at::Context& context = at::globalContext();
  const bool allows_cudnn = context.userEnabledCuDNNSDP();
  const auto restore = c10::make_scope_exit([&] { context.setSDPUseCuDNN(allows_cudnn); });
  context.setSDPUseCuDNN(allows_cudnn && at::GradMode::is_enabled());
  return at::scaled_dot_product_attention(by_row(q, bias.size(0)), keys.k, keys.v, bias, 0, false, 1.0)
      .transpose(1, 2)
      .flatten(0, 1);
}

ops::KeyValue by_row(const ops::KeyValue& keys, int64_t rows) { return {by_row(keys.k, rows), by_row(keys.v, rows)}; }

}  // namespace

T5Config T5Config::read(Config& config) {
  T5Config c;
  nn::BlockShape& shape = c.shape;
  shape.layers = config.integer("model.layers", 6, 1, nn::kMostLayers);
  c.decoder_layers = config.integer("model.decoder_layers", shape.layers, 1, nn::kMostLayers);
  shape.width = config.integer("model.width", 512, 2, 1 << 16);
  const int64_t heads = config.integer("model.heads", 8, 1, 1 << 10);
  const int64_t head_size = config.integer("model.head_size", 64, 2, 1 << 10);
  c.heads = {heads, heads, head_size, head_size};
  shape.hidden = config.integer("model.feed_forward", 4 * shape.width, 1, 1 << 20);
  shape.style.activation = config.choice("model.activation", nn::Activation::relu,
                                         {{"relu", nn::Activation::relu}, {"geglu", nn::Activation::geglu}});
  shape.norm_epsilon = config.number("model.norm_epsilon", 1e-6, kPositive);
  shape.dropout = config.number("model.dropout", 0, kBelowOne);
  c.vocabulary = config.integer("model.vocabulary", c.vocabulary, 3, 1 << 24);
  c.buckets = config.integer("model.buckets", c.buckets, 4, 1 << 10);
  c.max_distance = config.integer("model.max_distance", c.max_distance, c.buckets / 2 + 1);
  c.tie_embeddings = config.flag("model.tie_embeddings", c.tie_embeddings);
  c.max_length = config.integer("model.max_length", c.max_length, 2, 1 << 16);
  c.lora = nn::LoraConfig::read(config);
  c.lora.dropout = config.number("lora.dropout", 0, kBelowOne);
  read_lora_targets(config, [&] { return hf_form(c).layout; }, c.lora);
  return c;
}

T5::T5(nn::Parameters& parameters, const T5Config& config)
    : config_(config),
      embedding_(parameters.weight_of(
          parameters.add("embedding", {config.vocabulary, config.shape.width}, {.std = 1}, nn::Kind::embedding))),
      encoder_bias_(parameters.add("encoder.distances", {config.buckets, config.heads.heads}, {}, nn::Kind::bias)),
      encoder_(parameters, "encoder.blocks", "encoder.norm", stack_of_t5(config, false)),
      decoder_bias_(parameters.add("decoder.distances", {config.buckets, config.heads.heads}, {}, nn::Kind::bias)),
      decoder_(parameters, "decoder.blocks", "decoder.norm", stack_of_t5(config, true)),
      head_("head", config.tie_embeddings
                        ? embedding_
                        : parameters.weight_of(parameters.add("head.weight", embedding_->stored().sizes(),
                                                              {.std = 0.02}, nn::Kind::head))) {}

// Half of the buckets hold one distance each, and the others grow logarithmically. The encoder has a set for each side.
at::Tensor T5::bias(const at::Tensor& table, int64_t queries, int64_t keys, bool is_causal) const {
  const at::Tensor ahead = at::arange(1 - keys, queries, table.options().dtype(at::kLong));  // Of a key from its query.
  const int64_t count = is_causal ? config_.buckets : config_.buckets / 2;
  const int64_t exact = count / 2;
  const at::Tensor distance = ahead.abs();
  const double range = std::log(static_cast<double>(config_.max_distance) / static_cast<double>(exact));
  const at::Tensor far =
      exact + ((distance.clamp_min(exact).to(at::kFloat) / exact).log() / range * (count - exact)).to(at::kLong);
  const at::Tensor bucket = at::where(distance < exact, distance, far.clamp_max(count - 1));
  const at::Tensor by_distance = is_causal ? at::embedding(table, bucket).t().masked_fill(ahead > 0, -INFINITY)
                                           : at::embedding(table, bucket + count * (ahead > 0)).t();
  return by_distance.unfold(1, keys, 1).flip(1).contiguous();  // The fused kernels take no other layout.
}

at::Tensor T5::embedded(const at::Tensor& inputs, const nn::Pass& pass) const {
  return at::dropout(pass.observe("embedding", embedding_->rows(inputs.flatten())), config_.shape.dropout,
                     pass.training);
}

T5::Encoded T5::encode(const at::Tensor& inputs, const at::Tensor& segments, const nn::Pass& pass) const {
  const int64_t rows = inputs.size(0);
  const int64_t length = inputs.size(1);
  const at::Tensor mask = within_segments(segments, segments, bias(encoder_bias_, length, length, false), pass);
  const auto attend = [=](const std::string&, const ops::Qkv& qkv) {
    return biased_attention(qkv.q, by_row(qkv.keys, rows), mask);
  };
  const nn::Pass noisy = nn::with_token_noise(pass, config_.lora.dropout, inputs);
  const at::Tensor states =
      encoder_(embedded(inputs, pass), {{.attend = attend, .mean_keys = static_cast<double>(length)}}, noisy);
  return {decoder_.project_memory(states.unflatten(0, inputs.sizes()), noisy), segments};
}

at::Tensor T5::decode(const Encoded& encoded, const at::Tensor& inputs, const at::Tensor& segments,
                      const nn::Pass& pass, Past* past) const {
  const int64_t rows = inputs.size(0);
  const int64_t length = inputs.size(1);
  const int64_t seen = past != nullptr ? past->length += length : length;
  const at::Tensor causal = within_segments(segments, past != nullptr ? segments.new_ones({rows, seen}) : segments,
                                            bias(decoder_bias_, length, seen, true), pass);
  const auto attend = [&](const std::string& layer, const ops::Qkv& qkv) {
    ops::KeyValue keys = by_row(qkv.keys, rows);
    if (past != nullptr) {
      ops::KeyValue& kept = past->layers[layer];
      keys = kept = kept.k.defined() ? ops::KeyValue{at::cat({kept.k, keys.k}, 2), at::cat({kept.v, keys.v}, 2)} : keys;
    }
    return biased_attention(qkv.q, keys, causal);
  };
  const at::Tensor across = within_segments(segments, encoded.segments, decoder_bias_.new_zeros({1}), pass);
  nn::Memory memory = encoded.memory;
  memory.attend = [&](const at::Tensor& q, const ops::KeyValue& keys) {
    pass.count_flops(static_cast<double>(q.numel()), 2 * across.size(3));
    return biased_attention(q, by_row(keys, rows), across);
  };
  const at::Tensor states =
      decoder_(embedded(inputs, pass), {{.attend = attend, .mean_keys = static_cast<double>(seen) / 2}},
               nn::with_token_noise(pass, config_.lora.dropout, inputs), nullptr, &memory);
  return config_.tie_embeddings ? states / std::sqrt(config_.shape.width) : states;
}

}  // namespace keel::models
