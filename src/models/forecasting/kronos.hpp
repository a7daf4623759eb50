// Kronos (Shi et al., 2025): a tokenizer turns each candle into a coarse and a fine token, and a decoder predicts them.
#pragma once

#include <array>

#include "models/forecasting/blocks.hpp"
#include "models/forecasting/model.hpp"
#include "ops/sampling.hpp"

namespace keel::forecasting {

inline constexpr std::array<const char*, 6> kCandleFields = {"open", "high", "low", "close", "volume", "amount"};

struct KronosConfig {
  static KronosConfig read(Config& config);

  BlocksConfig predictor;
  BlocksConfig encoder;
  BlocksConfig decoder;
  int64_t coarse_bits = 10;
  int64_t fine_bits = 10;
  int64_t context = 512;  ///< Rows of history and horizon together.
  ops::SamplingOptions sampling;
};

/// Binary spherical quantisation. Tokens are [..., 2]: the coarse one, then the fine one.
class CandleTokenizer {
 public:
  CandleTokenizer(nn::Parameters& parameters, const KronosConfig& config);

  /// Of standardized candles [sequences, rows, 6]. It runs in fp32, since a token is a set of signs.
  [[nodiscard]] at::Tensor encode(const at::Tensor& candles) const;
  /// [sequences, paths, horizon, 6], for the `paths` [sequences, paths, horizon, 2] that follow `history`.
  [[nodiscard]] at::Tensor decode(const at::Tensor& history, const at::Tensor& paths, const nn::Pass& pass) const;

 private:
  [[nodiscard]] at::Tensor embed_bits(const at::Tensor& tokens, const nn::Pass& pass) const;

  int64_t coarse_bits_;
  nn::Linear embed_;
  Blocks encoder_;
  nn::Linear to_bits_;
  nn::Linear from_bits_;
  Blocks decoder_;
  nn::Linear head_;
  at::Tensor bit_values_;  // Of each bit within its token.
};

class Kronos final : public Model {
 public:
  Kronos(nn::Parameters& parameters, const KronosConfig& config);

  [[nodiscard]] int64_t history_rows(int64_t available, int64_t horizon) const override;
  [[nodiscard]] int64_t draws(int64_t /*series*/, int64_t horizon) const override { return 2 * horizon; }
  [[nodiscard]] std::unique_ptr<Rollout> rollout(const RolloutPlan& plan, const Runtime& runtime) const override;

 private:
  friend class KronosRollout;

  [[nodiscard]] at::Tensor embed_times(const at::Tensor& stamps) const;
  /// [tokens, width], of `tokens` and embedded `times` that broadcast together.
  [[nodiscard]] at::Tensor embed(const at::Tensor& tokens, const at::Tensor& times, const nn::Pass& pass) const;
  /// What the fine token's attention reads of the normed `states`.
  [[nodiscard]] ops::KeyValue fine_keys(const at::Tensor& states, const nn::Pass& pass) const;

  using Attend = std::function<at::Tensor(const at::Tensor& q)>;
  /// The tokens [rows, 2] after the normed `states` [rows, width], drawn with `uniform` [rows, 2].
  [[nodiscard]] at::Tensor draw(const at::Tensor& states, const Attend& attend, const at::Tensor& uniform,
                                const ops::SamplingOptions& sampling, const nn::Pass& pass) const;

  KronosConfig config_;
  int64_t width_;
  CandleTokenizer tokenizer_;
  at::Tensor coarse_embedding_;
  at::Tensor fine_embedding_;
  nn::Linear fusion_;
  ops::Tensors time_embeddings_;
  Blocks blocks_;
  nn::Norm norm_;
  nn::Linear coarse_head_;
  nn::Linear fine_query_;
  nn::Linear fine_key_value_;
  nn::Linear fine_out_;
  nn::Norm fine_norm_;
  nn::Linear fine_head_;
};

}  // namespace keel::forecasting
