#pragma once

#include "nn/linear.hpp"

namespace keel::nn {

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
  [[nodiscard]] at::Tensor total() const { return update.defined() ? sum.add(update) : sum; }

  at::Tensor sum;
  at::Tensor update;
  ops::Forms gradient_forms;  ///< Those of the linear map whose output the update is, if nothing else reads that.
};

enum class NormKind { rms, layer };

class Norm {
 public:
  Norm(Parameters& parameters, const std::string& name, int64_t width, double epsilon, NormKind kind = NormKind::rms);
  /// Adds the pending update to `stream`, and returns the norm of the sum. That is handed over in `forms`.
  at::Tensor operator()(Residual& stream, const Pass& pass, const ops::Forms& forms = {}) const;

  struct Projected {
    at::Tensor normed;
    at::Tensor output;
  };
  /// The same, and then `linear` with its `gating` or `rotation`. For a single token that is one kernel.
  Projected project(Residual& stream, const Linear& linear, const Pass& pass, ops::Gating gating = ops::Gating::none,
                    ops::Rotation* rotation = nullptr) const;
  [[nodiscard]] const at::Tensor& weight() const { return weight_; }

 private:
  std::string name_;
  at::Tensor weight_;
  at::Tensor bias_;
  double epsilon_;
};

enum class Activation { relu, gelu, gelu_tanh, swiglu, geglu };

inline bool is_gated(Activation activation) { return activation >= Activation::swiglu; }

/// What tells the blocks of one family of models from those of another.
struct BlockStyle {
  Activation activation = Activation::gelu;
  NormKind norm = NormKind::rms;
  bool qkv_bias = false;
  bool other_biases = false;
  bool out_bias = false;    ///< On the attention's output, even without `other_biases`.
  bool qk_norm = false;     ///< An RMS norm over each query and key head, before RoPE.
  bool post_norms = false;  ///< A norm of each branch's output too.
  bool fused_qkv = false;   ///< LoRA takes queries, keys and values for one map.
};

/// The sizes that the parts of a transformer block share.
struct BlockShape {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t hidden = 0;  ///< Of the feed-forward part; 0 for none.
  BlockStyle style;
  double dropout = 0;
  double norm_epsilon = 1e-5;
  double gain = 1;
  bool zero_branches = false;  ///< Each branch's last matrix starts at zero.

  [[nodiscard]] LinearOptions into_branch(bool bias = false, std::vector<int64_t> adapted_parts = {}) const {
    return {.gain = gain, .bias = bias, .adapted_parts = std::move(adapted_parts)};
  }
  /// Smaller with depth, so that the stream starts at the same size in any model.
  [[nodiscard]] LinearOptions into_stream(bool bias = false) const;
  [[nodiscard]] Norm norm(Parameters& parameters, const std::string& name) const {
    return {parameters, name, width, norm_epsilon, style.norm};
  }
};

class FeedForward {
 public:
  FeedForward(Parameters& parameters, const std::string& name, const BlockShape& shape);
  /// Of the `norm` of `stream`.
  at::Tensor operator()(const Norm& norm, Residual& stream, const Pass& pass) const;
  [[nodiscard]] const Linear& last_map() const { return down_; }
  [[nodiscard]] ops::Tensors matrices() const { return {up_.weight().values(), down_.weight().values()}; }

 private:
  std::string activation_name_;
  Activation activation_;
  Linear up_;
  Linear down_;
};

}  // namespace keel::nn
