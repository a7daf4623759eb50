#pragma once

#include <optional>

#include "core/files.hpp"
#include "core/strings.hpp"
#include "runtime/options.hpp"

// The commands that every task has. Here and in the other folders with commands, execute() prints results to standard
// output, and returns the exit code or throws an Error. No LibTorch shows in these headers.
namespace keel::commands {

struct TrainCommand {
  fs::path config;
  fs::path out;
  Strings overrides;
  Strings injections;
  std::optional<int64_t> stop_after;
  bool resume = false;
  bool resume_if_exists = false;
  std::string resume_from;  ///< A step or "healthy".
  bool overwrite = false;
  bool profile = false;
  std::optional<int64_t> profile_step;
  bool show_samples = true;
};
int execute(const TrainCommand& command, const RuntimeOptions& options);

/// Which model of which run.
struct ModelChoice {
  fs::path run;
  std::string checkpoint = "best";
  Strings overrides;
};

struct EvalCommand {
  ModelChoice model;
  fs::path data;
  std::optional<std::string> split;
  bool json = false;
  fs::path baseline;
  fs::path save_baseline;
  double tolerance = 0.01;
};
int execute(const EvalCommand& command, const RuntimeOptions& options);
/// What `keel eval RUN --split test --json` prints.
std::string test_line(const fs::path& run, const RuntimeOptions& options);

/// The flags that all tasks share. Each task executes it, with flags and defaults of its own.
struct GenerateCommand {
  ModelChoice model;
  std::optional<int64_t> count;
  std::optional<int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  uint64_t seed = 1;
  bool no_cache = false;
};

struct ImportCommand {
  fs::path folder;
  fs::path out;
  fs::path tokenizer;  ///< The folder's own if empty.
  std::string attention = "full";
  fs::path data;  ///< A text on which to measure a conversion to NSA.
  Strings overrides;
  bool overwrite = false;
  bool is_quiet = false;  ///< Another command imports for itself.
  std::string name;       ///< What `folder` was before a name on the hub was looked up.
};
int execute(const ImportCommand& command, const RuntimeOptions& options);

struct InitCommand {
  std::string task;
  fs::path out;  ///< TASK.yaml if empty; "-" for standard output.
  bool overwrite = false;
};
int execute(const InitCommand& command, const RuntimeOptions& options);

/// keel's, LibTorch's and CUDA's versions, and the architectures built.
std::string version_text();

/// Logs what was thrown, with its likely cause where that is known, and returns the exit code.
int report_error(const std::exception& error);

}  // namespace keel::commands
