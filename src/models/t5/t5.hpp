#pragma once

#include "core/config.hpp"
#include "nn/stack.hpp"

namespace keel::models {

struct T5Config {
  static T5Config read(Config& config);

  // As in every published T5.
  static constexpr int32_t kStartToken = 0;
  static constexpr int32_t kEndToken = 1;

  nn::BlockShape shape;  ///< Its layers are the encoder's.
  int64_t decoder_layers = 0;
  ops::HeadShape heads{};
  int64_t vocabulary = 32'128;
  int64_t buckets = 32;
  int64_t max_distance = 128;
  bool tie_embeddings = true;  ///< The decoder's output is then divided by the root of the width.
  int64_t max_length = 4096;   ///< Of a prompt, and of an answer.
  nn::LoraConfig lora;
};

/// T5 (Raffel et al., 2020): an encoder and a decoder, whose attention has a learned bias for each bucket of distances.
///
/// A row may hold several texts. Its `segments` number them from 1, and are 0 at padding.
class T5 {
 public:
  /// What the decoder reads of a batch of prompts.
  struct Encoded {
    nn::Memory memory;
    at::Tensor segments;
  };
  /// The keys and values of the answers so far, by layer.
  struct Past {
    int64_t length = 0;
    std::map<std::string, ops::KeyValue> layers;
  };

  T5(nn::Parameters& parameters, const T5Config& config);

  /// Both are [rows, length].
  [[nodiscard]] Encoded encode(const at::Tensor& inputs, const at::Tensor& segments, const nn::Pass& pass) const;
  /// [rows * length, width]. With `past`, each row is one text, which `inputs` continue.
  [[nodiscard]] at::Tensor decode(const Encoded& encoded, const at::Tensor& inputs, const at::Tensor& segments,
                                  const nn::Pass& pass, Past* past = nullptr) const;
  [[nodiscard]] const nn::Linear& head() const { return head_; }

 private:
  /// [heads, queries, keys], for queries that are the last of the keys.
  [[nodiscard]] at::Tensor bias(const at::Tensor& table, int64_t queries, int64_t keys, bool is_causal) const;
  [[nodiscard]] at::Tensor embedded(const at::Tensor& inputs, const nn::Pass& pass) const;

  T5Config config_;
  std::shared_ptr<nn::Weight> embedding_;
  at::Tensor encoder_bias_;
  nn::Stack encoder_;
  at::Tensor decoder_bias_;
  nn::Stack decoder_;
  nn::Linear head_;
};

}  // namespace keel::models
