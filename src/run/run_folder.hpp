#pragma once

#include <optional>

#include "guards/event.hpp"
#include "run/checkpoint_write.hpp"
#include "run/metrics.hpp"
#include "run/tensorboard.hpp"

namespace keel::run {

/// In a LoRA run and in its crash bundles: the checkpoint that holds the frozen weights.
inline constexpr const char* kBaseFolder = "base";
/// In a run from train.init_from: the checkpoint with the first values of what it trains.
inline constexpr const char* kInitialFolder = "initial-weights";

/// A run's folder, for reading. docs/runs.md describes what is in it.
class RunFolder {
 public:
  /// Throws an InputError unless `path` is a run of a version that we can read.
  explicit RunFolder(fs::path path);

  static bool is_run(const fs::path& path);
  /// Throws an InputError unless `path`, which is no run, can become one.
  static void require_unused(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] fs::path config_file() const { return path_ / "config.yaml"; }
  [[nodiscard]] fs::path metrics_file() const { return path_ / "metrics.jsonl"; }
  [[nodiscard]] fs::path events_file() const { return path_ / "events.jsonl"; }
  [[nodiscard]] fs::path checkpoint_folder(int64_t step) const;
  [[nodiscard]] fs::path crash_folder(int64_t step) const;

  /// Ascending.
  [[nodiscard]] std::vector<int64_t> checkpoint_steps() const;

  /// The newest that is intact, with a warning for each newer one. Throws an InputError if all are damaged.
  [[nodiscard]] std::optional<TrainState> newest_checkpoint(CheckpointParts parts, int64_t up_to = INT64_MAX) const;

  /// That of a step's number, as given to `flag`, which also takes the `other_choices`.
  [[nodiscard]] TrainState checkpoint(const std::string& step, const std::string& flag,
                                      const std::string& other_choices, CheckpointParts parts) const;

  /// The last healthy step according to the guard that stopped the run, if one did so after `step`.
  [[nodiscard]] std::optional<int64_t> healthy_step_at_stop(int64_t step) const;

  /// The weights of "last", "best" or a step's number. The log names a best checkpoint that is not the last.
  [[nodiscard]] TrainState model(const std::string& which) const;
  /// The step that model() takes unless a checkpoint is damaged. It reads no weights.
  [[nodiscard]] std::optional<int64_t> likely_step(const std::string& which) const;
  /// The files and folders in it that keel wrote, given the names of its task's.
  [[nodiscard]] std::vector<fs::path> own_files(const Strings& task_files) const;

 private:
  /// Before the first validation that is the last, unless the run has diverged.
  [[nodiscard]] int64_t best_step(const Progress& newest) const;

  fs::path path_;
};

/// What becomes of the checkpoints and log lines after the step from which a run goes on.
enum class LaterSteps {
  drop,       ///< The lines of a run that died. Later checkpoints must have been damaged, and are renamed.
  set_aside,  ///< All of it moves to a new folder in set-aside/.
};

/// The one process that may write to a run's folder.
class RunWriter {
 public:
  /// Makes `path` a run if it is not one yet.
  explicit RunWriter(const fs::path& path);

  /// Removes what an earlier run left there, and nothing else.
  void clear(const Strings& task_files);

  /// Whether the folder has been moved or removed, so that its path may be another run's. Any thread may ask.
  [[nodiscard]] bool has_lost_its_place() const { return !lock_.holds(first_path_); }
  /// Where the folder is now, unless it has been removed. Any thread may ask.
  [[nodiscard]] std::optional<fs::path> location() const;
  /// Makes folder() that place, or throws a WriteError. Whatever writes by a path does this first.
  void follow();

  [[nodiscard]] const RunFolder& folder() const { return folder_; }

  /// Starts the logs after `progress.step`, and returns whether that step has its validation line. What `progress`
  /// names of checkpoints that are gone by now is taken out of it. An empty `config_yaml` leaves the stored one.
  bool start_after(Progress& progress, const std::string& config_yaml, LaterSteps later_steps = LaterSteps::drop);

  void log_metrics(const Metrics& line);
  /// `fields` are added to the event's line.
  void log_event(int64_t step, const guards::Event& event, const Json& fields = Json::object());
  void log_rollback(const Rollback& rollback, const guards::Event& event);

  [[nodiscard]] CheckpointWrite start_saving(const TrainState& checkpoint);
  /// With one tensor in memory at a time.
  void save(const TrainState& checkpoint);
  /// Removes all checkpoints but the newest `keep` and those that are `needed`.
  void prune(int64_t keep, const std::vector<int64_t>& needed);

 private:
  void sync_logs();

  fs::path first_path_;
  FolderLock lock_;
  RunFolder folder_;
  std::optional<OutputFile> metrics_;
  std::optional<OutputFile> events_;
  std::optional<TensorBoardLog> tensorboard_;
};

}  // namespace keel::run
