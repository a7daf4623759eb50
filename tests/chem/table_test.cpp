#include "chem/table.hpp"

#include <algorithm>

#include "chem/queries.hpp"
#include "chem/support.hpp"

namespace keel::chem {
namespace {

using namespace keel::testing;

Table table_of(std::string_view bytes, const TableOptions& options = {}) {
  const TempFolder folder;
  return read_table(folder.write("t.csv", bytes), options);
}

/// Each kept row as "formula=tc", then each other as "line:reason".
std::string digest(std::string_view bytes, const TableOptions& options = {}) {
  const Table table = table_of(bytes, options);
  std::vector<std::string> parts;
  parts.reserve(table.rows.size() + table.left_out.size());
  for (const Row& row : table.rows)
    parts.push_back(to_string(row.formula) + (row.value() ? concat('=', *row.value()) : ""));
  for (const LeftOut& row : table.left_out) parts.push_back(concat(row.line, ':', row.reason));
  return join(parts, " ");
}

std::string refusal(std::string_view bytes, const TableOptions& options = {}) {
  return error_of([&] { table_of(bytes, options); });
}

TEST(Table, OrdinaryFilesReadLikeTheCleanOne) {
  const std::string clean = "formula,tc\nMgB2,39.5\nNb,9.25\nFe1.1Se,\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& file : std::vector<std::string>{
           clean,
           utf16,
           "\ufeffformula,tc\r\nMgB2,39.5\r\nNb,9.25\r\nFe1.1Se,NA",
           "sep=;\nformula;tc\nMgB2;39,5\nNb;9,25\nFe1,1Se;\n",
           "Tc [K]\tCompound\tnote\n39.5 K\tMgB2\tcaf\xe9\n9.25K\tNb\ta, b; c\n-\tFe1.1Se\n",
           "Results for MgB2\nName,A. Author\n\n  FORMULA , T_c (K) \n,\nMgB2 , 39.5\n\n# a remark\nNb,9.25\nFe1.1Se\n",
           "\"formula\",tc,note\n\"MgB2\",\"39,5\",\"a\nb, \"\"c\"\"\"\nNb,9.25,5\" wafer\nFe1.1Se,,\n",
           ",material,year,critical_temp\n0,MgB2,2001,39.5\n1,Nb,1930,9.25\n2,Fe1.1Se,2008,nan\n",
           "sample,Verbindung,Sprungtemperatur\nS1,MgB2,39.5\nS2,Nb,9.25\nS3,Fe1.1Se,\n",
           "1\t2\t3\nno.\tchemical formula\tTc\nnum\telement\ttc\n7\tMgB2\t39.5\n8\tNb\t9.25\n9\tFe1.1Se\t\n",
           "formula,tc\n,mK\nMgB2,39500\nNb,9.25 K\nFe1.1Se,\n",
           "```csv\nformula,Tc (mK)\nMgB2,39500\nNb,９２５０\nFe1.1Se,\n```\n",
           "MgB2,39.5\nNb,9.25\nFe1.1Se,\n",
           "MgB2;39,5\nNb;9,25\nFe1.1Se;\n",
           "1,MgB2,39.5\n2,Nb,9.25\n5,Fe1.1Se,\n",
       }) {
    EXPECT_EQ(digest(file), "Mg1B2=39.5 Nb1=9.25 Fe1.1Se1") << file;
  }
}

TEST(Table, OneBadByteSpoilsOnlyItsOwnCell) {
  const std::string file = "formula,tc,author\nMgB₂,39,M\xfcller\nNb\xe9,9,\n";
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(digest(file), "Mg1B2=39 3:malformed");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), AllOf(HasSubstr("2 bytes"), HasSubstr("data.encoding")));
  // The lost degree sign must not make kelvin of Celsius.
  EXPECT_THAT(refusal("formula,Tc (\xb0"
                      "C)\nNb,9\n"),
              HasSubstr("not in kelvin"));
}

TEST(Table, TheEncodingCanBeNamed) {
  const TempFolder folder;
  const fs::path file = folder.write("t.csv", "formula\nCuSO4\xb7H2O\n");
  EXPECT_EQ(to_string(read_queries(file, {"data.encoding=windows-1252"}, {}).rows.at(0).formula), "Cu1S1O4H2O1");
}

TEST(Table, ReadsPlainLists) {
  EXPECT_EQ(digest("Tc\nNa\nMgB2\n(Ba,La)2CuO4\n"), "Tc1 Na1 Mg1B2 4:unknown_amount");
  EXPECT_EQ(digest("Formula\nCuO6,9\nNaN\n"), "Cu1O6.9 3:ambiguous");
  EXPECT_EQ(digest("My candidates\nQq2\nMgB2\n"), "Mg1B2 2:unknown_element");
}

TEST(Table, NoRowOfAFileWithoutAHeaderIsTakenForOne) {
  EXPECT_EQ(digest("Tc,7.8\nNb,9.2\n"), "Tc1=7.8 Nb1=9.2");
  EXPECT_EQ(digest("Qq2,5\nNb,9.2\n"), "Nb1=9.2 1:unknown_element");
  EXPECT_EQ(digest("Pb,\nNb,9.2\n"), "Pb1 Nb1=9.2");
}

TEST(Table, AValueThatCouldNameAColumnDoesNotMakeItsRowTheHeader) {
  const std::string rows = "GaAs,compound\nSi,element\nInP,compound\nZnO,compound\nAl2O3,compound";
  for (const char* top : {"material,type\n", "Stoff,Art\n", "Our samples\nname,kind\n", ""})
    EXPECT_EQ(digest(top + rows), "Ga1As1 Si1 In1P1 Zn1O1 Al2O3") << top;
  EXPECT_EQ(digest("material,type\nYBCO,compound\nSi,element\nAl2O3,formula\n"), "Si1 Al2O3 2:nickname");
  EXPECT_EQ(digest("Stoff,Art\nGaAs,a\nYBCO,b\nAl2O3,c\n"), "Ga1As1 Al2O3 3:nickname");
  EXPECT_EQ(digest("material,note,tc\nNb,,Tc unknown\nMgB2,,39\n"), "Mg1B2=39 2:bad_tc");
  EXPECT_EQ(digest("Stoff,Sprungtemperatur\nNb,\nMgB2,39\n"), "Nb1 Mg1B2=39");
  EXPECT_EQ(digest("salt,cation,anion\nNaCl,Na,Cl\nKBr,K,Br\nCaF2,Ca,F\n"), "Na1Cl1 K1Br1 Ca1F2");
  EXPECT_EQ(digest("Name,A. Author\nID,compound,Tc\nS1,MgB2,39\n"), "Mg1B2=39");
}

TEST(Table, OtherNumbersAreNotTakenForTc) {
  EXPECT_EQ(digest("formula,pressure\nH3S,155\n"), "H3S1");
  for (const char* file :
       {"matter,sample_id\nMgB2,777\n", "formula,temperature\nMgB2,300\n", "matter,Temperature (K)\nMgB2,4\n"})
    EXPECT_THAT(refusal(file), HasSubstr("--tc-column")) << file;
  EXPECT_EQ(digest("formula,temperature\nMgB2,39\n", {.tc_column = "temperature"}), "Mg1B2=39");
}

TEST(Table, TcKeepsItsUnitAndLosesItsUncertainty) {
  EXPECT_EQ(digest("formula,Tc (mK)\nAl,\"1,200\"\nW,\"15,4\"\n"), "W1=0.0154 2:bad_tc");
  EXPECT_EQ(digest("formula,tc,unit\nW,15,mK\nNb,9.2,K\nPb,7,\nSn,-269,°C\nAl,1,GPa\n"),
            "W1=0.015 Nb1=9.2 Pb1=7 5:bad_tc 6:bad_tc");
  EXPECT_EQ(digest("formula,tc\nH3S,203±2\nFeSe,~8\nNb,9.25(3) K\nW,15 +/- 1 mK\n"),
            "H3S1=203 Fe1Se1=8 Nb1=9.25 W1=0.015");
}

TEST(Table, AnswersHaveALineForEachRowFromTheFirstToTheLast) {
  const TempFolder folder;
  const Table table =
      read_queries(folder.write("t.csv", "formula,note\nMgB2,\"a\nb\"\n\nNb3Sn\n#NAME?\n# a remark\nNbN\n\n"), {}, {});
  std::ostringstream out;
  write_answers(out, table, {"n", kLeftOutColumn}, [](std::string& line, size_t i) { line += concat(",", i, ","); });
  EXPECT_EQ(out.str(), "formula,n,left_out\nMgB2,0,\n,,empty\nNb3Sn,1,\n#NAME?,,malformed\n,,empty\nNbN,2,\n");
}

TEST(Table, ColumnsCanBeChosenByNameOrNumber) {
  const std::string file = "before,after,Tc onset,Tc zero\nMgB2,AlB2,39,37\n";
  EXPECT_EQ(digest(file, {.formula_column = "AFTER", .tc_column = "Tc zero"}), "Al1B2=37");
  EXPECT_EQ(digest(file, {.formula_column = "1", .tc_column = "none"}), "Mg1B2");
  EXPECT_THAT(refusal(file), AllOf(HasSubstr("t.csv:1"), HasSubstr("'before'"), HasSubstr("data.formula_column")));
  EXPECT_THAT(refusal(file, {.formula_column = "1"}), AllOf(HasSubstr("'Tc zero'"), HasSubstr("data.tc_column")));
  EXPECT_THAT(refusal(file, {.formula_column = "x"}), AllOf(HasSubstr("'x'"), HasSubstr("'after'")));
}

TEST(Table, AmbiguousOrBrokenFilesNameLineAndCause) {
  EXPECT_THAT(refusal("formula,tc\nNb,9\nMgB2,39,5\n"), AllOf(HasSubstr("t.csv:3"), HasSubstr("decimal comma")));
  EXPECT_THAT(refusal("MgB2,39,5\nNb,9,25\n"), HasSubstr("several columns could hold Tc"));
  EXPECT_THAT(refusal("Pb\nNb3Sn 18\n"), AllOf(HasSubstr("t.csv:2"), HasSubstr("an amount or a Tc")));
  EXPECT_THAT(refusal("formula,tc\nNb,9\n\"Pb,7\n\"Sn\",4\n"), AllOf(HasSubstr("t.csv:3"), HasSubstr("quote")));
  EXPECT_THAT(refusal("formula,Tc (°C)\nNb,-264\n"), HasSubstr("not in kelvin"));
  EXPECT_THAT(refusal("formula,tc\n"), HasSubstr("no rows"));
  EXPECT_THAT(refusal("formula,tc\n,5\n"), AllOf(HasSubstr("t.csv:2"), HasSubstr("no formula")));
  EXPECT_THAT(refusal("tc\n5\n"), HasSubstr("found no formulas"));
  EXPECT_THAT(refusal("PK\x03\x04"), HasSubstr("save the table as CSV"));
}

TEST(Table, RowsLeftOutKeepTheirLineAndReason) {
  const std::string file = "formula,tc,note\nNb,9,\"a\nb\"\n\nCuO7-x,90\nPb,<4\nSn,-1\n=1+1,5\nAl,inf\n";
  EXPECT_EQ(digest(file), "Nb1=9 5:unknown_offset 6:bad_tc 7:bad_tc 8:malformed 9:bad_tc");
  EXPECT_THAT(digest(file, {.unknown_amounts = UnknownAmounts::nominal}), HasSubstr("Cu1O7=90"));
  EXPECT_THAT(refusal(file, {.strict = true}), HasSubstr("t.csv:5: 'CuO7-x'"));
  EXPECT_THAT(left_out_csv(table_of(file)), AllOf(HasSubstr("line,formula,reason,message\n5,CuO7-x,unknown_offset,"),
                                                  HasSubstr("\n8,\"'=1+1\",malformed,")));
  EXPECT_THAT(summarize(table_of(file)),
              AllOf(HasSubstr("1 rows kept, 1 with Tc"), HasSubstr("5 left out: 3 bad_tc (first on line 6)")));
}

TEST(Table, TheModelsLimitsAreNamed) {
  const std::string file = "Mg0.5B2\nNbSnAl\nNb0.25\nMg0.5B22\n";
  const TableOptions limits{.max_elements = 2, .max_tokens = 6, .max_digits = 3};
  EXPECT_EQ(digest(file, limits), "Mg0.5B2 2:over_max_elements 3:over_max_digits 4:over_max_tokens");
  EXPECT_THAT(table_of(file, limits).left_out.at(2).message, HasSubstr("model.max_tokens is 6"));
}

TEST(Table, ZeroTcAndDuplicatesFollowTheirSettings) {
  const std::string file = "formula,tc\nMgB2,0\nNb,9\nB4Mg2,30\nMgB2,32\nMgB2,40\n";
  EXPECT_EQ(digest(file), "Mg1B2 Nb1=9 B4Mg2=30 Mg1B2=32 Mg1B2=40");
  EXPECT_THAT(summarize(table_of(file)), AllOf(HasSubstr("3 repeating"), HasSubstr("1 with a Tc of 0")));
  EXPECT_EQ(table_of(file, {.zero_tc = ZeroTc::measured}).unreported, 0);
  const std::string rest = " Nb1=9 4:duplicate 5:duplicate 6:duplicate";
  EXPECT_EQ(digest(file, {.duplicates = Duplicates::mean}), "Mg1B2=34" + rest);
  EXPECT_EQ(digest(file, {.duplicates = Duplicates::median}), "Mg1B2=32" + rest);
  EXPECT_EQ(digest(file, {.duplicates = Duplicates::max}), "Mg1B2=40" + rest);
  EXPECT_EQ(digest(file, {.zero_tc = ZeroTc::measured, .duplicates = Duplicates::median}), "Mg1B2=31" + rest);
}

TEST(Table, ASplitColumnDecidesAndMergingStaysWithinASplit) {
  const std::string file = "formula,tc,Split\nNb,9,train\nNb,8,Validation\nNb,7,ｔｅｓｔ\nNb,6,later\n";
  EXPECT_EQ(digest(file, {.duplicates = Duplicates::mean}), "Nb1=9 Nb1=8 Nb1=7 5:bad_split");
  EXPECT_EQ(table_of(file).rows.at(1).split, Split::val);
}

TEST(Table, TheFilesNotationDecidesWhatAFinalYIs) {
  EXPECT_EQ(digest("Ba2Cu3O7Y\nClOY\n"), "Ba2Cu3O7Y1 Cl1O1Y1");
  EXPECT_EQ(digest("Ba2Cu3O7Y1\nBa2Cu3OY\n"), "Ba2Cu3O7Y1 2:unknown_amount");
  EXPECT_EQ(digest("YBa2Cu3O7\nBa2Cu3OY\n"), "Y1Ba2Cu3O7 2:unknown_amount");
}

TEST(Table, OptionsComeFromTheConfig) {
  Config config = Config::parse(
      "data: {formula_column: 2, tc_column: onset, unknown_amounts: nominal, zero_tc: measured, duplicates: max, "
      "strict: true}",
      "c.yaml");
  const TableOptions options = TableOptions::read(config);
  config.finish();
  EXPECT_TRUE(options.strict);
  EXPECT_EQ(digest("a,b,onset\nNb,CuO7-x,0\nNb,CuO7,\n", options), "Cu1O7=0 3:duplicate");
}

TEST(Table, MutatedFilesAreReadInOrderOrRefused) {
  const TempFolder folder;
  const std::vector<std::string> seeds = {"title\nformula,tc,split\n\"MgB2\",39,train\nNb,9 K,val\n",
                                          "1;MgB2;39,5\n2;CuO7-x;90\n", "MgB2\nNb3Sn\n"};
  Random random({2});
  int read_count = 0;
  for (size_t i = 0; i < 600; ++i) {
    const std::string bytes = mutated(seeds[i % seeds.size()], random);
    OutputFile(folder / "t.csv", OutputFile::Mode::replace).write(bytes);
    try {
      const Table table = read_table(folder / "t.csv", {});
      ASSERT_FALSE(table.rows.empty()) << bytes;
      ASSERT_TRUE(std::ranges::is_sorted(table.rows, {}, &Row::line)) << bytes;
      ++read_count;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr("t.csv")) << bytes;
    }
  }
  EXPECT_GT(read_count, 200);
}

}  // namespace
}  // namespace keel::chem
