#include "train/loop.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "core/log.hpp"
#include "guards/non_finite.hpp"
#include "ops/phase.hpp"
#include "train/evaluation.hpp"
#include "train/memory_fit.hpp"
#include "train/trainer.hpp"
#include "train/utilisation.hpp"

namespace keel::train {
namespace {

constexpr int64_t kProfiledSteps = 5;

bool is_every(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

FaultInjector injector_for(const Training& t) {
  const int64_t rows = std::min(t.train.batch_size, t.group->shard(t.train.rows_per_step()).count);
  return {t.injections, t.task, rows, t.group->rank() == t.group->world_size() - 1};
}

}  // namespace

TrainingLoop::TrainingLoop(Training training, run::RunWriter* run)
    : t_(std::move(training)),
      metric_names_(t_.task.metric_names()),
      run_(run),
      group_(*t_.group),
      agreement_(group_, t_.train.rows_per_step()),
      injector_(injector_for(t_)),
      step_(t_.task, t_.runtime, t_.train, t_.guards, group_),
      queue_(step_),
      progress_(t_.start ? t_.start->progress
                         : run::Progress{.data_fingerprint = t_.data_fingerprint, .loss_settings = t_.loss_settings}),
      reporter_(t_, run),
      display_(progress_.step, t_.train.steps, metric_names_.headline),
      memory_growth_(t_.guards),
      recovery_(t_.train, t_.task.parameters()),
      interruption_(run != nullptr ? run->folder().path() : ""),
      watchdog_(run, t_.guards.stall_seconds, [this](const auto& position) { on_stall(position); }) {
  if (!t_.injections.empty())
    step_.loss_hook = [this](const at::Tensor& loss, const nn::Batch& batch) {
      return injector_.in_forward(loss, batch);
    };
  step_.micro_batch_rows = t_.micro_batch_rows.value_or(t_.train.batch_size);
}

TrainingEnd TrainingLoop::run() {
  // Whichever way this ends, the group has been left by then, or the process is over.
  group_.on_failure([this](const Failure& failure) { return on_failure(failure); });
  try {
    start();
    return run_and_recover();
  } catch (const TrainingError& error) {
    if (!error.failure.phase.empty()) fail(error.failure);
    fail_on(error);
  } catch (const std::exception& error) {
    fail_on(error);
  }
}

void TrainingLoop::start() {
  if (t_.start) {
    step_.restore(*t_.start, t_.start_folder.string());
    saved_step_ = progress_.step;
    t_.start.reset();
  }
  if (t_.is_replay) progress_.rollbacks = t_.replayed_rollbacks;
  if (!t_.guards.rolls_back) progress_.restore_points.clear();
  StartingPoint point{progress_, false, t_.profile_step};
  const bool keeps_config = saved_step_ >= last_step();  // It says how the weights were trained.
  if (keeps_config && !t_.is_replay) log::info("there is no step to take, so the run keeps its config");
  if (run_ != nullptr)
    point.is_validated = run_->start_after(point.progress, keeps_config ? "" : t_.config_yaml, t_.later_steps);
  begin_at(point);
  if (!t_.train.init_from.empty() && progress_.step == 0 && validated_step_ != 0 && !t_.is_replay) {
    if (const double loss = validation_loss(); std::isfinite(loss)) progress_.start_loss = loss;
    saved_step_ = -1;
    display_.go_back_to(0);
  }
  if (progress_.restore_points.empty() && t_.guards.rolls_back && !t_.is_replay) save_restore_point();
}

void TrainingLoop::begin_at(StartingPoint point) {
  if (group_.is_launched()) point = broadcast_start(group_, step_, point);
  progress_ = point.progress;
  saved_best_step_ = progress_.best_step;
  validated_step_ = point.is_validated ? progress_.step : -1;
  t_.profile_step = point.profile_step;
  has_warned_of_divergence_ = t_.guards.divergence == guards::Action::warn && progress_.trend.has_diverged();
  reporter_.note_rollbacks(progress_.rollbacks);
}

TrainingEnd TrainingLoop::run_and_recover() {
  for (;;) {
    try {
      return run_steps();
    } catch (TrainingError& error) {
      if (!can_roll_back(error.failure)) throw;
      roll_back(error.failure);
    }
  }
}

TrainingEnd TrainingLoop::run_steps() {
  const int64_t last = last_step();
  if (const int64_t first = progress_.step + 1; first <= last) {
    watchdog_.enter(first, "start-up");
    injector_.prepare(batch_number(progress_.rollbacks, first));
    for (const auto& monitor : t_.task.monitors())
      handle_events(first, monitor->inspect(t_.task.parameters(), t_.guards), "start-up");
  }
  // A run that stopped in a validation makes up for it.
  if (!t_.is_replay && progress_.step > 0 && is_every(progress_.step, t_.train.eval_every) &&
      validated_step_ != progress_.step && validate())
    save_restore_point();
  std::optional<Interruption::Request> request;
  for (int64_t step = progress_.step + 1; step <= last && !(request = stop_request()); ++step) {
    if (step == t_.profile_step) start_profile();
    submit(step, fetch_batch(step, last));
    if (queue_.is_full()) await_step();
    if (is_profiling_ && step == *t_.profile_step + kProfiledSteps - 1) end_profile();
    const bool evaluates = !t_.is_replay && is_every(step, t_.train.eval_every);
    const bool saves = !t_.is_replay && is_every(step, t_.train.checkpoint_every) && step < t_.train.steps;
    if (!evaluates && !saves) continue;
    drain();
    injector_.undo();
    display_.excluding([&] {
      if ((evaluates && validate()) || saves) save_restore_point();
    });
  }
  if (is_profiling_) end_profile();
  drain();
  injector_.undo();
  if (!t_.is_replay) return conclude(request);
  if (t_.replayed_batch.rows == 0 && progress_.step == t_.replayed_step) validate();
  return {};
}

TrainingEnd TrainingLoop::conclude(const std::optional<Interruption::Request>& request) {
  const bool complete = progress_.step == t_.train.steps;
  if (complete && validated_step_ != progress_.step) validate();
  if (complete) {
    save_restore_point();
    progress_.restore_points.clear();  // No rollback will need them.
  } else {
    save();
  }
  finish_saving();
  prune(progress_.presumed_healthy_step());
  group_.leave();
  if (run_ != nullptr) {
    log::info(complete ? "finished " : concat("stopped by ", request ? request->cause : "--stop-after", ", after "),
              progress_.step, " steps (", progress_.skipped_steps, " skipped, ", queue_.graph_replays(),
              " as a graph) in ", duration_text(display_.seconds()), "; the run is in ", run_->folder().path().string(),
              complete ? "" : ", and --resume goes on");
  }
  if (const size_t count = progress_.rollbacks.size(); count > 0)
    log::info("the run was rolled back ", count == 1 ? "once" : concat(count, " times"), "; see events.jsonl");
  for (const auto& [guard, count] : event_counts_)
    log::info("the guard ", guard, " objected ", count == 1 ? "once" : concat(count, " times"), "; see events.jsonl");
  return {request ? request->exit_code : 0, complete};
}

std::optional<Interruption::Request> TrainingLoop::stop_request() {
  const bool has_moved = run_ != nullptr && run_->has_lost_its_place();
  if (has_moved) run_->follow();
  std::optional<Interruption::Request> own =
      has_moved ? Interruption::Request{"the move of its folder", static_cast<int>(ExitCode::write)}
                : interruption_.requested();
  if (!group_.is_launched()) return own;
  if (own) agreement_.post(*own);
  return agreement_.request();
}

// A graph hides the phases of a step, so the trace starts over with an eager one.
void TrainingLoop::start_profile() {
  drain();
  queue_.reset();
  is_profiling_ = true;
  if (run_ != nullptr) profile_.emplace(t_.runtime.device());
}

void TrainingLoop::end_profile() {
  drain();
  is_profiling_ = false;
  if (run_ == nullptr) return;
  watchdog_.enter(progress_.step, "writing the profile");
  run_->follow();
  const fs::path file = run_->folder().path() / "profile.json";
  profile_->save(file);
  profile_.reset();
  log::info("steps ", *t_.profile_step, " to ", progress_.step, " are traced in ", file.string(), ", for Perfetto");
}

// The next steps' batches are built on other threads meanwhile. A GPU can take a small step faster than one thread
// builds it.
nn::Batch TrainingLoop::fetch_batch(int64_t step, int64_t last) {
  watchdog_.enter(step, "reading data");
  const ops::Phase phase("reading data");
  const auto build = [this, rollbacks = progress_.rollbacks](int64_t of_step) {
    if (t_.replayed_batch.rows > 0 && of_step >= t_.replayed_step) return t_.replayed_batch;
    nn::Batch batch = step_.host_batch(of_step, rollbacks);
    injector_.corrupt(batch_number(rollbacks, of_step), batch);
    return batch;
  };
  nn::Batch batch = next_batches_.empty() ? build(step) : next_batches_.front().get();
  if (!next_batches_.empty()) next_batches_.pop_front();
  const int64_t ahead = std::min<int64_t>(step_.runtime().device().is_cuda() ? 3 : 1, last - step);
  while (std::ssize(next_batches_) < ahead)
    next_batches_.push_back(std::async(std::launch::async, build, step + 1 + std::ssize(next_batches_)));
  return batch;
}

void TrainingLoop::submit(int64_t step, nn::Batch batch) {
  const int64_t number = batch_number(progress_.rollbacks, step);
  if (injector_.acts_before(number)) drain();
  injector_.prepare(number);
  if (agreement_.has_posted()) batch[kControlFlag] = at::scalar_tensor(true, at::kBool);
  const auto attempt = [&] {
    reporter_.note_batch(step, batch, step_.micro_batch_rows);
    watchdog_.enter(step, "forward and backward pass");
    const ops::Phase phase("step");
    queue_.submit(step, batch);
  };
  while (const std::optional<Failure> failure = out_of_memory_in(attempt)) split_micro_batch(*failure, step, batch);
}

void TrainingLoop::drain() {
  while (!queue_.is_empty()) await_step();
}

void TrainingLoop::await_step() {
  watchdog_.enter(progress_.step + 1, kWaitingForDevice);
  finish_step(ops::in_phase(kWaitingForDevice, [&] { return queue_.take(); }));
  if (saving_ && saving_->has_ended()) finish_saving();
  if (const auto event = memory_growth_.observe(ops::memory(t_.runtime.device()).allocated))
    handle_own_event(*event, "between steps");
}

void TrainingLoop::finish_step(StepResult result) {
  for (guards::Event& event : result.events)
    event.message = located_message(t_.task, reporter_.batch(result.step), Split::train, event);
  note_health(result);
  handle_events(result.step, result.control_flag ? agreement_.gather_events(result) : result.events, "step");
  progress_.step = result.step;
  progress_.skipped_steps += result.applied ? 0 : 1;
  if (run_ != nullptr) log_step(result);
  check_divergence(result);
}

void TrainingLoop::log_step(const StepResult& result) {
  const bool logged = is_every(result.step, t_.train.log_every) || result.step == t_.train.steps;
  if (logged) {
    run::Metrics line;
    line.set("step", result.step)
        .set("split", "train")
        .merge(result.metrics)
        .set("skipped_steps", progress_.skipped_steps);
    const double rate = display_.recent_rate(result.step);
    const std::string& work = metric_names_.work;
    line.set(work + "_s", result.metrics.number(work) * rate).merge(utilisation(result.flops * rate, t_.runtime));
    line.set("peak_gib", static_cast<double>(ops::memory(t_.runtime.device()).peak) / 0x1p30)
        .set("backend", t_.runtime.backend_name());
    run_->log_metrics(line);
    display_.set_speed(line.text({work + "_s", "mfu", "peak_gib"}));
  }
  display_.show(result.step, result.metrics, logged);
}

run::Metrics TrainingLoop::validation_metrics() {
  const auto alive = [&] { watchdog_.enter(progress_.step, "evaluation"); };
  run::Metrics metrics;
  const auto attempt = [&] {
    alive();
    metrics = evaluate(t_.task, t_.runtime, t_.guards, Split::val, t_.train.eval_batch_size, alive, group_);
  };
  try {
    if (!out_of_memory_in(attempt)) return metrics;
    queue_.reset();  // The step's graph keeps the memory of its activations to itself.
    while (const std::optional<Failure> failure = out_of_memory_in(attempt)) halve_evaluation_batch(*failure);
  } catch (const TrainingError& error) {
    const Failure& failure = error.failure;
    // It has its step already, or the other ranks do not know of it.
    if (!failure.phase.empty() || (group_.is_launched() && !failure.rank)) throw;
    handle_events(progress_.step, {{failure.guard, guards::Action::stop, failure.message, {}, failure.rank}},
                  "evaluation");
  }
  return metrics;
}

double TrainingLoop::validation_loss() {
  const int64_t step = validated_step_ = progress_.step;
  const run::Metrics metrics = validation_metrics();
  if (run_ != nullptr) run_->log_metrics(run::Metrics().set("step", step).set("split", "val").merge(metrics));
  log::info("val at step ", step, "  ", metrics.text({"loss"}), "  ", metrics.text(metric_names_.headline));
  if (const auto event = t_.task.check_validation(metrics, step, t_.guards))
    handle_events(step, {*event}, "evaluation");
  const double loss = metrics.number("loss");
  if (!std::isfinite(loss))
    handle_events(step, {{"non_finite_loss", guards::Action::warn, "the validation loss is not finite"}}, "evaluation");
  return loss;
}

bool TrainingLoop::validate() {
  const double loss = validation_loss();
  const bool is_best = std::isfinite(loss) && (progress_.best_step == 0 || loss < progress_.best_loss);
  if (is_best) {
    progress_.best_step = progress_.step;
    progress_.best_loss = loss;
    saved_step_ = -1;  // A checkpoint of this step would not know that.
  }
  if (progress_.step == t_.train.steps) compare_with_start(loss);
  return is_best;
}

bool TrainingLoop::save() {
  if (run_ == nullptr || saved_step_ == progress_.step) return true;
  finish_saving();
  watchdog_.enter(progress_.step, "writing a checkpoint");
  if (const std::string broken = guards::first_non_finite_weight(t_.task.parameters()); !broken.empty()) {
    log::warning("no checkpoint of step ", progress_.step, " is written, since ", broken);
    return false;
  }
  saving_ = run_->start_saving(step_.state(progress_));
  saved_step_ = progress_.step;
  saved_best_step_ = progress_.best_step;  // Nothing is pruned until that checkpoint is whole.
  if (saving_->has_ended()) finish_saving();
  return true;
}

void TrainingLoop::finish_saving() {
  if (!saving_) return;
  run::CheckpointWrite write = *std::exchange(saving_, std::nullopt);
  if (!write.has_ended()) watchdog_.enter(write.step(), "writing a checkpoint");
  const int64_t saved = std::exchange(saved_step_, -1);  // So it stays if the write has failed.
  try {
    write.wait();
  } catch (const WriteError&) {
    if (!run_->has_lost_its_place()) throw;
    return;  // The run is about to stop, and saves again if its folder still exists.
  }
  saved_step_ = saved;
  prune(progress_.healthy_step);
  reporter_.note_checkpoint(write.step(), run_->folder().checkpoint_folder(write.step()));
}

void TrainingLoop::save_restore_point() {
  finish_saving();
  const std::vector<int64_t> earlier = progress_.restore_points;
  if (t_.guards.rolls_back) add_restore_point(progress_);
  if (!save()) progress_.restore_points = earlier;
}

void check_before_training(const Training& training) {
  if (const optim::Schedule& schedule = training.train.schedule; schedule.warmup_steps > training.train.steps) {
    log::warning("train.warmup_steps is ", schedule.warmup_steps,
                 ", more than train.steps, so the learning rate ends at ", schedule.at(training.train.steps),
                 " and never reaches train.lr, ", schedule.peak);
  }
  injector_for(training).require_within(training.train.steps);
  const nn::Parameters& parameters = training.task.parameters();
  require_memory(parameters);
  log::info(with_commas(parameters.trainable_count()), " parameters; ", training.train.steps, " steps of ",
            training.train.rows_per_step(), " rows; ", bytes_text(ops::memory(parameters.device(), true).capacity),
            " of memory to use", training.runtime.options().no_guards ? "; guards are off" : "");
}

TrainingEnd train(Training training, run::RunWriter* run) { return TrainingLoop(std::move(training), run).run(); }

}  // namespace keel::train
