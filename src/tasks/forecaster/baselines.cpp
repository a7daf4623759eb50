#include "tasks/forecaster/baselines.hpp"

#include <ATen/ATen.h>

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kLongestLookback = 512;
constexpr int64_t kMostFittedWindows = 200'000;
constexpr std::array kPenalties = {1e0, 1e2, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5};

}  // namespace

FittedRows FittedRows::before(const series::Table& table, const std::vector<int64_t>& ends) {
  FittedRows rows{.learns_held_out = true};
  for (size_t i = 0; i < ends.size(); ++i)
    rows.held_out.push_back({ends[i] - (ends[i] - table.timelines[i].first + 7) / 8, ends[i]});
  return rows;
}

std::vector<RowRange> FittedRows::learned(const series::Table& table) const {
  std::vector<RowRange> rows;
  rows.reserve(held_out.size());
  for (size_t i = 0; i < held_out.size(); ++i)
    rows.push_back({table.timelines[i].first, learns_held_out ? held_out[i].end : held_out[i].begin});
  return rows;
}

std::vector<int64_t> seasons_of(const series::Table& table, const std::vector<RowRange>& rows, int64_t given) {
  std::vector<int64_t> seasons;
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t season = given > 0 ? given : table.timelines[i].calendar.season();
    seasons.push_back(season < rows[i].size() ? season : 1);
  }
  return seasons;
}

Baselines::Baselines(const Dataset& data, const Effects& effects, const FittedRows& rows, std::vector<int64_t> seasons,
                     int64_t horizon)
    : data_(data), effects_(effects), seasons_(std::move(seasons)), horizon_(horizon) {
  const series::Table& table = data.table;
  const std::vector<RowRange> learned = rows.learned(table);
  std::vector<RowRange> early;
  std::vector<RowRange> judged;
  for (size_t i = 0; i < learned.size(); ++i) {
    const auto [begin, end] = rows.held_out[i];
    const int64_t own = std::clamp<int64_t>((begin - learned[i].begin - horizon) / 2, 1, kLongestLookback);
    lookback_ = std::max(lookback_, own);
    early.push_back({learned[i].begin + own, begin});
    // A part shorter than the horizon borrows the rows before it.
    judged.push_back({std::max(std::min(begin, end - horizon), early[i].begin), end});
  }
  std::vector<double> units(table.series.size());
  for (const Group& group : data.groups) {
    for (const int64_t i : group.targets)
      units[i] = data.derived.contains(i) ? 0 : data.deviation(i, learned[group.timeline]);
  }

  const auto solve = [&](const at::Tensor& sums, double penalty) {
    return at::linalg_solve(sums.slice(1, 0, lookback_) + penalty * at::eye(lookback_, at::kDouble),
                            sums.slice(1, lookback_));
  };
  const at::Tensor fitted = products(early, units);
  const at::Tensor later = products(judged, units);
  const double penalty = std::ranges::min(kPenalties, {}, [&](double tried) {
    const at::Tensor map = solve(fitted, tried);  // The squared error, less a constant.
    return (map * (later.slice(1, 0, lookback_).mm(map) - 2 * later.slice(1, lookback_))).sum().item<double>();
  });
  for (size_t i = 0; i < learned.size(); ++i) early[i].end = learned[i].end;
  ridge_ = solve(rows.learns_held_out ? products(early, units) : fitted, penalty);
}

at::Tensor Baselines::rest(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const {
  return data_.windows(ends, series, rows, true).values - effects_.of(ends, series, rows);
}

at::Tensor Baselines::products(const std::vector<RowRange>& parts, const std::vector<double>& units) const {
  const int64_t longest = std::max<int64_t>(std::ranges::max(parts, {}, &RowRange::size).size(), 0);
  const int64_t stride = data_.target_count * longest / kMostFittedWindows + 1;
  at::Tensor sum = at::zeros({lookback_, lookback_ + horizon_}, at::kDouble);
  for (int64_t i = 0; i < std::ssize(units); ++i) {
    const RowRange part = parts[data_.table.series[i].timeline];
    if (!(units[i] > 0) || part.size() < horizon_) continue;
    const at::Tensor values =
        rest(at::tensor({part.end}, at::kLong), at::full({1, 1}, i, at::kLong), lookback_ + part.size()).flatten() /
        units[i];
    for (const at::Tensor& windows : values.unfold(0, lookback_ + horizon_, stride).split(1024)) {
      const at::Tensor centered = windows - windows.slice(1, 0, lookback_).mean(1, true);
      sum.addmm_(centered.slice(1, 0, lookback_).t(), centered);
    }
  }
  return sum;
}

at::Tensor Baselines::operator()(const Group& group, const at::Tensor& origins) const {
  const at::Tensor series = group.target_indices();
  const auto repeating = [&](int64_t season) {
    return data_.windows(origins, series, season, true).values.index_select(2, at::arange(horizon_) % season);
  };
  const at::Tensor past = rest(origins, series, lookback_);
  const at::Tensor level = past.mean(2, true);
  return at::stack({repeating(1), repeating(seasons_[group.timeline]),
                    at::matmul(past - level, ridge_) + level + effects_.of(origins + horizon_, series, horizon_)});
}

}  // namespace keel::tasks::forecast
