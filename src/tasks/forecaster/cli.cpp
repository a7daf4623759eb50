#include <span>

#include "cli/command_line.hpp"
#include "cli/options.hpp"
#include "tasks/forecaster/commands.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

void series_table_flags(CLI::App& sub, Strings& overrides) {
  const char* group = "Tables of series";
  const auto add = [&](const char* flag, const char* key, const char* help) {
    cli::add_key_flag(sub, overrides, flag, key, help)->group(group);
  };
  const auto add_list = [&](const char* flag, const char* key, const char* help) {
    cli::add_list_flag(sub, overrides, flag, key, help)->group(group);
  };
  add("--time-column", "data.time_column", "The column of times: its name, its number from 1, or none");
  add_list("--series-column", "data.series_column", "The columns that name each row's series; none for a wide table");
  add_list("--known", "data.known", "Covariates whose next values are known, such as prices and holidays");
  add_list("--past", "data.past", "Covariates whose next values are not known");
  add("--missing", "data.missing", "zero or unknown: what a value is that the file lacks");
  add("--date-order", "data.date_order", "dmy or mdy, for dates such as 01/02/2024");
  add("--time-format", "data.time_format", "As for strptime, if the times have no usual format");
  add("--time-zone", "data.time_zone", "Of local times, such as Europe/Berlin");
}

CLI::Option* request_flags(CLI::App& sub, Request& c) {
  sub.add_option("MODEL", c.model.run, "A run, a name on the hub such as amazon/chronos-2, or a Hugging Face folder")
      ->required();
  sub.add_option("FILE", c.table, "A table of times and values")->required();
  cli::add_checkpoint(sub, c.model);
  sub.add_option("--tokenizer", c.tokenizer, "Of a published Kronos: a name on the hub, or a folder");
  SampleOptions& sampling = c.sampling;
  CLI::Option* horizon = sub.add_option("--horizon", sampling.horizon, "How many rows ahead")
                             ->check(CLI::Range(int64_t{1}, kLongestHorizon).description(""));
  sub.add_option("--quantiles", sampling.levels, "The levels to print; by default 0.1,0.5,0.9")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(cli::number_where([](double level) { return level > 0 && level < 1; }, "a level above 0 and below 1"));
  CLI::Option* paths = sub.add_option("--paths", sampling.paths, "How many futures to sample")
                           ->check(CLI::Range(int64_t{1}, kMostPaths).description(""))
                           ->capture_default_str();
  sub.add_option("--seed", sampling.seed, "Of the draws")
      ->check(CLI::NonNegativeNumber.description(""))
      ->capture_default_str();
  sub.add_flag("--deterministic-path", sampling.deterministic_path,
               "One path, which feeds back the mean, or Kronos's likeliest token")
      ->excludes(paths);
  sub.add_flag("--no-cache", sampling.no_cache, "Run each whole path again at every step");
  cli::add_encoding(sub, c.model.overrides);
  cli::add_targets(sub, c.model.overrides);
  series_table_flags(sub, c.model.overrides);
  // A quantile far out needs paths beyond it.
  sub.parse_complete_callback([paths, &sampling] {
    for (const double level : std::span(sampling.levels).first(paths->empty() ? sampling.levels.size() : 0))
      sampling.paths =
          std::max<int64_t>(sampling.paths, std::llround(std::fmin(8 / std::min(level, 1 - level), kMostPaths)));
  });
  return horizon;
}

void forecast_flags(CLI::App& sub, ForecastCommand& c) {
  request_flags(sub, c.request)->description("How many rows ahead; by default the table's future rows");
  sub.add_option("--future", c.future, "A second table, with the next rows of the known covariates")
      ->check(cli::not_empty());
  sub.add_option("--plot", c.plot, "Draw the history and the forecast into this HTML file")->check(cli::not_empty());
}

void backtest_flags(CLI::App& sub, BacktestCommand& c) {
  request_flags(sub, c.request)->required();
  sub.add_option("--split", c.walk.split, "The rows to forecast")
      ->check(CLI::IsMember({"val", "test"}))
      ->capture_default_str();
  sub.add_option("--stride", c.walk.stride, "Rows from one origin to the next")
      ->check(cli::at_least(1))
      ->capture_default_str();
  sub.add_option("--season", c.walk.season, "Its length in rows; by default a day, a week or a year")
      ->check(cli::at_least(1));
  sub.add_option("--rows", c.rows, "Write every forecast beside what came into this CSV file")->check(cli::not_empty());
  sub.add_flag("--by-series", c.by_series, "Give the figures of each series too, however many there are");
  sub.add_flag("--json", c.json, "Print a JSON object per method");
  cli::add_baseline(sub, c, "Exit 1 if the model's MAE or quantile loss is worse than in this file");
}

}  // namespace

void add_commands(cli::CommandLine& line) {
  line.add_data_flags(series_table_flags);
  line.add("forecast", "Give the mean and quantiles of a table's next rows",
           "keel forecast amazon/chronos-2 sales.csv --horizon 28 > next.csv", forecast_flags);
  line.add("backtest", "Compare past forecasts with simple baselines",
           "keel backtest runs/sales sales.csv --horizon 28", backtest_flags);
}

}  // namespace keel::tasks::forecast
