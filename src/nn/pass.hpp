#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/backend.hpp"
#include "platform/side_stream.hpp"

namespace keel::nn {

/// One attention layer's gates.
struct GateReading {
  std::string module;
  at::Tensor gates;  ///< fp32 [3, tokens, heads]
  at::Tensor input;  ///< [tokens]: one of the features that they were computed from.
  bool learned;
};

/// The size of one attention layer's logits, which is at most the product of a query's norm and a key's.
struct LogitReading {
  std::string module;
  /// [a few tokens, heads, size]: each query head, then each key head. guards::measure_logits() leaves only their
  /// norms.
  at::Tensor heads;
  int64_t query_heads;
};

/// What becomes of a block's activations between the passes. Each way needs less memory than the one before.
enum class Activations {
  kept,
  recomputed,  ///< Only its input is kept.
  offloaded,   ///< That waits in host memory.
};

/// How one pass through a model runs, and who is watching it.
struct Pass {
  ops::Backend backend = ops::Backend::reference;
  c10::ScalarType dtype = c10::kFloat;  ///< Of the activations between matrix products.
  bool training = false;                ///< Whether dropout is on.
  std::vector<GateReading>* gates = nullptr;
  std::function<void(const std::string& module, const at::Tensor& output)> forward_hook;
  double* flops = nullptr;  ///< If set, the operations of the pass's matrix products are added up here.
  std::vector<LogitReading>* logits = nullptr;
  std::vector<at::Tensor>* selected_masses = nullptr;  ///< Each NSA layer adds the mean of its ops::selected_mass().
  Activations activations = Activations::kept;         ///< In any decoder that can, unless its config saves more.
  int64_t counted_rows = INT64_MAX;  ///< No more rows than this count in a summed loss. The others are spared its head.
  at::Tensor loss_slope;     ///< The factor that a summed loss will be given, if that is known. It saves a pass.
  at::Tensor fp8_head_step;  ///< The optimizer's, if the gradients of a summed loss may multiply in FP8.
  /// Random int32 [tokens, 1], from which adapters derive their dropout, so that a recomputed block gets the same.
  at::Tensor token_noise;
  gpu::SideStream* beside = &gpu::SideStream::none();  ///< For offloading.
  bool splits_products = false;                        ///< In fp32: see ops::split_products().

  // Within a recomputed block.
  at::Tensor* chosen_blocks = nullptr;  ///< NSA's, which the first run leaves for the second.
  bool is_recomputed = false;           ///< This is the second run.
  bool is_output_unread = false;

  /// Counts dot products of `size` terms each.
  void count_flops(double products, int64_t size) const {
    if (flops != nullptr) *flops += 2 * products * static_cast<double>(size);
  }

  /// Modules hand their outputs through here, so that a non-finite value can be traced to the first of them.
  [[nodiscard]] at::Tensor observe(const std::string& module, at::Tensor output) const {
    if (forward_hook) forward_hook(module, output);
    return output;
  }

  /// For side computations, such as a rollout: no dropout, no readings, and no count of operations.
  [[nodiscard]] Pass inference() const { return {backend, dtype, false, nullptr, forward_hook}; }
};

}  // namespace keel::nn
