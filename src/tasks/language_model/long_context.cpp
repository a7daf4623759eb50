// keel eval --passkey, --by-position and --attention-mass. The last results of the first two stay in the run's folder,
// for the report.

#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "tasks/language_model/attention_mass.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/passkey.hpp"
#include "tasks/language_model/position_loss.hpp"
#include "tasks/language_model/spec.hpp"
#include "train/evaluation.hpp"

namespace keel::tasks::lm {
namespace {

constexpr Format kLongContextFormat{"keel-long-context", 1};

}  // namespace

Json long_context_results(const fs::path& run) {
  const fs::path file = run / kLongContextFile;
  return fs::exists(file) ? kLongContextFormat.parse(read_file(file), file) : kLongContextFormat.header();
}

void evaluate_long_context(const commands::EvalCommand& command, const LongContextOptions& own,
                           const RuntimeOptions& options) {
  const commands::TrainedModel model(command.model, options);
  const commands::Job& job = model.job;
  std::ignore = model.task_as<LmTask>(language_model_spec());
  auto& task = dynamic_cast<LmTask&>(*job.task);
  std::ignore = long_context_results(command.model.run);  // A damaged file is refused before the work.
  Json results = Json::object();
  if (command.data.empty()) {
    task.load_data();
  } else {
    task.load_evaluation_data(command.data, false);
  }

  const auto print = [&](const run::Metrics& line) {
    std::cout << (command.json ? line.json() : line.text()) << "\n" << std::flush;
  };
  const auto keep = [&](const char* name, const std::vector<run::Metrics>& lines) {
    results[name] = {
        {"step", model.step}, {"data", command.data.filename().string()}, {"overrides", command.model.overrides}};
    for (const run::Metrics& line : lines) results[name]["lines"].push_back(Json::parse(line.json()));
  };
  if (!own.passkey.empty()) keep("passkey", measure_passkey(task, job.runtime, own.passkey, own.trials, print));
  if (!own.attention_mass.empty()) {
    const std::vector<int32_t> text = held_out_text(task);
    require_room(task, text, "--attention-mass", std::ranges::max(own.attention_mass));
    for (const int64_t length : own.attention_mass)
      print(measure_attention_mass(task, job.runtime, std::span(text).first(length)));
  }
  if (own.by_position) {
    task.measures_positions = true;
    const Json sums = Json::parse(
        train::evaluate(task, job.runtime, job.settings.guards, train::Split::val, job.settings.train.eval_batch_size)
            .json());
    if (sums.at("loss").is_null()) throw GuardError("the loss is not finite; --no-amp may show why");
    const std::vector<run::Metrics> lines =
        losses_by_position(sums.at("position_nats"), sums.at("position_tokens"), task.config().data.sequence_length);
    std::ranges::for_each(lines, print);
    keep("by_position", lines);
  }
  // Another eval of this run may have stored its results meanwhile.
  Json stored = long_context_results(command.model.run);
  stored.update(results);
  try {
    write_file(command.model.run / kLongContextFile, json_text(stored));
  } catch (const WriteError& error) {
    log::warning("the report will not show these results: ", error.what());
  }
}

}  // namespace keel::tasks::lm
