// Activations are [tokens, width] throughout: sequences lie end to end.
#pragma once

#include "nn/parameters.hpp"
#include "nn/weight.hpp"
#include "ops/matvec.hpp"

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

/// `pass` with the noise for a `dropout` of the adapters, if there is any, over so many `tokens`.
Pass with_token_noise(Pass pass, double dropout, const at::Tensor& tokens);

/// A Weight, an optional bias and adapter, and an epilogue. The Weight alone knows the number format.
class Linear {
 public:
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = {});
  /// On a weight that exists already, such as a tied embedding.
  Linear(std::string name, std::shared_ptr<Weight> weight) : name_(std::move(name)), weight_(std::move(weight)) {}

  /// The `rotation` is that of an ops::LinearMap.
  at::Tensor operator()(const at::Tensor& x, const Pass& pass, ops::Epilogue epilogue = ops::Epilogue::none,
                        ops::Rotation* rotation = nullptr) const;
  /// Whether the adapter's input has dropout, which map() leaves out.
  [[nodiscard]] bool drops(const Pass& pass) const { return dropout_ > 0 && pass.token_noise.defined(); }
  /// For a product with `rows` rows, which is counted here.
  [[nodiscard]] ops::LinearMap map(int64_t rows, const Pass& pass) const;

  /// The forms in which a kernel may hand over this map's input, or its output's gradient; see ops::hand_over().
  [[nodiscard]] ops::Forms input_forms(const Pass& pass) const { return handed_over(false, pass); }
  [[nodiscard]] ops::Forms gradient_forms(const Pass& pass) const { return handed_over(true, pass); }

  /// Those of the Weight.
  [[nodiscard]] at::Tensor cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes,
                                         const Pass& pass) const;
  [[nodiscard]] at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels,
                                                const at::Tensor& counted, int64_t classes, const Pass& pass) const;

  /// Whether `x` is a single token for the decoding kernels, which take the map as for_token() gives it.
  [[nodiscard]] static bool decodes(const at::Tensor& x, const Pass& pass);
  [[nodiscard]] ops::TokenMap for_token(const Pass& pass) const;

  [[nodiscard]] Weight& weight() const { return *weight_; }

 private:
  [[nodiscard]] at::Tensor stored_bias() const { return bias_ ? bias_->stored() : at::Tensor(); }
  [[nodiscard]] bool is_unwatched(const Pass& pass) const;
  [[nodiscard]] ops::Forms handed_over(bool is_gradient, const Pass& pass) const;
  void count_flops(int64_t rows, int64_t outputs, const Pass& pass) const;

  std::string name_;
  std::shared_ptr<Weight> weight_;
  std::shared_ptr<Weight> bias_;
  ops::LowRank adapter_;
  std::shared_ptr<Weight> adapter_a_;
  double dropout_ = 0;
  at::Tensor noise_factors_;
};

}  // namespace keel::nn
