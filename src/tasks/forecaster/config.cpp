#include "tasks/forecaster/config.hpp"

#include <cmath>

namespace keel::tasks::forecast {

ForecasterConfig ForecasterConfig::read(Config& config) {
  ForecasterConfig c;
  const std::string family = config.word("model.family", "toto", {"toto", "kronos", "chronos"});
  if (family == "toto") c.toto = forecasting::TotoConfig::read(config);
  if (family == "kronos") c.kronos = forecasting::KronosConfig::read(config);
  if (family == "chronos") c.chronos = forecasting::ChronosConfig::read(config);
  c.lora = nn::LoraConfig::read(config);
  c.calibrates = config.flag("forecast.calibrate", c.calibrates);
  c.final_share = config.number("forecast.final_share", c.final_share, kUnitInterval);
  // Tables are small, and a model may overfit one within a few hundred steps.
  config.fall_back_on({"train.eval_every=50", "train.patience=8"}, "the forecaster's defaults");

  DataConfig& data = c.data;
  const std::vector<fs::path> paths = config.paths("data.path");
  config.check(paths.size() <= 1, "data.path", "a forecaster reads one table");
  if (!paths.empty()) data.path = paths[0];
  data.synthetic_rows = config.integer("data.synthetic_rows", 0, 0, table::kMaxRows);
  config.check(data.synthetic_rows != 1, "data.synthetic_rows", "a series needs at least two rows");
  data.table = series::TableOptions::read(config);
  data.rows = config.integer("data.rows", 0, 0);
  const auto size = [&](const char* key, double fallback, bool may_be_zero) {
    const double value = config.number(key, fallback, {.low = 0, .high = table::kMaxRows, .open_low = !may_be_zero});
    config.check(value < 1 || value == std::floor(value), key, "expected a share below 1, or a whole number of rows");
    return value;
  };
  data.val_size = size("data.val_size", data.val_size, false);
  data.test_size = size("data.test_size", data.test_size, true);
  data.series_per_window = config.integer("data.series_per_window", data.series_per_window, 1);
  if (c.chronos)
    data.horizon = config.integer("data.horizon", std::min(data.horizon, c.chronos->reach), 1, c.chronos->reach);
  return c;
}

}  // namespace keel::tasks::forecast
