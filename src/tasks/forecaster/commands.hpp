#pragma once

#include "commands/commands.hpp"

namespace keel::tasks::forecast {

inline constexpr int64_t kLongestHorizon = 10'000;
inline constexpr int64_t kMostPaths = 100'000;

struct SampleOptions {
  int64_t horizon = 0;
  int64_t paths = 256;
  uint64_t seed = 1;
  bool deterministic_path = false;
  bool no_cache = false;
  std::vector<double> levels = {0.1, 0.5, 0.9};  ///< Of the quantiles that are printed.
};

/// What `forecast` and `backtest` both take.
struct Request {
  commands::ModelChoice model;  ///< Its `run` may be a published model too: a folder, or a name on the hub.
  std::string tokenizer;        ///< Of a published Kronos.
  fs::path table;
  SampleOptions sampling;
};

struct ForecastCommand {
  Request request;
  fs::path future;
  fs::path plot;
};
int execute(const ForecastCommand& command, const RuntimeOptions& options);

struct BacktestOptions {
  std::string split = "test";
  int64_t stride = 1;  ///< Rows from one origin to the next.
  int64_t season = 0;  ///< 0 for the calendar's.
};

struct BacktestCommand {
  Request request;
  BacktestOptions walk;
  fs::path rows;
  bool by_series = false;
  bool json = false;
  fs::path baseline;
  fs::path save_baseline;
  double tolerance = 0.01;
};
int execute(const BacktestCommand& command, const RuntimeOptions& options);

}  // namespace keel::tasks::forecast
