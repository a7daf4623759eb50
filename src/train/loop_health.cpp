// The weights after a step are healthy once the next step's loss is. Every rank sees the same losses, so all come to
// the same verdicts, and roll back together.

#include "core/log.hpp"
#include "train/loop.hpp"

namespace keel::train {

using guards::Action;

guards::LossReading TrainingLoop::read_loss(const StepResult& result) const {
  guards::LossReading reading = t_.task.read_loss(result.metrics);
  // A rate that ruins any model has spoilt all losses but the first.
  if (!recovery_.is_far_too_high(result.metrics.number("lr")))
    reading.steps_to_level = guards::steps_to_level(t_.train.rows_per_step());
  return reading;
}

void TrainingLoop::note_health(StepResult& result) {
  const guards::LossReading reading = read_loss(result);
  // A trained model finds some rows far easier than others, so its first few batches set no peak to warn of.
  if (progress_.start_loss && progress_.trend.count < reading.steps_to_level) {
    std::erase_if(result.events, [](const guards::Event& event) {
      return event.action == Action::warn && event.guard.ends_with("_spike");
    });
  }
  growth_.add(result.step, std::move(result.sizes));
  if (std::isfinite(reading.loss)) is_loss_rising_ = progress_.trend.is_too_high(reading);
  if (!progress_.trend.is_healthy(reading)) return;
  const bool vouches_for_checkpoint = progress_.healthy_step < saved_step_;
  progress_.healthy_step = result.step - 1;
  if (vouches_for_checkpoint) prune(progress_.healthy_step);
}

void TrainingLoop::check_divergence(const StepResult& result) {
  const bool is_too_fast = recovery_.is_far_too_high(result.metrics.number("lr"));
  if (progress_.sane_rate_step == result.step - 1 && !is_too_fast) progress_.sane_rate_step = result.step;
  guards::LossTrend& trend = progress_.trend;
  const guards::LossReading reading = read_loss(result);
  trend.observe(reading, result.applied);
  has_warned_of_divergence_ &= trend.excess > 0;
  if (t_.guards.divergence == Action::off || has_warned_of_divergence_) return;

  std::string finding;
  if (trend.has_diverged(is_too_fast)) {
    finding = concat("the loss has risen to ", reading.loss, ", from ", trend.best, " at its best");
  } else if (result.step == t_.train.steps && trend.is_worse_than_at_first()) {
    finding =
        concat("the run ends at a loss of ", trend.level, ", worse than the ", trend.first, " that it began with");
  } else {
    return;
  }
  has_warned_of_divergence_ = true;
  handle_events(result.step, {{kDivergence, t_.guards.divergence, concat(finding, ". ", history_of(result.step))}},
                "step");
}

void TrainingLoop::compare_with_start(double validation_loss) {
  if (t_.guards.divergence == Action::off || has_warned_of_divergence_ || !progress_.start_loss) return;
  const double start = *progress_.start_loss;
  if (!guards::is_clearly_worse(validation_loss, start)) return;
  const bool has_overfitted = guards::is_clearly_worse(progress_.trend.first, progress_.trend.level) &&
                              !recovery_.is_far_too_high(t_.train.schedule.peak);
  if (has_overfitted && progress_.best_step > 0 && progress_.best_loss < start) return;  // That checkpoint serves.
  const std::string advice =
      has_overfitted ? concat("Its training loss has fallen to ", progress_.trend.level,
                              ", so it has overfitted: lower train.steps or train.lr, or train on more data")
                     : recovery_.remedy(progress_.rollbacks, progress_.step);
  handle_events(progress_.step,
                {{kDivergence, t_.guards.divergence,
                  concat("the run ends at a loss of ", validation_loss, " in validation, worse than the ", start,
                         " of the weights that it began with. ", advice)}},
                "evaluation");
}

std::string TrainingLoop::history_of(int64_t failed_step) const {
  const int64_t healthy = progress_.healthy_step;
  const std::string growth = growth_.account(healthy);
  return concat("The run was last healthy ", healthy == 0 ? "before step 1" : concat("after step ", healthy), ". ",
                growth, growth.empty() ? "" : ". ", recovery_.remedy(progress_.rollbacks, failed_step));
}

bool TrainingLoop::has_diverged(const Failure& failure) const {
  if (failure.guard == kDivergence) return true;
  if (failure.phase != "step" || !guards::is_numerical(failure.guard) || t_.guards.divergence == Action::off)
    return false;
  // One bad batch is no divergence. A loss that has been rising for steps is, and so is a rate that ruins any model.
  return (is_loss_rising_ && progress_.healthy_step < progress_.step - 1) ||
         recovery_.is_far_too_high(learning_rate(t_.train.schedule, progress_.rollbacks, failure.step));
}

void TrainingLoop::prune(int64_t healthy_step) {
  if (run_ == nullptr || t_.is_replay || saving_) return;
  std::vector<int64_t> needed = progress_.restore_points;
  needed.insert(needed.end(), {progress_.best_step, saved_best_step_});
  run_->follow();
  const std::vector<int64_t> steps = run_->folder().checkpoint_steps();
  // If none is known to be healthy, the oldest is the likeliest.
  if (!steps.empty()) needed.push_back(last_up_to(steps, healthy_step).value_or(steps[0]));
  run_->prune(t_.train.keep_checkpoints, needed);
}

bool TrainingLoop::can_roll_back(Failure& failure) const {
  if (!t_.guards.rolls_back || t_.is_replay || failure.phase != "step" || failure.device_lost ||
      !guards::is_numerical(failure.guard))
    return false;
  const int64_t tries = tries_before(progress_.rollbacks, failure.step);
  if (tries < t_.guards.max_rollbacks) return true;
  failure.message += concat(". The trouble has outlasted ", tries, " rollbacks (guards.max_rollbacks)");
  return false;
}

void TrainingLoop::roll_back(const Failure& failure) {
  finish_saving();
  watchdog_.enter(failure.step, "rolling back");
  while (!queue_.is_empty()) queue_.take();
  next_batches_.clear();
  injector_.forget();
  queue_.reset();  // The graph holds the guards' state, which is about to be replaced.
  step_.reset_guards();

  StartingPoint point;
  if (run_ != nullptr) {
    run_->follow();
    const run::Rollback rollback = recovery_.plan(progress_, failure.step);
    const fs::path folder = run_->folder().checkpoint_folder(rollback.to_step);
    const run::TrainState state = run::read_checkpoint(folder, run::CheckpointParts::all);
    step_.restore(state, folder.string());
    const guards::Event event{
        failure.guard, Action::rollback,
        concat(failure.message, ". ", recovery_.describe(progress_.rollbacks, rollback), " (try ",
               tries_before(progress_.rollbacks, failure.step) + 1, " of ", t_.guards.max_rollbacks, ")"),
        std::nullopt, failure.rank};
    log::warning(event.failure(failure.step).text());

    point.progress = state.progress;
    if (point.progress.loss_settings != progress_.loss_settings) point.progress.change_loss(progress_.loss_settings);
    point.progress.restore_points = progress_.restore_points;
    std::erase_if(point.progress.restore_points, [&](int64_t step) { return step > rollback.to_step; });
    point.progress.rollbacks = progress_.rollbacks;
    point.is_validated = run_->start_after(point.progress, t_.config_yaml, run::LaterSteps::set_aside);
    point.progress.rollbacks.push_back(rollback);
    run_->log_rollback(rollback, event);
    reporter_.note_checkpoint(rollback.to_step, folder);
  }
  point.profile_step = t_.profile_step;
  begin_at(point);
  saved_step_ = progress_.step;
  growth_.forget_after(progress_.step);
  display_.go_back_to(progress_.step);
}

std::string TrainingLoop::way_on(bool is_saved) const {
  if (is_saved && progress_.step == t_.train.steps)
    return concat("\n  The last weights are kept: --checkpoint last takes them");
  if (is_saved && progress_.healthy_step >= progress_.step)
    return concat("\n  Nothing is lost: --resume goes on after step ", progress_.step);
  const std::optional<int64_t> healthy = last_up_to(run_->folder().checkpoint_steps(), progress_.healthy_step);
  return concat(
      is_saved ? concat("\n  --resume goes on after step ", progress_.step, ", whose weights may be at fault") : "",
      "\n  --resume-from healthy ",
      healthy ? concat("goes on after step ", *healthy, ", the last healthy checkpoint")
              : "starts again at step 1, since the run has no healthy checkpoint");
}

}  // namespace keel::train
