#include "chem/hold_out.hpp"

#include <map>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/sha256.hpp"

namespace keel::chem {
namespace {

/// A 90% interval needs 9, and is a fair one from about here on.
constexpr double kLeastValRows = 20;
/// So that one large group cannot fill a part.
constexpr double kLargestGroupShare = 0.5;

using Group = std::vector<Row*>;
using GroupKey = std::string (*)(const Formula&);

/// Of the training rows, in an order that looks random and does not depend on that of the rows.
std::vector<Group> training_groups(Table& table, GroupKey key) {
  std::map<std::string, Group> by_hash;
  for (Row& row : table.rows) {
    if (row.split == Split::train) by_hash[sha256_hex(key(row.formula))].push_back(&row);
  }
  std::vector<Group> groups;
  groups.reserve(by_hash.size());
  for (auto& entry : by_hash) groups.push_back(std::move(entry.second));
  return groups;
}

/// How many rows there are, and then how many have each target.
std::vector<double> count_rows(const Table& table, const std::vector<Group>& groups) {
  std::vector<double> counts(table.targets.size() + 1);
  for (const Group& group : groups) {
    for (const Row* row : group) {
      ++counts[0];
      for (size_t target = 1; target < counts.size(); ++target) counts[target] += row->value(target - 1) ? 1 : 0;
    }
  }
  return counts;
}

/// Groups that hold `share` of each target's values, or `least` if that is at most a quarter. None if there are no
/// such.
std::vector<Group> pick_groups(const Table& table, const std::vector<Group>& groups, double share, double least) {
  std::vector<double> wanted = count_rows(table, groups);
  for (double& count : wanted) count = std::floor(std::max(share * count, std::min(least, count / 4)));
  const double largest = std::max(kLargestGroupShare * wanted[0], 1.0);
  const auto is_met = [&] { return std::ranges::max(wanted) <= 0; };
  std::vector<Group> picked;
  for (const Group& group : groups) {
    if (is_met()) break;
    const std::vector<double> counts = count_rows(table, {group});
    bool helps = false;
    for (size_t i = 0; i < counts.size(); ++i) helps |= wanted[i] > 0 && counts[i] > 0;
    if (!helps || counts[0] > largest) continue;
    for (size_t i = 0; i < counts.size(); ++i) wanted[i] -= counts[i];
    picked.push_back(group);
  }
  return is_met() ? picked : std::vector<Group>();
}

void move_to(Split part, Table& table, double share, bool by_element_set) {
  const double least = part == Split::val ? kLeastValRows : 0;
  std::vector<Group> picked;
  if (by_element_set) picked = pick_groups(table, training_groups(table, element_set), share, least);
  if (picked.empty()) {
    picked = pick_groups(table, training_groups(table, composition_key), share, least);
    if (by_element_set && !picked.empty()) {
      log::info(table.source, " has too few element sets, so its ", split_name(part),
                " part is held out by composition");
    }
  }
  for (const Group& group : picked) {
    for (Row* row : group) row->split = part;
  }
}

void make_all_training_rows(Table& table) {
  for (Row& row : table.rows) row.split = Split::train;
}

bool are_too_few(const std::vector<Group>& groups, const Table& table, int64_t folds) {
  return 2 * std::ranges::max(groups, {}, &Group::size).size() > table.rows.size() || std::ssize(groups) < folds;
}

void deal_out(std::vector<Group> groups, int64_t folds) {
  std::ranges::stable_sort(groups, std::greater{}, &Group::size);
  std::vector<size_t> sizes(folds);
  for (const Group& group : groups) {
    const auto smallest = std::ranges::min_element(sizes);
    *smallest += group.size();
    for (Row* row : group) row->fold = std::to_string(smallest - sizes.begin());
  }
}

}  // namespace

std::vector<int64_t> calibration_folds(const Rows& rows, int64_t count) {
  Table table{.rows = rows};
  make_all_training_rows(table);
  std::vector<Group> groups = training_groups(table, element_set);
  const auto is_cut = [](const Group& set) {
    return std::ranges::any_of(set, [&](const Row* row) { return row->fold != set.front()->fold; });
  };
  if (std::ranges::any_of(groups, is_cut) || are_too_few(groups, table, count))
    groups = training_groups(table, composition_key);
  if (groups.size() == 1) {  // Only the conditions vary.
    groups.clear();
    for (Row& row : table.rows) groups.push_back({&row});
  }
  deal_out(groups, count);
  std::vector<int64_t> folds(rows.size());
  std::ranges::transform(table.rows, folds.begin(), [](const Row& row) { return std::stoll(row.fold); });
  return folds;
}

Strings assign_folds(Table& table, int64_t count) {
  make_all_training_rows(table);
  if (table.rows.at(0).fold.empty()) {
    std::vector<Group> groups = training_groups(table, element_set);
    if (are_too_few(groups, table, count)) {
      log::warning(table.source, " has too few element sets, or one with most of its rows, so its folds are by ",
                   "composition. They say little about other elements");
      groups = training_groups(table, composition_key);
    }
    require(std::ssize(groups) >= count, table.source, " has ", groups.size(), " compositions, too few for ", count,
            " folds; lower data.folds, or add a column 'fold'");
    deal_out(groups, count);
  }
  std::set<std::pair<size_t, std::string>> ordered;  // 10 comes after 9.
  for (const Row& row : table.rows) ordered.emplace(row.fold.size(), row.fold);
  Strings names;
  for (const auto& entry : ordered) names.push_back(entry.second);
  require(names.size() >= 2 && names.size() <= 100, table.source, ": the column 'fold' has ", names.size(),
          " different values; expected from 2 to 100");
  return names;
}

void hold_out_fold(Table& table, const HoldOut& options) {
  // Given folds may cut through element sets. Whole sets that were kept for validation would then be missing from
  // training, while the test rows have them.
  const bool by_element_set = table.rows.at(0).fold.empty();
  const Strings names = assign_folds(table, options.folds);
  require(std::ranges::count(names, options.test_fold) > 0, "data.test_fold is '", options.test_fold, "', but ",
          table.source, " has the folds ", join(names, ", "));
  for (Row& row : table.rows) {
    if (row.fold == options.test_fold) row.split = Split::test;
  }
  move_to(Split::val, table, options.val_share, by_element_set);
}

void hold_out_shares(Table& table, const HoldOut& options) {
  if (!table.has_own_split) {
    make_all_training_rows(table);
    move_to(Split::test, table, options.test_share, true);
  }
  if (std::ranges::count(table.rows, Split::val, &Row::split) == 0) move_to(Split::val, table, options.val_share, true);
}

}  // namespace keel::chem
