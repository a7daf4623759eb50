#include "train/failure_handler.hpp"

#include <thread>

#include "core/log.hpp"
#include "errors/diagnose.hpp"
#include "nn/safetensors.hpp"
#include "platform/device.hpp"
#include "train/memory_fit.hpp"

namespace keel::train {
namespace {

using guards::Action;
using guards::Event;

/// Whether the forward pass made a non-finite value, which running it again can trace to a module.
bool is_traceable(const Failure& failure) {
  return std::ranges::any_of(Strings{failure.guard} + failure.also, [](const std::string& text) {
    const Cause cause = cause_of(text.substr(0, text.find_first_of(" :")));
    return cause == Cause::non_finite_loss || cause == Cause::broken_gate;
  });
}

}  // namespace

void FailureHandler::handle_events(int64_t step, std::vector<Event> events, Stage stage) {
  if (const auto fatal = std::ranges::find(events, Action::stop, &Event::action); fatal != events.end()) {
    Failure failure = fatal->failure(step, stage);
    events.erase(fatal);
    for (const Event& event : events) {
      failure.also.push_back(
          concat(event.guard, event.rank ? concat(" on rank ", *event.rank) : "", ": ", event.message));
    }
    throw TrainingError(failure);
  }
  for (const Event& event : events) {
    if (s_.run != nullptr) s_.run->log_event(step, event);
    const int64_t count = ++event_counts_[event.guard];
    if (count > 3 && count % 100 != 0) continue;
    log::warning(event.failure(step).text(), event.action == Action::skip ? "; the step is skipped" : "",
                 count < 3 ? "" : concat(" (", count, " times so far; from now on every 100th is shown)"));
  }
}

void FailureHandler::log_event_counts() const {
  for (const auto& [guard, count] : event_counts_)
    log::info("the guard ", guard, " objected ", count == 1 ? "once" : concat(count, " times"), "; see events.jsonl");
}

void FailureHandler::drain() {
  while (!s_.queue.is_empty()) finish_step_(s_.queue.take());
}

std::optional<Failure> FailureHandler::out_of_memory_in(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    Failure failure = errors::diagnose(error, /*with_advice=*/false);
    // Among ranks there is no second try: the others have summed a part of the first.
    if (failure.cause() != Cause::out_of_memory || s_.group.is_launched()) throw;
    return failure;
  }
}

void FailureHandler::split_micro_batch(Failure failure, int64_t step, const nn::Batch& batch) {
  drain();
  const bool ran_eagerly = s_.queue.wants_graph();
  s_.queue.reset();
  const MemoryFit fit = find_fitting_micro_batch(s_.step, s_.training.task.parameters(), batch);
  if (fit.rows == 0 && ran_eagerly) {  // A graph cannot give memory back to make room.
    log::info("the step fits into memory, but not as a CUDA graph. Going on without one");
    return s_.queue.stop_using_graphs();
  }
  const std::string account = concat(fit.shortage, ". ", fit.remedy);
  failure.message += concat(" ", account, fit.rows > 0 ? ". guards.out_of_memory=split takes that and goes on" : "");
  if (fit.rows == 0 || s_.training.guards.out_of_memory == guards::OutOfMemory::stop)
    throw TrainingError(locate_step(failure));
  const Event event{failure.guard, Action::warn, account + ". Going on with that"};
  if (s_.training.guards.out_of_memory == guards::OutOfMemory::split) {
    handle_events(step, {event}, Stage::none);
  } else {  // keel chose the batch size, so another one is no cause for alarm.
    s_.run->log_event(step, event);
    log::info(event.message);
  }
  s_.step.micro_batch_rows = fit.rows;
  s_.step.activations = fit.activations;
}

void FailureHandler::halve_evaluation_batch(Failure failure) {
  int64_t& rows = s_.training.train.eval_batch_size;
  const std::string account = concat("Validating ", rows, " rows at a time does not fit. ");
  failure.message += concat(" ", account, "Lower train.eval_batch_size");
  if (rows == 1 || s_.training.guards.out_of_memory == guards::OutOfMemory::stop)
    throw TrainingError(locate_step(failure));
  if (s_.training.guards.out_of_memory == guards::OutOfMemory::split)
    handle_events(s_.progress.step, {{failure.guard, Action::warn, account + "Trying half as many"}}, Stage::none);
  rows /= 2;
}

Failure FailureHandler::locate_step(Failure failure) {
  if (failure.device_lost) {
    // A library may have been the first to stumble. The device itself keeps reporting the original error.
    try {
      platform::synchronize(s_.training.runtime.device());
    } catch (const std::exception& original) {
      failure = errors::diagnose(original);
    }
  }
  const Watchdog::Position position = s_.watchdog.position();
  failure.step = position.step;
  failure.stage = position.stage;
  const bool had_queued = !s_.queue.is_empty();
  try {
    if (failure.device_lost && s_.training.runtime.device().is_cuda()) {
      for (const StepResult& result : s_.queue.salvage()) finish_step_(result);
      if (had_queued) failure.step = s_.progress.step + 1;
    } else {
      drain();
    }
  } catch (TrainingError& earlier) {
    earlier.failure.device_lost = failure.device_lost;
    earlier.failure.also.push_back(failure.guard + ": " + failure.message);
    return earlier.failure;
  }
  return failure;
}

void FailureHandler::fail_on(const std::exception& error) {
  const auto* stop = dynamic_cast<const TrainingError*>(&error);
  if (stop != nullptr && stop->failure.stage != Stage::none) fail(stop->failure);
  const std::optional<ExitCode> plain = errors::plain_error_code(error);
  if (!s_.group.is_launched()) {
    if (plain) throw;
    fail(locate_step(errors::diagnose(error)));
  }
  if (plain) s_.group.raise({.message = error.what(), .code = *plain});
  const Failure failure = errors::diagnose(error);
  const Watchdog::Position position = s_.watchdog.position();
  s_.group.raise({failure.guard, failure.message, failure.code, false, position.step, position.stage});
}

// The rank at fault traces a value that is not finite, and hands rank 0 its batch.
void FailureHandler::gather_evidence(Failure& failure) {
  if (failure.stage != Stage::step) return;
  const int witness = failure.rank.value_or(0);
  distributed::Message own = {{"trace", ""}};
  if (s_.group.rank() == witness) {
    const nn::Batch batch = s_.reporter.batch(failure.step);
    if (!failure.device_lost && is_traceable(failure)) {
      s_.queue.reset();
      own["trace"] = "; " + s_.step.trace_non_finite(failure.step, batch);
    }
    if (witness != 0) {
      const std::string bytes = nn::to_safetensors(batch.fields);
      own["batch"] = distributed::Message::binary(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    }
  }
  const distributed::Message evidence = s_.group.all_gather(own)[witness];
  failure.message += evidence.at("trace").get<std::string>();
  if (witness == 0) return;
  const std::vector<uint8_t>& sent = evidence.at("batch").get_binary();
  const std::string bytes(sent.begin(), sent.end());
  constexpr const char* kSource = "the batch of another rank";
  s_.reporter.note_batch(failure.step, nn::Batch::of(nn::from_safetensors(bytes, kSource), kSource),
                         s_.step.micro_batch_rows);
}

void FailureHandler::fail(Failure failure) {
  s_.watchdog.enter(failure.step, Stage::bundle);
  std::string message;
  try {
    gather_evidence(failure);
    message = s_.run != nullptr ? preserve(failure) : failure.text();
    checkpoints_.end_together();
  } catch (const std::exception& error) {
    if (s_.group.is_launched()) fail_on(error);
    throw;
  }
  s_.group.leave();  // A launcher kills the other ranks once one has failed, so they wait for the bundle.
  throw Error(failure.code, message);
}

std::string FailureHandler::preserve(Failure failure) {
  const Cause cause = failure.cause();
  const bool diverged = health_.has_diverged(failure);
  if (diverged && cause != Cause::divergence) failure.also.push_back("divergence: " + health_.history_of(failure.step));
  // That guard judges a step after it has been applied, so the state from before it is gone.
  const bool is_applied = cause == Cause::divergence && failure.stage == Stage::step;
  const bool readable = !failure.device_lost && cause != Cause::master_weights && !is_applied;
  // A planted fault may have changed the parameters.
  const bool is_own = !s_.training.is_replay && s_.progress.step > 0 && !s_.injector.has_changed_parameters();
  const bool blames_parameters = diverged || cause == Cause::broken_gate || cause == Cause::constant_gate;
  const bool resumable = is_own && (cause == Cause::divergence || (readable && !blames_parameters));
  // Only a failure in the numbers casts doubt on weights that no loss has vouched for yet.
  if (!is_numerical(cause)) s_.progress.healthy_step = s_.progress.presumed_healthy_step();
  std::string message;
  std::string note;
  try {
    s_.run->log_event(failure.step, {failure.guard, Action::stop, failure.message, std::nullopt, failure.rank},
                      {{"healthy_step", s_.progress.healthy_step}});
    checkpoints_.finish();
    if (is_applied) {
      message = s_.reporter.report(failure, std::nullopt);  // With the last checkpoint before that step.
      while (!s_.queue.is_empty()) {
        if (const StepResult later = s_.queue.take(); later.applied) s_.progress.step = later.step;
      }
    }
    const bool is_saved = resumable && checkpoints_.save();
    checkpoints_.finish();
    if (is_saved || (!s_.training.is_replay && is_numerical(cause))) note = way_on(is_saved);
  } catch (const WriteError& error) {
    note = concat("\n  ", error.what());
  }
  const bool is_saved = resumable && checkpoints_.is_saved();
  if (message.empty())
    message = s_.reporter.report(failure, readable && !is_saved ? std::optional(checkpoints_.state()) : std::nullopt);
  return message + note;
}

std::string FailureHandler::way_on(bool is_saved) const {
  if (is_saved && s_.progress.step == s_.training.train.steps)
    return concat("\n  The last weights are kept: --checkpoint last takes them");
  if (is_saved && s_.progress.healthy_step >= s_.progress.step)
    return concat("\n  Nothing is lost: --resume goes on after step ", s_.progress.step);
  const std::optional<int64_t> healthy = last_up_to(s_.run->folder().checkpoint_steps(), s_.progress.healthy_step);
  return concat(
      is_saved ? concat("\n  --resume goes on after step ", s_.progress.step, ", whose weights may be at fault") : "",
      "\n  --resume-from healthy ",
      healthy ? concat("goes on after step ", *healthy, ", the last healthy checkpoint")
              : "starts again at step 1, since the run has no healthy checkpoint");
}

// The training thread cannot be unwound, so a stop ends the process here.
void on_stall(LoopState& state, const Watchdog::Position& position) {
  if (state.training.guards.stall == Action::off) return;
  const std::string message =
      concat("no progress for ", state.training.guards.stall_seconds, " s in the phase '", stage_name(position.stage),
             "'. If that phase is merely slow, raise guards.stall_seconds");
  const Failure failure{.guard = "stall", .message = message, .step = position.step, .stage = position.stage};
  if (state.training.guards.stall == Action::warn) return log::warning(failure.text());
  if (state.group.is_launched()) {
    // This rank may only be waiting for the one that hangs, which gets time to say so itself.
    if (state.group.is_waiting() || position.stage == Stage::waiting)
      std::this_thread::sleep_for(std::chrono::duration<double>(state.training.guards.stall_seconds + 1));
    state.group.raise(failure);
  }
  log::set_status_line("");
  if (state.run != nullptr) log::error(state.reporter.report(failure, std::nullopt));
  std::_Exit(static_cast<int>(ExitCode::guard));
}

std::string on_failure_of_a_rank(CrashReporter& reporter, const Failure& failure) {
  const std::string message =
      failure.cause() == Cause::rank_lost ? distributed::describe(failure) : reporter.report(failure, std::nullopt);
  const std::optional<int64_t> saved = reporter.saved_step();
  return message + (saved ? concat("\n  --resume goes on after step ", *saved) : "\n  The run has no checkpoint yet");
}

}  // namespace keel::train
