#pragma once

#include "guards/gates.hpp"
#include "models/transformer/config.hpp"

namespace keel::models {

/// The parameters that hold the rows of lora.tokens. A tied head has none of its own.
inline constexpr const char* kEmbeddingRows = "embedding.lora_rows";
inline constexpr const char* kHeadRows = "head.lora_rows";

/// Embeddings, a family's blocks and a head. Only the first `tokens` rows of the table have text; the rest are
/// padding, which takes no part in the loss and is never sampled.
class CausalLm {
 public:
  /// Throws an InputError if the table is smaller than `tokens`.
  CausalLm(nn::Parameters& parameters, const CausalLmConfig& config, int64_t tokens);

  /// [tokens, width], of the `inputs` that `documents` describe. Cached documents need their `cache`.
  [[nodiscard]] at::Tensor states(const at::Tensor& inputs, const ops::Documents& documents, const nn::Pass& pass,
                                  const nn::KvCache* cache = nullptr) const;
  [[nodiscard]] at::Tensor states(const at::Tensor& inputs, const ops::Forks& forks, const nn::Pass& pass) const;

  [[nodiscard]] at::Tensor logits(const at::Tensor& states, const nn::Pass& pass) const;
  /// Each label's cross-entropy.
  [[nodiscard]] at::Tensor losses(const at::Tensor& states, const at::Tensor& labels, const nn::Pass& pass) const;
  /// The same in the shape of `counted`, and 0 for a label that is not.
  [[nodiscard]] at::Tensor counted_losses(const at::Tensor& states, const at::Tensor& labels, const at::Tensor& counted,
                                          const nn::Pass& pass) const;
  /// Their sum, which is cheaper to differentiate.
  [[nodiscard]] at::Tensor summed_loss(const at::Tensor& states, const at::Tensor& labels, const at::Tensor& counted,
                                       const nn::Pass& pass) const;

  /// Under LoRA, trains these tokens' rows of the embedding and of the head, as train::Task::train_tokens() says.
  void train_tokens(nn::Parameters& parameters, const std::vector<int64_t>& tokens);
  /// Those of `tokens` that nothing has been learnt about. Some are `special`, and were perhaps only reserved.
  [[nodiscard]] std::vector<int64_t> untrained_among(const std::vector<int64_t>& tokens,
                                                     const std::vector<int64_t>& special) const;

  [[nodiscard]] static guards::Monitors monitors() { return {std::make_shared<guards::GateMonitor>()}; }
  [[nodiscard]] const nn::Stack& decoder() const { return decoder_; }
  [[nodiscard]] c10::Device device() const { return embedding_->stored().device(); }

 private:
  [[nodiscard]] at::Tensor embedded(const at::Tensor& inputs, int64_t length,
                                    const std::function<at::Tensor()>& positions, const nn::Pass& pass) const;

  int64_t tokens_;
  bool scales_embedding_;
  double adapter_dropout_;
  std::shared_ptr<nn::Weight> embedding_;
  at::Tensor position_embedding_;
  nn::Stack decoder_;
  nn::Linear head_;
};

}  // namespace keel::models
