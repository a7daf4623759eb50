#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

// keel's guards for the training loop of another LibTorch program. This header is installed, and later versions keep
// what it declares. Bad arguments throw a std::runtime_error.
namespace keel::api {

struct Objection {
  std::string guard;   ///< A stable name, such as non_finite_gradient.
  std::string action;  ///< warn, skip or stop.
  std::string message;
};

struct Judgement {
  bool apply = true;                  ///< Whether the optimizer may take this step.
  bool stop = false;                  ///< Whether a guard wants the run ended.
  std::vector<Objection> objections;  ///< The first is the likeliest cause.
};

/// Watches one model. Only judge() waits for the device.
class Guards {
 public:
  /// `parameters` are on one device, in the order of the forward pass, as named_parameters().pairs() gives them.
  /// `settings` are keys of keel's config, such as "guards.loss_spike=skip".
  explicit Guards(const std::vector<std::pair<std::string, at::Tensor>>& parameters,
                  const std::vector<std::string>& settings = {});
  Guards(Guards&&) noexcept;
  Guards& operator=(Guards&&) noexcept;
  ~Guards();

  /// token_bounds, on int64 `ids` [rows, ...]. Returns them clamped into the vocabulary, safe to index with.
  at::Tensor tokens(const at::Tensor& ids, int64_t vocabulary);

  /// The gate guards, on one layer's `gates` [batch, length, heads, 3] and the `input` [batch, length, width] that they
  /// came from. Call it once a step for each layer.
  void gates(const std::string& layer, const at::Tensor& gates, const at::Tensor& input);

  /// Ends a step, after backward() and before the optimizer: missing_gradient, non_finite_loss, non_finite_gradient,
  /// loss_spike, gradient_spike, skipped_steps, stale_cast and divergence. Gradients must not carry a loss scale.
  Judgement judge(const at::Tensor& loss);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel::api
