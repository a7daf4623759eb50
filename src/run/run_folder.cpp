#include "run/run_folder.hpp"

#include <charconv>
#include <cstring>
#include <iomanip>

#include "core/json.hpp"
#include "core/log.hpp"

namespace keel::run {
namespace {

constexpr Format kRunFormat{"keel-run", 1};
constexpr const char* kRunFile = "run.json";
constexpr const char* kSetAside = "set-aside";

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

fs::path existing_folder(const fs::path& path) {
  make_folders(path);
  return path;
}

/// A folder that is being removed must never look like a whole one.
void remove_whole(const fs::path& path) {
  const StagedPath doomed(path);
  fs::rename(path, doomed.path());
}

fs::path marked_as_run(const fs::path& path) {
  if (!RunFolder::is_run(path)) write_file(path / kRunFile, json_text(kRunFormat.header()));
  return path;
}

/// A killed run may have left the last line unfinished; that one is passed over.
void for_each_line(const fs::path& file, const std::function<void(const Json& entry, std::string_view line)>& take) {
  if (!fs::exists(file)) return;
  const std::string text = read_file(file);
  size_t start = 0;
  for (size_t end = text.find('\n'), line = 1; end != std::string::npos; end = text.find('\n', start), ++line) {
    const std::string_view own = std::string_view(text).substr(start, end + 1 - start);
    const Json entry = Json::parse(own, nullptr, /*allow_exceptions=*/false);
    require(entry.is_object() && entry.contains("step") && entry["step"].is_number(), file.string(), ":", line,
            ": expected a JSON object with a step; mend or remove the line");
    take(entry, own);
    start = end + 1;
  }
}

/// Keeps the lines up to `progress.step`, and those of its rollbacks, which tell of later steps. Returns the last.
Json drop_later_lines(const fs::path& file, const Progress& progress) {
  Json last = Json::object();
  std::string kept;
  size_t rollbacks = 0;
  const int64_t last_step = progress.step == 0 && !progress.start_loss ? -1 : progress.step;  // It starts afresh.
  for_each_line(file, [&](const Json& entry, std::string_view line) {
    const bool is_rollback = entry.value("action", Json()) == "rollback";
    if (is_rollback ? ++rollbacks > progress.rollbacks.size() : entry["step"] > last_step) return;
    kept += line;
    last = entry;
  });
  if (fs::exists(file) && fs::file_size(file) != kept.size()) write_file(file, kept);
  return last;
}

/// The logs are copied, since the run goes on with their first part.
void set_aside(const RunFolder& run, int64_t step) {
  int number = 1;
  while (fs::exists(run.path() / kSetAside / concat(number))) ++number;
  const fs::path aside = existing_folder(run.path() / kSetAside / concat(number));
  for (const fs::path& file : {run.config_file(), run.metrics_file(), run.events_file()}) {
    if (fs::exists(file)) write_file(aside / file.filename(), read_file(file));
  }
  const std::vector<int64_t> steps = run.checkpoint_steps();
  for (auto later = steps.rbegin(); later != steps.rend() && *later > step; ++later)
    fs::rename(run.checkpoint_folder(*later), aside / run.checkpoint_folder(*later).filename());
  log::info("what came after step ", step, " is set aside in ", aside.string());
}

Json event_line(int64_t step, const guards::Event& event, const Json& fields) {
  Json line = {{"step", step},
               {"guard", event.guard},
               {"action", guards::action_name(event.action)},
               {"message", event.message}};
  if (event.rank) line["rank"] = *event.rank;
  line.update(fields);
  return line;
}

}  // namespace

bool RunFolder::is_run(const fs::path& path) { return fs::exists(path / kRunFile); }

void RunFolder::require_unused(const fs::path& path) {
  // A run that was killed as it began may have left its lock and a partial file.
  const auto is_hidden = [](const fs::directory_entry& entry) {
    return entry.path().filename().string().starts_with('.');
  };
  require(!fs::exists(path) || (fs::is_directory(path) &&
                                std::all_of(fs::directory_iterator(path), fs::directory_iterator(), is_hidden)),
          path.string(), " exists and is not a run, so keel will not write there; choose another --out");
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  require(fs::exists(path_), path_.string(),
          " does not exist; expected a folder that keel train, tune or import wrote");
  require(is_run(path_), path_.string(), " is not a run: it has no ", kRunFile,
          ". Name the folder that keel train, tune or import wrote");
  std::ignore = kRunFormat.parse(read_file(path_ / kRunFile), (path_ / kRunFile).string());
}

fs::path RunFolder::checkpoint_folder(int64_t step) const { return path_ / "checkpoints" / concat("step-", step); }
fs::path RunFolder::crash_folder(int64_t step) const { return path_ / "crashes" / concat("step-", step); }

std::vector<int64_t> RunFolder::checkpoint_steps() const {
  std::vector<int64_t> steps;
  if (!fs::is_directory(path_ / "checkpoints")) return steps;
  for (const auto& entry : fs::directory_iterator(path_ / "checkpoints")) {
    const std::string name = entry.path().filename().string();
    if (const auto step = name.starts_with("step-") ? whole_number(name.substr(5)) : std::nullopt)
      steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::optional<TrainState> RunFolder::newest_checkpoint(CheckpointParts parts, int64_t up_to) const {
  std::vector<int64_t> steps = checkpoint_steps();
  std::erase_if(steps, [&](int64_t step) { return step > up_to; });
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    try {
      return read_checkpoint(checkpoint_folder(*step), parts);
    } catch (const DamagedCheckpoint& error) {
      require(step + 1 != steps.rend(), error.what(), ", and the run has no earlier checkpoint");
      log::warning("the checkpoint is corrupt: ", error.what(), "; using that of step ", *(step + 1));
    }
  }
  return std::nullopt;
}

TrainState RunFolder::checkpoint(const std::string& step, const std::string& flag, const std::string& other_choices,
                                 CheckpointParts parts) const {
  const std::optional<int64_t> number = whole_number(step);
  if (!number) throw InputError(flag, " ", step, ": expected ", other_choices, " or a step");
  std::vector<std::string> kept;
  for (const int64_t other : checkpoint_steps()) kept.push_back(std::to_string(other));
  require(fs::exists(checkpoint_folder(*number)), path_.string(), " has no checkpoint of step ", *number, "; it has ",
          kept.empty() ? "none" : join(kept, ", "));
  return read_checkpoint(checkpoint_folder(*number), parts);
}

int64_t RunFolder::best_step(const Progress& newest) const {
  if (newest.best_step > 0 && fs::exists(checkpoint_folder(newest.best_step))) return newest.best_step;
  std::vector<int64_t> healthy = checkpoint_steps();
  std::erase_if(healthy, [&](int64_t step) { return step > newest.healthy_step; });
  return newest.trend.has_diverged(true) && !healthy.empty() ? healthy.back() : newest.step;
}

std::optional<int64_t> RunFolder::likely_step(const std::string& which) const {
  const std::vector<int64_t> steps = checkpoint_steps();
  if (steps.empty() || (which != "last" && which != "best")) return whole_number(which);
  if (which == "last") return steps.back();
  try {
    return best_step(read_checkpoint(checkpoint_folder(steps.back()), CheckpointParts::progress).progress);
  } catch (const DamagedCheckpoint&) {
    return steps.back();
  }
}

TrainState RunFolder::model(const std::string& which) const {
  if (which != "last" && which != "best")
    return checkpoint(which, "--checkpoint", "last, best", CheckpointParts::model);
  const std::vector<int64_t> steps = checkpoint_steps();
  require(!steps.empty(), path_.string(), " has no checkpoint yet");
  if (const int64_t step = *likely_step(which); step != steps.back()) {
    try {
      TrainState best = read_checkpoint(checkpoint_folder(step), CheckpointParts::model);
      log::info("taking the best checkpoint of ", path_.string(), ", of step ", step,
                best.progress.best_step == step
                    ? concat(", with a validation loss of ", std::setprecision(4), best.progress.best_loss)
                    : ", from before it diverged",
                ". The last is of step ", steps.back());
      return best;
    } catch (const DamagedCheckpoint& error) {
      throw InputError("the best checkpoint is corrupt: ", error.what(), ". --checkpoint last takes that of step ",
                       steps.back());
    }
  }
  TrainState last = *newest_checkpoint(CheckpointParts::model);
  const int64_t step = which == "best" ? best_step(last.progress) : last.progress.step;
  return step == last.progress.step ? last : model(std::to_string(step));
}

std::vector<fs::path> RunFolder::own_files(const Strings& task_files) const {
  std::vector<fs::path> files = TensorBoardLog::files_in(path_);
  for (const auto& [folder, prefix] :
       {std::pair{"checkpoints", "step-"}, {"checkpoints", "damaged-step-"}, {"crashes", "step-"}, {kSetAside, ""}}) {
    std::error_code absent;
    for (const fs::path& entry : fs::directory_iterator(path_ / folder, absent)) {
      const std::string name = entry.filename();
      if (name.starts_with(prefix) && whole_number(name.substr(std::strlen(prefix)))) files.push_back(entry);
    }
  }
  for (const std::string& name : Strings{kBaseFolder, kInitialFolder, "metrics.jsonl", "events.jsonl", "profile.json"} +
                                     task_files + Strings{"config.yaml"}) {
    if (fs::exists(path_ / name)) files.push_back(path_ / name);
  }
  return files;
}

std::optional<int64_t> RunFolder::healthy_step_at_stop(int64_t step) const {
  std::optional<int64_t> healthy;
  for_each_line(events_file(), [&](const Json& entry, std::string_view) {
    if (entry["step"] > step && entry.value("healthy_step", Json()).is_number_integer())
      healthy = entry["healthy_step"];
  });
  return healthy;
}

RunWriter::RunWriter(const fs::path& path)
    : first_path_(path), lock_(existing_folder(path)), folder_(marked_as_run(path)) {
  for (const char* below : {".", "checkpoints", "crashes"}) StagedPath::sweep(path / below);
}

void RunWriter::clear(const Strings& task_files) {
  for (const fs::path& file : folder_.own_files(task_files)) remove_whole(file);
  std::error_code not_empty;
  for (const char* name : {"checkpoints", "crashes", kSetAside}) {
    if (!fs::is_symlink(folder_.path() / name)) fs::remove(folder_.path() / name, not_empty);
  }
}

std::optional<fs::path> RunWriter::location() const {
  return has_lost_its_place() ? lock_.find_folder() : std::optional(first_path_);
}

void RunWriter::follow() {
  const std::optional<fs::path> now = location();
  if (!now) throw WriteError(first_path_.string(), " was removed while this run used it, so the run ends unsaved");
  if (*now != folder_.path()) folder_ = RunFolder(*now);
}

bool RunWriter::start_after(Progress& progress, const std::string& config_yaml, LaterSteps later_steps) {
  follow();
  const int64_t step = progress.step;
  if (later_steps == LaterSteps::set_aside) set_aside(folder_, step);
  const Json last = drop_later_lines(folder_.metrics_file(), progress);
  drop_later_lines(folder_.events_file(), progress);
  for (const int64_t later : folder_.checkpoint_steps()) {
    if (later <= step) continue;
    const fs::path aside = folder_.path() / "checkpoints" / concat("damaged-step-", later);
    fs::remove_all(aside);
    fs::rename(folder_.checkpoint_folder(later), aside);
  }
  const auto is_gone = [&](int64_t of_step) { return !fs::exists(folder_.checkpoint_folder(of_step)); };
  std::erase_if(progress.restore_points, is_gone);
  if (is_gone(progress.best_step)) progress.best_step = 0;
  if (!config_yaml.empty()) write_file(folder_.config_file(), config_yaml);
  metrics_.emplace(folder_.metrics_file(), OutputFile::Mode::append);
  events_.emplace(folder_.events_file(), OutputFile::Mode::append);
  tensorboard_.emplace(folder_.path(), step + 1);
  return last.value("split", Json()) == "val" && last["step"] == step;
}

void RunWriter::log_metrics(const Metrics& line) {
  metrics_->write(line.json() + "\n");
  tensorboard_->add_scalars(line);
}

void RunWriter::log_event(int64_t step, const guards::Event& event, const Json& fields) {
  events_->write(json_text(event_line(step, event, fields), -1) + "\n");
  tensorboard_->add_text(step, "guards/" + event.guard, concat(guards::action_name(event.action), ": ", event.message));
}

// TensorBoard forgets what lies after the step from which a run goes on, so there the event stands at that step.
void RunWriter::log_rollback(const Rollback& rollback, const guards::Event& event) {
  Json fields = to_json(Rollbacks{rollback})[0];
  fields.erase("failed_step");
  events_->write(json_text(event_line(rollback.failed_step, event, fields), -1) + "\n");
  tensorboard_->add_text(rollback.to_step, "guards/rollback", event.failure(rollback.failed_step).text());
}

// A checkpoint vouches for the lines before it.
void RunWriter::sync_logs() {
  metrics_->sync();
  events_->sync();
}

CheckpointWrite RunWriter::start_saving(const TrainState& checkpoint) {
  follow();
  sync_logs();
  return {folder_.checkpoint_folder(checkpoint.progress.step), checkpoint};
}

void RunWriter::save(const TrainState& checkpoint) {
  follow();
  sync_logs();
  write_checkpoint(folder_.checkpoint_folder(checkpoint.progress.step), checkpoint);
}

void RunWriter::prune(int64_t keep, const std::vector<int64_t>& needed) {
  follow();
  const std::vector<int64_t> steps = folder_.checkpoint_steps();
  for (int64_t i = 0; i < std::ssize(steps) - keep; ++i) {
    if (std::ranges::find(needed, steps[i]) == needed.end()) remove_whole(folder_.checkpoint_folder(steps[i]));
  }
}

}  // namespace keel::run
