#include "data/series/series_columns.hpp"

#include <algorithm>
#include <map>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/series/series_keys.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::series {
namespace {

using table::column_label;
using table::is_among;
using table::name_key;
using table::Sheet;
using enum ValueColumn::Choice;

constexpr size_t kJudgedRows = 200;
constexpr size_t kMostCategories = 32;
/// More columns than these beside the targets are other series, and no covariates.
constexpr size_t kMostGuessedCovariates = 32;

std::optional<int> time_name_rank(std::string_view name) {
  const std::string key = name_key(name);
  if (is_among(key, {"date", "datetime", "timestamp", "timestamps", "ds"})) return 0;
  if (is_among(key, {"time", "dates", "opentime"})) return 1;
  if (is_among(key, {"day", "week", "month", "quarter", "period"})) return 2;
  if (key == "year") return table::kVagueRank;
  return std::nullopt;
}

std::optional<int> value_name_rank(std::string_view name) {
  return is_among(name_key(name), {"value", "close"}) ? std::optional(0) : std::nullopt;
}

bool is_value(std::string_view cell) { return read_value(cell, Decimal::unknown).has_value(); }

/// A plain number may as well be a year or a volume.
bool is_written_time(std::string_view cell) { return is_time(cell) && !is_value(cell); }

/// pandas and R write their row numbers under no name.
bool holds_series(const Sheet& sheet, size_t column) {
  const bool is_index = sheet.header && is_among(column_name(sheet, column), {"", "Unnamed: 0", "index"});
  return !is_index && holds_numbers(sheet, column);
}

table::Schema schema_of_times(const TableOptions& options) {
  const auto may_be_time = [](std::string_view cell) {
    return is_time(cell) || (std::ranges::any_of(cell, is_digit) && !is_value(cell));
  };
  return {.key = {{"time", "data.time_column", "--time-column", options.time_column, time_name_rank},
                  options.time.format.empty() ? is_time : +may_be_time,
                  is_written_time},
          .target = {{.chosen = options.targets.empty() ? "" : options.targets[0], .name_rank = value_name_rank}}};
}

/// How many columns of values there will be at least, judged by the top of a file.
int64_t fewest_value_columns(const Sheet& top, const TableOptions& options) {
  if (!options.targets.empty()) return std::ssize(options.targets);
  // The times may be numbers too, and so may the names of a long table's series.
  int64_t count = std::ranges::any_of(top.rows[0].cells, is_written_time) ? 0 : -1;
  if (options.series_columns != Strings{"none"}) count -= std::ssize(options.series_columns);
  for (size_t column = 0; column < top.width; ++column)
    count += holds_series(top, column) && !names_series(column_name(top, column)) ? 1 : 0;
  return count;
}

std::span<const table::Record> judged_rows(const Sheet& sheet) {
  return std::span(sheet.rows).first(std::min(sheet.rows.size(), kJudgedRows));
}

/// The differences between the first few cells, if those are whole numbers.
std::set<int64_t> first_steps(const Sheet& sheet, size_t column) {
  std::set<int64_t> steps;
  for (size_t row = 1; row < std::min<size_t>(sheet.rows.size(), 4); ++row) {
    const std::optional<int64_t> earlier = read_count(sheet.rows[row - 1].cell(column));
    const std::optional<int64_t> later = read_count(sheet.rows[row].cell(column));
    if (!earlier || !later) return {};
    steps.insert(*later - *earlier);
  }
  return steps;
}

/// How surely a column without written times holds years, compact dates, Unix times or numbers of steps. 0 is certain.
std::optional<int> rank_as_times(const Sheet& sheet, size_t column) {
  const auto share = [&](const auto& test) {
    const auto passes = [&](const table::Record& row) { return static_cast<bool>(test(row.cell(column))); };
    return static_cast<double>(std::ranges::count_if(judged_rows(sheet), passes)) /
           static_cast<double>(judged_rows(sheet).size());
  };
  const std::string_view name = column_name(sheet, column);
  const std::string_view first = sheet.rows[0].cell(column);
  if (const std::optional<int> rank = time_name_rank(name)) return is_time(first) ? *rank : 4 + *rank;
  if (is_among(name_key(name), {"t", "step", "timestep", "timeidx"}) && share(read_count) == 1) return 8;
  if (sheet.width == 1) return std::nullopt;
  const std::set<int64_t> steps = first_steps(sheet, column);
  const bool may_be_years =
      !steps.empty() && (*steps.begin() >= 0 || *steps.rbegin() <= 0) && *steps.begin() >= -10 && *steps.rbegin() <= 10;
  int64_t next = read_count(first).value_or(0);
  const auto counts_on = [&](std::string_view cell) { return read_count(cell) == next++; };
  if (share(is_time) > 0.5 && (first.size() > 4 || may_be_years)) return 9;
  return column == 0 && sheet.rows.size() > 3 && share(counts_on) == 1 ? std::optional(10) : std::nullopt;
}

std::optional<size_t> find_numbered_times(const Sheet& sheet) {
  std::map<int, size_t> by_rank;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (const std::optional<int> rank = rank_as_times(sheet, column)) by_rank.emplace(*rank, column);
  }
  if (!by_rank.empty()) return by_rank.begin()->second;
  // To number the rows would be wrong if they have times in a format that keel does not know.
  for (size_t column = 0; column < sheet.width; ++column) {
    std::set<std::string_view> cells;
    for (const table::Record& row : judged_rows(sheet)) {
      if (std::ranges::any_of(row.cell(column), is_digit)) cells.insert(row.cell(column));
    }
    require(holds_numbers(sheet, column) || 2 * cells.size() <= judged_rows(sheet).size(), sheet.name,
            ": found no times. If ", column_label(sheet, column),
            " holds them, set data.time_format (--time-format). To number the rows, set "
            "data.time_column (--time-column) to none");
  }
  return std::nullopt;
}

/// One for yes and no, and otherwise one for each of the words in `column`.
std::vector<ValueColumn> indicators_of(const Sheet& sheet, const ValueColumn& column) {
  const Strings yes{"yes", "true", "y", "t", "x"};
  std::set<std::string> words;
  for (const table::Record& row : sheet.rows) {
    const std::string word = lower_case(row.cell(column.index));
    if (!table::is_missing(word) && !is_among(word, {"no", "false", "n", "f", "0"})) words.insert(word);
    require(words.size() <= kMostCategories, sheet.name, ":", row.line, ": the covariate in ",
            column_label(sheet, column.index), " has more than ", kMostCategories,
            " different words; write it as numbers, or as yes and no");
  }
  if (std::ranges::all_of(words, [&](const std::string& word) { return std::ranges::count(yes, word) > 0; }))
    return {{column.index, column.name, column.role, given, yes}};
  std::vector<ValueColumn> indicators;
  indicators.reserve(words.size());
  for (const std::string& word : words)
    indicators.push_back({column.index, concat(column.name, "=", word), column.role, given, {word}});
  return indicators;
}

}  // namespace

Sheet read_series_sheet(const fs::path& path, const TableOptions& options) {
  table::Schema schema = schema_of_times(options);
  table::Schema of_numbers = schema;
  of_numbers.key.accepts = is_value;
  of_numbers.is_header = [](const Strings& cells) {
    return std::ranges::none_of(cells, is_value) && !std::ranges::all_of(cells, table::is_missing);
  };
  if (options.time.format.empty()) schema.otherwise = &of_numbers;
  schema.streams = true;
  return table::read_sheet(path, schema, options.encoding, [&](const Sheet& top, int64_t rows) {
    if (!may_be_long(top, options, find_time_columns(top, options).all())) table::require_few_rows(top.name, rows);
    require_few_values(top.name, fewest_value_columns(top, options), rows);
  });
}

void require_few_values(const std::string& source, int64_t series, int64_t rows) {
  require(series * rows <= kMostValues, source, " has ", with_commas(series), " series of ", with_commas(rows),
          " rows, and the limit is ", with_commas(kMostValues),
          " values; choose some with data.targets (--targets), or split the file");
}

bool holds_numbers(const Sheet& sheet, size_t column) {
  size_t values = 0;
  size_t numbers = 0;
  for (size_t row = 0; row < sheet.rows.size() && values < kJudgedRows; ++row) {
    const std::string_view cell = sheet.rows[row].cell(column);
    if (table::is_missing(cell)) continue;
    ++values;
    numbers += is_value(cell) ? 1 : 0;
  }
  return numbers > 0 && 2 * numbers >= values;
}

std::string TimeColumns::text(const table::Record& row) const {
  std::string cells(date ? row.cell(*date) : "");
  return hour ? cells.append(" ").append(row.cell(*hour)) : cells;
}

std::vector<size_t> TimeColumns::all() const {
  return hour ? std::vector{*date, *hour} : date ? std::vector{*date} : std::vector<size_t>();
}

TimeColumns find_time_columns(const Sheet& sheet, const TableOptions& options) {
  if (options.time_column == "none") return {};
  const table::Schema schema = schema_of_times(options);
  const table::Record& first = sheet.rows[0];
  bool is_written = !options.time_column.empty() || !options.time.format.empty();
  for (size_t column = 0; column < sheet.width && !is_written; ++column)
    is_written = !holds_numbers(sheet, column) && table::holds_keys(sheet, schema.key, column);
  TimeColumns found{is_written ? table::find_key_column(sheet, schema) : find_numbered_times(sheet)};
  for (size_t column = 0; column < sheet.width && found.date && !found.hour; ++column) {
    if (column != found.date && is_among(name_key(column_name(sheet, column)), {"time", "hour"}) &&
        first.cell(column).find(':') <= 2 && first.cell(*found.date).find(':') == std::string_view::npos)
      found.hour = column;
  }
  return found;
}

std::vector<ValueColumn> find_value_columns(const Sheet& sheet, const TableOptions& options, const TimeColumns& times,
                                            std::vector<size_t> taken) {
  const auto column_at = [&](size_t index, Role role, ValueColumn::Choice choice) {
    return ValueColumn{index, sheet.header ? std::string(sheet.header->cell(index)) : concat("column ", index + 1),
                       role, choice};
  };
  std::vector<ValueColumn> columns;
  const auto take = [&](const std::string& key, const Strings& names, Role role) {
    for (const std::string& name : names) {
      require(!name.empty(), key, " has an empty name");
      const size_t index = table::chosen_column(sheet, {.key = key, .chosen = name});
      require(std::ranges::count(taken, index) == 0, sheet.name, ": ", key, " names ", column_label(sheet, index),
              ", which is already in use");
      taken.push_back(index);
      const ValueColumn column = column_at(index, role, given);
      if (role == Role::target || holds_numbers(sheet, index)) {
        columns.push_back(column);
      } else {
        std::ranges::move(indicators_of(sheet, column), std::back_inserter(columns));
      }
    }
  };
  take("data.targets", options.targets, Role::target);
  take("data.known", options.known, Role::known);
  take("data.past", options.past, Role::past);

  std::vector<size_t> rest;
  Strings unread;
  for (size_t index = 0; index < sheet.width; ++index) {
    if (std::ranges::count(taken, index) > 0) continue;
    if (holds_series(sheet, index)) {
      rest.push_back(index);
    } else if (unread.size() < 20) {
      unread.push_back(column_label(sheet, index));
    }
  }
  const bool guesses = !options.one_calendar && options.known.empty() && options.past.empty();
  if (!options.targets.empty()) {
    if (!guesses || rest.size() > kMostGuessedCovariates) return columns;
    for (const size_t index : rest) columns.push_back(column_at(index, Role::past, unread_or_known));
    return columns;
  }
  require(!rest.empty(), sheet.name, " has no column of numbers",
          times.date ? " beside its times in " + column_label(sheet, *times.date) : "",
          columns.empty() ? "" : " and its covariates");
  if (!unread.empty()) log::info(sheet.name, ": no series, and so not read: ", join(unread, ", "));

  // Prophet and Nixtla call the target y and the time ds, and GluonTS calls the target just that.
  const bool has_ds = times.date && column_name(sheet, *times.date) == "ds";
  const auto target = std::ranges::find_if(rest, [&](size_t index) {
    return !options.one_calendar &&
           (column_name(sheet, index) == "target" || (has_ds && column_name(sheet, index) == "y"));
  });
  std::vector<ValueColumn> found;
  for (const size_t index : rest) {
    if (target == rest.end()) {
      found.push_back(column_at(index, Role::target, guesses ? target_or_known : given));
    } else {
      found.push_back(index == *target ? column_at(index, Role::target, given)
                                       : column_at(index, Role::past, guesses ? past_or_known : given));
    }
  }
  columns.insert(columns.begin(), found.begin(), found.end());
  std::ranges::stable_sort(columns, {}, &ValueColumn::index);
  return columns;
}

}  // namespace keel::series
