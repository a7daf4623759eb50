#include "guards/spikes.hpp"

#include "ops/checks.hpp"

namespace keel::guards {
namespace {

std::string times_its_peak(const std::string& what, double value, double peak) {
  return concat(what, " is ", value, ", ", fixed(value / peak, 1), " times its recent peak of ", peak);
}

void check_loss_spike(Checks& checks, const GuardConfig& config, const at::Tensor& loss) {
  if (config.loss_spike == Action::off) return;
  const at::Tensor peak = checks.state("loss_spike_peak");
  const at::Tensor floor = checks.state("loss_spike_floor");
  const ops::Spike spike = ops::find_spike(loss, peak, floor, config.loss_spike_factor, checks.backend());
  checks.add("loss_spike", config.loss_spike, spike.exists, {loss, floor, spike.spread}, [](Record::Values values) {
    if (values[1] == 0) return times_its_peak("the loss", values[0], values[2]);
    return concat("the loss is ", values[0], ", far above its recent range of ", values[1], " to ",
                  values[1] + values[2]);
  });
  checks.update(peak, spike.peak, Checks::When::applied);
  checks.update(floor, spike.floor, Checks::When::applied);
}

void check_gradient_spike(Checks& checks, const GuardConfig& config, const at::Tensor& norm) {
  if (config.gradient_spike == Action::off) return;
  const at::Tensor peak = checks.state("gradient_spike_peak");
  const ops::Spike spike = ops::find_spike(norm, peak, {}, config.gradient_spike_factor, checks.backend());
  checks.add("gradient_spike", config.gradient_spike, spike.exists, {norm, spike.spread},
             [](Record::Values values) { return times_its_peak("the gradient's norm", values[0], values[1]); });
  checks.update(peak, spike.peak, Checks::When::applied);
}

}  // namespace

void check_spikes(Checks& checks, const GuardConfig& config, const at::Tensor& loss, const at::Tensor& gradient_norm) {
  check_loss_spike(checks, config, loss);
  check_gradient_spike(checks, config, gradient_norm);
}

}  // namespace keel::guards
