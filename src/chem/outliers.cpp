#include <span>

#include "chem/table.hpp"

namespace keel::chem {
namespace {

/// Fewer values say too little about how their kind is spread.
constexpr size_t kFewestOrdinaryValues = 10;
constexpr double kLeastJump = 30;
/// In a tail that follows a power law, a jump of so many times its index comes once in e^8, or 3,000, tables.
constexpr double kUnlikelyJump = 8;

/// Hill's (1975) estimate from the larger half of `falling` distances: about 0.5 for a bell, and more for a heavy tail.
/// Equal ones count once, since half of all band gaps are 0.
double tail_index(std::span<const double> falling) {
  std::vector<double> distances;
  std::ranges::unique_copy(falling, std::back_inserter(distances));
  const size_t half = distances.size() / 2;
  double index = 0;
  for (size_t i = 0; i < half; ++i) index += std::log(distances[i] / distances[half]) / static_cast<double>(half);
  return index;
}

/// How far from the median ordinary values lie. Outliers are few, and a jump parts them from the rest.
double ordinary_reach(const std::vector<double>& values, double median) {
  std::vector<double> distances;
  for (const double value : values) {
    if (value != median) distances.push_back(std::abs(value - median));
  }
  std::ranges::sort(distances, std::greater{});
  for (size_t count = std::max<size_t>(values.size() / 50, 2); count > 0; --count) {
    if (distances.size() < count + kFewestOrdinaryValues) continue;
    const double jump = distances[count - 1] / distances[count];
    if (jump >= kLeastJump && std::log(jump) >= kUnlikelyJump * tail_index(std::span(distances).subspan(count)))
      return distances[count];
  }
  return HUGE_VAL;
}

}  // namespace

std::vector<LeftOut> leave_out_outliers(Table& table, const TableOptions& options) {
  std::vector<LeftOut> outliers;
  for (size_t target = 0; !options.keep_outliers && target < table.targets.size(); ++target) {
    std::vector<double> values;
    for (const Row& row : table.rows) {
      if (row.value(target)) values.push_back(row.values[target]);
    }
    if (values.empty()) continue;
    std::ranges::sort(values);
    const double median = values[values.size() / 2];
    const double reach = ordinary_reach(values, median);
    const auto is_outlier = [&](double value) { return std::abs(value - median) > reach; };
    std::erase_if(values, is_outlier);
    for (Row& row : table.rows) {
      if (!row.value(target) || !is_outlier(row.values[target])) continue;
      outliers.push_back({row.line, row.text, "outlier",
                          concat("its '", table.targets[target].name, "' of ", row.values[target],
                                 " is left out, as the other values lie from ", values.front(), " to ", values.back(),
                                 "; correct it, or if it is right, set data.outliers to keep"),
                          row.place});
      if (row.as_read.empty()) row.as_read = row.values;
      row.values[target] = NAN;
    }
  }
  table.left_out.insert(table.left_out.end(), outliers.begin(), outliers.end());
  std::ranges::stable_sort(table.left_out, {}, &LeftOut::line);
  return outliers;
}

}  // namespace keel::chem
