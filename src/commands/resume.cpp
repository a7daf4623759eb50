#include "commands/resume.hpp"

#include <iomanip>

#include "core/log.hpp"
#include "train/recovery.hpp"

namespace keel::commands {
namespace {

constexpr double kRateJump = 1.5;

std::optional<run::TrainState> healthy_checkpoint(const run::RunFolder& run) {
  const std::optional<run::TrainState> newest = run.newest_checkpoint(run::CheckpointParts::model);
  if (!newest) return std::nullopt;
  // The newest checkpoint of a run that was healthy up to it counts as healthy, unless a later stop says otherwise.
  const run::Progress& progress = newest->progress;
  const int64_t healthy = run.healthy_step_at_stop(progress.step).value_or(progress.presumed_healthy_step());
  return run.newest_checkpoint(run::CheckpointParts::all, healthy);
}

void warn_of_rate_jump(const Settings& now, const Settings& stored, const run::Progress& progress) {
  const int64_t step = progress.step;
  const auto rate = [&](const Settings& settings, int64_t at) {
    return train::learning_rate(settings.train.schedule, progress.rollbacks, at);
  };
  const double before = rate(stored, step + 1);
  const double after = rate(now, step + 1);
  if (step == 0 || step == now.train.steps || std::max(before, after) <= kRateJump * std::min(before, after)) return;
  log::warning("the learning rate jumps from ", concat(std::setprecision(3), rate(stored, step), " to ", after),
               " at step ", step + 1,
               now.train.schedule.peak != stored.train.schedule.peak || now.train.steps == stored.train.steps
                   ? ""
                   : concat(", since its decay now ends at step ", now.train.schedule.decay_steps,
                            ". train.decay_steps=", stored.train.schedule.decay_steps, " keeps the old decay"));
}

std::string way_to_stored_data(const Settings& settings, const fs::path& run) {
  for (const StoredFile& file : settings.spec->files) {
    if (!file.backs_up.empty() && fs::exists(run / file.name))
      return concat(". To go on with the rows that the run has kept, add --set ", file.backs_up, "=", run / file.name);
  }
  return "";
}

}  // namespace

// Files may move, since their content is compared apart.
void compare_with_stored(const Settings& now, const run::RunFolder& run) {
  if (!fs::exists(run.config_file())) return;
  const Settings stored(config_as_stored(run.path()));
  const std::map<std::string, std::string> before(stored.config.resolved().begin(), stored.config.resolved().end());
  Strings refused;
  Strings allowed;
  for (const auto& [key, value] : now.config.resolved()) {
    if (!before.contains(key) || before.at(key) == value) continue;
    const bool is_fixed = key == "task" || key.starts_with("model.") || key.starts_with("lora.") ||
                          key.starts_with("dpo.") || (key.starts_with("data.") && !now.is_source(key));
    (is_fixed ? refused : allowed).push_back(concat(key, " was ", before.at(key), " and is now ", value));
  }
  require(refused.empty(), "cannot resume ", run.path().string(),
          " with another model or other data: ", join(refused, "; "));
  now.config.check(now.train.optimizer.algorithm == stored.train.optimizer.algorithm, "train.optimizer",
                   "the checkpoint holds the other optimizer's state. Start a new run from it with train.init_from");
  for (const std::string& change : allowed) log::info("changed on resuming: ", change);
  if (now.train.rows_per_step() != stored.train.rows_per_step() || now.train.seed != stored.train.seed) {
    log::warning(
        "the place in the data follows from the seed and from train.batch_size x train.accumulation. These have "
        "changed, so some rows will be repeated or skipped");
  }
}

std::string loss_settings(const Settings& settings) {
  Strings values{"loss"};
  for (const auto& [key, value] : settings.config.resolved()) {
    if (key.starts_with("loss.")) values.push_back(concat(key.substr(key.find('.') + 1), "=", value));
  }
  return join(values, " ");
}

void choose_checkpoint(const std::string& from, const Settings& now, const run::RunFolder& run,
                       train::Training& training) {
  training.start = from.empty()        ? run.newest_checkpoint(run::CheckpointParts::all)
                   : from == "healthy" ? healthy_checkpoint(run)
                                       : run.checkpoint(from, "--resume-from", "healthy", run::CheckpointParts::all);
  if (!from.empty()) training.later_steps = run::LaterSteps::set_aside;
  if (!training.start) {
    log::warning(run.path().string(), from.empty() ? " has no checkpoint yet" : " has no healthy checkpoint",
                 ", so it starts again at step 1");
    return;
  }
  run::Progress& progress = training.start->progress;
  require(progress.data_fingerprint == training.data_fingerprint, "cannot resume ", run.path().string(),
          " with other data: what keel reads through ", join(now.spec->source_keys, ", "), " has changed (fingerprint ",
          progress.data_fingerprint.substr(0, 12), " then, ", training.data_fingerprint.substr(0, 12),
          " now). A warning above may say why", way_to_stored_data(now, run.path()));
  now.config.check(progress.step <= now.train.steps, "train.steps",
                   concat("the run has already done ", progress.step, " steps"));
  training.start_folder = run.checkpoint_folder(progress.step);
  log::info("resuming after step ", progress.step);

  if (fs::exists(run.config_file())) {
    const Settings stored(config_as_stored(run.path()));
    if (progress.loss_settings.empty()) progress.loss_settings = loss_settings(stored);
    for (run::Rollback& rollback : progress.rollbacks) {
      if (rollback.lr == 0) rollback.lr = stored.train.schedule.peak;
    }
    warn_of_rate_jump(now, stored, progress);
  }
  if (progress.loss_settings != training.loss_settings) {
    log::info("the loss is weighted otherwise than before, so the best checkpoint and divergence are judged afresh");
    progress.change_loss(training.loss_settings);
  }
}

}  // namespace keel::commands
