#include "support/csv.hpp"

namespace keel::testing {
namespace {

constexpr const char* kTinyForecaster = R"(task: forecaster
data: {synthetic_rows: 400}
model: {patch: 8, context: 48, width: 32, heads: 2, layers: 2, feed_forward: 32, components: 2, dropout: 0.1}
train: {steps: 6, batch_size: 4, eval_batch_size: 64, warmup_steps: 2, lr: 3e-3, log_every: 1}
)";

/// Each test runs on both devices.
class Forecast : public ProgramWith<std::string> {
 protected:
  Forecast() { folder.write("series.yaml", kTinyForecaster); }

  [[nodiscard]] ChildResult on_device(const std::string& line) const { return keel(line + device()); }

  [[nodiscard]] std::vector<Json> backtest(const std::string& arguments) const {
    const ChildResult result = on_device("backtest --json " + arguments);
    EXPECT_TRUE(exits(result, 0));
    return json_lines(result.out);
  }

  /// The makers' forecasts have a column for each series.
  void expect_path(const std::string& arguments, const fs::path& reference, const std::string& last_time) const {
    const PrintedTable wide({.exit_code = 0, .out = read_file(reference)});
    const size_t horizon = wide[wide.header[0]].size();
    const PrintedTable found(on_device(concat("forecast --deterministic-path --horizon ", horizon, " ", arguments)));
    const std::vector<double> path = found.numbers("mean");
    ASSERT_EQ(path.size(), horizon * wide.header.size());
    for (size_t i = 0; i < path.size(); ++i) {
      const double expected = wide.numbers(found["series"][i])[i / wide.header.size()];
      EXPECT_NEAR(path[i], expected, 1e-5 * std::abs(expected)) << i;
    }
    EXPECT_EQ(found["time"].back(), last_time);
  }
};
KEEL_ON_BOTH_DEVICES(Forecast, "series");

TEST_P(Forecast, TrainsResumesAndReplays) {
  ASSERT_TRUE(exits(train("series", "whole", "--deterministic"), 0, {on_gpu() ? "5 as a graph" : "finished"}));
  ASSERT_TRUE(exits(train("series", "halves", "--deterministic --stop-after 3"), 0));
  ASSERT_TRUE(exits(train("series", "halves", "--deterministic --resume"), 0));
  EXPECT_EQ(checksums("halves", 6), checksums("whole", 6));
  EXPECT_THAT(events("whole"), IsEmpty());
  ASSERT_TRUE(exits(train("series", "broken", "--inject nan-value@4"), 3, {"non_finite_loss"}));
  const ChildResult replay = on_device("replay broken/crashes/step-4");
  EXPECT_TRUE(exits(replay, 0));
  EXPECT_THAT(replay.out, AllOf(HasSubstr("Reproduced"), HasSubstr("non_finite_loss")));
}

TEST_P(Forecast, PrintsQuantilesAtTheNextTimes) {
  ASSERT_TRUE(exits(train("series", "run"), 0));
  folder.write("t.csv", "month,=1+1,note\n2021-12,4,d\n2021-11,,c\n2021-10,3,b\n2021-09,1,a\n");
  const PrintedTable found(on_device("forecast run t.csv --horizon 2"));
  EXPECT_THAT(found.header, ElementsAre("time", "series", "mean", "q0.1", "q0.5", "q0.9"));
  EXPECT_THAT(found["time"], ElementsAre("2022-01-01", "2022-02-01"));
  EXPECT_EQ(found["series"][0], "\"'=1+1\"");
  EXPECT_LT(found.numbers("q0.1")[1], found.numbers("q0.5")[1]);
  EXPECT_LT(found.numbers("q0.5")[1], found.numbers("q0.9")[1]);
  EXPECT_TRUE(exits(on_device("forecast run t.csv --horizon 10001"), 2, {"--horizon"}));
  EXPECT_TRUE(exits(on_device("backtest run t.csv --horizon 2"), 2, {"fewer than the horizon"}));
}

TEST_P(Forecast, EachSeriesGoesOnFromItsOwnEndWithItsCovariatesAndStaysAboveZero) {
  std::string table = "shop,day,sold,offer\n";
  for (const auto& [shop, first] : {std::pair{"a", 1}, {"b", 501}}) {
    for (int day = 0; day < 203; ++day) {
      const bool has_offer = day == 201 || (day < 200 && day * day % 17 < 3);
      table += concat(shop, ",", first + day, ",", day < 200 ? concat((has_offer ? 20 : 0) + day * 7 % 5 / 4) : "", ",",
                      has_offer, "\n");
    }
  }
  folder.write("t.csv", table);
  ASSERT_TRUE(exits(train("series", "run", "--set data.path=t.csv"), 0,
                    {"forecasting sold; known ahead: offer", "2 calendars"}));
  const ChildResult result = on_device("forecast run t.csv --quantiles 0.001,0.5,0.95");
  ASSERT_TRUE(exits(result, 0, {"the forecast blends", "newest rows"}));
  const PrintedTable found(result);
  EXPECT_THAT(found.header, ElementsAre("time", "series", "mean", "q0.001", "q0.5", "q0.95"));
  EXPECT_THAT(found["time"], ElementsAre("201", "202", "203", "701", "702", "703"));
  for (size_t i = 0; i < 6; ++i) EXPECT_NEAR(found.numbers("q0.5")[i], i % 3 == 1 ? 20 : 0, 2);
  EXPECT_EQ(std::ranges::min(found.numbers("q0.001")), 0);
  EXPECT_TRUE(exits(on_device("forecast run t.csv --horizon 4"), 2, {"'a/offer' is known for 3 rows after 200"}));
  EXPECT_TRUE(exits(on_device("forecast run t.csv --quantiles 1"), 2, {"--quantiles"}));
  EXPECT_TRUE(exits(on_device("forecast run t.csv --plot t.csv"), 2, {"will not replace"}));
  EXPECT_TRUE(exits(on_device("backtest run t.csv --horizon 2 --rows t.csv"), 2, {"will not replace"}));

  const std::vector<Json> lines = backtest("run t.csv --horizon 2 --paths 16 --by-series --rows rows.csv");
  ASSERT_EQ(lines.size(), 12);
  EXPECT_EQ(lines[8].at("series"), "b");
  const PrintedTable rows({.exit_code = 0, .out = text("rows.csv")});
  ASSERT_EQ(rows["series"].size(), 2 * 39 * 2);
  EXPECT_THAT((Strings{rows["origin"][1], rows["step"][1], rows["time"][1]}), ElementsAre("160", "2", "162"));
  double error = 0;
  for (size_t i = 78; i < 156; ++i) error += std::abs(rows.numbers("actual")[i] - rows.numbers("q0.5")[i]) / 78;
  EXPECT_NEAR(lines[8].at("mae"), error, 1e-7);
}

TEST_P(Forecast, ShortMemoryTakesFewerPathsToTheSameResult) {
  // On a GPU, the paths have to outweigh what cuBLAS keeps for itself.
  ASSERT_TRUE(exits(train("series", "run", on_gpu() ? "--set model.feed_forward=2048" : ""), 0));
  const std::string line =
      concat("forecast run run/synthetic.csv --set forecast.calibrate=false --no-amp --horizon 20 --paths ",
             on_gpu() ? 16384 : 512);
  const std::vector<double> roomy = PrintedTable(on_device(line)).numbers("q0.9");
  const ChildResult cramped = on_device(line + " --memory-limit " + (on_gpu() ? "256MiB" : "2MiB"));
  ASSERT_TRUE(exits(cramped, 0, {"paths at a time"}));
  const std::vector<double> found = PrintedTable(cramped).numbers("q0.9");
  ASSERT_EQ(found.size(), 60);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_NEAR(found[i], roomy[i], 1e-5 * std::abs(roomy[i]));
  if (on_gpu()) return;
  EXPECT_TRUE(exits(on_device(line + " --memory-limit 256KiB"), 4, {"out_of_memory", "--paths"}));
}

TEST_P(Forecast, BacktestSaysWhenTheModelLosesAndFailsOnARegression) {
  ASSERT_TRUE(exits(train("series", "poor"), 0));
  ASSERT_TRUE(exits(train("series", "good", "--set train.steps=150 --set train.log_every=50"), 0));
  const std::string rows = " good/synthetic.csv --horizon 8 --paths 32 ";
  const std::vector<Json> lines = backtest("good" + rows + "--save-baseline base.json");
  Strings methods;
  for (const Json& line : lines) {
    methods.push_back(line.at("method"));
    EXPECT_THAT(project_keys(line), IsSupersetOf({"mae", "mse", "mase", "mae_z", "mse_z"}));
  }
  ASSERT_THAT(methods, ElementsAre("model", "last_value", "seasonal_naive", "ridge"));
  EXPECT_EQ(lines[0].at("origins"), 73);
  EXPECT_LT(lines[0].at("mae_z"), lines[1].at("mae_z"));
  EXPECT_LT(lines[0].at("quantile_loss"), lines[0].at("mae"));
  EXPECT_NEAR(lines[0].at("coverage_80"), 0.8, 0.2);

  EXPECT_TRUE(exits(on_device("backtest good" + rows + "--baseline base.json"), 0));
  const ChildResult worse = on_device("backtest poor" + rows + "--baseline base.json --set forecast.calibrate=false");
  EXPECT_TRUE(exits(worse, 1, {"worse than base.json", "mae"}));
  EXPECT_THAT(worse.out, ContainsRegex("The model loses to .*ridge"));
  EXPECT_TRUE(exits(on_device("backtest good" + rows + "--stride 2 --baseline base.json"), 2, {"origins"}));

  ASSERT_TRUE(exits(on_device("report good"), 0));
  EXPECT_THAT(text("report.html"), AllOf(HasSubstr("\"by_step\":["), HasSubstr("\"name\":\"price\",\"values\":[")));
}

TEST_P(Forecast, TotoGivesItsMakersForecastAndCanBeTuned) {
  const fs::path data = real_data("forecasters");
  KEEL_SKIP_WITHOUT(data);
  ASSERT_TRUE(exits(keel("import --out toto", {data / "toto"}), 0));
  fs::copy(data / "series.csv", folder / "t.csv");
  expect_path("toto t.csv", data / "toto-expected.csv", "2024-03-04 19:00:00");
  expect_path(concat((data / "toto").string(), " t.csv"), data / "toto-expected.csv", "2024-03-04 19:00:00");

  const auto loss = [&](const std::string& run) {
    return json_lines(on_device("eval --json --data t.csv " + run).out).at(0).at("loss").get<double>();
  };
  ASSERT_TRUE(exits(on_device("train toto/config.yaml --out tuned --set data.path=t.csv --set train.steps=40"), 0,
                    {on_gpu() ? "precision bf16" : "precision fp32"}));
  EXPECT_LT(loss("tuned"), loss("toto"));
  EXPECT_TRUE(exits(keel("import --out x --set model.layers=1", {data / "toto"}), 2, {"does not account for"}));
  EXPECT_TRUE(exits(keel("import --out x --set model.layers=3", {data / "toto"}), 2, {"lacks the tensor"}));
}

TEST_P(Forecast, KronosGivesItsMakersForecast) {
  const fs::path data = real_data("forecasters");
  KEEL_SKIP_WITHOUT(data);
  EXPECT_TRUE(exits(keel("import", {data / "kronos"}), 2, {"--tokenizer"}));
  EXPECT_TRUE(exits(keel("import", {data / "kronos-tokenizer"}), 2, {"the predictor's folder"}));
  ASSERT_TRUE(exits(keel("import --out kronos", {data / "kronos", "--tokenizer", data / "kronos-tokenizer"}), 0));
  fs::copy(data / "candles.csv", folder / "t.csv");
  expect_path("kronos t.csv", data / "kronos-expected.csv", "2024-03-02 15:00:00");

  const Strings lines = lines_of(text("t.csv"));
  std::string two = "symbol," + lines[0] + "\n";
  for (size_t i = 1; i < lines.size(); ++i) two += concat("A,", lines[i], "\n", i < 50 ? "B," + lines[i] + "\n" : "");
  folder.write("two.csv", two);
  const PrintedTable both(keel("forecast --horizon 1 --targets close --quantiles 0.3" + device(),
                               {data / "kronos", "two.csv", "--tokenizer", data / "kronos-tokenizer"}));
  EXPECT_THAT(both["series"], ElementsAre("A/close", "B/close"));
  EXPECT_THAT(lines[50], StartsWith(both["time"][1]));

  EXPECT_EQ(backtest("kronos t.csv --horizon 4 --paths 4 --targets close").at(0).at("values"), 9 * 4);
  EXPECT_TRUE(exits(on_device("forecast kronos t.csv --horizon 511"), 2, {"510 at most"}));
  EXPECT_TRUE(exits(on_device("train kronos/config.yaml --set data.path=t.csv"), 2, {"does not train"}));
  folder.write("t.csv", text("t.csv") + "2024-03-02 08:00:00,1,2,,1,5\n");
  EXPECT_TRUE(exits(on_device("forecast kronos t.csv --horizon 1"), 2, {"t.csv:62:", "'low' is missing"}));
}

using TrainedSeries = Program;

TEST_F(TrainedSeries, ABacktestStartsAfterTheRowsThatTheWeightsHaveLearned) {
  folder.write("series.yaml", kTinyForecaster);
  ASSERT_TRUE(exits(train("series", "run"), 0));
  Strings lines = lines_of(text("run/synthetic.csv"));  // 280 rows train.
  lines[0] = "time,a,b,c";
  folder.write("300.csv", join({lines.begin(), lines.begin() + 301}, "\n"));
  folder.write("200.csv", join({lines.begin(), lines.begin() + 201}, "\n"));
  const std::string flags = " --horizon 8 --paths 2 --json" + device();
  const auto origins = [&](const std::string& run) {
    return json_lines(keel("backtest " + run + " 300.csv" + flags).out).at(0).at("origins");
  };
  EXPECT_EQ(origins("run"), 13);
  EXPECT_TRUE(exits(keel("backtest run 200.csv" + flags), 2, {"was trained on its rows up to", "leaves 0 rows"}));
  const auto forecast = [&](const char* table) {
    return keel(concat("forecast run ", table, " --horizon 8 --paths 2"));
  };
  EXPECT_THAT(forecast("run/synthetic.csv").err, ::testing::Not(::testing::HasSubstr("the baselines alone")));
  EXPECT_TRUE(exits(forecast("200.csv"), 0, {"the baselines alone"}));

  folder.write("run/trained_rows.json", R"({"format": "keel-trained-rows", "version": 1, "until": "2024-01-12 15:00:00",
      "series": ["load", "price", "temperature"], "microseconds": 1705071600000000})");
  const std::string tuning = "--set train.init_from=run --set data.path=200.csv ";
  ASSERT_TRUE(exits(train("series", "tuned", tuning + "--stop-after 3"), 0));
  fs::remove_all(folder / "run");
  ASSERT_TRUE(exits(train("series", "tuned", tuning + "--resume"), 0));
  EXPECT_EQ(origins("tuned"), 13);
}

TEST_F(TrainedSeries, ARunThatOverfitsStopsAndStaysStopped) {
  folder.write("series.yaml", kTinyForecaster);
  const std::string settings =
      "--set data.synthetic_rows=40 --set train.steps=900 --set train.eval_every=10 --set train.patience=3 ";
  ASSERT_TRUE(exits(train("series", "run", settings), 0, {"stopping early"}));
  const int64_t last = metrics("run").back().at("step");
  EXPECT_LT(last, 900);
  EXPECT_TRUE(exits(keel("eval run"), 0, {concat("step-", last - 30)}));
  const std::string final_weights = text("run/final.safetensors");
  ASSERT_TRUE(exits(train("series", "run", settings + "--resume"), 0, {concat("finished ", last, " steps")}));
  EXPECT_EQ(text("run/final.safetensors"), final_weights);
  ASSERT_TRUE(
      exits(train("series", "run", concat(settings, "--resume --set train.patience=0 --stop-after ", last + 1)), 0));
  EXPECT_FALSE(has("run/final.safetensors"));
}

TEST_F(TrainedSeries, TheForecastHasLearnedTheNewestRowsAndTheBacktestHasNot) {
  folder.write("series.yaml", kTinyForecaster);
  std::string table = "y\n";
  for (int row = 0; row < 300; ++row) table += concat(row < 210 ? row % 2 : row % 3, "\n");
  folder.write("t.csv", table);
  const std::string settings =
      "--set data.path=t.csv --set train.steps=300 --set train.eval_every=0 --set forecast.final_share=1";
  ASSERT_TRUE(exits(train("series", "run", settings + " --set train.lr=1e-2 --set forecast.calibrate=false"), 0));
  const auto error = [&](const std::string& flags) {
    const std::vector<double> found = PrintedTable(keel("forecast run t.csv --horizon 3" + flags)).numbers("q0.5");
    return std::abs(found.at(0)) + std::abs(found.at(1) - 1) + std::abs(found.at(2) - 2);
  };
  EXPECT_LT(error(""), error(" --checkpoint last") / 2);
  const std::string backtest = "backtest run t.csv --horizon 3 --paths 8 --json";
  EXPECT_EQ(keel(backtest).out, keel(backtest + " --checkpoint last").out);
}

using RealSeries = Program;

// The figures are those of an independent implementation of the protocol, in NumPy.
TEST_F(RealSeries, TheBaselinesOnEtth1AreTheBenchmarks) {
  const fs::path table = real_data("series/ETTh1.csv");
  KEEL_SKIP_WITHOUT(table);
  const std::string briefly = "train etth1 --out run --set train.steps=1 --set model.context=96 --set model.width=8";
  ASSERT_TRUE(exits(keel(briefly + device(), {"--set", concat("data.path=", table)}), 0));
  const std::vector<Json> lines =
      json_lines(keel("backtest run --horizon 96 --deterministic-path --json" + device(), {table}).out);
  ASSERT_EQ(lines.size(), 4);
  for (const auto& [method, mse, mae] : {std::tuple{1, 1.2944, 0.7132}, {2, 0.5122, 0.4333}, {3, 0.3670, 0.3912}}) {
    EXPECT_NEAR(lines[method].at("mse_z"), mse, 1e-4);
    EXPECT_NEAR(lines[method].at("mae_z"), mae, 1e-4);
  }
}

TEST_F(RealSeries, TheTinyConfigIsLevelWithTheBestBaselineAndCoversFourInFive) {
  for (const auto& [name, columns, horizon] : {std::tuple{"airline-passengers", "", 6},
                                               {"pltr", " --targets Close", 1},
                                               {"electricity-short-with-ex-vars", "", 24}}) {
    const fs::path table = real_data(concat("series/", name, ".csv"));
    KEEL_SKIP_WITHOUT(table);
    ASSERT_TRUE(exits(keel(concat("train forecast-tiny --overwrite --out run", columns, device()),
                           {"--set", concat("data.path=", table)}),
                      0));
    const std::vector<Json> lines =
        json_lines(keel(concat("backtest run --json --horizon ", horizon, device()), {table}).out);
    ASSERT_EQ(lines.size(), 4);
    for (const Json& baseline : std::span(lines).subspan(1))
      EXPECT_LT(lines[0].at("mae"), 1.05 * baseline.at("mae").get<double>()) << name;
    EXPECT_NEAR(lines[0].at("coverage_80"), 0.8, 0.1) << name;
  }
}

}  // namespace
}  // namespace keel::testing
