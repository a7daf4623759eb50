#include "tasks/forecaster/dataset.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "core/log.hpp"
#include "tasks/forecaster/candles.hpp"

namespace keel::tasks::forecast {
namespace {

/// Of a group. More would let a forecast's memory grow with the table.
constexpr size_t kMostTargets = 64;

/// Calls `fill` with the series, the first row and the place in the result of each window.
template <typename Fill>
void for_each_window(const at::Tensor& ends, const at::Tensor& series, int64_t rows, const Fill& fill) {
  const at::Tensor all = series.expand({ends.size(0), -1});
  const auto index = all.accessor<int64_t, 2>();
  const auto end = ends.accessor<int64_t, 1>();
  for (int64_t i = 0; i < all.size(0); ++i) {
    for (int64_t j = 0; j < all.size(1); ++j) fill(index[i][j], end[i] - rows, (i * all.size(1) + j) * rows);
  }
}

}  // namespace

std::vector<Parts> Parts::of(const series::Table& table, const DataConfig& config) {
  std::vector<Parts> all;
  for (const series::Timeline& timeline : table.timelines) {
    const int64_t first = timeline.first;
    const int64_t rows = config.rows > 0 ? std::min(config.rows, table.rows - first) : table.rows - first;
    const auto count = [&](double size) {
      if (size >= 1 || size == 0) return static_cast<int64_t>(size);
      return std::max<int64_t>(std::llround(size * static_cast<double>(rows)), 1);
    };
    const int64_t end = first + rows;
    const int64_t test = end - count(config.test_size);
    const int64_t val = test - count(config.val_size);
    require(val >= 2 || first > 0, table.source, " has ", with_commas(rows),
            " rows, and data.val_size and data.test_size take ", with_commas(rows - val),
            " of them. That leaves too few for the training part; lower them, or add rows");
    all.push_back(val - first >= 2 ? Parts{{first, val}, {val, test}, {test, end}}
                                   : Parts{{first, end}, {end, end}, {end, end}});
  }
  return all;
}

at::Tensor Group::target_indices() const { return at::tensor(targets).unsqueeze(0); }

Dataset Dataset::read(const ForecasterConfig& config, const fs::path& file, const fs::path& future) {
  const fs::path& path = file.empty() ? config.data.path : file;
  require(!path.empty() || config.data.synthetic_rows > 0,
          "data.path is missing: name a table of series, or set data.synthetic_rows");
  series::TableOptions options = config.data.table;
  options.future = future;
  if (config.kronos) {
    require(options.known.empty() && options.past.empty() && future.empty(), "Kronos reads candles, and no covariates");
    // It reads the whole candle and its time, so a gap needs no row.
    options.targets.clear();
    options.fill_gaps = false;
  }
  series::Table table = path.empty()
                            ? series::synthetic_table({"load", "price", "temperature"}, config.data.synthetic_rows)
                            : series::read_table(path, options);
  log::info(table.summary());
  return {std::move(table), config};
}

Dataset::Dataset(series::Table given, const ForecasterConfig& config)
    : table(std::move(given)), has_candles_(config.kronos.has_value()), reads_covariates_(config.chronos.has_value()) {
  if (has_candles_) groups = arrange_candles(table, config.data.table.targets, derived);
  for (int64_t i = 0; i < std::ssize(table.series); ++i) {
    const std::span<const double> values = table.values_of(i);
    first_values_.push_back(std::ranges::find_if(values, [](double value) { return !std::isnan(value); }) -
                            values.begin());
    first_negatives_.push_back(std::ranges::find_if(values, [](double value) { return value < 0; }) - values.begin());
  }
  if (!has_candles_) add_groups(config);
  for (Group& group : groups) {
    target_count += std::ssize(group.targets);
    group.first = table.rows - 1;
    for (const int64_t i : group.targets) group.first = std::min(group.first, first_values_[i]);
    if (config.data.table.one_calendar) group.first = 0;
  }
}

// Chronos-2 reads an item with its covariates, as its makers have it. Toto reads the targets of a timeline.
void Dataset::add_groups(const ForecasterConfig& config) {
  std::map<int64_t, std::pair<std::vector<int64_t>, std::vector<int64_t>>> together;
  for (int64_t i = 0; i < std::ssize(table.series); ++i) {
    const series::Series& one = table.series[i];
    auto& [targets, covariates] = together[reads_covariates_ ? one.item : one.timeline];
    if (one.role == series::Role::target || reads_covariates_)
      (one.role == series::Role::target ? targets : covariates).push_back(i);
  }
  for (const auto& [key, members] : together) {
    const auto& [targets, covariates] = members;
    const size_t count = config.data.table.one_calendar ? 1 : (targets.size() - 1) / kMostTargets + 1;
    for (size_t i = 0; i < count; ++i) {
      const auto some = std::span(targets).first(targets.size() * (i + 1) / count).subspan(targets.size() * i / count);
      Group& group = groups.emplace_back(
          Group{table.series[some[0]].timeline, 0, {some.begin(), some.end()}, {some.begin(), some.end()}});
      group.series.insert(group.series.end(), covariates.begin(), covariates.end());
    }
  }
}

at::Tensor Dataset::cells(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const {
  at::Tensor found = at::full({ends.size(0), series.size(1), rows}, NAN, at::kDouble);
  auto* const out = found.data_ptr<double>();
  for_each_window(ends, series, rows, [&](int64_t index, int64_t first, int64_t place) {
    const std::span<const double> values = table.values_of(index);
    for (int64_t row = std::max<int64_t>(first, 0); row < std::min(first + rows, std::ssize(values)); ++row)
      out[place + row - first] = values[row];
  });
  return found;
}

forecasting::History Dataset::windows(const at::Tensor& ends, const at::Tensor& series, int64_t rows,
                                      bool pads_with_first) const {
  const at::Tensor found = cells(ends, series, rows);
  const at::Tensor observed = ~found.isnan();
  auto* const out = found.data_ptr<double>();
  for_each_window(ends, series, rows, [&](int64_t index, int64_t first, int64_t place) {
    const std::span<const double> values = table.values_of(index);
    const int64_t earliest = first_values_[index];
    double last = pads_with_first && earliest < std::ssize(values) ? values[earliest] : 0;
    int64_t before = std::min(first, std::ssize(values) - 1);
    while (before >= earliest && std::isnan(values[before])) --before;
    if (before >= earliest) last = values[before];
    for (double& value : std::span(out + place, rows)) last = value = std::isnan(value) ? last : value;
  });
  return {found, observed};
}

std::pair<at::Tensor, at::Tensor> Dataset::places_of(std::span<const Origin> origins) const {
  std::vector<int64_t> starts;
  std::vector<int64_t> indices;
  for (const auto [group, row] : origins) {
    starts.push_back(row);
    indices.insert(indices.end(), groups[group].series.begin(), groups[group].series.end());
  }
  return {at::tensor(starts), at::tensor(indices).view({std::ssize(origins), -1})};
}

forecasting::History Dataset::history(std::span<const Origin> origins, int64_t rows, int64_t horizon) const {
  const auto [starts, series] = places_of(origins);
  forecasting::History found = windows(starts, series, rows);
  if (reads_covariates_)
    found.future =
        cells(starts + horizon, series, horizon).masked_fill(~has_role(series, series::Role::known).unsqueeze(2), NAN);
  if (!has_candles_) return found;
  ops::Tensors stamps;
  for (const auto [group, row] : origins)
    stamps.push_back(stamps_of(table.timelines[groups[group].timeline].between(row - rows, row + horizon)));
  found.stamps = at::stack(stamps);
  return found;
}

at::Tensor Dataset::has_role(const at::Tensor& series, series::Role role) const {
  const at::Tensor indices = series.contiguous();
  at::Tensor found = at::empty(series.sizes(), at::kBool);
  std::ranges::transform(std::span(indices.const_data_ptr<int64_t>(), indices.numel()), found.data_ptr<bool>(),
                         [&](int64_t index) { return table.series[index].role == role; });
  return found;
}

double Dataset::deviation(int64_t series, RowRange rows) const {
  double count = 0;
  double mean = 0;
  double squares = 0;
  for (const double value : table.values_of(series).subspan(rows.begin, rows.size())) {
    if (std::isnan(value)) continue;
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }
  return count > 0 ? std::sqrt(squares / count) : NAN;
}

at::Tensor Dataset::floors(const Group& group, const at::Tensor& origins) const {
  std::vector<int64_t> rows;
  rows.reserve(group.targets.size());
  for (const int64_t i : group.targets) rows.push_back(first_negatives_[i]);
  return at::where(origins.view({-1, 1, 1}) <= at::tensor(rows).view({-1, 1}), 0, -INFINITY).to(at::kDouble);
}

}  // namespace keel::tasks::forecast
