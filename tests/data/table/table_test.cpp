#include "data/table/cells.hpp"
#include "data/table/columns.hpp"
#include "support/files.hpp"

namespace keel::table {
namespace {

using namespace keel::testing;

/// Each record as "line:cell|cell".
std::string split(std::string_view text) {
  const auto [records, open_quote_line] = split_records(text, ',');
  std::string out;
  for (const Record& record : records) out += concat(record.line, ':', join(record.cells, "|"), ' ');
  return open_quote_line == 0 ? out : concat(out, "open on ", open_quote_line);
}

TEST(Csv, QuotesAreReadAsASpreadsheetReadsThem) {
  EXPECT_EQ(split("a, \"b,\"\"c\"\"\" ,,\n\n,\n\"d\ne\",f\ng\n"), "1:a|b,\"c\" 4:d\ne|f 6:g ");
  EXPECT_EQ(split("5\" wafer,1 \"\n\"big\" crystal,2\n\"a\"\t,\"b\"\n"), "1:5\" wafer|1 \" 2:big crystal|2 3:a|b ");
  EXPECT_EQ(split("a\n\"b\nc\",\"d\ne\n"), "1:a open on 3");
  EXPECT_EQ(split("a\n\"b\n\"c\"\n"), "1:a open on 2");
}

TEST(Csv, TextStaysText) {
  EXPECT_EQ(csv_field("MgB2"), "MgB2");
  EXPECT_EQ(csv_field(""), "");
  EXPECT_EQ(csv_field("a,\"b\"\n"), "\"a,\"\"b\"\"\n\"");
  EXPECT_EQ(csv_field("a;=b"), "\"a;=b\"");
  for (const std::string text : {"=A1", "+1", "-1", "@SUM(A1)", " =A1", "\tx", "\rx"})
    EXPECT_EQ(csv_field(text), "\"'" + text + '"');
}

TEST(Sheet, ReadsAnyKeyAndTarget) {
  const CellTest is_sensor = [](std::string_view cell) { return cell.starts_with("probe-"); };
  const NameRank sensor = [](std::string_view name) {
    return name_key(name) == "sensor" ? std::optional(0) : std::nullopt;
  };
  const NameRank bias = [](std::string_view name) {
    return name_key(name) == "bias" ? std::optional(0) : std::nullopt;
  };
  const Schema schema{.key = {{"sensor", "data.sensor", "--sensor", "", sensor}, is_sensor, is_sensor},
                      .target = {{"bias", "data.bias", "--bias", "", bias}, {"V", "volts", {"v"}, {"kv"}}, 0, 10}};
  const TempFolder folder;
  const Sheet sheet =
      read_sheet(folder.write("t.csv", "Log of May\nBias;Sensor\n[mV];\n1,5;probe-a\n"), schema, "utf-8");
  ASSERT_EQ(sheet.rows.size(), 1);
  EXPECT_EQ(find_key_column(sheet, schema), 1);
  const TargetColumn column = find_target_column(sheet, schema, 1).value();
  EXPECT_EQ(read_number(sheet.rows[0].cell(column.index), schema.target.unit, column.scale), 1.5e-3);

  const Sheet other = read_sheet(folder.write("t.csv", "sensor,bias (kV)\nprobe-a,1\n"), schema, "utf-8");
  EXPECT_THAT(error_of([&] { find_target_column(other, schema, 0); }), HasSubstr("is not in volts"));
}

TEST(Sheet, ALargeFileIsMeasuredBeforeItIsHeld) {
  const auto is_probe = [](std::string_view cell) { return cell.starts_with("probe"); };
  const auto no_name = [](std::string_view) { return std::optional<int>(); };
  const Schema schema{.key = {{.chosen = "sensor", .name_rank = no_name}, is_probe, is_probe},
                      .target = {{.name_rank = no_name}}};
  std::string text = "Log of May\r\nsensor;note\r\n";
  for (int i = 0; i < 1500; ++i) text += concat("probe;\"", std::string(1000, 'x'), "\r\nprobe\"\r\n\r\n# remark\r\n");
  const TempFolder folder;
  int64_t announced = 0;
  const auto check = [&](const Sheet& top, int64_t rows) {
    EXPECT_LT(std::ssize(top.rows), rows);
    announced = rows;
  };
  EXPECT_EQ(read_sheet(folder.write("t.csv", text + "probe;last"), schema, "utf-8", check).rows.size(), 1501);
  EXPECT_EQ(announced, 1501);
}

}  // namespace
}  // namespace keel::table
