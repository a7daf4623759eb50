#include "nn/linear.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <cmath>
#include <numeric>

#include "core/random.hpp"
#include "ops/autocast.hpp"

namespace keel::nn {

Pass with_token_noise(Pass pass, double dropout, const at::Tensor& tokens) {
  if (dropout > 0 && pass.training)
    pass.token_noise = at::randint(INT32_MIN, INT32_MAX, {tokens.numel(), 1}, tokens.options().dtype(at::kInt));
  return pass;
}

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : name_(name),
      weight_(parameters.add_matrix(name + ".weight", {outputs, inputs}, {0, options.gain / std::sqrt(inputs)},
                                    options.kind, options.trainable, !options.adapted_parts.empty())) {
  if (options.bias)
    bias_ = parameters.weight_of(parameters.add(name + ".bias", {outputs}, options.bias_init,
                                                options.kind == Kind::matrix ? Kind::bias : options.kind,
                                                options.trainable));
  const LoraConfig& lora = parameters.lora();
  const int64_t parts = std::ssize(options.adapted_parts);
  weight_->allows_fp8 = parts > 0;
  const std::vector<int64_t> adapted = lora.adapted(name, parts);
  if (adapted.empty()) return;
  const std::vector<int64_t>& widths = options.adapted_parts;
  ops::LowRank::Parts places;
  places.reserve(adapted.size());
  for (const int64_t part : adapted)
    places.emplace_back(std::reduce(widths.begin(), widths.begin() + part), widths[part]);
  // A has the deviation that PEFT gives it. B starts at zero, so the model starts as its base.
  adapter_ = {parameters.add_adapter(name + ".lora_a", {std::ssize(adapted) * lora.rank, inputs},
                                     {0, 1 / std::sqrt(3 * inputs)}),
              parameters.add_adapter(name + ".lora_b", {outputs, lora.rank}, {}), lora.scale(), places};
  adapter_a_ = parameters.weight_of(adapter_.a);
  dropout_ = lora.dropout;
  if (dropout_ == 0) return;
  Random random{parameters.all().size()};
  std::vector<int32_t> odd(inputs);
  std::ranges::generate(odd, [&] { return static_cast<int32_t>(random.next() | 1); });
  noise_factors_ = at::tensor(odd).to(parameters.device());
}

at::Tensor Linear::operator()(const at::Tensor& x, const Pass& pass, ops::Epilogue epilogue,
                              ops::Rotation* rotation) const {
  if (decodes(x, pass) && x.scalar_type() == pass.dtype) return ops::matvec(x, for_token(pass), epilogue, pass.backend);
  ops::LinearMap own = map(x.numel() / x.size(-1), pass);
  if (is_unwatched(pass)) own.rotation = rotation;
  if (!drops(pass)) return ops::apply(epilogue, pass.observe(name_, ops::linear(x, own, pass.backend)));
  // Multiply-shift hashing (Dietzfelbinger et al., 1997): the high bits of such products are uniform.
  const at::Tensor kept = pass.token_noise * noise_factors_ >= INT32_MIN + static_cast<int64_t>(dropout_ * 0x1p32);
  const at::Tensor thin = at::linear(x * kept, adapter_.a) / (1 - dropout_);
  own.adapter = {};
  const at::Tensor y = ops::linear(x, own, pass.backend) + at::linear(thin, adapter_.block_diagonal());
  return ops::apply(epilogue, pass.observe(name_, y));
}

ops::LinearMap Linear::map(int64_t rows, const Pass& pass) const {
  count_flops(rows, weight_->stored().size(0), pass);
  ops::LinearMap map = weight_->map(pass);
  map.bias = stored_bias();
  if (bias_) map.narrow_bias = bias_->read(pass);
  if (!adapter_) return map;
  map.adapter = map.products && pass.training ? adapter_.aligned() : adapter_;
  if (map.adapter.a.is_same(adapter_.a)) map.narrow_a = adapter_a_->read(pass);
  return map;
}

// Hooks, checks and anomaly detection look at what lies between the kernels, and so does an adapter with dropout.
bool Linear::is_unwatched(const Pass& pass) const {
  return pass.backend == ops::Backend::cuda && !pass.forward_hook && !drops(pass) &&
         !torch::autograd::AnomalyMode::is_enabled();
}

ops::Forms Linear::handed_over(bool is_gradient, const Pass& pass) const {
  if (!weight_->fp8 || !pass.training || !is_unwatched(pass) || (is_gradient && weight_->fp8->is_forward_only))
    return {};
  return {!is_gradient || adapter_ || bias_, true, false, is_gradient ? weight_->fp8->d_output : weight_->fp8->input,
          is_gradient};
}

at::Tensor Linear::cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes,
                                 const Pass& pass) const {
  count_flops(x.size(0), classes, pass);
  return pass.observe(name_, weight_->cross_entropy(x, labels, classes, pass));
}

at::Tensor Linear::summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels, const at::Tensor& counted,
                                        int64_t classes, const Pass& pass) const {
  count_flops(std::min(x.size(0), pass.counted_rows), classes, pass);
  return pass.observe(name_, weight_->summed_cross_entropy(x, labels, counted, classes, pass));
}

// A step is counted as three times its forward pass, and a frozen weight takes part in only two of those products.
void Linear::count_flops(int64_t rows, int64_t outputs, const Pass& pass) const {
  const at::Tensor& matrix = weight_->stored();
  pass.count_flops(static_cast<double>(rows * outputs) * (matrix.requires_grad() ? 1 : 2.0 / 3), matrix.size(1));
}

bool Linear::decodes(const at::Tensor& x, const Pass& pass) {
  return x.dim() == 2 && x.size(0) == 1 && x.size(1) % 8 == 0 && pass.backend != ops::Backend::reference &&
         !pass.training && !at::GradMode::is_enabled() && !pass.forward_hook &&
         ops::AutocastState::current(x.device().type()).dtype == pass.dtype;
}

ops::TokenMap Linear::for_token(const Pass& pass) const {
  return {weight_->read(pass), stored_bias(), adapter_ ? adapter_.with(adapter_a_->read(pass)) : adapter_};
}

}  // namespace keel::nn
