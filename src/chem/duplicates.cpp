#include <map>
#include <numeric>

#include "chem/table.hpp"

namespace keel::chem {
namespace {

double merged_value(std::vector<double> values, Duplicates rule) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  std::ranges::sort(values);
  const size_t count = values.size();
  if (count == 0) return NAN;
  if (rule == Duplicates::max) return values.back();
  if (rule == Duplicates::median) return std::midpoint(values[(count - 1) / 2], values[count / 2]);
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(count);
}

}  // namespace

std::string experiment_key(const Row& row) {
  std::string key = composition_key(row.formula);
  for (const double condition : row.conditions) key += " " + (std::isnan(condition) ? "" : shortest(condition + 0.0));
  return key;
}

void merge_duplicates(Table& table, Duplicates rule) {
  std::map<std::tuple<Split, std::string, std::string>, size_t> place_of;
  std::vector<std::vector<const Row*>> groups;
  for (const Row& row : table.rows) {
    const auto [entry, is_new] = place_of.try_emplace({row.split, row.fold, experiment_key(row)}, groups.size());
    std::vector<const Row*>& group = is_new ? groups.emplace_back() : groups[entry->second];
    group.push_back(&row);
    if (!is_new)
      table.left_out.push_back(
          {row.line, row.text, "duplicate", concat("merged into line ", group[0]->line), row.place});
  }
  Rows firsts;
  for (const std::vector<const Row*>& group : groups) {
    Row& first = firsts.emplace_back(*group[0]);
    for (size_t target = 0; target < first.values.size(); ++target) {
      std::vector<double> values(group.size());
      std::ranges::transform(group, values.begin(), [&](const Row* row) { return row->values[target]; });
      first.values[target] = merged_value(std::move(values), rule);
    }
  }
  table.rows = std::move(firsts);
  std::ranges::sort(table.left_out, {}, &LeftOut::line);
}

}  // namespace keel::chem
