#include <cmath>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/progress_bar.hpp"
#include "errors/diagnose.hpp"
#include "nn/safetensors.hpp"
#include "tasks/forecaster/spec.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {
namespace {

/// Gentler than the run, since no rows are left to tell of overfitting.
train::TrainConfig final_schedule(train::TrainConfig train, int64_t steps) {
  train.steps = train.schedule.decay_steps = steps;
  train.schedule.warmup_steps = steps / 10;
  train.schedule.peak /= 3;
  return train;
}

train::StepResult take_step(train::Step& step, train::StepQueue& queue, int64_t number) {
  for (;; step.micro_batch_rows /= 2) {
    try {
      queue.submit(number, step.host_batch(number));
      return queue.take();
    } catch (const c10::Error& error) {
      if (step.micro_batch_rows == 1 || !errors::is_out_of_memory(error)) throw;
      queue.reset();
    }
  }
}

}  // namespace

void write_final_weights(const fs::path& run, const RuntimeOptions& options) {
  Config stored = commands::stored_config(run, {});
  const double share = ForecasterConfig::read(stored).final_share;
  if (share == 0) return;
  const commands::TrainedModel best({run}, options);
  const commands::Job& job = best.job;
  const auto steps = static_cast<int64_t>(std::ceil(share * static_cast<double>(best.step)));
  log::info("for forecasts, ", steps, " more steps from the best checkpoint learn the validation and test rows too");
  auto& task = dynamic_cast<ForecasterTask&>(*job.task);
  task.load_all_rows();
  train::Step step(task, job.runtime, final_schedule(job.settings.train, steps), job.settings.guards);
  train::StepQueue queue(step);
  ProgressBar bar("steps", steps);
  for (int64_t number = 1; number <= steps; ++number) {
    for (const guards::Event& event : take_step(step, queue, number).events) {
      if (event.action != guards::Action::stop) continue;
      throw GuardError(event.guard, ": ", event.message, ", in step ", number,
                       " of those that learn all rows. The run's checkpoints are whole, and forecasts use the best");
    }
    bar.show(number);
  }
  write_file(run / kFinalWeights, nn::to_safetensors(task.parameters().state_dict()));
}

}  // namespace keel::tasks::forecast
