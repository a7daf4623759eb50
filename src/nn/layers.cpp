#include "nn/layers.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include <cmath>

#include "core/strings.hpp"
#include "ops/autocast.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/low_rank.hpp"

namespace keel::nn {

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : name_(name),
      weight_(parameters.add(name + ".weight", {outputs, inputs}, {0, options.gain / std::sqrt(inputs)}, options.kind,
                             options.trainable)),
      is_of_block_(!options.adapted_parts.empty()) {
  if (options.bias)
    bias_ = parameters.add(name + ".bias", {outputs}, options.bias_init,
                           options.kind == Kind::matrix ? Kind::bias : options.kind, options.trainable);
  const LoraConfig& lora = parameters.lora();
  const int64_t parts = std::ssize(options.adapted_parts);
  if (lora.rank == 0 || parts == 0) return;
  // A has the deviation that PEFT gives it. B starts at zero, so the model starts as its base.
  lora_a_ = parameters.add_adapter(name + ".lora_a", {parts * lora.rank, inputs}, {0, 1 / std::sqrt(3 * inputs)});
  lora_b_ = parameters.add_adapter(name + ".lora_b", {outputs, lora.rank}, {});
  const at::Tensor own_part = at::eye(parts).repeat_interleave(at::tensor(options.adapted_parts), 0);
  lora_scale_ = (own_part * lora.scale()).unsqueeze(2).to(parameters.device());
}

at::Tensor Linear::operator()(const at::Tensor& x, const Pass& pass, ops::Epilogue epilogue) const {
  pass.count_flops(products(x), weight_.size(0));
  if (trained_rows_) trained_rows_->write_into(weight_);
  if (decodes(x, pass) && x.scalar_type() == pass.dtype)
    return ops::matvec(x, narrow_weight(pass), bias_, epilogue, pass.backend);
  return ops::apply(epilogue, pass.observe(name_, multiply(x, pass)));
}

at::Tensor Linear::multiply(const at::Tensor& x, const Pass& pass) const {
  if (lora_a_.defined()) {
    const at::Tensor block_diagonal = (lora_b_.unsqueeze(1) * lora_scale_).flatten(1);
    return ops::low_rank_linear(x, weight_, bias_, lora_a_, block_diagonal);
  }
  ops::WeightCopy* copy = copy_in(pass);
  if (pass.fp8 != nullptr && is_of_block_) {
    return ops::fp8_linear(x, weight_, bias_, pass.fp8->at(weight_.unsafeGetTensorImpl()), pass.backend,
                           copy != nullptr ? copy->narrow : at::Tensor());
  }
  if (copy == nullptr) return at::linear(x, weight_, bias_);
  if (x.dim() == 2) return ops::mixed_linear(x, ops::Gating::none, weight_, bias_, *copy, pass.backend);
  return multiply(x.flatten(0, -2), pass).unflatten(0, x.sizes().slice(0, x.dim() - 1));
}

ops::WeightCopy* Linear::copy_in(const Pass& pass) const {
  const bool is_mixed = pass.copies != nullptr && weight_.requires_grad() &&
                        ops::AutocastState::current(weight_.device().type()).enabled();
  return is_mixed ? &pass.copies->of(weight_, pass.dtype) : nullptr;
}

bool Linear::fuses_gating(const Pass& pass) const {
  return copy_in(pass) != nullptr && pass.fp8 == nullptr && !pass.forward_hook;
}

at::Tensor Linear::gated(const at::Tensor& x, ops::Gating gating, const Pass& pass) const {
  pass.count_flops(products(x) / 2, weight_.size(0));
  return ops::mixed_linear(x, gating, weight_, bias_, *copy_in(pass), pass.backend);
}

at::Tensor Linear::cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes,
                                 const Pass& pass) const {
  pass.count_flops(products(x), classes);
  if (trained_rows_) trained_rows_->write_into(weight_);
  return pass.observe(name_, ops::linear_cross_entropy(x, weight_, labels, classes, ops::kLogitsAtOnce, pass.backend));
}

at::Tensor Linear::summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels, const at::Tensor& counted,
                                        int64_t classes, const Pass& pass) const {
  pass.count_flops(products(x), classes);
  if (trained_rows_)
    return pass.observe(name_,
                        ops::summed_cross_entropy(x, weight_, *trained_rows_, labels, counted, classes, pass.backend));
  const ops::WeightCopy* copy = copy_in(pass);
  return pass.observe(name_, ops::summed_cross_entropy(x, weight_, labels, counted, classes, pass.backend,
                                                       copy != nullptr ? copy->narrow : at::Tensor()));
}

// A step is counted as three times its forward pass, and a frozen weight takes part in only two of those products.
double Linear::products(const at::Tensor& x) const {
  return static_cast<double>(x.numel()) * (weight_.requires_grad() ? 1 : 2.0 / 3);
}

bool Linear::decodes(const at::Tensor& x, const Pass& pass) const {
  return x.dim() == 2 && x.size(0) == 1 && x.size(1) % 8 == 0 && pass.backend != ops::Backend::reference &&
         !pass.training && !at::GradMode::is_enabled() && !pass.forward_hook && !lora_a_.defined() &&
         ops::AutocastState::current(x.device().type()).dtype == pass.dtype;
}

at::Tensor Linear::narrow_weight(const Pass& pass) const {
  return at::autocast::cached_cast(pass.dtype, weight_, weight_.device().type());
}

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

at::Tensor Norm::operator()(Residual& stream, const Pass& pass) const {
  const ops::Normed result =
      ops::add_norm(stream.sum, stream.update, weight_, epsilon_, pass.dtype, pass.backend, bias_);
  stream = {result.sum, {}};
  return pass.observe(name_, result.normed);
}

Norm::Projected Norm::project(Residual& stream, const Linear& linear, const Pass& pass, ops::Gating gating) const {
  if (!bias_.defined() && linear.decodes(stream.sum, pass)) {
    const auto [input, output] = ops::normed_matvec(stream.sum, stream.update, weight_, epsilon_,
                                                    linear.narrow_weight(pass), linear.bias_, gating, pass.backend);
    stream = {input.sum, {}};
    return {input.normed, output};
  }
  const at::Tensor normed = (*this)(stream, pass);
  return {normed, ops::gated(linear(normed, pass), gating, pass.backend)};
}

LinearOptions BlockShape::into_stream() const {
  return {
      .gain = zero_branches ? 0 : gain / std::sqrt(2 * layers), .bias = style.other_biases, .adapted_parts = {width}};
}

at::Tensor BlockShape::dropped(const at::Tensor& update, const Pass& pass) const {
  return at::dropout(update, dropout, pass.training);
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
                                                                : none;
  if (gating != none && down_.fuses_gating(pass))
    return down_.gated(norm.project(stream, up_, pass).output, gating, pass);
  at::Tensor activated = norm.project(stream, up_, pass, gating).output;
  if (gating == none) activated = at::gelu(activated, activation_ == Activation::gelu_tanh ? "tanh" : "none");
  return down_(pass.observe(activation_name_, activated), pass);
}

}  // namespace keel::nn
