#include "nn/layers.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace keel::nn {

Mlp::Mlp(Parameters& parameters, const std::string& name, const std::vector<int64_t>& sizes,
         const LinearOptions& options) {
  for (size_t i = 1; i < sizes.size(); ++i)
    layers_.emplace_back(parameters, concat(name, ".", i - 1), sizes[i - 1], sizes[i], options);
}

at::Tensor Mlp::operator()(at::Tensor x, const Pass& pass, double dropout, ops::Epilogue last) const {
  for (size_t i = 0; i + 1 < layers_.size(); ++i)
    x = at::dropout(layers_[i](x, pass, ops::Epilogue::gelu), dropout, pass.training);
  return layers_.back()(x, pass, last);
}

Norm::Norm(Parameters& parameters, const std::string& name, int64_t width, double epsilon, NormKind kind)
    : name_(name), weight_(parameters.add(name + ".weight", {width}, {.mean = 1}, Kind::norm)), epsilon_(epsilon) {
  if (kind == NormKind::layer) bias_ = parameters.add(name + ".bias", {width}, {}, Kind::bias);
}

at::Tensor Norm::operator()(Residual& stream, const Pass& pass, const ops::Forms& forms) const {
  const ops::Normed result = ops::add_norm(stream.sum, stream.update, weight_, epsilon_, pass.dtype, pass.backend,
                                           bias_, {forms, stream.gradient_forms});
  stream = {result.sum, {}};
  return pass.observe(name_, result.normed);
}

Norm::Projected Norm::project(Residual& stream, const Linear& linear, const Pass& pass, ops::Gating gating,
                              ops::Rotation* rotation) const {
  if (!bias_.defined() && Linear::decodes(stream.sum, pass)) {
    const auto [input, output] =
        ops::normed_matvec(stream.sum, stream.update, weight_, epsilon_, linear.for_token(pass), gating, pass.backend);
    stream = {input.sum, {}};
    return {input.normed, output};
  }
  const at::Tensor normed = (*this)(stream, pass, linear.input_forms(pass));
  return {normed, ops::gated(linear(normed, pass, ops::Epilogue::none, rotation), gating, pass.backend)};
}

LinearOptions BlockShape::into_stream(bool bias) const {
  return {.gain = zero_branches ? 0 : gain / std::sqrt(2 * layers),
          .bias = bias || style.other_biases,
          .adapted_parts = {width}};
}

FeedForward::FeedForward(Parameters& parameters, const std::string& name, const BlockShape& shape)
    : activation_name_(name + ".activation"),
      activation_(shape.style.activation),
      up_(parameters, name + ".up", shape.width, (is_gated(activation_) ? 2 : 1) * shape.hidden,
          shape.into_branch(shape.style.other_biases, std::vector(is_gated(activation_) ? 2 : 1, shape.hidden))),
      down_(parameters, name + ".down", shape.hidden, shape.width, shape.into_stream()) {}

at::Tensor FeedForward::operator()(const Norm& norm, Residual& stream, const Pass& pass) const {
  using enum ops::Gating;
  const ops::Gating gating = activation_ == Activation::swiglu  ? swiglu
                             : activation_ == Activation::geglu ? geglu
                             : activation_ == Activation::gelu  ? gelu
                                                                : none;
  if (gating != none && !pass.forward_hook && !Linear::decodes(stream.sum, pass) && !up_.drops(pass) &&
      !down_.drops(pass)) {
    const at::Tensor x = norm(stream, pass, up_.input_forms(pass));
    ops::LinearMap up = up_.map(x.size(0), pass);
    up.is_recomputed = pass.is_recomputed;
    ops::LinearMap down = down_.map(x.size(0), pass);
    down.is_output_unread = pass.is_output_unread && pass.backend == ops::Backend::cuda;
    return ops::gated_linears(x, up, gating, down, pass.backend);
  }
  at::Tensor activated = norm.project(stream, up_, pass, is_gated(activation_) ? gating : none).output;
  if (activation_ == Activation::relu) {
    activated = at::GradMode::is_enabled() ? activated.relu() : activated.relu_();
  } else if (!is_gated(activation_)) {
    activated = at::gelu(activated, activation_ == Activation::gelu_tanh ? "tanh" : "none");
  }
  return down_(pass.observe(activation_name_, activated), pass);
}

}  // namespace keel::nn
