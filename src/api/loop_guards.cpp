#include "api/loop_guards.hpp"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "guards/amp.hpp"
#include "guards/size_probe.hpp"
#include "guards/tokens.hpp"
#include "ops/checks.hpp"

namespace keel::operators {
namespace {

std::vector<nn::Parameter> trained(const nn::NamedTensors& parameters) {
  std::vector<nn::Parameter> found;
  for (const auto& [name, value] : parameters) {
    require(value.device() == parameters[0].second.device(), name, " is on ", value.device(), ", and ",
            parameters[0].first, " on ", parameters[0].second.device());
    if (value.requires_grad()) found.push_back({name, value, {}, value.dim() > 1 ? nn::Kind::matrix : nn::Kind::bias});
  }
  require(!found.empty(), "the guards need a parameter that is trained");
  return found;
}

}  // namespace

guards::GuardConfig LoopGuards::read(const Strings& settings) {
  Config config = Config::parse("guards:", "the guards' settings", settings);
  const guards::GuardConfig result = guards::GuardConfig::read(config);
  config.finish();
  return result;
}

LoopGuards::LoopGuards(const nn::NamedTensors& parameters, const guards::GuardConfig& config, bool has_loss_scale)
    : loss_scale_(has_loss_scale ? std::optional(precision::LossScaleConfig{}) : std::nullopt),
      step_(trained(parameters), config, {gates_}, precision::overflow_check(loss_scale_)) {}

at::Tensor LoopGuards::tokens(const at::Tensor& ids, int64_t vocabulary) {
  require(ids.scalar_type() == at::kLong && ids.dim() > 0 && ids.numel() > 0 && vocabulary > 0,
          "expected int64 ids [rows, ...] and a vocabulary above 0, found ", ids.scalar_type(), " ", ids.sizes(),
          " and ", vocabulary);
  vocabulary_ = std::max(vocabulary_, vocabulary);
  return guards::check_tokens(checks(), step_.config(), {"token", vocabulary}, ids);
}

void LoopGuards::token_report(const std::string& name, const at::Tensor& report, int64_t vocabulary) {
  vocabulary_ = std::max(vocabulary_, vocabulary);
  const guards::Action action = step_.config().token_bounds;
  const auto whole = [](double value) { return static_cast<int64_t>(value); };
  checks().add(
      "token_bounds", action, report[0] > 0, {report.clone()},
      [=](guards::Record::Values details) {
        return concat(name, ": id ", whole(details[1]), " is outside 0 to ", vocabulary - 1, " (", whole(details[0]),
                      " such in the batch", action == guards::Action::warn ? ", clamped)" : ")");
      },
      [=](guards::Record::Values details) { return guards::Location{whole(details[2]), whole(details[3])}; });
  report.zero_();
}

void LoopGuards::gates(const std::string& layer, const at::Tensor& gates, const at::Tensor& input) {
  require(gates.dim() == 4 && gates.size(3) == 3 && input.dim() == 3, layer,
          ": expected gates [batch, length, heads, 3] and input [batch, length, width], found ", gates.sizes(), " and ",
          input.sizes());
  gates_->readings.push_back({layer, gates.detach().flatten(0, 1).permute({2, 0, 1}).to(at::kFloat),
                              input.detach().select(2, 0).flatten().clone(), true});
}

void LoopGuards::autocast_switched(const std::string& message) {
  checks().add_failure("autocast_state", step_.config().autocast_state, message);
}

std::vector<guards::Event> LoopGuards::judge(const at::Tensor& loss, const at::Tensor& scale, bool is_unscaled,
                                             std::optional<double> max_norm) {
  const std::vector<nn::Parameter>& parameters = step_.parameters();
  const guards::GuardConfig& config = step_.config();
  require(max_norm.value_or(1) > 0, "max_norm: expected a number above 0, found ", max_norm.value_or(1));
  const c10::Device device = parameters[0].value.device();
  require(loss.numel() == 1 && loss.device() == device, "loss: expected one loss on ", device, ", found ", loss.sizes(),
          " on ", loss.device());
  guards::Checks step_checks = std::move(checks());
  current_.reset();
  // It finds a cast only if autocast is on here, as in a loop that never leaves its scope.
  const guards::CastProbe probe(step_checks, config, parameters, ops::AutocastState::current(device.type()));
  const at::NoGradGuard no_gradients;
  std::ignore = step_.check_monitors(step_checks);

  ops::Tensors gradients;
  for (const nn::Parameter& parameter : parameters) gradients.push_back(parameter.value.grad());
  guards::check_gradients_exist(step_checks, config, parameters, gradients);
  if (scale.defined()) step_.load_state("loss_scale", scale);
  const at::Tensor value = loss.detach().reshape({}).to(at::kFloat);
  const guards::Decision decision =
      step_.end_step(step_checks, value, ops::norms(gradients, ops::Backend::reference),
                     precision::loss_scale(step_checks, is_unscaled ? std::nullopt : loss_scale_, device));
  step_.clear_stop();  // The caller decides whether to go on.

  guards::Record& record = step_checks.record();
  const size_t loss_slot = record.add(value);
  const size_t norms_slot = record.add(decision.gradient_norms);
  const bool watches_growth = config.divergence != guards::Action::off;
  const auto sizes = watches_growth ? guards::probe_sizes(record, parameters, decision.gradient_norms, {}) : nullptr;
  const at::Tensor on_host = record.pack().to(at::kCPU, at::kDouble, /*non_blocking=*/true);
  c10::Event arrived(device.type());
  if (device.is_cuda()) arrived.record(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device));
  if (max_norm) {
    const at::Tensor factor = (*max_norm / decision.gradient_norm).clamp_max(1);
    at::_foreach_mul_(gradients, at::where(decision.gradient_norm.isfinite(), factor, 1));
  }
  if (device.is_cuda()) arrived.synchronize();
  const guards::Record::Values packed{on_host.const_data_ptr<double>(), static_cast<size_t>(on_host.numel())};

  std::vector<guards::Event> events = step_checks.events(packed);
  bool applied = true;
  for (guards::Event& event : events) {
    applied = applied && event.action < guards::Action::skip;
    if (event.location) event.message += concat(", at row ", event.location->row, ", column ", event.location->column);
    if (event.guard != "gradient_spike") continue;
    const guards::Record::Values norms = record.read(norms_slot, packed);
    event.message += "; the largest is that of " + parameters[std::ranges::max_element(norms) - norms.begin()].name;
  }
  if (!watches_growth) return events;
  growth_.add(++steps_, sizes(record, packed));
  if (const auto event = check_divergence(record.read(loss_slot, packed)[0], applied)) events.push_back(*event);
  return events;
}

std::optional<guards::Event> LoopGuards::check_divergence(double loss, bool applied) {
  guards::LossReading reading{.loss = loss, .steps_to_level = guards::steps_to_level(1)};  // Of any batch size.
  // The loss may be no cross-entropy, so the vocabulary only keeps an early blow-up out of the first level.
  if (trend_.count < reading.steps_to_level && vocabulary_ > 0) reading.untrained = std::log(vocabulary_);
  if (trend_.is_healthy(reading)) healthy_step_ = steps_ - 1;
  trend_.observe(reading, applied);
  has_reported_divergence_ &= trend_.excess > 0;
  if (has_reported_divergence_ || !trend_.has_diverged()) return std::nullopt;
  has_reported_divergence_ = true;
  const std::string growth = growth_.account(healthy_step_);
  return guards::Event{
      "divergence", step_.config().divergence,
      concat("the loss has risen to ", loss, ", from ", trend_.best, " at its best. The weights were last healthy ",
             healthy_step_ == 0 ? "before step 1" : concat("after step ", healthy_step_), growth.empty() ? "" : ". ",
             growth)};
}

}  // namespace keel::operators
