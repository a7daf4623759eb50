#include <map>
#include <unordered_set>

#include "chem/table.hpp"
#include "core/strings.hpp"
#include "data/table/csv.hpp"

namespace keel::chem {

std::string summarize(const Table& table) {
  std::map<Split, int64_t> per_split;
  std::unordered_set<std::string> compositions;
  for (const Row& row : table.rows) {
    ++per_split[row.split];
    compositions.insert(composition_key(row.formula));
  }
  std::string filled;
  for (size_t target = 0; target < table.targets.size(); ++target) {
    const int64_t count =
        std::ranges::count_if(table.rows, [&](const Row& row) { return row.value(target).has_value(); });
    filled += concat(with_commas(count), " with ", table.targets[target].title(), ", ");
  }
  std::string text = concat(table.source, ": ", with_commas(std::ssize(table.rows)), " rows kept, ", filled,
                            with_commas(std::ssize(table.rows) - std::ssize(compositions)),
                            " repeating an earlier composition (data.duplicates)", "\n  train ",
                            with_commas(per_split[Split::train]), ", val ", with_commas(per_split[Split::val]),
                            table.learns_val ? " (learned too)" : "", ", test ", with_commas(per_split[Split::test]));
  if (table.unreported > 0)
    text += concat("\n  ", with_commas(table.unreported), " with a Tc of 0, read as none reported (data.zero_tc)");
  return table.left_out.empty() ? text : concat(text, "\n  ", summarize_left_out(table));
}

std::string summarize_left_out(const Table& table) {
  struct Tally {
    int64_t count = 0;
    int64_t first_line = 0;
  };
  std::map<std::string, Tally> reasons;
  for (const LeftOut& row : table.left_out) ++reasons.try_emplace(row.reason, Tally{0, row.line}).first->second.count;
  std::vector<std::string> parts;
  parts.reserve(reasons.size());
  for (const auto& [reason, tally] : reasons) {
    parts.push_back(concat(with_commas(tally.count), " ", reason, " (first on line ", tally.first_line, ")"));
  }
  return concat(with_commas(std::ssize(table.left_out)), " left out: ", join(parts, ", "));
}

std::string left_out_csv(const Table& table) {
  std::string csv = "line,formula,reason,message\n";
  for (const LeftOut& row : table.left_out) {
    csv += concat(row.line, ',', table::csv_field(row.text), ',', row.reason, ',', table::csv_field(row.message), '\n');
  }
  return csv;
}

}  // namespace keel::chem
