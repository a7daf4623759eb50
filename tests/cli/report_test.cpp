#include "support/conversations.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

class Report : public Program {
 protected:
  /// What the page draws itself from.
  [[nodiscard]] Json embedded(const std::string& file) const {
    const std::string page = text(file);
    const size_t start = page.find('>', page.find("id=\"data\"")) + 1;
    return Json::parse(page.substr(start, page.find("</script>", start) - start));
  }
};

TEST_F(Report, HoldsWhatTheRunLoggedAndWhatEvalMeasures) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const ChildResult result = keel("report run --split test");
  ASSERT_TRUE(exits(result, 0));
  EXPECT_EQ(result.out, "report.html\n");
  const Json run = embedded("report.html").at("runs").at(0);
  EXPECT_EQ(run.at("train").size(), 6);
  EXPECT_EQ(run.at("val").back(), json_lines(text("run/metrics.jsonl")).back());

  const Json measured = Json::parse(keel("eval run --split test --json").out);
  EXPECT_EQ(run.at("test"), measured);
  const Json& formulas = run.at("formulas");
  EXPECT_EQ(formulas.at("rows"), measured.at("rows"));
  double error = 0;
  for (const Json& row : formulas.at("predictions"))
    error += std::abs(row.at("measured").get<double>() - row.at("predicted").get<double>());
  EXPECT_NEAR(error / measured.at("rows_with_tc").get<double>(), measured.at("tc_mae").get<double>(), 1e-4);
  EXPECT_EQ(keel("report run --split test --out -").out, text("report.html"));
}

TEST_F(Report, ReplacesOnlyAReportAndCopesWithAKilledRun) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  EXPECT_TRUE(exits(keel("report run --out vae.yaml"), 2, {"will not replace"}));
  EXPECT_EQ(text("vae.yaml"), kTinyVae);
  EXPECT_TRUE(exits(keel("report run absent"), 2, {"absent does not exist"}));
  EXPECT_FALSE(has("report.html"));

  ASSERT_TRUE(exits(keel("report run"), 0));
  fs::remove_all(folder / "run/checkpoints");
  folder.write("run/metrics.jsonl", text("run/metrics.jsonl") + R"({"step":7,"spl)");
  ASSERT_TRUE(exits(keel("report run"), 0, {"has no checkpoint yet"}));
  EXPECT_EQ(embedded("report.html").at("runs").at(0).at("train").size(), 6);
}

class ReportInChromium : public Report {
 protected:
  void SetUp() override { KEEL_SKIP_WITHOUT(chromium_); }

  /// The page's body once its scripts have run, without them. They must have logged nothing.
  [[nodiscard]] std::string drawn(const std::string& file) const {
    const ChildResult result =
        Child({"env", "HOME=" + folder.path().string(), chromium_, "--headless", "--no-sandbox", "--disable-gpu",
               "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr",
               "--window-size=1400,1000", "--dump-dom", "file://" + (folder / file).string()})
            .wait(kPatienceSeconds);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    EXPECT_THAT(result.err, Not(HasSubstr(":CONSOLE")));
    EXPECT_THAT(result.out, HasSubstr("<p class=\"note\">Written by keel"));
    const size_t start = result.out.find("<main>");
    return result.out.substr(start, result.out.find("</main>") - start);
  }

 private:
  fs::path chromium_ = "/usr/bin/chromium";
};

TEST_F(ReportInChromium, DrawsBothTasksSideBySideWithAReplayCommandThatWorks) {
  ASSERT_TRUE(exits(train("vae", "vae"), 0));
  ASSERT_TRUE(exits(train("lm", "lm", "--set train.precision=fp16 --inject bad-token@4"), 3));
  ASSERT_TRUE(exits(keel("eval lm --passkey 120,130 --trials 2 --by-position --set model.max_length=130"), 0));
  ASSERT_TRUE(exits(keel("report vae lm"), 0));
  const std::string page = drawn("report.html");
  for (const char* chart :
       {"Loss: 10 points", "Exact match against the forcing ratio: 13 points", "Throughput (tokens/s): 9 points",
        "Loss scale: 3 points", "Mean gates of layer 0: 9 points", "Events by step: 1 points",
        "Latent map, coloured by measured Tc: 300 points",
        "Predicted against measured Tc: ", "Loss by position: 8 points"})
    EXPECT_THAT(page, HasSubstr(concat("aria-label=\"", chart)));
  EXPECT_THAT(page, AllOf(HasSubstr("Worst reconstructions"), HasSubstr("Pass keys that lm finds"),
                          HasSubstr("The data is synthetic"),
                          HasSubstr("<code class=\"\">keel replay lm/crashes/step-4</code>")));
  EXPECT_TRUE(exits(keel("replay lm/crashes/step-4"), 0));
}

TEST_F(ReportInChromium, DrawsForecastsWithTheirBandsAndErrorByHorizon) {
  std::string table = "year,<i>sales\n";
  for (int year = 1900; year < 2000; ++year) table += concat(year, ",", year % 7, "\n");
  folder.write("t.csv", table);
  folder.write("series.yaml", "task: forecaster\ndata: {path: t.csv}\nmodel: {patch: 4}\ntrain: {steps: 2}\n");
  ASSERT_TRUE(exits(train("series", "run"), 0));
  ASSERT_TRUE(exits(keel("report run"), 0));
  // Four methods, four rows ahead; and 16 rows of the table beside three quantiles.
  EXPECT_THAT(drawn("report.html"),
              AllOf(HasSubstr("Error by horizon: 16 points"), HasSubstr("sales: 28 points"),
                    HasSubstr("<h3 class=\"\">Forecast of &lt;i&gt;sales"), HasSubstr("origins in the val part")));

  ASSERT_TRUE(exits(keel("forecast run t.csv --horizon 5 --quantiles 0.05,0.95 --plot next.html"), 0));
  // All 100 rows, and the median and two bands.
  EXPECT_THAT(drawn("next.html"),
              AllOf(HasSubstr("sales: 125 points"), HasSubstr("<h3 class=\"\">Forecast of &lt;i&gt;sales")));
  table = "id,y\n";
  for (int row = 0; row < 300; ++row) table += concat("shop", row / 10, ",", row % 7, "\n");
  folder.write("t.csv", table);
  ASSERT_TRUE(exits(keel("forecast run t.csv --horizon 5 --plot next.html"), 0));
  EXPECT_THAT(drawn("next.html"),
              AllOf(HasSubstr("shop0: 25 points"), HasSubstr("24 of 30 series"), HasSubstr("<input")));
}

TEST_F(ReportInChromium, DrawsErrorsByFamilyAndFormulasWithSubscripts) {
  std::string table = "formula,<i>gap,metal\n";
  for (int i = 2; i < 100; ++i) table += concat(i % 2 == 0 ? "Fe" : "Nb", i, "O70,", i, ",", i % 2, "\n");
  folder.write("t.csv", table);
  folder.write("own.yaml",
               "task: property_model\ndata: {path: t.csv, targets: [2, 3], test_share: 0.1}\nmodel: {trees: 0}\ntrain: "
               "{steps: 2}\n");
  ASSERT_TRUE(exits(train("own", "run"), 0));
  ASSERT_TRUE(exits(keel("report run --split test"), 0));
  EXPECT_THAT(drawn("report.html"),
              AllOf(HasSubstr("those of the test rows"), HasSubstr("Errors of &lt;i&gt;gap by family"),
                    HasSubstr(">Nb oxides<"), HasSubstr("ROC curve of metal"), HasSubstr("O<sub class=\"\">70</sub>"),
                    Not(HasSubstr("<i>"))));
}

TEST_F(ReportInChromium, DrawsAllFoldsOfACrossValidationInOneParityPlot) {
  folder.write("own.yaml",
               "task: property_model\ndata: {synthetic_rows: 60, folds: 2}\nmodel: {trees: 0}\ntrain: {steps: 2}\n");
  const int rows = json_lines(keel("cv own.yaml --json --out cv").out).back().at("rows");
  ASSERT_TRUE(exits(keel("report cv"), 0));
  EXPECT_THAT(drawn("report.html"),
              AllOf(HasSubstr("Cross-validation in cv"), HasSubstr(concat(rows, " out-of-fold rows"))));
}

TEST_F(ReportInChromium, ShowsTheVerdictOfATuningThatRuinedTheModel) {
  folder.write("chat.jinja", kPlainTemplate);
  folder.write("chat.jsonl", conversation_line({"a", std::string(30, 'b')}) + conversation_line({"<i>c", "d"}));
  ASSERT_TRUE(exits(train("lm", "base"), 0));
  const ChildResult tuned = train(
      "lm", "run",
      "--set train.init_from=base --set data.path=chat.jsonl --set data.chat_template=chat.jinja --set train.lr=0.05 "
      "--set guards.divergence=off --set model.max_length=128");
  ASSERT_TRUE(exits(tuned, 0));
  const auto verdict =
      AllOf(HasSubstr("The model got worse"), HasSubstr(" its answers: 1 of 1"), HasSubstr("bbb [cut off]"));
  EXPECT_THAT(tuned.out, verdict);
  ASSERT_TRUE(exits(keel("report run"), 0));
  EXPECT_THAT(drawn("report.html"), AllOf(verdict, HasSubstr("u:&lt;i&gt;c")));
}

TEST_F(ReportInChromium, KeepsUsersTextAsText) {
  const std::string name = "<b>{{data}}&";
  ASSERT_TRUE(exits(train("lm", name), 0));
  folder.write(name + "/events.jsonl",
               R"({"step":2,"guard":"loss_spike","action":"warn","message":"</script><img src=x><!--"})"
               "\n");
  ASSERT_TRUE(exits(keel("report " + name), 0));
  EXPECT_THAT(drawn("report.html"),
              AllOf(HasSubstr("&lt;b&gt;{{data}}&amp;"), HasSubstr("&lt;/script&gt;&lt;img src=x&gt;&lt;!--"),
                    Not(HasSubstr("<img")), Not(HasSubstr("<b>"))));
}

}  // namespace
}  // namespace keel::testing
