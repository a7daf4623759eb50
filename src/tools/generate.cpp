#include <iostream>

#include "keel/tasks/language_model/task.hpp"
#include "keel/tools/job.hpp"

namespace keel::tools {

int run(const GenerateCommand& command, const engine::RuntimeOptions& options) {
  const TrainedModel model(command.model, options);
  const auto* language = dynamic_cast<const tasks::lm::LmTask*>(model.job.task.get());
  require(language != nullptr, command.model.run.string(),
          " is a formula VAE, and keel generate takes a language model");
  language->generate({command.prompt,
                      command.count,
                      command.max_tokens,
                      {command.temperature, command.top_k, command.top_p},
                      command.seed,
                      !command.no_cache},
                     model.job.runtime, std::cout);
  return 0;
}

}  // namespace keel::tools
