#include <iostream>

#include "keel/core/log.hpp"
#include "keel/engine/evaluation.hpp"
#include "keel/tools/job.hpp"

namespace keel::tools {

int run(const EvalCommand& command, const engine::RuntimeOptions& options) {
  const TrainedModel model(command.model, options);
  const Job& job = model.job;
  if (!command.data.empty()) {
    job.task->load_evaluation_data(command.data, command.split.has_value());
  } else if (job.task->load_data() != model.data_fingerprint) {
    log::warning("the data has changed since training, so these rows may not be those that were held out");
  }
  const engine::Split split = command.split == "test" ? engine::Split::test : engine::Split::val;
  engine::Metrics line;
  line.set("step", model.step).set("split", command.data.empty() || command.split ? engine::split_name(split) : "all");
  line.merge(engine::evaluate(*job.task, job.runtime, job.settings.guards, split, job.settings.train.eval_batch_size));
  std::cout << (command.json ? line.json() + "\n" : line.table());
  return 0;
}

}  // namespace keel::tools
