#pragma once

#include "commands/commands.hpp"

// The commands of every task that predicts properties of formulas.
namespace keel::properties {

/// At most one of them names a target.
struct Direction {
  std::optional<std::string> maximize;
  std::optional<std::string> minimize;
};

/// Turns a table of formulas into a CSV with the same rows, in the same order.
struct PredictCommand {
  commands::ModelChoice model;
  fs::path table;
  std::optional<std::string> scan;  ///< As in "x=0:0.3:0.01".
  Direction direction;
};
int execute(const PredictCommand& command, const RuntimeOptions& options);

struct SuggestCommand {
  commands::ModelChoice model;
  fs::path table;
  Direction direction;
  int64_t count = 5;
};
int execute(const SuggestCommand& command, const RuntimeOptions& options);

struct CrossValidateCommand {
  fs::path config;
  Strings overrides;
  fs::path out;          ///< Where to keep the folds' runs, if anywhere.
  fs::path predictions;  ///< Where to write each row's, if anywhere.
  bool json = false;
};
int execute(const CrossValidateCommand& command, const RuntimeOptions& options);

}  // namespace keel::properties
