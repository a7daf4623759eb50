#include "keel/engine/trainer.hpp"

#include <cmath>
#include <future>

#include "engine/crash_reporter.hpp"
#include "engine/memory_fit.hpp"
#include "keel/core/log.hpp"
#include "keel/engine/evaluation.hpp"
#include "keel/engine/faults.hpp"
#include "keel/engine/interruption.hpp"
#include "keel/engine/profile.hpp"
#include "keel/engine/progress_display.hpp"
#include "keel/engine/step_queue.hpp"
#include "keel/engine/utilisation.hpp"
#include "keel/engine/watchdog.hpp"
#include "keel/guards/gates.hpp"
#include "keel/guards/memory_growth.hpp"
#include "keel/guards/non_finite.hpp"
#include "keel/ops/phase.hpp"

namespace keel::engine {
namespace {

using guards::Action;
using guards::Verdict;

/// A guard's verdict to stop, once its step is known.
struct Stopped : std::exception {
  explicit Stopped(Failure cause) : failure(std::move(cause)) {}

  Failure failure;
  std::vector<std::string> also;
};

constexpr int64_t kProfiledSteps = 5;

bool is_every(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

class Trainer {
 public:
  Trainer(Training training, RunWriter& run)
      : t_(std::move(training)),
        run_(run),
        injector_(t_.injections, t_.task, t_.runtime, t_.train.batch_size),
        step_(t_.task, t_.runtime, t_.train, t_.guards),
        queue_(step_),
        progress_(t_.start ? t_.start->progress : Progress{.data_fingerprint = t_.data_fingerprint}),
        reporter_(t_, run.folder()),
        display_(progress_.step, t_.train.steps, t_.task.headline_metrics()),
        memory_growth_(t_.guards),
        interruption_(run.folder().path()),
        watchdog_(run.folder().path() / "heartbeat.json", t_.guards.stall_seconds,
                  [this](const auto& position) { on_stall(position); }) {
    if (!t_.injections.empty())
      step_.loss_hook = [this](const at::Tensor& loss, const Batch& batch) {
        return injector_.in_forward(loss, batch);
      };
    step_.micro_batch_rows = t_.micro_batch_rows.value_or(t_.train.batch_size);
    if (t_.start) {
      nn::assign(t_.task.weights().by_name(), t_.start->model, t_.start_folder.string());
      step_.restore(t_.start->training, t_.start_folder.string());
      saved_step_ = progress_.step;
      t_.start.reset();
    }
    if (run_.start_after(progress_.step, t_.config_yaml)) validated_step_ = progress_.step;
  }

  TrainingEnd run() {
    try {
      return run_steps();
    } catch (const Stopped& stopped) {
      fail(stopped);
    } catch (const std::exception& error) {
      const auto* own = dynamic_cast<const Error*>(&error);
      if (own != nullptr && (own->code() == ExitCode::bad_input || own->code() == ExitCode::write)) throw;
      if (dynamic_cast<const fs::filesystem_error*>(&error) != nullptr) throw;
      fail(place(diagnose(error)));
    }
  }

 private:
  TrainingEnd run_steps() {
    const int64_t last = std::min(t_.train.steps, t_.stop_after.value_or(t_.train.steps));
    std::optional<Interruption::Request> request;
    if (progress_.step < last) inspect_gates();
    // A run that stopped in a validation makes up for it.
    if (!t_.is_replay && progress_.step > 0 && is_every(progress_.step, t_.train.eval_every) &&
        validated_step_ != progress_.step && validate())
      save();
    for (int64_t step = progress_.step + 1; step <= last && !(request = interruption_.requested()); ++step) {
      if (step == t_.profile_step) start_profile();
      submit(step, fetch_batch(step, last));
      if (queue_.is_full()) take();
      if (profile_ && step == *t_.profile_step + kProfiledSteps - 1) end_profile();
      const bool evaluates = !t_.is_replay && is_every(step, t_.train.eval_every);
      const bool saves = !t_.is_replay && is_every(step, t_.train.checkpoint_every) && step < t_.train.steps;
      if (!evaluates && !saves) continue;
      drain();
      injector_.undo();
      display_.excluding([&] {
        if ((evaluates && validate()) || saves) save();
      });
    }
    if (profile_) end_profile();
    drain();
    injector_.undo();
    if (t_.is_replay) {
      if (t_.replayed_batch.empty() && progress_.step == t_.replayed_step) validate();
      return {};
    }
    const bool complete = progress_.step == t_.train.steps;
    if (complete && validated_step_ != progress_.step) validate();
    save();
    log::info(complete ? "finished " : concat("stopped by ", request ? request->cause : "--stop-after", ", after "),
              progress_.step, " steps (", progress_.skipped_steps, " skipped, ", queue_.graph_replays(),
              " as a graph) in ", duration_text(display_.seconds()), "; the run is in ", run_.folder().path().string(),
              complete ? "" : ", and --resume goes on");
    for (const auto& [guard, count] : alarms_)
      log::info("the guard ", guard, " objected ", count == 1 ? "once" : concat(count, " times"), "; see events.jsonl");
    return {request ? request->exit_code : 0, complete};
  }

  void inspect_gates() {
    const int64_t step = progress_.step + 1;
    watchdog_.enter(step, "start-up");
    injector_.prepare(step);
    judge(step, guards::inspect_gate_weights(t_.task.weights(), t_.guards), "start-up");
  }

  /// A graph hides the phases of a step, so the trace starts over with an eager one.
  void start_profile() {
    drain();
    queue_.reset();
    profile_.emplace(t_.runtime.device());
  }

  void end_profile() {
    drain();
    watchdog_.enter(progress_.step, "writing the profile");
    const fs::path file = run_.folder().path() / "profile.json";
    profile_->save(file);
    profile_.reset();
    log::info("steps ", *t_.profile_step, " to ", progress_.step, " are traced in ", file.string(), ", for Perfetto");
  }

  /// The next step's batch is built on another thread meanwhile.
  Batch fetch_batch(int64_t step, int64_t last) {
    watchdog_.enter(step, "reading data");
    const ops::Phase phase("reading data");
    const auto build = [this](int64_t of_step) {
      if (!t_.replayed_batch.empty() && of_step >= t_.replayed_step) return t_.replayed_batch;
      Batch batch = step_.host_batch(of_step);
      injector_.corrupt(of_step, batch);
      return batch;
    };
    Batch batch = next_batch_.valid() ? next_batch_.get() : build(step);
    if (step < last) next_batch_ = std::async(std::launch::async, build, step + 1);
    return batch;
  }

  void submit(int64_t step, const Batch& batch) {
    if (injector_.acts_before(step)) drain();
    injector_.prepare(step);
    while (true) {
      reporter_.note_batch(step, batch, step_.micro_batch_rows);
      watchdog_.enter(step, "forward and backward pass");
      Failure failure;
      try {
        const ops::Phase phase("step");
        return queue_.submit(step, batch);
      } catch (const std::exception& error) {
        failure = diagnose(error, /*with_advice=*/false);
        if (failure.guard != "out_of_memory") throw;
      }
      drain();
      watchdog_.enter(step, "forward and backward pass");
      queue_.reset();
      const MemoryFit fit = find_fitting_micro_batch(step_, t_.task.weights(), batch);
      failure.message +=
          concat(" ", fit.account, fit.rows > 0 ? ". guards.out_of_memory=split takes that and goes on" : "");
      if (fit.rows == 0 || !t_.guards.split_on_out_of_memory) throw place(failure);
      judge(step, {{failure.guard, Action::warn, fit.account + ". Going on with that"}}, "");
      step_.micro_batch_rows = fit.rows;
    }
  }

  void drain() {
    while (!queue_.is_empty()) take();
  }

  void take() {
    watchdog_.enter(progress_.step + 1, "waiting for the device");
    finish(ops::in_phase("waiting for the device", [&] { return queue_.take(); }));
    if (const auto verdict = memory_growth_.observe(ops::memory(t_.runtime.device()).allocated)) {
      if (verdict->action == Action::stop) drain();  // So that the state is that of a step we know.
      judge(progress_.step, {*verdict}, "between steps");
    }
  }

  void finish(const StepResult& result) {
    judge(result.step, result.verdicts, "step");
    progress_.step = result.step;
    progress_.skipped_steps += result.applied ? 0 : 1;
    const bool logged = is_every(result.step, t_.train.log_every) || result.step == t_.train.steps;
    if (logged) {
      Metrics line;
      line.set("step", result.step)
          .set("split", "train")
          .merge(result.metrics)
          .set("skipped_steps", progress_.skipped_steps);
      const double rate = display_.recent_rate(result.step);
      line.set("tokens_s", result.metrics.number("tokens") * rate).merge(utilisation(result.flops * rate, t_.runtime));
      line.set("peak_gib", static_cast<double>(ops::memory(t_.runtime.device()).peak) / 0x1p30)
          .set("backend", t_.runtime.backend_name());
      run_.log_metrics(line);
      display_.set_speed(line.text({"tokens_s", "mfu", "peak_gib"}));
    }
    display_.show(result.step, result.metrics, logged);
  }

  /// Logs each verdict, and throws Stopped for the first that stops the run.
  void judge(int64_t step, std::vector<Verdict> verdicts, const char* phase) {
    for (Verdict& verdict : verdicts) verdict.message = located_message(t_.task, reporter_.batch(step), verdict);
    if (const auto fatal = std::ranges::find(verdicts, Action::stop, &Verdict::action); fatal != verdicts.end()) {
      Stopped stopped({.guard = fatal->guard, .message = fatal->message, .step = step, .phase = phase});
      verdicts.erase(fatal);
      for (const Verdict& verdict : verdicts) stopped.also.push_back(verdict.guard + ": " + verdict.message);
      throw stopped;
    }
    for (const Verdict& verdict : verdicts) {
      run_.log_event(step, verdict);
      const int64_t count = ++alarms_[verdict.guard];
      if (count > 3 && count % 100 != 0) continue;
      log::warning(verdict.guard, " at step ", step, ": ", verdict.message,
                   verdict.action == Action::skip ? "; the step is skipped" : "",
                   count < 3 ? "" : concat(" (", count, " times so far; from now on every 100th is shown)"));
    }
  }

  Metrics validation_metrics() {
    const auto alive = [&] { watchdog_.enter(progress_.step, "evaluation"); };
    for (int64_t& rows = t_.train.eval_batch_size;; rows /= 2) {
      alive();
      Failure failure;
      try {
        return evaluate(t_.task, t_.runtime, t_.guards, Split::val, rows, alive);
      } catch (const std::exception& error) {
        failure = diagnose(error, /*with_advice=*/false);
        if (failure.guard != "out_of_memory") throw;
      }
      const std::string account = concat("Validating ", rows, " rows at a time does not fit. ");
      failure.message += concat(" ", account, "Lower train.eval_batch_size");
      if (rows == 1 || !t_.guards.split_on_out_of_memory) throw place(failure);
      judge(progress_.step, {{failure.guard, Action::warn, account + "Trying half as many"}}, "");
    }
  }

  /// Returns whether the model is the best so far.
  bool validate() {
    const int64_t step = validated_step_ = progress_.step;
    const Metrics metrics = validation_metrics();
    run_.log_metrics(Metrics().set("step", step).set("split", "val").merge(metrics));
    log::info("val at step ", step, "  ", metrics.text({"loss"}), "  ", metrics.text(t_.task.headline_metrics()));
    if (const auto verdict = t_.task.review(metrics, step, t_.guards)) judge(step, {*verdict}, "evaluation");
    const double loss = metrics.number("loss");
    if (!std::isfinite(loss))
      judge(step, {{"non_finite_loss", Action::warn, "the validation loss is not finite"}}, "evaluation");
    if (!std::isfinite(loss) || (progress_.best_step > 0 && loss >= progress_.best_loss)) return false;
    progress_.best_step = step;
    progress_.best_loss = loss;
    saved_step_ = -1;  // A checkpoint of this step would not know that.
    return true;
  }

  [[nodiscard]] Checkpoint state() const { return {progress_, t_.task.weights().by_name(), step_.state()}; }

  /// Returns false for weights that are not finite, which must not displace a good checkpoint.
  bool save() {
    if (saved_step_ == progress_.step) return true;
    watchdog_.enter(progress_.step, "writing a checkpoint");
    if (const std::string broken = guards::first_non_finite_weight(t_.task.weights()); !broken.empty()) {
      log::warning("no checkpoint of step ", progress_.step, " is written, since ", broken);
      return false;
    }
    run_.save(state(), t_.train.keep_checkpoints);
    saved_step_ = progress_.step;
    reporter_.note_checkpoint(progress_.step, run_.folder().checkpoint_folder(progress_.step));
    return true;
  }

  /// Finds the step that a thrown failure belongs to. An earlier step that is still queued may be the real cause.
  Stopped place(Failure failure) {
    if (failure.device_lost) {
      // A library may have been the first to stumble. The device itself keeps reporting the original error.
      try {
        ops::synchronize(t_.runtime.device());
      } catch (const std::exception& original) {
        failure = diagnose(original);
      }
    }
    const Watchdog::Position position = watchdog_.position();
    failure.step = position.step;
    failure.phase = position.phase;
    const bool had_queued = !queue_.is_empty();
    try {
      if (failure.device_lost && t_.runtime.device().is_cuda()) {
        for (const StepResult& result : queue_.salvage()) finish(result);
        if (had_queued) failure.step = progress_.step + 1;
      } else {
        drain();
      }
    } catch (Stopped& earlier) {
      earlier.failure.device_lost = failure.device_lost;
      earlier.also.push_back(failure.guard + ": " + failure.message);
      return earlier;
    }
    return Stopped(failure);
  }

  [[noreturn]] void fail(Stopped stopped) {
    Failure& failure = stopped.failure;
    watchdog_.enter(failure.step, "writing a crash bundle");
    const bool readable = !failure.device_lost && failure.guard != "master_weights";
    const auto is_traceable = [](const std::string& text) {
      return text.starts_with("non_finite_loss") || text.starts_with("gate_non_finite");
    };
    if (readable && failure.phase == "step" &&
        (is_traceable(failure.guard) || std::ranges::any_of(stopped.also, is_traceable))) {
      queue_.reset();
      failure.message += "; " + step_.trace_non_finite(failure.step, reporter_.batch(failure.step));
    }
    // A planted fault may have changed the weights, and so may whatever upset the gates.
    const bool resumable = readable && !t_.is_replay && progress_.step > 0 && !injector_.has_changed_weights() &&
                           failure.guard != "gate_constant" && failure.guard != "gate_non_finite";
    std::string note;
    try {
      run_.log_event(failure.step, {failure.guard, Action::stop, failure.message});
      if (resumable && save()) note = concat("\n  Nothing is lost: --resume goes on after step ", progress_.step);
    } catch (const WriteError& error) {
      note = concat("\n  ", error.what());
    }
    const bool is_saved = resumable && saved_step_ == progress_.step;
    throw Error(
        failure.code,
        reporter_.report(failure, stopped.also, readable && !is_saved ? std::optional(state()) : std::nullopt) + note);
  }

  /// On the watchdog's thread. The training thread cannot be unwound, so a stop ends the process here.
  void on_stall(const Watchdog::Position& position) {
    if (t_.guards.stall == Action::off) return;
    const std::string message = concat("no progress for ", t_.guards.stall_seconds, " s in the phase '", position.phase,
                                       "'. If that phase is merely slow, raise guards.stall_seconds");
    if (t_.guards.stall == Action::warn) return log::warning("stall at step ", position.step, ": ", message);
    log::set_status_line("");
    log::error(reporter_.report({.guard = "stall", .message = message, .step = position.step, .phase = position.phase},
                                {}, std::nullopt));
    std::_Exit(static_cast<int>(ExitCode::guard));
  }

  Training t_;
  RunWriter& run_;
  FaultInjector injector_;
  Step step_;
  StepQueue queue_;
  Progress progress_;
  int64_t saved_step_ = -1;
  int64_t validated_step_ = -1;
  CrashReporter reporter_;
  ProgressDisplay display_;
  guards::MemoryGrowth memory_growth_;
  std::map<std::string, int64_t> alarms_;
  std::future<Batch> next_batch_;
  std::optional<Profile> profile_;
  Interruption interruption_;
  Watchdog watchdog_;
};

}  // namespace

void check_before_training(const Training& training) {
  const FaultInjector injector(training.injections, training.task, training.runtime, training.train.batch_size);
  injector.require_within(training.train.steps);
  const nn::Weights& weights = training.task.weights();
  require_memory(weights);
  log::info(with_commas(weights.trained_count()), " parameters; ", training.train.steps, " steps of ",
            training.train.rows_per_step(), " rows; ", bytes_text(ops::memory(weights.device(), true).capacity),
            " of memory to use", training.runtime.options().no_guards ? "; guards are off" : "");
}

TrainingEnd train(Training training, RunWriter& run) { return Trainer(std::move(training), run).run(); }

}  // namespace keel::engine
