#include "tasks/forecaster/dataset.hpp"

#include <ATen/ATen.h>

#include <numeric>

#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "errors/diagnose.hpp"

namespace keel::tasks::forecast {
namespace {

/// For work on the whole table, which no smaller batch would help to fit.
template <typename Work>
auto on_whole_table(const std::string& source, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    if (errors::plain_error_code(error) || !errors::is_out_of_memory(error)) throw;
    throw table::too_large_for_memory(source);
  }
}

}  // namespace

Parts Parts::of(const series::Table& table, const DataConfig& config) {
  const int64_t rows = config.rows > 0 ? std::min(config.rows, table.rows()) : table.rows();
  const auto count = [&](double size) {
    if (size >= 1 || size == 0) return static_cast<int64_t>(size);
    return std::max<int64_t>(std::llround(size * static_cast<double>(rows)), 1);
  };
  const int64_t test = rows - count(config.test_size);
  const int64_t val = test - count(config.val_size);
  require(val >= 2, table.source, " has ", with_commas(rows), " rows, and data.val_size and data.test_size take ",
          with_commas(rows - val), " of them. That leaves too few for the training part; lower them, or add rows");
  return {{0, val}, {val, test}, {test, rows}};
}

Dataset Dataset::read(const ForecasterConfig& config, const fs::path& file) {
  const fs::path& path = file.empty() ? config.data.path : file;
  require(!path.empty() || config.data.synthetic_rows > 0,
          "data.path is missing: name a table of series, or set data.synthetic_rows");
  series::TableOptions options = config.data.table;
  if (config.kronos) {
    // It reads the whole candle and its time, so a gap needs no row.
    options.targets.clear();
    options.fill_gaps = false;
  }
  series::Table table = path.empty()
                            ? series::synthetic_table({"load", "price", "temperature"}, config.data.synthetic_rows)
                            : series::read_table(path, options);
  log::info(table.summary());
  const std::string source = table.source;
  return on_whole_table(source, [&] { return Dataset(std::move(table), config); });
}

Dataset::Dataset(series::Table given, const ForecasterConfig& config)
    : table(std::move(given)), shown(table.names.size()), has_candles_(config.kronos.has_value()) {
  std::iota(shown.begin(), shown.end(), 0);
  scored = shown;
  if (has_candles_) arrange_candles(config.data.table.targets);
  values = at::tensor(table.values, at::kDouble).view({-1, table.rows()});
  observed = ~values.isnan();
  const at::Tensor last_observed = std::get<0>((at::arange(table.rows()) * observed).cummax(1));
  values = values.gather(1, last_observed).nan_to_num(0);
}

void Dataset::arrange_candles(const Strings& targets) {
  constexpr int64_t kVolume = 4;
  constexpr int64_t kAmount = 5;
  const int64_t rows = table.rows();
  const Strings fields(forecasting::kCandleFields.begin(), forecasting::kCandleFields.end());
  Strings names = fields;
  std::vector<double> candles(fields.size() * rows);
  scored.clear();
  for (int64_t field = 0; field < std::ssize(fields); ++field) {
    const auto found = std::ranges::find(table.names, fields[field], table::name_key);
    require(found != table.names.end() || field >= kVolume, table.source, " has no column of numbers called ",
            fields[field],
            ". Kronos takes the candles of one instrument: open, high, low, close, and perhaps volume "
            "and amount");
    if (found == table.names.end() || (field == kAmount && scored.back() != kVolume)) continue;
    names[field] = *found;
    scored.push_back(field);
    for (int64_t row = 0; row < rows; ++row) {
      const double value = candles[field * rows + row] = table.values[(found - table.names.begin()) * rows + row];
      if (!std::isnan(value)) continue;
      throw InputError(table.source, ":", table.lines[row], ": '", *found,
                       "' is missing, and Kronos takes only whole candles; fill the cell, or remove the row");
    }
  }
  shown = scored;
  if (scored.back() == kVolume) {
    shown.push_back(kAmount);
    for (int64_t i = 0; i < kVolume * rows; ++i)
      candles[kAmount * rows + i % rows] += candles[i] * candles[kVolume * rows + i % rows] / kVolume;
  }
  table.names = names;
  table.values = std::move(candles);
  if (targets.empty()) return;
  std::vector<int64_t> chosen;
  for (const std::string& target : targets) {
    chosen.push_back(std::ranges::find(fields, table::name_key(target)) - fields.begin());
    require(std::ranges::count(shown, chosen.back()) > 0, table.source, ": data.targets names '", target,
            "', which is no part of its candles");
  }
  shown = scored = chosen;
}

forecasting::History Dataset::windows(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const {
  const at::Tensor row = ends.view({-1, 1, 1}) + at::arange(-rows, 0);
  const at::Tensor inside = (row >= 0) & (row < table.rows());
  const at::Tensor index = series.unsqueeze(2) * table.rows() + row.clamp(0, table.rows() - 1);
  return {at::where(inside, values.take(index), 0), inside & observed.take(index)};
}

forecasting::History Dataset::history(const at::Tensor& origins, int64_t rows, int64_t horizon) const {
  forecasting::History found = windows(origins, at::arange(values.size(0)).unsqueeze(0), rows);
  if (!has_candles_) return found;
  constexpr series::Micros kMinute = 60 * series::kSecond;
  std::vector<int64_t> stamps;
  for (const at::Tensor& origin : origins.unbind()) {
    const auto end = origin.item<int64_t>();
    for (const series::Time time : table.times_around(end - rows, end, horizon)) {
      const int64_t minute = series::time_of_week(time.wall()) / kMinute;
      const series::Date date = series::Date::of(time.wall());
      stamps.insert(stamps.end(), {minute % 60, minute / 60 % 24, minute / 1440, date.day, date.months % 12 + 1});
    }
  }
  found.stamps = at::tensor(stamps).view({-1, rows + horizon, 5});
  return found;
}

at::Tensor Dataset::deviations(RowRange rows) const {
  return on_whole_table(table.source, [&] {
    const at::Tensor seen = observed.slice(1, rows.begin, rows.end).unsqueeze(1);
    const at::Tensor variance =
        forecasting::Moments::of(values.slice(1, rows.begin, rows.end).unsqueeze(1), seen).variance(0);
    return at::where(seen.any(2, true), variance.sqrt(), NAN).flatten();
  });
}

}  // namespace keel::tasks::forecast
