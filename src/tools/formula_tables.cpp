// predict, encode and featurize.
#include <charconv>
#include <iostream>

#include "keel/chem/csv.hpp"
#include "keel/chem/magpie.hpp"
#include "keel/core/log.hpp"
#include "keel/tools/formula_commands.hpp"
#include "tools/formula_run.hpp"

namespace keel::tools {
namespace {

bool is_about_input(const std::string& setting) {
  return std::ranges::any_of(
      std::array{"data.formula_column=", "data.tc_column=", "data.strict=", "data.unknown_amounts="},
      [&](const char* key) { return setting.starts_with(key); });
}

/// The input is another file than the one in the run's config, so the settings for it do not reach that config.
ModelChoice without_input_settings(ModelChoice choice) {
  std::erase_if(choice.overrides, is_about_input);
  return in_full_precision(choice);
}

/// No row is lost over a Tc or a split that nobody asked for.
chem::Table read_input(const fs::path& file, Words settings, const chem::TableOptions& of_run) {
  std::erase_if(settings, std::not_fn(is_about_input));
  const bool nominal = of_run.unknown_amounts == chem::UnknownAmounts::nominal;
  Config config = Config::parse(concat("data: {tc_column: none", nominal ? ", unknown_amounts: nominal}" : "}"),
                                "the command line", settings);
  chem::TableOptions options = chem::TableOptions::read(config);
  options.zero_tc = of_run.zero_tc;
  options.max_elements = of_run.max_elements;
  options.max_tokens = of_run.max_tokens;
  options.max_digits = of_run.max_digits;
  options.splits = false;
  chem::Table table = chem::read_table(file, options);
  for (const chem::LeftOut& row : table.left_out) log::warning(chem::describe(table, row));
  log::info(table.source, ": ", with_commas(std::ssize(table.rows)), " rows read",
            table.left_out.empty() ? "" : concat("; ", chem::summarize_left_out(table), ". Their cells stay empty"));
  return table;
}

/// Each number after a comma, in the shortest form that reads back as it is.
template <typename Number>
void append_numbers(std::string& line, std::span<const Number> numbers) {
  std::array<char, 32> text{','};
  for (const Number number : numbers)
    line.append(text.data(), std::to_chars(text.data() + 1, text.data() + text.size(), number).ptr);
}

/// A line for every row of the file, so that the output can be pasted beside it. `append` adds the cells of
/// `columns`, each after a comma, for the row of that index. With `explained`, a last column says why a row has none.
template <typename Append>
void print_rows(const chem::Table& table, const std::string& columns, bool explained, const Append& append) {
  std::cout << "formula," << columns << (explained ? ",left_out\n" : "\n");
  const std::string empty_cells(std::ranges::count(columns, ',') + 1, ',');
  auto gap = table.left_out.begin();
  const auto print_gaps_before = [&](int64_t line) {
    for (; gap != table.left_out.end() && gap->line < line; ++gap)
      std::cout << chem::csv_field(gap->text) << empty_cells << (explained ? "," + gap->reason : "") << '\n';
  };
  std::string line;
  for (size_t i = 0; i < table.rows.size(); ++i) {
    print_gaps_before(table.rows[i].line);
    line.assign(chem::csv_field(table.rows[i].text));
    append(line, i);
    std::cout << line.append(explained ? ",\n" : "\n");
  }
  print_gaps_before(INT64_MAX);
}

void warn_of_unseen_elements(const FormulaRun& run, const chem::Table& table) {
  const int64_t rows = std::ranges::count_if(
      table.rows, [&](const chem::Row& row) { return !run.known.unseen_elements(row.formula).empty(); });
  if (rows > 0)
    log::warning("rows with an element that training never saw: ", with_commas(rows), "; see unseen_elements");
}

}  // namespace

int run(const PredictCommand& command, const engine::RuntimeOptions& options) {
  const TrainedModel trained(without_input_settings(command.model), options);
  const FormulaRun run(trained);
  require(run.knows_tc(), command.model.run.string(), " was trained without any Tc, so it cannot predict one");
  const chem::TableOptions& of_run = run.config.data.table;
  const chem::Table table = read_input(command.table, command.model.overrides,
                                       {.unknown_amounts = of_run.unknown_amounts, .zero_tc = of_run.zero_tc});
  const std::optional<vae::Calibration> calibration = run.calibrate();
  const std::vector<vae::TcGuess> guesses = run.model.tc(formulas_of(table.rows));
  if (run.is_synthetic()) log::warning("the model learned from synthetic data, whose Tc is made up");
  warn_of_unseen_elements(run, table);

  const bool measured = std::ranges::any_of(table.rows, [](const chem::Row& row) { return row.tc.has_value(); });
  print_rows(table, concat(kTcHeader, measured ? ",tc_measured" : "", ",known_from,unseen_elements"), true,
             [&](std::string& line, size_t i) {
               const chem::Row& row = table.rows[i];
               const std::optional<chem::Split> split = run.known.split_of(row.formula);
               line += "," + tc_cells(guesses[i], calibration);
               if (measured) line += "," + (row.tc ? shortest(*row.tc) : "");
               line += concat(",", split ? chem::split_name(*split) : "", ",", run.known.unseen_elements(row.formula));
             });
  return 0;
}

int run(const EncodeCommand& command, const engine::RuntimeOptions& options) {
  const TrainedModel trained(without_input_settings(command.model), options);
  const FormulaRun run(trained);
  const chem::Table table = read_input(command.table, command.model.overrides, run.config.data.table);
  const at::Tensor latents = run.model.latents(formulas_of(table.rows));
  warn_of_unseen_elements(run, table);

  const size_t units = latents.size(1);
  std::string columns;
  for (size_t unit = 0; unit < units; ++unit) columns += concat("z", unit, ",");
  print_rows(table, columns + "unseen_elements", true, [&](std::string& line, size_t i) {
    append_numbers<float>(line, {latents.const_data_ptr<float>() + i * units, units});
    line += "," + run.known.unseen_elements(table.rows[i].formula);
  });
  return 0;
}

int run(const FeaturizeCommand& command, const engine::RuntimeOptions& /*options*/) {
  const chem::Table table = read_input(command.table, command.overrides, {});
  print_rows(table, join(chem::magpie_names(), ","), false, [&](std::string& line, size_t i) {
    append_numbers<double>(line, chem::magpie_features(table.rows[i].formula));
  });
  return 0;
}

}  // namespace keel::tools
