#include "guards/non_finite.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace keel::guards {
namespace {

/// Empty if all values are finite.
std::string non_finite_values(const at::Tensor& tensor) {
  const at::Tensor x = tensor.detach();
  if (x.numel() == 0) return "";
  const auto [least, most] = x.aminmax();  // A step's graph may have left no memory for a mask.
  if ((least.isfinite() & most.isfinite()).item<bool>()) return "";
  const auto nans = x.isnan().sum().item<int64_t>();
  const auto infinities = x.isinf().sum().item<int64_t>();
  return concat(nans, " NaN and ", infinities, " infinite of ", x.numel(), " values",
                nans == 0 && x.scalar_type() == at::kHalf ? "; fp16 ends at 65,504, so try train.precision=bf16" : "");
}

}  // namespace

at::Tensor check_loss(Checks& checks, const GuardConfig& config, const at::Tensor& loss,
                      const at::Tensor& gradient_norm) {
  const auto is_not_finite = [](const at::Tensor& x) { return (x * 0).isnan(); };  // ~isfinite() takes five kernels.
  if (config.non_finite_loss == Action::off) return is_not_finite(gradient_norm);
  const at::Tensor failed = is_not_finite(loss);
  checks.add("non_finite_loss", config.non_finite_loss, failed, {loss},
             [](Record::Values values) { return std::isnan(values[0]) ? "the loss is NaN" : "the loss is infinite"; });
  return is_not_finite(gradient_norm) > failed;
}

std::function<std::string(Record::Values)> first_bad_gradient(const std::vector<nn::Parameter>& weights) {
  std::vector<std::string> names;
  names.reserve(weights.size());
  for (const nn::Parameter& weight : weights) names.push_back(weight.name);
  return [names](Record::Values norms) {
    const auto bad = [](double norm) { return !std::isfinite(norm); };
    const auto last = std::find_if(norms.rbegin(), norms.rend(), bad);
    if (last == norms.rend()) return std::string("the norm of the gradients overflows fp32");
    return concat("the gradient of ", names[norms.rend() - last - 1], " is ", std::isnan(*last) ? "NaN" : "infinite",
                  " (the first in the backward pass, of ", std::ranges::count_if(norms, bad), " such)");
  };
}

void check_gradients(Checks& checks, const GuardConfig& config, const at::Tensor& failed, const at::Tensor& norms,
                     const std::vector<nn::Parameter>& weights) {
  checks.add("non_finite_gradient", config.non_finite_gradient, failed, {norms},
             [culprit = first_bad_gradient(weights)](Record::Values values) {
               return culprit(values) + ", though the loss is finite. --detect-anomaly names the operation";
             });
}

void check_skipped_run(Checks& checks, const GuardConfig& config, const at::Tensor& is_skipped) {
  if (config.skipped_steps == Action::off) return;
  const at::Tensor before = checks.state("skipped_in_a_row");
  const at::Tensor run = (before + 1) * is_skipped;
  checks.update(before, run, Checks::When::not_stopped);
  checks.add("skipped_steps", config.skipped_steps, run >= static_cast<double>(config.max_skipped_steps), {run},
             [](Record::Values values) {
               return concat(values[0], " steps in a row were skipped, so training has come to a halt");
             });
}

std::string first_non_finite_weight(const nn::Parameters& parameters) {
  for (const nn::Parameter& weight : parameters.all()) {
    if (const std::string found = non_finite_values(weight.values()); !found.empty())
      return concat("the weight ", weight.name, " has ", found);
  }
  return "";
}

std::string trace_non_finite(const nn::Parameters& parameters, nn::Pass pass,
                             const std::function<void(const nn::Pass&)>& forward) {
  std::string first;
  pass.forward_hook = [&](const std::string& module, const at::Tensor& output) {
    if (!first.empty()) return;
    if (const std::string found = non_finite_values(output); !found.empty())
      first = concat("the first module with a non-finite output is ", module, " (", found, ")");
  };
  forward(pass);
  if (first.empty()) first = "every module's output is finite, so it arises in the loss itself";
  const std::string weight = first_non_finite_weight(parameters);
  return concat(first, "; ", weight.empty() ? "all weights are finite" : weight);
}

}  // namespace keel::guards
