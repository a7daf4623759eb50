#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chem/formula.hpp"
#include "chem/split.hpp"
#include "core/config.hpp"
#include "core/files.hpp"
#include "core/strings.hpp"
#include "data/table/number_cells.hpp"

namespace keel::chem {

enum class ZeroTc { missing, measured };

/// What becomes of rows that share a composition, conditions and a split. All but `keep` leave the first of them, with
/// that statistic of their values.
enum class Duplicates { keep, mean, median, max };

/// What the numbers in a column per element count. The first two go by the columns' names, and differ where those
/// do not say: one asks, and the other takes atoms.
enum class Amounts { unknown, atomic_unless_named, atomic, weight };

/// The values that a formula's variable is to take, each in a row of its own.
struct Scan {
  char variable = 'x';
  std::vector<double> values;
};

struct TableOptions {
  /// The data.* keys of a table of Tc, and of a table of any properties.
  static TableOptions read(Config& config);
  static TableOptions read_properties(Config& config);

  /// The words of the column that `targets` or `conditions` calls `name`; none if it has numbers.
  [[nodiscard]] Strings words_of(const std::string& name) const;
  /// `names`, with NAME=WORD for each word in place of a column of words.
  [[nodiscard]] Strings expanded(const Strings& names) const;

  std::string formula_column;  ///< A header's name, or a number from 1. Empty: find it.
  std::string tc_column;       ///< Likewise; "none" reads no Tc.
  UnknownAmounts unknown_amounts = UnknownAmounts::leave_out;
  ZeroTc zero_tc = ZeroTc::missing;
  Duplicates duplicates = Duplicates::keep;
  bool keep_outliers = false;
  bool strict = false;             ///< The first row that cannot be used is an InputError.
  std::string encoding = "utf-8";  ///< Of a file without a byte-order mark, as iconv names it.

  // What the model can hold; 0 is no limit.
  int max_elements = 0;  ///< Terms per formula.
  int max_tokens = 0;    ///< Tokens per formula, without kBos and kEos.
  int max_digits = 0;    ///< Characters per amount.

  /// For a file of formulas to answer for: every row is a training row, and `targets` are not read.
  bool is_query = false;

  /// Whether the one target is Tc, in the column that `tc_column` or its name shows. Otherwise the next two name the
  /// columns; without any target, one is found.
  bool finds_tc = true;
  Strings targets;
  Strings conditions;
  /// NAME=WORD for each word in such a column. It stands for a column of yes and no of that name.
  Strings categories;
  /// For a query: for each condition, whether it may be empty.
  std::vector<bool> allows_gap;
  table::Decimal decimal = table::Decimal::unknown;
  Amounts amounts = Amounts::unknown;
  std::string balance;  ///< The element that fills a column per element up to 100%.
  HoldOut hold_out;
  std::optional<Scan> scan;
};

/// A property that a model predicts.
struct Target {
  [[nodiscard]] bool is_tc() const { return name == "tc" && unit == "K"; }
  [[nodiscard]] std::string title() const { return is_tc() ? "Tc" : name; }
  [[nodiscard]] std::string column() const {
    return name.substr(0, name.size() - (word.empty() ? 0 : word.size() + 1));
  }

  std::string name;
  std::string unit;
  bool is_yes_no = false;  ///< Its values are then 1 and 0.
  double low = -HUGE_VAL;  ///< No prediction lies below it.
  std::string word;        ///< If it is whether a column has this word. The name is then COLUMN=WORD.
};

inline Target tc_target() { return {"tc", "K", false, 0}; }

struct Row {
  [[nodiscard]] std::optional<double> value(size_t target = 0) const {
    return target < values.size() && !std::isnan(values[target]) ? std::optional(values[target]) : std::nullopt;
  }
  [[nodiscard]] bool has_any_value() const {
    return std::ranges::any_of(values, [](double one) { return !std::isnan(one); });
  }

  Formula formula;
  std::string text;            ///< The formula as the file has it.
  std::vector<double> values;  ///< One per target, with NaN for a gap. Tc is in kelvin.
  Split split = Split::train;
  int64_t line = 0;                ///< From 1.
  int64_t place = 0;               ///< Rises by 1 with each row that a spreadsheet shows, or with each value of a scan.
  std::vector<double> conditions;  ///< Likewise.
  std::string fold;                ///< From a column of that name.
  std::vector<double> as_read;     ///< `values` as the file has them, if an outlier among them has become a gap.
};

using Rows = std::vector<Row>;

struct LeftOut {
  int64_t line = 0;
  std::string text;
  std::string reason;  ///< A stable word, listed in docs/formula-files.md.
  std::string message;
  int64_t place = 0;
};

/// Every data row of the source is in `rows` or in `left_out`, and one with an outlier in both. They are in order of
/// line.
struct Table {
  [[nodiscard]] bool is_learned(Split split) const {
    return split == Split::train || (learns_val && split == Split::val);
  }

  std::string source;
  Rows rows;
  std::vector<LeftOut> left_out;
  int64_t unreported = 0;  ///< Rows whose Tc of 0 was read as none.
  std::vector<Target> targets = {tc_target()};
  Strings conditions;
  bool has_own_split = false;  ///< From a column, or from the run that stored the table.
  bool learns_val = false;     ///< The model that users get has learned the validation rows too.

  // Of a query.
  Strings header;                    ///< Without that of the formulas.
  std::map<int64_t, Strings> cells;  ///< Those columns, by `place`.
};

/// How the columns of formulas and of Tc are recognized.
table::Schema formula_schema(const TableOptions& options);

/// Reads a CSV or TSV file or a plain list of formulas, and logs the columns that it chose. A `split` column is used
/// if there is one, else `split_by_element_set`. Throws InputError if the file is ambiguous or no row can be used.
Table read_table(const fs::path& path, const TableOptions& options);

/// The entries of `categories` for those of the options' columns that hold words and have none yet.
Strings find_categories(const fs::path& path, const TableOptions& options);

/// Merges within a split and a fold only, so that no held-out value reaches a training row.
void merge_duplicates(Table& table, Duplicates rule);

/// Makes a gap of each value that lies far beyond all that the rest of its column leads one to expect, and returns
/// those. The table's fingerprint and its stored form still have them.
std::vector<LeftOut> leave_out_outliers(Table& table, const TableOptions& options);

/// Why the model that `options` describes cannot hold `formula`, as a reason and a message; nothing if it can.
std::optional<LeftOut> exceeded_limit(const Formula& formula, const TableOptions& options);

/// "FILE:LINE: 'TEXT': MESSAGE"
std::string describe(const Table& table, const LeftOut& row);

/// How many rows were left out, by reason.
std::string summarize_left_out(const Table& table);

/// A few lines, without a final newline: rows kept, with each target, per split, duplicated, and left out by reason.
std::string summarize(const Table& table);

/// The rows left out, under the header `line,formula,reason,message`.
std::string left_out_csv(const Table& table);

/// Equal for rows of the same composition under the same conditions.
std::string experiment_key(const Row& row);

}  // namespace keel::chem
