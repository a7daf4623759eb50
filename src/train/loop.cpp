#include <ATen/ATen.h>

#include <cmath>

#include "core/log.hpp"
#include "guards/memory_growth.hpp"
#include "platform/phase.hpp"
#include "runtime/profile.hpp"
#include "train/batch_feed.hpp"
#include "train/evaluation.hpp"
#include "train/failure_handler.hpp"
#include "train/memory_fit.hpp"
#include "train/progress_display.hpp"
#include "train/utilisation.hpp"

namespace keel::train {
namespace {

constexpr int64_t kProfiledSteps = 5;

bool is_every(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

double epochs_after(const Training& t, int64_t batches) {
  return static_cast<double>(batches * t.train.rows_per_step()) / static_cast<double>(t.task.epoch_rows());
}

FaultInjector injector_for(const Training& t) {
  const int64_t rows = std::min(t.train.batch_size, t.group->shard(t.train.rows_per_step()).count);
  return {t.injections, t.task, rows, t.group->rank() == t.group->world_size() - 1};
}

void choose_sharding(Training& t, const run::RunWriter* run) {
  if (t.group->world_size() == 1 || !t.train.shards) return;
  t.train.shards = all_can_write(*t.group, run);
  t.train.shards_masters = t.injections.empty();  // Faults are planted in whole weights.
  log::info(t.train.shards ? "the ranks shard the gradients and the optimizer's state"
                           : "not every rank can write to the run's folder, so each keeps the optimizer's whole state");
}

/// One call of train(), from top to bottom.
class TrainingLoop {
 public:
  explicit TrainingLoop(LoopState& state) : s_(state) {}

  TrainingEnd run() {
    // Whichever way this ends, the group has been left by then, or the process is over.
    s_.group.on_failure(std::bind_front(on_failure_of_a_rank, std::ref(s_.reporter)));
    try {
      start();
      for (;;) {
        try {
          return conclude(run_steps());
        } catch (TrainingError& error) {
          if (!health_.can_roll_back(error.failure)) throw;
          roll_back(error.failure);
        }
      }
    } catch (const std::exception& error) {
      failures_.fail_on(error);
    }
  }

 private:
  using Request = std::optional<Interruption::Request>;

  void start() {
    if (!t_.injections.empty()) s_.step.loss_hook = std::bind_front(&FaultInjector::in_forward, &s_.injector);
    s_.step.micro_batch_rows = t_.micro_batch_rows.value_or(t_.train.batch_size);
    const bool resumes = t_.start.has_value();
    if (resumes) s_.step.restore(*std::exchange(t_.start, std::nullopt), t_.start_folder.string());
    if (t_.is_replay) progress_.rollbacks = t_.replayed_rollbacks;
    if (!t_.guards.rolls_back) progress_.restore_points.clear();
    StartingPoint point{progress_, false, t_.profile_step, resumes ? t_.start_folder : fs::path()};
    const bool keeps_config = resumes && progress_.step >= last_step_;  // It says how the weights were trained.
    if (keeps_config && !t_.is_replay) log::info("there is no step to take, so the run keeps its config");
    if (s_.run != nullptr)
      point.is_validated = s_.run->start_after(point.progress, keeps_config ? "" : t_.config_yaml, t_.later_steps);
    begin_at(point, resumes);
    measure_start();
    if (t_.is_replay) return;
    if (!t_.train.init_from.empty() && progress_.step == 0 && validated_step_ != 0) {
      if (const double loss = validation_loss(); std::isfinite(loss)) progress_.start_loss = loss;
      checkpoints_.mark_unsaved();
      display_.go_back_to(0);
    }
    if (progress_.restore_points.empty() && t_.guards.rolls_back) checkpoints_.save_restore_point();
  }

  void measure_start() {
    const fs::path folder = t_.is_replay        ? t_.start_folder.parent_path()
                            : s_.run != nullptr ? s_.run->folder().path()
                                                : "";
    const auto with_weights = [&](const std::function<void()>& work) {
      require(progress_.step == 0, "what the run measured of its starting weights is missing from its folder. Start a ",
              "new run from it with train.init_from");
      work();
    };
    const auto alive = [&] { s_.watchdog.enter(progress_.step, Stage::evaluation); };
    t_.task.measure_start(
        {t_.runtime, folder, with_weights, true, progress_.step == 0 && !t_.is_replay, alive, &s_.group});
  }

  /// Takes up the point that rank 0 has chosen, and whose state it has restored.
  void begin_at(StartingPoint point, bool is_stored) {
    if (s_.group.is_launched()) point = broadcast_start(s_.group, s_.step, point);
    s_.step.quantize_base();
    progress_ = point.progress;
    validated_step_ = point.is_validated ? progress_.step : -1;
    t_.profile_step = point.profile_step;
    checkpoints_.restart(is_stored);
    health_.restart();
    s_.reporter.note_rollbacks(progress_.rollbacks);
  }

  Request run_steps() {
    if (const int64_t first = progress_.step + 1; first <= last_step_) {
      s_.watchdog.enter(first, Stage::start_up);
      s_.injector.prepare(batch_number(progress_.rollbacks, first));
      for (const auto& monitor : t_.task.monitors())
        failures_.handle_events(first, monitor->inspect(t_.task.parameters(), t_.guards), Stage::start_up);
    }
    // A run that stopped in a validation makes up for it.
    if (!t_.is_replay && progress_.step > 0 && is_every(progress_.step, t_.train.eval_every) &&
        validated_step_ != progress_.step && validate())
      checkpoints_.save_restore_point();

    Request request;
    for (int64_t step = progress_.step + 1;
         step <= last_step_ && !has_stopped_improving() && !(request = stop_request()); ++step) {
      if (step == t_.profile_step) start_profile();
      submit(step, batches_.fetch(step, last_step_));
      if (s_.queue.is_full()) await_step();
      if (t_.profile_step && step == *t_.profile_step + kProfiledSteps - 1) end_profile();

      const bool evaluates = !t_.is_replay && is_every(step, t_.train.eval_every);
      const bool saves = !t_.is_replay && is_every(step, t_.train.checkpoint_every) && step < t_.train.steps;
      if (!evaluates && !saves) continue;
      drain();
      s_.injector.undo();
      display_.excluding([&] {
        if ((evaluates && validate()) || saves) checkpoints_.save_restore_point();
      });
    }
    end_profile();
    s_.injector.undo();
    return request;
  }

  /// It turns true only at a validation, when no step is under way.
  [[nodiscard]] bool has_stopped_improving() const {
    const int64_t steps = t_.train.patience * t_.train.eval_every;
    return !t_.is_replay && steps > 0 && progress_.best_step > 0 && validated_step_ - progress_.best_step >= steps;
  }

  Request stop_request() {
    const bool has_moved = s_.run != nullptr && s_.run->has_lost_its_place();
    if (has_moved) s_.run->follow();
    Request own = has_moved ? Interruption::Request{"the move of its folder", static_cast<int>(ExitCode::write)}
                            : s_.interruption.requested();
    if (!s_.group.is_launched()) return own;
    if (own) agreement_.post(*own);
    return agreement_.request();
  }

  void submit(int64_t step, nn::Batch batch) {
    const int64_t number = batch_number(progress_.rollbacks, step);
    if (s_.injector.acts_before(number)) drain();
    s_.injector.prepare(number);
    if (agreement_.has_posted()) batch[kControlFlag] = at::scalar_tensor(true, at::kBool);
    const auto attempt = [&] {
      s_.reporter.note_batch(step, batch, s_.step.micro_batch_rows);
      s_.watchdog.enter(step, Stage::passes);
      platform::in_phase("step", [&] { s_.queue.submit(step, batch); });
    };
    while (const auto failure = failures_.out_of_memory_in(attempt)) failures_.split_micro_batch(*failure, step, batch);
  }

  void drain() {
    while (!s_.queue.is_empty()) await_step();
  }

  void await_step() {
    s_.watchdog.enter(progress_.step + 1, Stage::waiting);
    finish_step(platform::in_phase(stage_name(Stage::waiting), [&] { return s_.queue.take(); }));
    checkpoints_.finish(/*only_if_ended=*/true);
    const auto event = memory_growth_.observe(platform::memory(t_.runtime.device()).allocated);
    if (!event) return;
    const bool stops = event->action == guards::Action::stop;
    if (!s_.group.is_launched()) {
      if (stops) drain();  // So that the state is that of a step we know.
      failures_.handle_events(progress_.step, {*event}, Stage::between_steps);
    } else if (stops) {
      s_.group.raise(event->failure(progress_.step, Stage::between_steps));
    } else {
      agreement_.post(*event);
    }
  }

  void finish_step(StepResult result) {
    for (guards::Event& event : result.events)
      event.message = located_message(t_.task, s_.reporter.batch(result.step), Split::train, event);
    if (const int64_t earlier = progress_.healthy_step; health_.note(result)) checkpoints_.note_healthy(earlier);
    failures_.handle_events(result.step, result.control_flag ? agreement_.gather_events(result) : result.events,
                            Stage::step);
    progress_.step = result.step;
    progress_.skipped_steps += result.applied ? 0 : 1;
    if (s_.run != nullptr) log_step(result);
    if (const auto event = health_.check_divergence(result))
      failures_.handle_events(result.step, {*event}, Stage::step);
  }

  void log_step(const StepResult& result) {
    const bool logged = is_every(result.step, t_.train.log_every) || result.step == t_.train.steps;
    if (logged) {
      run::Metrics line;
      line.set("step", result.step)
          .set("split", "train")
          .merge(result.metrics)
          .set("skipped_steps", progress_.skipped_steps);
      if (t_.task.epoch_rows() > 0) line.set("epoch", epochs_after(t_, batch_number(progress_.rollbacks, result.step)));
      const double rate = display_.end_interval(result.step);
      const std::string& work = metric_names_.work;
      line.set(work + "_s", result.metrics.number(work) * rate).merge(utilisation(result.flops * rate, t_.runtime));
      line.set("peak_gib", static_cast<double>(platform::memory(t_.runtime.device()).peak) / 0x1p30)
          .set("backend", t_.runtime.backend_name());
      s_.run->log_metrics(line);
      display_.set_speed(line.text({work + "_s", "mfu", "peak_gib"}));
    }
    display_.show(result.step, result.metrics, logged);
  }

  double validation_loss() {
    const int64_t step = validated_step_ = progress_.step;
    const auto report = [&](const guards::Event& event) { failures_.handle_events(step, {event}, Stage::evaluation); };
    const auto alive = [&] { s_.watchdog.enter(step, Stage::evaluation); };
    run::Metrics metrics;
    const auto attempt = [&] {
      alive();
      metrics = evaluate(t_.task, t_.runtime, t_.guards, Split::val, t_.train.eval_batch_size, alive, s_.group);
    };
    try {
      if (failures_.out_of_memory_in(attempt)) {
        s_.queue.reset();  // The step's graph keeps the memory of its activations to itself.
        while (const auto failure = failures_.out_of_memory_in(attempt)) failures_.halve_evaluation_batch(*failure);
      }
    } catch (const TrainingError& error) {
      const Failure& failure = error.failure;
      // It has its step already, or the other ranks do not know of it.
      if (failure.stage != Stage::none || (s_.group.is_launched() && !failure.rank)) throw;
      report({failure.guard, guards::Action::stop, failure.message, {}, failure.rank});
    }
    if (s_.run != nullptr) s_.run->log_metrics(run::Metrics().set("step", step).set("split", "val").merge(metrics));
    log::info("val at step ", step, "  ", metrics.text({"loss"}), "  ", metrics.text(metric_names_.headline));
    if (const auto event = t_.task.check_validation(metrics, step, t_.guards)) report(*event);
    const double loss = metrics.number("loss");
    if (!std::isfinite(loss)) report({"non_finite_loss", guards::Action::warn, "the validation loss is not finite"});
    return loss;
  }

  /// Returns whether the model is the best so far.
  bool validate() {
    const double loss = validation_loss();
    const bool is_best = std::isfinite(loss) && (progress_.best_step == 0 || loss < progress_.best_loss);
    if (is_best) {
      progress_.best_step = progress_.step;
      progress_.best_loss = loss;
      checkpoints_.mark_unsaved();
    }
    if (const auto event = progress_.step == t_.train.steps || has_stopped_improving()
                               ? health_.compare_with_start(loss)
                               : std::nullopt)
      failures_.handle_events(progress_.step, {*event}, Stage::evaluation);
    return is_best;
  }

  void roll_back(const Failure& failure) {
    checkpoints_.finish();
    s_.watchdog.enter(failure.step, Stage::rollback);
    while (!s_.queue.is_empty()) s_.queue.take();
    batches_.clear();
    s_.injector.forget();
    s_.queue.reset();  // The graph holds the guards' state, which is about to be replaced.
    s_.step.reset_guards();
    StartingPoint point;
    if (s_.run != nullptr) {
      const run::Rollback rollback = health_.recovery().plan(progress_, failure.step);
      point = checkpoints_.go_back(rollback);
      const guards::Event event{
          failure.guard, guards::Action::rollback,
          concat(failure.message, ". ", health_.recovery().describe(progress_.rollbacks, rollback), " (try ",
                 tries_before(progress_.rollbacks, failure.step) + 1, " of ", t_.guards.max_rollbacks, ")"),
          std::nullopt, failure.rank};
      log::warning(event.failure(failure.step).text());
      s_.run->log_rollback(rollback, event);
    }
    point.profile_step = t_.profile_step;
    begin_at(point, true);
    display_.go_back_to(progress_.step);
  }

  TrainingEnd conclude(const Request& request) {
    if (t_.is_replay) {
      if (t_.replayed_batch.rows == 0 && progress_.step == t_.replayed_step) validate();
      return {};
    }
    const bool stops_early = progress_.step < t_.train.steps && has_stopped_improving();
    if (stops_early) {
      log::info("stopping early: the validation loss has not improved since step ", progress_.best_step,
                ", whose checkpoint is the best; train.patience=0 trains on");
    }
    const bool complete = stops_early || progress_.step == t_.train.steps;
    if (complete) {
      if (validated_step_ != progress_.step) validate();
      checkpoints_.save_restore_point();
      progress_.restore_points.clear();  // No rollback will need them.
    } else {
      checkpoints_.save();
    }
    checkpoints_.finish();
    checkpoints_.prune(progress_.presumed_healthy_step());
    s_.group.leave();

    if (s_.run != nullptr) {
      log::info(complete ? "finished " : concat("stopped by ", request ? request->cause : "--stop-after", ", after "),
                progress_.step, " steps (", progress_.skipped_steps, " skipped, ", s_.queue.graph_replays(),
                " as a graph) in ", duration_text(display_.seconds()), "; the run is in ",
                s_.run->folder().path().string(), complete ? "" : ", and --resume goes on");
    }
    if (const size_t count = progress_.rollbacks.size(); count > 0)
      log::info("the run was rolled back ", count == 1 ? "once" : concat(count, " times"), "; see events.jsonl");
    failures_.log_event_counts();
    return {request ? request->exit_code : 0, complete};
  }

  // A graph hides the phases of a step, so the trace starts over with an eager one.
  void start_profile() {
    drain();
    s_.queue.reset();
    if (s_.run != nullptr) profile_.emplace(t_.runtime.device());
  }

  void end_profile() {
    drain();
    if (!profile_) return;
    s_.watchdog.enter(progress_.step, Stage::profile);
    s_.run->follow();
    const fs::path file = s_.run->folder().path() / "profile.json";
    profile_->save(file);
    profile_.reset();
    log::info("steps ", *t_.profile_step, " to ", progress_.step, " are traced in ", file.string(), ", for Perfetto");
  }

  LoopState& s_;
  Training& t_ = s_.training;
  run::Progress& progress_ = s_.progress;
  HealthMonitor health_{t_, progress_};
  Checkpointer checkpoints_{s_};
  FailureHandler failures_{s_, checkpoints_, health_, std::bind_front(&TrainingLoop::finish_step, this)};
  BatchFeed batches_{s_};
  Agreement agreement_{s_.group, t_.train.rows_per_step()};
  MetricNames metric_names_ = t_.task.metric_names();
  ProgressDisplay display_{progress_.step, t_.train.steps, metric_names_.headline};
  guards::MemoryGrowth memory_growth_{t_.guards};
  std::optional<Profile> profile_;
  int64_t last_step_ = std::min(t_.train.steps, t_.stop_after.value_or(t_.train.steps));
  int64_t validated_step_ = -1;
};

}  // namespace

void check_before_training(const Training& training) {
  if (const optim::Schedule& schedule = training.train.schedule; schedule.warmup_steps > training.train.steps) {
    log::warning("train.warmup_steps is ", schedule.warmup_steps,
                 ", more than train.steps, so the learning rate ends at ", schedule.at(training.train.steps),
                 " and never reaches train.lr, ", schedule.peak);
  }
  injector_for(training).require_within(training.train.steps);
  const nn::Parameters& parameters = training.task.parameters();
  require_memory(parameters, training.train.shards ? training.group->world_size() : 1);
  if (training.group->is_first()) training.task.show_data();
  log::info(with_commas(parameters.trainable_count()), " parameters; ", training.train.steps, " steps of ",
            training.train.rows_per_step(), " rows; ",
            training.task.epoch_rows() > 0 ? fixed(epochs_after(training, training.train.steps), 2) + " epochs; " : "",
            bytes_text(platform::memory(parameters.device(), true).capacity), " of memory to use",
            training.runtime.options().no_guards ? "; guards are off" : "");
}

TrainingEnd train(Training training, run::RunWriter* run) {
  choose_sharding(training, run);
  const Training& t = training;
  LoopState state{training,
                  run,
                  *t.group,
                  injector_for(t),
                  {t.task, t.runtime, t.train, t.guards, *t.group},
                  StepQueue(state.step),
                  t.start ? t.start->progress
                          : run::Progress{.data_fingerprint = t.data_fingerprint, .loss_settings = t.loss_settings},
                  {t, run},
                  Interruption(run != nullptr ? run->folder().path() : ""),
                  {run, t.guards.stall_seconds, [&state](const auto& position) { on_stall(state, position); }}};
  return TrainingLoop(state).run();
}

}  // namespace keel::train
