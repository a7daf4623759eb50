#pragma once

#include "nn/parameters.hpp"
#include "nn/pass.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/matvec.hpp"

// Activations are [tokens, width] throughout: sequences lie end to end.
namespace keel::nn {

struct LinearOptions {
  double gain = 1;  ///< The weights start with deviation gain / sqrt(inputs).
  bool bias = false;
  Init bias_init;
  Kind kind = Kind::matrix;
  bool trainable = true;
  /// Under LoRA, the outputs in parts that each get an adapter of their own, as the maps that are fused here would.
  /// Only a block's maps have parts, and only they multiply in FP8.
  std::vector<int64_t> adapted_parts;
};

/// The one place where activations are multiplied by a weight matrix.
class Linear {
 public:
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});
  /// On a `weight` [outputs, inputs] that is already a parameter, such as a tied embedding.
  Linear(std::string name, at::Tensor weight) : name_(std::move(name)), weight_(std::move(weight)) {}

  at::Tensor operator()(const at::Tensor& x, const Pass& pass, ops::Epilogue epilogue = ops::Epilogue::none) const;
  /// Whether gated() may be called, which it may in training on the kernels.
  [[nodiscard]] bool fuses_gating(const Pass& pass) const;
  /// Of the gated activation of `x`, which then need not be kept for the backward pass.
  [[nodiscard]] at::Tensor gated(const at::Tensor& x, ops::Gating gating, const Pass& pass) const;
  /// Each row's cross-entropy over the first `classes` outputs, without a bias and without holding all logits at once.
  [[nodiscard]] at::Tensor cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes,
                                         const Pass& pass) const;
  /// Their sum over the `counted` rows, which is cheaper to differentiate.
  [[nodiscard]] at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels,
                                                const at::Tensor& counted, int64_t classes, const Pass& pass) const;
  /// They take the place of the frozen weight's own, and learn from summed_cross_entropy().
  void train_rows(std::optional<ops::TrainedRows> rows) { trained_rows_ = std::move(rows); }
  [[nodiscard]] const std::optional<ops::TrainedRows>& trained_rows() const { return trained_rows_; }

  [[nodiscard]] const at::Tensor& weight() const { return weight_; }

 private:
  friend class Norm;

  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const Pass& pass) const;
  [[nodiscard]] double products(const at::Tensor& x) const;
  /// Whether `x` is a single token for the decoding kernels.
  [[nodiscard]] bool decodes(const at::Tensor& x, const Pass& pass) const;
  /// Null unless the pass multiplies with a copy of the weight.
  [[nodiscard]] ops::WeightCopy* copy_in(const Pass& pass) const;
  [[nodiscard]] at::Tensor narrow_weight(const Pass& pass) const;

  std::string name_;
  at::Tensor weight_;
  at::Tensor bias_;
  bool is_of_block_ = false;
  at::Tensor lora_a_;      // [parts * rank, inputs]
  at::Tensor lora_b_;      // [outputs, rank]
  at::Tensor lora_scale_;  // [outputs, parts, 1]: LoRA's scale where the output is of that part, and else 0.
  std::optional<ops::TrainedRows> trained_rows_;
};

/// Linear layers with GELU between them. `sizes` runs from the input's to the output's.
class Mlp {
 public:
  Mlp(Parameters& parameters, const std::string& name, const std::vector<int64_t>& sizes,
      const LinearOptions& options = {.bias = true});
  at::Tensor operator()(at::Tensor x, const Pass& pass, double dropout = 0,
                        ops::Epilogue last = ops::Epilogue::none) const;

 private:
  std::vector<Linear> layers_;
};

/// The residual stream. A branch's output is not added until the next norm, which does both in one pass.
struct Residual {
  at::Tensor sum;
  at::Tensor update;
};

enum class NormKind { rms, layer };

class Norm {
 public:
  Norm(Parameters& parameters, const std::string& name, int64_t width, double epsilon, NormKind kind = NormKind::rms);
  /// Adds the pending update to `stream`, and returns the norm of the sum.
  at::Tensor operator()(Residual& stream, const Pass& pass) const;

  struct Projected {
    at::Tensor normed;
    at::Tensor output;
  };
  /// The same, and then `linear` with its `gating`. For a single token that is one kernel.
  Projected project(Residual& stream, const Linear& linear, const Pass& pass,
                    ops::Gating gating = ops::Gating::none) const;
  [[nodiscard]] const at::Tensor& weight() const { return weight_; }

 private:
  std::string name_;
  at::Tensor weight_;
  at::Tensor bias_;
  double epsilon_;
};

enum class Activation { gelu, gelu_tanh, swiglu, geglu };

inline bool is_gated(Activation activation) { return activation >= Activation::swiglu; }

/// What tells the blocks of one family of models from those of another.
struct BlockStyle {
  Activation activation = Activation::gelu;
  NormKind norm = NormKind::rms;
  bool qkv_bias = false;
  bool other_biases = false;
  bool qk_norm = false;     ///< An RMS norm over each query and key head, before RoPE.
  bool post_norms = false;  ///< A norm of each branch's output too.
  bool fused_qkv = false;   ///< LoRA takes queries, keys and values for one map.
};

/// The sizes that the parts of a transformer block share.
struct BlockShape {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t hidden = 0;  ///< Of the feed-forward part.
  BlockStyle style;
  double dropout = 0;
  double norm_epsilon = 1e-5;
  double gain = 1;
  bool zero_branches = false;  ///< Each branch's last matrix starts at zero.

  [[nodiscard]] LinearOptions into_branch(bool bias = false, std::vector<int64_t> adapted_parts = {}) const {
    return {.gain = gain, .bias = bias, .adapted_parts = std::move(adapted_parts)};
  }
  /// Smaller with depth, so that the stream starts at the same size in any model.
  [[nodiscard]] LinearOptions into_stream() const;
  [[nodiscard]] at::Tensor dropped(const at::Tensor& update, const Pass& pass) const;
};

class FeedForward {
 public:
  FeedForward(Parameters& parameters, const std::string& name, const BlockShape& shape);
  /// Of the `norm` of `stream`.
  at::Tensor operator()(const Norm& norm, Residual& stream, const Pass& pass) const;
  [[nodiscard]] ops::Tensors matrices() const { return {up_.weight(), down_.weight()}; }

 private:
  std::string activation_name_;
  Activation activation_;
  Linear up_;
  Linear down_;
};

}  // namespace keel::nn
