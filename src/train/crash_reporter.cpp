#include "train/crash_reporter.hpp"

namespace keel::train {

CrashReporter::CrashReporter(const Training& training, const run::RunWriter* run)
    : training_(training),
      run_(run),
      known_{.micro_batch_rows = training.train.batch_size,
             .options = training.runtime.options(),
             .injections = training.injections,
             .environment = describe_environment(training.runtime.device())} {
  known_.environment.emplace_back("precision", precision_name(training.runtime.precision()));
  known_.environment.emplace_back("backend", training.runtime.backend_name());
  known_.environment.emplace_back("graphs", training.runtime.uses_graphs() ? "on" : "off");
  if (training.group->is_launched()) known_.environment.emplace_back("ranks", concat(training.group->world_size()));
  if (training.start) note_checkpoint(training.start->progress.step, training.start_folder);
}

void CrashReporter::note_batch(int64_t step, const nn::Batch& batch, int64_t micro_batch_rows) {
  const std::scoped_lock lock(mutex_);
  batches_[step] = batch;
  batches_.erase(step - 3);
  known_.micro_batch_rows = micro_batch_rows;
}

void CrashReporter::note_checkpoint(int64_t step, const fs::path& folder) {
  const std::scoped_lock lock(mutex_);
  known_.state_step = step;
  checkpoint_ = folder;
}

void CrashReporter::note_rollbacks(const run::Rollbacks& rollbacks) {
  const std::scoped_lock lock(mutex_);
  known_.rollbacks = rollbacks;
  batches_.clear();
}

std::optional<int64_t> CrashReporter::saved_step() {
  const std::scoped_lock lock(mutex_);
  return checkpoint_.empty() ? std::nullopt : std::optional(known_.state_step);
}

nn::Batch CrashReporter::batch(int64_t step) {
  const std::scoped_lock lock(mutex_);
  return batches_.contains(step) ? batches_.at(step) : nn::Batch();
}

std::string CrashReporter::report(const Failure& failure, std::optional<run::TrainState> state) {
  const nn::Batch rows = batch(failure.step);
  run::CrashEvidence evidence{.config_yaml = training_.config_yaml,
                              .batch = rows.fields,
                              .state = std::move(state),
                              .run = run_->location().value_or(""),
                              .task_files = training_.bundled_files};
  const std::scoped_lock lock(mutex_);
  // A path from before a move of the folder may be another run's by now.
  if (!checkpoint_.empty())
    evidence.checkpoint =
        run_->has_lost_its_place() ? evidence.run / "checkpoints" / checkpoint_.filename() : checkpoint_;
  for (int64_t row = 0; row < rows.rows; ++row) {
    evidence.rows.push_back(concat(row, ": ", training_.task.locate(rows, Split::train, {row, 0})));
  }
  run::CrashReport report = known_;
  report.failure = failure;
  report.has_checkpoint = evidence.state || !evidence.checkpoint.empty();
  if (evidence.state) report.state_step = evidence.state->progress.step;

  std::string message = failure.text();
  for (const std::string& other : failure.also) message += "\n  also " + other;
  if (evidence.run.empty()) return message + "\n  The run's folder has been removed, so there is no crash bundle";
  fs::path bundle;
  try {
    bundle = run::RunFolder(evidence.run).crash_folder(failure.step);
    run::write_bundle(bundle, report, evidence);
  } catch (const std::exception& error) {
    return concat(message, "\n  The crash bundle could not be written: ", error.what());
  }
  return training_.is_replay ? message : concat(message, "\n  To reproduce it: keel replay ", bundle.string());
}

}  // namespace keel::train
