#include "data/series/series_table.hpp"

#include <cmath>
#include <numeric>

#include "support/files.hpp"

namespace keel::series {
namespace {

using testing::AllOf;
using ::testing::ElementsAre;
using testing::error_of;
using testing::HasSubstr;
using ::testing::IsNan;
using enum Role;

class SeriesTable : public ::testing::Test {
 protected:
  Table read(const std::string& text, const Strings& settings = {}, const std::string& future = "") {
    Config config = Config::parse("task: any", "test.yaml", settings);
    TableOptions options = TableOptions::read(config);
    if (!future.empty()) options.future = folder.write("future.csv", future);
    return read_table(folder.write("t.csv", text), options);
  }

  /// A line "KEY,DATE,N" for every `step`th day of a month.
  static std::string days(const std::string& key, const char* month, int first, int last, int step = 1) {
    std::string text;
    for (int day = first; day <= last; day += step)
      text += concat(key, ",", month, day < 10 ? "-0" : "-", day, ",", day, "\n");
    return text;
  }

  static std::vector<Role> roles(const Table& table) {
    std::vector<Role> all;
    std::ranges::transform(table.series, std::back_inserter(all), &Series::role);
    return all;
  }

  std::string refusal(const std::string& text, const Strings& settings = {}) {
    return error_of([&] { read(text, settings); });
  }

  static std::string with_times(const Strings& times) {
    std::string text = "when,y\n";
    for (size_t i = 0; i < times.size(); ++i) text += concat('"', times[i], "\",", i, "\n");
    return text;
  }

  static Strings next_times(const Table& table, int64_t count, int64_t series = 0) {
    const Timeline& timeline = table.timeline_of(series);
    Strings texts;
    for (const Time time : timeline.between(table.rows, table.rows + count))
      texts.push_back(timeline.calendar.clock().text(time));
    return texts;
  }

  TempFolder folder;
};

TEST_F(SeriesTable, ReadsTimesAsPeopleWriteThem) {
  const std::vector<std::pair<Strings, std::string>> cases{
      {{"2024-02-27", "2024-02-28"}, "2024-02-29"},
      {{"2024-02-28T22:00:00", "2024-02-28T23:00:00"}, "2024-02-29 00:00:00"},
      {{"2024-02-28 23:00", "2024-02-29"}, "2024-02-29 01:00:00"},
      {{"2024-01-01T00:00:00.25Z", "2024-01-01T00:00:00.5Z"}, "2024-01-01 00:00:00.75+00:00"},
      {{"2024-01-01 09:00:00+05:30", "2024-01-01 10:00:00+0530"}, "2024-01-01 11:00:00+05:30"},
      {{"2024-01-01 09:00 UTC", "2024-01-01 10:00 UTC"}, "2024-01-01 11:00:00+00:00"},
      {{"2024/1/30", "2024/1/31"}, "2024-02-01"},
      {{"12/01/2024", "13/01/2024"}, "2024-01-14"},
      {{"1/12/2024", "1/13/2024"}, "2024-01-14"},
      {{"1/13/24 11:00 AM", "1/13/24 12:00 PM"}, "2024-01-13 13:00:00"},
      {{"01.02.2024", "02.02.2024"}, "2024-02-03"},
      {{"30 Jan 2024", "31-Jan-2024"}, "2024-02-01"},
      {{"Jan 30, 2024", "January 31, 2024"}, "2024-02-01"},
      {{"19580329", "19580405"}, "1958-04-12"},
      {{"2024013122", "2024013123"}, "2024-02-01 00:00:00"},
      {{"202401312330", "202401312345"}, "2024-02-01 00:00:00"},
      {{"20240131T233000", "20240131T234500"}, "2024-02-01 00:00:00"},
      {{"2021-11", "2021-12"}, "2022-01-01"},
      {{"202111", "202112"}, "2022-01-01"},
      {{"Nov 2021", "Dec 2021"}, "2022-01-01"},
      {{"2023-11-30", "2023-12-31", "2024-01-31"}, "2024-02-29"},
      {{"2021Q3", "2021-Q4"}, "2022-01-01"},
      {{"2019", "2020"}, "2021-01-01"},
      {{"1700000000", "1700000060.0"}, "2023-11-14 22:15:20+00:00"},
      {{"1700000000000", "1700000060000"}, "2023-11-14 22:15:20+00:00"},
      {{"1700000000000000000", "1700000060000000000"}, "2023-11-14 22:15:20+00:00"},
  };
  for (const auto& [times, next] : cases) EXPECT_THAT(next_times(read(with_times(times)), 1), ElementsAre(next));
  EXPECT_THAT(next_times(read(with_times({"d30 m1 2024", "d31 m1 2024"}), {"data.time_format=d%d m%m %Y"}), 1),
              ElementsAre("2024-02-01"));
  EXPECT_THAT(next_times(read("Date,Time,y\n2024.01.31,23:00,1\n2024.01.31,23:30,2\n"), 1),
              ElementsAre("2024-02-01 00:00:00"));
}

TEST_F(SeriesTable, DaysThatCouldBeMonthsNeedTheirOrder) {
  const std::string text = with_times({"01/01/2024", "02/01/2024", "03/01/2024"});
  EXPECT_THAT(refusal(text), AllOf(HasSubstr("t.csv:3:"), HasSubstr("02/01/2024"), HasSubstr("data.date_order")));
  EXPECT_THAT(next_times(read(text, {"data.date_order=dmy"}), 1), ElementsAre("2024-01-04"));
  EXPECT_THAT(next_times(read(text, {"data.date_order=mdy"}), 1), ElementsAre("2024-04-01"));
}

TEST_F(SeriesTable, BadTimesNameTheRowAndTheRemedy) {
  EXPECT_THAT(refusal(with_times({"2024-01-01", "2024-01-02", "2024-01-03", "2024-01-02"})),
              AllOf(HasSubstr("t.csv:5:"), HasSubstr("line 3"), HasSubstr("data.series_column")));
  EXPECT_THAT(refusal(with_times({"2024-02-28", "2024-02-29", "2024-02-30"})),
              AllOf(HasSubstr("t.csv:4:"), HasSubstr("2024-02-30"), HasSubstr("data.time_format")));
  EXPECT_THAT(refusal(with_times({"2024-01-01 01:00", "2024-01-01 02:00", "2024-01-01 03:00", "2024-01-01 03:17"})),
              AllOf(HasSubstr("t.csv:5:"), HasSubstr("every hour"), HasSubstr("Resample")));
  EXPECT_THAT(refusal(with_times({"2024-01-01 00:00:01", "2024-01-01 00:00:02", "2124-01-01 00:00:03"})),
              AllOf(HasSubstr("t.csv:4:"), HasSubstr("1,000,000 rows")));
  EXPECT_THAT(refusal(with_times({"2024-01-01 01:00Z", "2024-01-01 02:00"})), HasSubstr("only one has a time zone"));
  EXPECT_THAT(refusal(with_times({"2024-01-01", "2024-01-02"}), {"data.time_zone=Mars/Olympus"}), HasSubstr("no zone"));
  EXPECT_THAT(refusal(with_times({"2024-01-01"})), HasSubstr("at least two"));
}

TEST_F(SeriesTable, FollowsTheClocksOfAZone) {
  const Strings berlin{"data.time_zone=Europe/Berlin"};
  Strings autumn{"2024-10-27 01:00", "2024-10-27 02:00", "2024-10-27 02:00", "2024-10-27 03:00"};
  EXPECT_THAT(read(with_times(autumn)).values, ElementsAre(0, 1.5, 3));
  EXPECT_THAT(refusal(with_times({"2024-10-23 01:00", "2024-10-23 02:00", "2024-10-23 02:00"})), HasSubstr("repeats"));
  EXPECT_THAT(read(with_times(autumn), berlin).values, ElementsAre(0, 1, 2, 3));
  std::ranges::reverse(autumn);
  EXPECT_THAT(read(with_times(autumn), berlin).values, ElementsAre(3, 2, 1, 0));

  EXPECT_THAT(next_times(read(with_times({"2024-03-31 00:00", "2024-03-31 01:00"}), berlin), 1),
              ElementsAre("2024-03-31 03:00:00+02:00"));
  EXPECT_THAT(refusal(with_times({"2024-03-31 01:00", "2024-03-31 02:00"}), berlin), HasSubstr("skipped"));
  EXPECT_EQ(read(with_times({"2024-03-31 00:00+01:00", "2024-03-31 01:00+01:00", "2024-03-31 03:00+02:00"})).rows, 3);
  EXPECT_THAT(
      next_times(read(with_times({"2024-03-30 00:00+01:00", "2024-03-31 00:00+01:00", "2024-04-01 00:00+02:00"})), 1),
      ElementsAre("2024-04-02"));
}

TEST_F(SeriesTable, SkipsNightsWeekendsAndHolidays) {
  Strings hours;
  Strings days;
  for (const char* day : {"02", "03", "05", "08", "09", "10", "11", "12"}) {  // The 4th is a holiday.
    days.push_back(concat("2024-07-", day));
    for (const char* hour : {"10:30", "11:30", "14:00", "15:00"}) hours.push_back(concat(days.back(), " ", hour));
  }
  const Table daily = read(with_times(days));
  EXPECT_EQ(daily.rows, 8);
  EXPECT_EQ(daily.timelines[0].calendar.season(), 5);
  EXPECT_THAT(next_times(daily, 2), ElementsAre("2024-07-15", "2024-07-16"));
  EXPECT_THAT(next_times(read(with_times(days), {"data.holidays=[2024-07-15]"}), 1), ElementsAre("2024-07-16"));

  hours.erase(hours.begin() + 1);
  const Table hourly = read(with_times(hours));
  EXPECT_EQ(hourly.rows, 32);
  EXPECT_THAT(hourly.values[1], IsNan());
  EXPECT_EQ(hourly.timelines[0].calendar.season(), 4);
  EXPECT_THAT(next_times(hourly, 3), ElementsAre("2024-07-15 10:30:00", "2024-07-15 11:30:00", "2024-07-15 14:00:00"));
}

TEST_F(SeriesTable, WideLongAndNewestFirstAreTheSameTable) {
  const Table wide = read("date,a,b\n2024-01-01,1,10\n2024-01-02,NA,20\n2024-01-04,4,\n2024-01-05,5,50\n");
  EXPECT_THAT(wide.names(), ElementsAre("a", "b"));
  EXPECT_THAT(wide.values, ElementsAre(1, IsNan(), IsNan(), 4, 5, 10, 20, IsNan(), IsNan(), 50));
  EXPECT_THAT(wide.timelines[0].lines, ElementsAre(2, 3, 0, 4, 5));
  for (const char* text :
       {"Sales\n\n,date,a,note,b\n0,2024-01-05,5,late,50\n1,2024-01-04,4,,\n2,2024-01-02,,ok,20\n3,2024-01-01,1,ok,"
        "10\n",
        "unique_id,ds,y\nb,2024-01-01,10\nb,2024-01-02,20\nb,2024-01-05,50\na,2024-01-01,1\na,2024-01-04,4\n"
        "a,2024-01-05,5\n",
        "Datum;a;b\r\n01.01.2024;1,0;10\r\n02.01.2024;-;20\r\n04.01.2024;4;\r\n05.01.2024;5;50\r\n"})
    EXPECT_EQ(read(text).fingerprint(), wide.fingerprint()) << text;
  EXPECT_THAT(read("date,store,x,y\n2024-01-01,1,5,6\n2024-01-01,2,7,8\n2024-01-02,1,5,6\n2024-01-02,2,7,8\n").names(),
              ElementsAre("1/x", "1/y", "2/x", "2/y"));
}

TEST_F(SeriesTable, ChoosesColumnsOrSaysWhatThereIs) {
  const std::string text = "date,a,b\n2024-01-01,1,10\n2024-01-02,2,oops\n2024-01-03,3,30\n";
  EXPECT_THAT(read(text, {"data.targets=[a]"}).values, ElementsAre(1, 2, 3));
  EXPECT_THAT(refusal(text), AllOf(HasSubstr("t.csv:3:"), HasSubstr("'b'"), HasSubstr("'oops'")));
  EXPECT_THAT(refusal(text, {"data.targets=[c]"}), AllOf(HasSubstr("data.targets"), HasSubstr("column 3 'b'")));
  EXPECT_THAT(refusal("date,a,a\n2024-01-01,1,2\n2024-01-02,1,2\n"), HasSubstr("two series are called 'a'"));
  EXPECT_THAT(refusal("date,a\n2024-01-01,x\n2024-01-02,y\n"), HasSubstr("no column of numbers"));
  EXPECT_THAT(refusal("date,a\n2024-01-01,1\n2024-01-02,1e300\n"), HasSubstr("t.csv:3:"));
}

TEST_F(SeriesTable, TellsThousandsFromDecimalsOrAsks) {
  const auto column = [](const char* first, const char* second) {
    return concat("date\ty\n2024-01-01\t", first, "\n2024-01-02\t", second, "\n");
  };
  EXPECT_THAT(read(column("1,234", "$1,234.5")).values, ElementsAre(1234, 1234.5));
  EXPECT_THAT(read(column("1,234", "0,5")).values, ElementsAre(1.234, 0.5));
  EXPECT_THAT(read(column("1.234", "1 234,5 €")).values, ElementsAre(1234, 1234.5));
  EXPECT_THAT(read(column("1.234", "-2e3")).values, ElementsAre(1.234, -2000));
  EXPECT_THAT(refusal(column("1,234", "987")), AllOf(HasSubstr("t.csv:2:"), HasSubstr("data.decimal")));
  EXPECT_THAT(read(column("1,234", "987"), {"data.decimal=point"}).values, ElementsAre(1234, 987));
  EXPECT_THAT(refusal(column("1.5", "5m")), HasSubstr("'5m'"));
}

TEST_F(SeriesTable, APointThatMayGroupThousandsIsAskedAbout) {
  const std::string sales = "Datum;Umsatz\n2024-01-01;921\n2024-01-02;1.026\n";
  for (const std::string& text :
       Strings{sales, "date,y\n2024-01-01,921\n2024-01-02,1.026\n", "Datum;y\n2024-01-01;1.921\n2024-01-02;1.026\n",
               "Datum\ty\n01.01.2024\t1.921\n02.01.2024\t1.026\n"})
    EXPECT_THAT(refusal(text), AllOf(HasSubstr("the point of '1."), HasSubstr("data.decimal"))) << text;
  EXPECT_THAT(read(sales, {"data.decimal=comma"}).values, ElementsAre(921, 1026));
  EXPECT_THAT(read(sales + "2024-01-03;0.875\n").values, ElementsAre(921, 1.026, 0.875));
  EXPECT_THAT(read("date,rate,volume\n2024-01-01,1.026,921\n2024-01-02,1,75\n").values, ElementsAre(1.026, 1, 921, 75));
}

TEST_F(SeriesTable, SeriesOfOtherDatesOrStepsKeepTheirOwnCalendars) {
  const std::string rows = days("A", "2024-01", 1, 20) + days("B", "2025-03", 1, 8);
  for (const char* header : {"unique_id,ds,y\n", "market,date,price\n"}) {
    const Table table = read(header + rows);
    EXPECT_THAT(table.names(), ElementsAre("A", "B"));
    EXPECT_EQ(table.rows, 20);
    EXPECT_THAT(next_times(table, 1, 0), ElementsAre("2024-01-21"));
    EXPECT_THAT(next_times(table, 1, 1), ElementsAre("2025-03-09"));
    EXPECT_EQ(table.values_of(1)[19], 8);
  }
  EXPECT_THAT(read("unique_id,ds,y\n" + rows, {"data.one_calendar=true"}).names(), ElementsAre("y"));
  EXPECT_THAT(read("phase,date,y\n" + days("before", "2024-01", 1, 9) + days("after", "2024-01", 10, 19)).names(),
              ElementsAre("y"));

  EXPECT_EQ(read("id,date,y\nA,2024-01-01,1\nA,2024-01-02,1\nB,2024-01-02,1\nC,2025-01-01,1\n").series.size(), 3);

  const Table mixed = read("id,date,y\n" + days("daily", "2024-01", 1, 31) + days("slow", "2024-01", 1, 31, 5));
  EXPECT_THAT(next_times(mixed, 1, 0), ElementsAre("2024-02-01"));
  EXPECT_THAT(next_times(mixed, 1, 1), ElementsAre("2024-02-05"));

  std::string pivot = "date,old,new\n";
  for (int day = 10; day < 30; ++day) pivot += concat("2024-01-", day, day < 20 ? ",1,\n" : ",,2\n");
  const Table wide = read(pivot);
  EXPECT_EQ(wide.rows, 10);
  EXPECT_THAT(wide.names(), ElementsAre("new", "old"));
  EXPECT_THAT(next_times(wide, 1, 1), ElementsAre("2024-01-20"));
}

TEST_F(SeriesTable, FutureRowsHoldTheKnownCovariates) {
  const std::string past = "ds,y,price,rain\n2024-01-01,5,1,0.5\n2024-01-02,6,2,0.1\n";
  const Table inline_rows = read(past + "2024-01-03,,3,\n2024-01-04,,4,\n");
  EXPECT_THAT(roles(inline_rows), ElementsAre(target, known, Role::past));
  EXPECT_THAT(next_times(inline_rows, 1), ElementsAre("2024-01-03"));
  EXPECT_EQ(inline_rows.ahead, 2);
  EXPECT_EQ(inline_rows.values_of(1)[3], 4);
  EXPECT_EQ(read(past, {}, "Price;ds\n3;2024-01-03\n4;2024-01-04\n").fingerprint(), inline_rows.fingerprint());
  EXPECT_THAT(error_of([&] { read(past, {"data.known=rain"}, "ds,price\n2024-01-03,3\n"); }),
              HasSubstr("future.csv lacks column 4 'rain'"));
  EXPECT_THAT(error_of([&] { read(past, {}, "ds,price\n2024-01-02,3\n"); }),
              AllOf(HasSubstr("future.csv:2"), HasSubstr("t.csv:3")));

  const std::string shop =
      "date,sales,price,holiday\n2024-01-01,5,1.5,0\n2024-01-02,6,2,1\n2024-01-03,,3,0\n2024-01-04,,4,1\n";
  for (const Strings& settings : {Strings{}, Strings{"data.targets=sales"}, Strings{"data.known=[price,holiday]"}})
    EXPECT_THAT(roles(read(shop, settings)), ElementsAre(target, known, known));
  EXPECT_THAT(roles(read("date,north,south\n2024-01-01,5,2\n2024-01-02,,3\n2024-01-03,,4\n")),
              ElementsAre(target, target));
}

TEST_F(SeriesTable, CovariatesInWordsBecomeIndicators) {
  const Table table = read("date,y,open,event\n2024-01-01,5,Yes,\n2024-01-02,6,no,Fair\n2024-01-03,,TRUE,Match\n",
                           {"data.known=[open,event]"});
  EXPECT_THAT(table.names(), ElementsAre("y", "open", "event=fair", "event=match"));
  EXPECT_THAT(table.values, ElementsAre(5, 6, IsNan(), 1, 0, 1, 0, 1, 0, 0, 0, 1));
}

TEST_F(SeriesTable, DaysWithoutASaleAreZerosOrAskedAbout) {
  std::string text = "item,date,sales\na,2024-01-01,1\nb,2024-01-01,1\n";
  for (const int day : {3, 6, 7, 11, 13, 16, 19, 24}) text += days("a", "2024-01", day, day);
  EXPECT_THAT(refusal(text), AllOf(HasSubstr("'sales' is never 0"), HasSubstr("data.missing")));
  EXPECT_THAT(read(text, {"data.missing=unknown"}).values_of(0)[1], IsNan());
  const Table table = read(text, {"data.missing=zero"});
  EXPECT_EQ(table.rows, 24);
  EXPECT_EQ(std::accumulate(table.values.begin(), table.values.end(), 0.0), 101);
  EXPECT_THAT(next_times(table, 1, 1), ElementsAre("2024-01-25"));
  EXPECT_NO_THROW(read(text + "a,2024-01-25,0\n"));
}

TEST_F(SeriesTable, WholeNumbersOrNothingServeAsTimes) {
  for (const char* text :
       {"t,y\n1,5\n2,6\n3,2001\n4,8\n", "ds;y\n1;5\n2;6,0\n3;2001\n4;8\n", "x,y\n1,5\n2,6\n3,2001\n4,8\n",
        "y\n5\n6\n2001\n8\n", "day,y\n4,8\n3,2001\n2,6\n1,5\n", "5\n6\n2001\n8\n"}) {
    const Table table = read(text);
    EXPECT_THAT(table.values, ElementsAre(5, 6, 2001, 8)) << text;
    EXPECT_THAT(next_times(table, 1), ElementsAre("5")) << text;
  }
  EXPECT_THAT(read("a,b\n1900,2.5\n1850,3\n1999,4\n1900,5\n").names(), ElementsAre("a", "b"));
  EXPECT_THAT(read("y\n5\n\n7\n8\n9\n").values, ElementsAre(5, IsNan(), 7, 8, 9));
  EXPECT_THAT(read("id,y\na,1\na,5\nb,3\nb,4\n").values, ElementsAre(1, 5, 3, 4));
  EXPECT_THAT(next_times(read("step,y\n-10,1\n0,2\n10,3\n"), 1), ElementsAre("20"));
  EXPECT_THAT(next_times(read("Date,y\n45292,1\n45293,2\n"), 1), ElementsAre("2024-01-03"));
  EXPECT_EQ(read("a,b\n1,1\n2,1\n3,1\n4,1\n2,1\n").series.size(), 2);
  EXPECT_THAT(refusal(with_times({"W2 of 24", "W1 of 24"})), HasSubstr("If column 1 'when' holds them"));
  EXPECT_THAT(refusal(with_times({"20240228", "20240229", "20240230"})), HasSubstr("t.csv:4:"));
}

TEST_F(SeriesTable, ReadsTheHeaderOfYfinanceAndSeveralKeys) {
  const std::string rows = "\nDate,,\n2024-01-02,1,2\n2024-01-03,3,4\n";
  EXPECT_THAT(read("Price,Close,Open\nTicker,PLTR,PLTR" + rows).names(), ElementsAre("Close", "Open"));
  EXPECT_THAT(read("Price,Close,Close\nTicker,A,B" + rows).names(), ElementsAre("A", "B"));
  EXPECT_THAT(read("Price,Close,Open\nTicker,A,B" + rows).names(), ElementsAre("A/Close", "B/Open"));

  std::string text = "store,family,date,sales\n";
  for (const char* key : {"1,fruit", "1,milk", "2,fruit", "2,milk"}) text += days(key, "2024-01", 1, 3);
  for (const Strings& settings : {Strings{}, Strings{"data.series_column=[store,family]"}})
    EXPECT_THAT(read(text, settings).names(), ElementsAre("1/fruit", "1/milk", "2/fruit", "2/milk"));
  text = "store,item,date,sales\n" + days("1,a", "2024-01", 1, 3) + days("1,b", "2024-01", 1, 3);
  EXPECT_THAT(read(text + days("2,a", "2024-01", 4, 6) + days("2,b", "2024-01", 4, 6)).names(),
              ElementsAre("1/a", "1/b", "2/a", "2/b"));
}

TEST_F(SeriesTable, AKeyInAnotherSpellingIsNamed) {
  const std::string start = "region,date,y\n" + days("South", "2024-01", 1, 9) + days("North", "2024-01", 1, 8);
  EXPECT_THAT(refusal(start + "NORTH,2024-01-09,1\n"), HasSubstr("t.csv:19: 'NORTH' is likely a mistake for 'North'"));
  EXPECT_EQ(read(start + days("NORTH", "2024-01", 1, 8)).series.size(), 3);
}

TEST_F(SeriesTable, ALongTableMayHaveMoreRowsThanOthers) {
  std::string text = "id,t,y\n";
  for (int row = 0; row < 1'002'000; ++row)
    text.append(std::to_string(row / 1000)).append(",").append(std::to_string(row % 1000)).append(",0.000000000001\n");
  const Table table = read(text + "1001,1000,7\n");
  EXPECT_EQ(table.series.size(), 1002);
  EXPECT_EQ(std::ranges::count(table.values, 1e-12), 1'002'000);
  EXPECT_EQ(std::ranges::count(table.values, 7), 1);
  EXPECT_THAT(refusal(text, {"data.series_column=none"}), HasSubstr("more than 1,000,000 rows"));
}

}  // namespace
}  // namespace keel::series
