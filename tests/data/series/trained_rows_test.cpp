#include "data/series/trained_rows.hpp"

#include <cmath>

#include "core/random.hpp"
#include "support/files.hpp"

namespace keel::series {
namespace {

/// The rows from `first` to before `end` of an hourly random walk.
Table walk(uint64_t seed, int64_t first, int64_t end, const std::string& name = "y") {
  Table table{.series = {{name}}, .timelines = {{}}, .rows = end - first};
  Random random{seed};
  double value = 100;
  for (int64_t row = 0; row < end; ++row) {
    value += random.normal();
    if (row < first) continue;
    table.timelines[0].times.push_back({row * kDay / 24});
    table.values.push_back(value);
  }
  return table;
}

int64_t end_in(const TrainedRows& trained, const Table& table) { return ends_of_training({trained}, table).at(0); }

TEST(TrainedRows, AreKnownUnderAnotherNameInAnotherUnitAndAtOtherTimes) {
  const TrainedRows trained = TrainedRows::of(walk(1, 0, 1000), 0, 700);
  EXPECT_EQ(end_in(trained, walk(1, 0, 1000)), 700);
  EXPECT_EQ(end_in(trained, walk(1, 0, 500, "renamed")), 500);
  EXPECT_EQ(end_in(trained, walk(1, 305, 336, "renamed")), 31);

  Table other = walk(1, 103, 800, "renamed");
  for (double& value : other.values) value = std::round(100 * (1.8 * value + 32)) / 100;
  other.values[50] = NAN;
  EXPECT_EQ(end_in(trained, other), 597);
  for (Time& time : other.timelines[0].times) time.instant += 365 * kDay;
  EXPECT_EQ(end_in(trained, other), 597);
}

TEST(TrainedRows, LaterRowsAndOtherSeriesOfTheSameNameAreNew) {
  const TrainedRows trained = TrainedRows::of(walk(1, 0, 1000), 0, 700);
  EXPECT_EQ(end_in(trained, walk(1, 700, 1000)), 0);
  for (uint64_t seed = 2; seed < 50; ++seed) EXPECT_EQ(end_in(trained, walk(seed, 0, 1000)), 0);
}

TEST(TrainedRows, ASeriesThatRepeatsItselfEndsWhereTrainingDid) {
  for (const int period : {1, 7, 24, 1000}) {
    Table table = walk(1, 0, 400);
    for (int row = 0; row < 400; ++row) table.values[row] = row % period;
    EXPECT_EQ(end_in(TrainedRows::of(table, 0, 280), table), 280) << period;
  }
}

TEST(TrainedRows, ReadsBothVersionsAndRefusesDamage) {
  const TempFolder folder;
  write_trained_rows(folder / "new",
                     {TrainedRows::of(walk(1, 0, 100), 0, 70), TrainedRows::of(walk(2, 0, 100), 0, 50)});
  EXPECT_EQ(end_in(read_trained_rows(folder / "new").at(1), walk(2, 0, 100, "renamed")), 50);

  const std::string start = R"({"format": "keel-trained-rows", "version": )";
  folder.write("old", start + R"(1, "series": ["y"], "until": "1970-01-02 00:00:00", "microseconds": 86400000000})");
  EXPECT_EQ(end_in(read_trained_rows(folder / "old").at(0), walk(1, 0, 100)), 25);
  EXPECT_EQ(end_in(read_trained_rows(folder / "old").at(0), walk(1, 0, 100, "other")), 0);

  for (const char* tables :
       {"[]", R"([{"series": ["y"], "microseconds": 0, "stride": 16, "ends": [], "marks": [[1]]}])"}) {
    const fs::path file = folder.write("bad", concat(start, R"(2, "tables": )", tables, "}"));
    EXPECT_THAT(testing::error_of([&] { read_trained_rows(file); }), testing::HasSubstr("is damaged"));
  }
}

}  // namespace
}  // namespace keel::series
