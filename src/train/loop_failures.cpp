// A run ends in one of two ways. A guard's stop is known to all ranks, which end in good order, with a checkpoint.
// Anything else befalls one process: alone it ends in the same way, and among ranks it is raised on the process group.

#include <thread>

#include "core/log.hpp"
#include "guards/diagnose.hpp"
#include "nn/safetensors.hpp"
#include "ops/device.hpp"
#include "train/loop.hpp"
#include "train/memory_fit.hpp"

namespace keel::train {

using guards::Action;
using guards::Event;

void TrainingLoop::handle_events(int64_t step, std::vector<Event> events, const char* phase) {
  if (const auto fatal = std::ranges::find(events, Action::stop, &Event::action); fatal != events.end()) {
    Failure failure = fatal->failure(step, phase);
    events.erase(fatal);
    for (const Event& event : events) {
      failure.also.push_back(
          concat(event.guard, event.rank ? concat(" on rank ", *event.rank) : "", ": ", event.message));
    }
    throw TrainingError(failure);
  }
  for (const Event& event : events) {
    if (run_ != nullptr) run_->log_event(step, event);
    const int64_t count = ++event_counts_[event.guard];
    if (count > 3 && count % 100 != 0) continue;
    log::warning(event.failure(step).text(), event.action == Action::skip ? "; the step is skipped" : "",
                 count < 3 ? "" : concat(" (", count, " times so far; from now on every 100th is shown)"));
  }
}

void TrainingLoop::handle_own_event(const Event& event, const char* phase) {
  const bool stops = event.action == Action::stop;
  if (!group_.is_launched()) {
    if (stops) drain();  // So that the state is that of a step we know.
    handle_events(progress_.step, {event}, phase);
  } else if (stops) {
    group_.raise(event.failure(progress_.step, phase));
  } else {
    agreement_.post(event);
  }
}

std::optional<Failure> TrainingLoop::out_of_memory_in(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    Failure failure = guards::diagnose(error, /*with_advice=*/false);
    // Among ranks there is no second try: the others have summed a part of the first.
    if (failure.guard != "out_of_memory" || group_.is_launched()) throw;
    return failure;
  }
}

void TrainingLoop::split_micro_batch(Failure failure, int64_t step, const nn::Batch& batch) {
  drain();
  watchdog_.enter(step, "forward and backward pass");
  queue_.reset();
  const MemoryFit fit = find_fitting_micro_batch(step_, t_.task.parameters(), batch);
  const std::string account = concat(fit.shortage, ". ", fit.remedy);
  failure.message += concat(" ", account, fit.rows > 0 ? ". guards.out_of_memory=split takes that and goes on" : "");
  if (fit.rows == 0 || t_.guards.out_of_memory == guards::OutOfMemory::stop) throw TrainingError(locate_step(failure));
  const Event event{failure.guard, Action::warn, account + ". Going on with that"};
  if (t_.guards.out_of_memory == guards::OutOfMemory::split) {
    handle_events(step, {event}, "");
  } else {  // keel chose the batch size, so another one is no cause for alarm.
    run_->log_event(step, event);
    log::info(event.message);
  }
  step_.micro_batch_rows = fit.rows;
  step_.recomputes = fit.recomputes;
}

void TrainingLoop::halve_evaluation_batch(Failure failure) {
  int64_t& rows = t_.train.eval_batch_size;
  const std::string account = concat("Validating ", rows, " rows at a time does not fit. ");
  failure.message += concat(" ", account, "Lower train.eval_batch_size");
  if (rows == 1 || t_.guards.out_of_memory == guards::OutOfMemory::stop) throw TrainingError(locate_step(failure));
  if (t_.guards.out_of_memory == guards::OutOfMemory::split)
    handle_events(progress_.step, {{failure.guard, Action::warn, account + "Trying half as many"}}, "");
  rows /= 2;
}

Failure TrainingLoop::locate_step(Failure failure) {
  if (failure.device_lost) {
    // A library may have been the first to stumble. The device itself keeps reporting the original error.
    try {
      ops::synchronize(t_.runtime.device());
    } catch (const std::exception& original) {
      failure = guards::diagnose(original);
    }
  }
  const Watchdog::Position position = watchdog_.position();
  failure.step = position.step;
  failure.phase = position.phase;
  const bool had_queued = !queue_.is_empty();
  try {
    if (failure.device_lost && t_.runtime.device().is_cuda()) {
      for (const StepResult& result : queue_.salvage()) finish_step(result);
      if (had_queued) failure.step = progress_.step + 1;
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

void TrainingLoop::fail_on(const std::exception& error) {
  const std::optional<ExitCode> plain = guards::plain_error_code(error);
  if (!group_.is_launched()) {
    if (plain) throw;
    fail(locate_step(guards::diagnose(error)));
  }
  if (plain) group_.raise({.message = error.what(), .code = *plain});
  const Failure failure = guards::diagnose(error);
  const Watchdog::Position position = watchdog_.position();
  group_.raise({failure.guard, failure.message, failure.code, false, position.step, position.phase});
}

// The rank at fault traces a value that is not finite, and hands rank 0 its batch.
void TrainingLoop::gather_evidence(Failure& failure) {
  if (failure.phase != "step") return;
  const int witness = failure.rank.value_or(0);
  distributed::Message own = {{"trace", ""}};
  if (group_.rank() == witness) {
    const nn::Batch batch = reporter_.batch(failure.step);
    if (!failure.device_lost &&
        (guards::is_traceable(failure.guard) || std::ranges::any_of(failure.also, guards::is_traceable))) {
      queue_.reset();
      own["trace"] = "; " + step_.trace_non_finite(failure.step, batch);
    }
    if (witness != 0) {
      const std::string bytes = nn::to_safetensors(batch.fields);
      own["batch"] = distributed::Message::binary(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    }
  }
  const distributed::Message evidence = group_.all_gather(own)[witness];
  failure.message += evidence.at("trace").get<std::string>();
  if (witness == 0) return;
  const std::vector<uint8_t>& sent = evidence.at("batch").get_binary();
  const std::string bytes(sent.begin(), sent.end());
  constexpr const char* kSource = "the batch of another rank";
  reporter_.note_batch(failure.step, nn::Batch::of(nn::from_safetensors(bytes, kSource), kSource),
                       step_.micro_batch_rows);
}

void TrainingLoop::fail(Failure failure) {
  watchdog_.enter(failure.step, "writing a crash bundle");
  std::string message;
  try {
    gather_evidence(failure);
    message = run_ != nullptr ? preserve(failure) : failure.text();
  } catch (const std::exception& error) {
    if (group_.is_launched()) fail_on(error);
    throw;
  }
  group_.leave();  // A launcher kills the other ranks once one has failed, so they wait for the bundle.
  throw Error(failure.code, message);
}

std::string TrainingLoop::preserve(Failure failure) {
  const bool diverged = has_diverged(failure);
  if (diverged && failure.guard != kDivergence)
    failure.also.push_back(concat(kDivergence, ": ", history_of(failure.step)));
  // That guard judges a step after it has been applied, so the state from before it is gone.
  const bool is_applied = failure.guard == kDivergence && failure.phase == "step";
  const bool readable = !failure.device_lost && failure.guard != "master_weights" && !is_applied;
  // A planted fault may have changed the parameters.
  const bool is_own = !t_.is_replay && progress_.step > 0 && !injector_.has_changed_parameters();
  const bool resumable =
      is_own && (failure.guard == kDivergence || (readable && !diverged && !guards::blames_parameters(failure.guard)));
  // Only a failure in the numbers casts doubt on weights that no loss has vouched for yet.
  if (!guards::is_numerical(failure.guard)) progress_.healthy_step = progress_.presumed_healthy_step();
  std::string message;
  std::string note;
  try {
    run_->log_event(failure.step, {failure.guard, Action::stop, failure.message, std::nullopt, failure.rank},
                    {{"healthy_step", progress_.healthy_step}});
    finish_saving();
    if (is_applied) {
      message = reporter_.report(failure, std::nullopt);  // With the last checkpoint before that step.
      while (!queue_.is_empty()) {
        if (const StepResult later = queue_.take(); later.applied) progress_.step = later.step;
      }
    }
    const bool is_saved = resumable && save();
    finish_saving();
    if (is_saved || (!t_.is_replay && guards::is_numerical(failure.guard))) note = way_on(is_saved);
  } catch (const WriteError& error) {
    note = concat("\n  ", error.what());
  }
  const bool is_saved = resumable && saved_step_ == progress_.step;
  if (message.empty())
    message = reporter_.report(failure, readable && !is_saved ? std::optional(step_.state(progress_)) : std::nullopt);
  return message + note;
}

// The training thread cannot be unwound, so a stop ends the process here.
void TrainingLoop::on_stall(const Watchdog::Position& position) {
  if (t_.guards.stall == Action::off) return;
  const std::string message = concat("no progress for ", t_.guards.stall_seconds, " s in the phase '", position.phase,
                                     "'. If that phase is merely slow, raise guards.stall_seconds");
  const Failure failure{.guard = "stall", .message = message, .step = position.step, .phase = position.phase};
  if (t_.guards.stall == Action::warn) return log::warning(failure.text());
  if (group_.is_launched()) {
    // This rank may only be waiting for the one that hangs, which gets time to say so itself.
    if (group_.is_waiting() || position.phase == kWaitingForDevice)
      std::this_thread::sleep_for(std::chrono::duration<double>(t_.guards.stall_seconds + 1));
    group_.raise(failure);
  }
  log::set_status_line("");
  if (run_ != nullptr) log::error(reporter_.report(failure, std::nullopt));
  std::_Exit(static_cast<int>(ExitCode::guard));
}

std::string TrainingLoop::on_failure(const Failure& failure) {
  const std::string message = failure.guard == distributed::kRankLost ? distributed::describe(failure)
                                                                      : reporter_.report(failure, std::nullopt);
  const std::optional<int64_t> saved = reporter_.saved_step();
  return message + (saved ? concat("\n  --resume goes on after step ", *saved) : "\n  The run has no checkpoint yet");
}

}  // namespace keel::train
