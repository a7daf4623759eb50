#include "train/health_monitor.hpp"

namespace keel::train {

using guards::Action;
using guards::Event;

void HealthMonitor::restart() {
  has_warned_ = training_.guards.divergence == Action::warn && progress_.trend.has_diverged();
  growth_.forget_after(progress_.step);
}

guards::LossReading HealthMonitor::read_loss(const StepResult& result) const {
  guards::LossReading reading = training_.task.read_loss(result.metrics);
  // A rate that ruins any model has spoilt all losses but the first.
  if (!recovery_.is_far_too_high(result.metrics.number("lr")))
    reading.steps_to_level = guards::steps_to_level(training_.train.rows_per_step());
  return reading;
}

bool HealthMonitor::note(StepResult& result) {
  const guards::LossReading reading = read_loss(result);
  // A trained model finds some rows far easier than others, so its first few batches set no peak to warn of.
  if (progress_.start_loss && progress_.trend.count < reading.steps_to_level) {
    std::erase_if(result.events, [](const Event& event) {
      return event.action == Action::warn && cause_of(event.guard) == Cause::spike;
    });
  }
  growth_.add(result.step, std::move(result.sizes));
  if (std::isfinite(reading.loss)) is_loss_rising_ = progress_.trend.is_too_high(reading);
  if (!progress_.trend.is_healthy(reading)) return false;
  progress_.healthy_step = result.step - 1;
  return true;
}

std::optional<Event> HealthMonitor::check_divergence(const StepResult& result) {
  const bool is_too_fast = recovery_.is_far_too_high(result.metrics.number("lr"));
  if (progress_.sane_rate_step == result.step - 1 && !is_too_fast) progress_.sane_rate_step = result.step;
  guards::LossTrend& trend = progress_.trend;
  const guards::LossReading reading = read_loss(result);
  trend.observe(reading, result.applied);
  has_warned_ &= trend.excess > 0;
  if (training_.guards.divergence == Action::off || has_warned_) return std::nullopt;

  std::string finding;
  if (trend.has_diverged(is_too_fast)) {
    finding = concat("the loss has risen to ", reading.loss, ", from ", trend.best, " at its best");
  } else if (result.step == training_.train.steps && trend.is_worse_than_at_first()) {
    finding =
        concat("the run ends at a loss of ", trend.level, ", worse than the ", trend.first, " that it began with");
  } else {
    return std::nullopt;
  }
  has_warned_ = true;
  return Event{"divergence", training_.guards.divergence, concat(finding, ". ", history_of(result.step))};
}

std::optional<Event> HealthMonitor::compare_with_start(double validation_loss) const {
  if (training_.guards.divergence == Action::off || has_warned_ || !progress_.start_loss) return std::nullopt;
  const double start = *progress_.start_loss;
  if (!guards::is_clearly_worse(validation_loss, start)) return std::nullopt;
  const bool has_learnt = guards::is_clearly_worse(progress_.trend.first, progress_.trend.level) &&
                          !recovery_.is_far_too_high(training_.train.schedule.peak);
  if (has_learnt && progress_.best_step > 0 && progress_.best_loss < start)
    return std::nullopt;  // That checkpoint serves.
  // A training loss also falls after the first updates have spoilt the weights, but then it ends high too.
  const bool has_overfitted = has_learnt && progress_.trend.level < (start + validation_loss) / 2;
  const std::string advice =
      has_overfitted ? concat("Its training loss has fallen to ", progress_.trend.level,
                              ", so it has overfitted: lower train.steps or train.lr, or train on more data")
                     : recovery_.remedy(progress_.rollbacks, progress_.step);
  return Event{"divergence", training_.guards.divergence,
               concat("the run ends at a loss of ", validation_loss, " in validation, worse than the ", start,
                      " of the weights that it began with. ", advice)};
}

std::string HealthMonitor::history_of(int64_t failed_step) const {
  const int64_t healthy = progress_.healthy_step;
  const std::string growth = growth_.account(healthy);
  return concat("The run was last healthy ", healthy == 0 ? "before step 1" : concat("after step ", healthy), ". ",
                growth, growth.empty() ? "" : ". ", recovery_.remedy(progress_.rollbacks, failed_step));
}

bool HealthMonitor::has_diverged(const Failure& failure) const {
  if (failure.cause() == Cause::divergence) return true;
  if (failure.stage != Stage::step || !is_numerical(failure.cause()) || training_.guards.divergence == Action::off)
    return false;
  // One bad batch is no divergence. A loss that has been rising for steps is, and so is a rate that ruins any model.
  return (is_loss_rising_ && progress_.healthy_step < progress_.step - 1) ||
         recovery_.is_far_too_high(learning_rate(training_.train.schedule, progress_.rollbacks, failure.step));
}

bool HealthMonitor::can_roll_back(Failure& failure) const {
  if (!training_.guards.rolls_back || training_.is_replay || failure.stage != Stage::step || failure.device_lost ||
      !is_numerical(failure.cause()))
    return false;
  const int64_t tries = tries_before(progress_.rollbacks, failure.step);
  if (tries < training_.guards.max_rollbacks) return true;
  failure.message += concat(". The trouble has outlasted ", tries, " rollbacks (guards.max_rollbacks)");
  return false;
}

}  // namespace keel::train
