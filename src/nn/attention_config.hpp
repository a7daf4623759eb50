#pragma once

#include "core/config.hpp"
#include "ops/rope.hpp"

namespace keel::nn {

enum class AttentionKind { full, window, nsa };
enum class Compression { mean, mlp };
enum class GateFunction { sigmoid, softmax };

/// For ablation: what replaces the learned gates.
enum class GateOverride { none, uniform, compressed, selected, window };

struct AttentionConfig {
  /// Reads the model.* keys of attention. `defaults` gives the task's own; head sizes default to width / heads.
  static AttentionConfig read(Config& config, int64_t width, const AttentionConfig& defaults);

  /// Throws an InputError that lists the supported shapes, unless the kernels take this one.
  void require_kernel_support() const;

  /// Whether it is NSA with all three. The selected branch alone has ops::Choice::heads, and a dense model's weights.
  [[nodiscard]] bool has_branches() const { return kind == AttentionKind::nsa && sparse.choice != ops::Choice::heads; }

  /// The keys that a query sees in all branches, on average over a document of `length` tokens.
  [[nodiscard]] double mean_keys(int64_t length) const;

  AttentionKind kind = AttentionKind::window;
  ops::HeadShape heads{};
  ops::SparseShape sparse;  ///< Its `window` also serves AttentionKind::window.
  Compression compression = Compression::mean;
  GateFunction gate_function = GateFunction::sigmoid;
  GateOverride gate_override = GateOverride::none;
  int64_t gate_width = 64;
  bool is_causal = true;  ///< If not, every unmasked token of a short sequence sees every other.
  double scale = 0;       ///< On the logits; 0 for 1 / sqrt(key size).
};

/// What may differ from one block of a stack to the next.
struct BlockSpec {
  AttentionConfig attention;
  ops::Rope rope;
};

}  // namespace keel::nn
