#pragma once

#include "data/series/series_table.hpp"
#include "models/forecasting/chronos.hpp"
#include "models/forecasting/kronos.hpp"
#include "models/forecasting/toto.hpp"

namespace keel::tasks::forecast {

struct DataConfig {
  fs::path path;
  int64_t synthetic_rows = 0;
  series::TableOptions table;
  int64_t rows = 0;  ///< If above 0, later rows are in no part.
  /// A share of the rows if below 1, and otherwise their number.
  double val_size = 0.1;
  double test_size = 0.2;
  int64_t series_per_window = 16;  ///< In training.
  int64_t horizon = 32;            ///< The rows that a window of Chronos-2 predicts in training.
};

struct ForecasterConfig {
  static ForecasterConfig read(Config& config);

  // One of the three.
  std::optional<forecasting::ChronosConfig> chronos;
  std::optional<forecasting::TotoConfig> toto;
  std::optional<forecasting::KronosConfig> kronos;
  DataConfig data;
  nn::LoraConfig lora;
  bool calibrates = true;    ///< Whether a trained model's forecasts go through a Blend.
  double final_share = 0.3;  ///< Of the best checkpoint's steps, for learning all rows at the end.
};

}  // namespace keel::tasks::forecast
