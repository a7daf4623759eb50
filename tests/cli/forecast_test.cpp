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

TEST_P(Forecast, ShortMemoryTakesFewerPathsToTheSameResult) {
  // On a GPU, the paths have to outweigh what cuBLAS keeps for itself.
  ASSERT_TRUE(exits(train("series", "run", on_gpu() ? "--set model.feed_forward=2048" : ""), 0));
  const std::string line =
      concat("forecast run run/synthetic.csv --no-amp --horizon 20 --paths ", on_gpu() ? 16384 : 512);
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
  const ChildResult worse = on_device("backtest poor" + rows + "--baseline base.json");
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

  folder.write("run/trained_rows.json", R"({"format": "keel-trained-rows", "version": 1, "until": "2024-01-12 15:00:00",
      "series": ["load", "price", "temperature"], "microseconds": 1705071600000000})");
  const std::string tuning = "--set train.init_from=run --set data.path=200.csv ";
  ASSERT_TRUE(exits(train("series", "tuned", tuning + "--stop-after 3"), 0));
  fs::remove_all(folder / "run");
  ASSERT_TRUE(exits(train("series", "tuned", tuning + "--resume"), 0));
  EXPECT_EQ(origins("tuned"), 13);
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

TEST_F(RealSeries, TheTinyConfigBeatsSeasonalNaiveOnCo2) {
  const fs::path table = real_data("series/co2.csv");
  KEEL_SKIP_WITHOUT(table);
  ASSERT_TRUE(exits(keel("train forecast-tiny --out run" + device(), {"--set", concat("data.path=", table)}), 0));
  const std::vector<Json> lines =
      json_lines(keel("backtest run --horizon 52 --stride 5 --json" + device(), {table}).out);
  ASSERT_EQ(lines.size(), 4);
  EXPECT_LT(lines[0].at("mae"), lines[2].at("mae"));
}

}  // namespace
}  // namespace keel::testing
