#include <ATen/ATen.h>

#include "commands/job.hpp"
#include "commands/shipped_configs.hpp"
#include "diagnostics/commands.hpp"
#include "tasks/formula_vae/spec.hpp"
#include "tasks/formula_vae/task.hpp"

namespace keel::tasks::vae {
namespace {

const Strings kLongFormulas{"model.max_tokens=49",
                            "train.batch_size=32",
                            "scheduled_sampling.schedule=constant",
                            "scheduled_sampling.delay_steps=0",
                            "data.synthetic_rows=500",
                            "train.precision=fp32"};

RuntimeOptions capped(RuntimeOptions options) {
  options.memory_limit = "300MiB";
  return options;
}

void rerun_every_prefix(const RuntimeOptions& options) {
  const commands::Job job(commands::Settings(commands::shipped_config("quickstart", kLongFormulas)), capped(options));
  const auto& task = dynamic_cast<const VaeTask&>(*job.task);
  const models::FormulaDecoder& decoder = task.model().decoder;
  const nn::Pass pass = job.runtime.pass(true);
  const nn::Memory memory =
      decoder.project_memory(at::randn({32, task.config().model.latent}, job.runtime.device()), pass);
  at::Tensor tokens = at::ones({32, 1}, at::dtype(at::kLong).device(job.runtime.device()));
  ops::Tensors kept;
  for (int64_t length = 1; length <= 50; ++length) {
    kept.push_back(
        decoder.logits(tokens, at::arange(length, tokens.options()).expand_as(tokens), memory, pass).select(1, -1));
    tokens = at::cat({tokens, kept.back().argmax(1, true)}, 1);
  }
}

}  // namespace

std::vector<commands::KnownCrash> known_crashes() {
  return {
      {"prefix-rerun", "Scheduled sampling by rerunning each prefix runs out of memory; keel trains under the same cap",
       rerun_every_prefix,
       [](const RuntimeOptions& o) { return diagnostics::train_briefly("quickstart", kLongFormulas, {}, capped(o)); }}};
}

}  // namespace keel::tasks::vae
