#include <set>

#include "chem/hold_out.hpp"
#include "chem/stored_table.hpp"
#include "chem/support.hpp"

namespace keel::chem {
namespace {

using namespace keel::testing;

Table properties_of(std::string_view bytes, const Strings& settings = {}) {
  const TempFolder folder;
  Config config = Config::parse("data: {strict: false}", "c.yaml", settings);
  return read_table(folder.write("t.csv", bytes), TableOptions::read_properties(config));
}

/// Each kept row as "formula=values@conditions", then each other as "line:reason".
std::string property_digest(std::string_view bytes, const Strings& settings = {}) {
  const Table table = properties_of(bytes, settings);
  Strings parts;
  for (const Row& row : table.rows) {
    std::string& part = parts.emplace_back(to_string(row.formula));
    for (const double value : row.values) part += concat('=', value);
    for (const double value : row.conditions) part += concat('@', value);
  }
  for (const LeftOut& row : table.left_out) parts.push_back(concat(row.line, ':', row.reason));
  return join(parts, " ");
}

std::string property_refusal(std::string_view bytes, const Strings& settings = {}) {
  return error_of([&] { properties_of(bytes, settings); });
}

TEST(PropertyTable, OrdinaryFilesReadLikeTheCleanOne) {
  for (const char* file : {
           "formula,dH\nNaCl,-411.2\nCS2,1200\n",
           "Enthalpies\r\n\r\nid;Compound;dH (kJ/mol)\r\n1;NaCl;\u2212411,2\r\n2;CS2;1.200\r\n",
           ",formula,dH,source\n0,NaCl,-411.2 ± 0.1 kJ/mol,NIST\n1,CS2,\"1,200 kJ/mol\",\n",
           "formula,year,target,fold\nNaCl,1990,-4.112e2,0\nCS2,1991,~1200,1\n",
           "NaCl,-411.2\nCS2,1200\n",
           "Na,Cl,C,S,dH\n1,1,0,0,-411.2\n,,1,2,1200\n",
           "Na,Cl,C,S,dH\n1,1,NaN,NaN,-411.2\nNaN,NaN,1,2,1200\n",
           "Na（mol）,Cl（mol）,C（mol）,S（mol）,dH\n1,1,0,0,-411.2\n0,0,1,2,1200\n",
           "sample\tna\tcl\tc\ts\tdH\nA1\t1\t1\t-\t-\t-411.2\nA2\t0\t0\t1\t2\t1200\n",
       })
    EXPECT_EQ(property_digest(file), "Na1Cl1=-411.2 C1S2=1200") << file;
}

TEST(PropertyTable, TargetsHaveGapsKindsAndUnits) {
  const std::string file =
      "formula,gap (eV),metal,dH,P\nSi,1.1,no,,0\nCu,0,YES,-1,2\nGe,,0,3,1\nC,5 meV,no,1,0\nB,1,maybe,1,0\nS,2,no,1,\n";
  const Strings settings{"data.targets=[gap (eV), metal, dH]", "data.conditions=P"};
  EXPECT_EQ(property_digest(file, settings),
            "Si1=1.1=0=nan@0 Cu1=0=1=-1@2 Ge1=nan=0=3@1 S1=2=0=1@nan 5:bad_value 6:bad_value");
  const std::vector<Target> targets = properties_of(file, settings).targets;
  EXPECT_EQ(std::tuple(targets[0].unit, targets[0].is_yes_no, targets[0].low), std::tuple("eV", false, 0));
  EXPECT_TRUE(targets[1].is_yes_no);
  EXPECT_EQ(targets[2].low, -INFINITY);
}

TEST(PropertyTable, WhatCouldBeMisreadIsRefusedOrMentioned) {
  EXPECT_THAT(property_refusal("formula,a,b\nSi,1,2\n"), AllOf(HasSubstr("data.targets"), HasSubstr("'b'")));
  EXPECT_THAT(property_refusal("formula,sample_id\nSi,1\n"), HasSubstr("found no column"));
  EXPECT_THAT(property_refusal("formula,a\nSi,\"1,200\"\n"), HasSubstr("data.decimal"));
  EXPECT_THAT(property_refusal("formula,a,unit\nSi,1,eV\nGe,600,meV\n"), HasSubstr("several units"));
  EXPECT_THAT(property_refusal("formula,a\nSi,1\n", {"data.targets=a", "data.conditions=a"}), HasSubstr("twice"));
  ::testing::internal::CaptureStderr();
  properties_of("formula,tc,Pressure (GPa),year\nH3S,203,155,2015\n", {"data.targets=tc"});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("column 3 'Pressure (GPa)' may be a condition"));
}

TEST(PropertyTable, WeightsBecomeAtomsAndTheBalanceIsFilledIn) {
  for (const auto& [file, settings] :
       std::vector<std::pair<std::string, Strings>>{{"Ti (wt%),Al (wt%),V (wt%),strength\n90,6,4,950\n", {}},
                                                    {"Ti,Al,V,strength\nbal.,6,4,950\n", {"data.amounts=weight"}},
                                                    {"Al wt.%,V wt.%,strength\n6,4,950\n", {"data.balance=Ti"}}})
    EXPECT_EQ(property_digest(file, settings), "Ti86.2044Al10.1955V3.6001=950") << file;
  EXPECT_THAT(property_refusal("Al wt%,V wt%,strength\n6,4,950\n"), HasSubstr("data.balance"));
  EXPECT_THAT(property_refusal("Al wt%,V at%,strength\n60,40,950\n"), HasSubstr("both weights and atoms"));
  EXPECT_EQ(property_digest("matter,P,B,gap\nGaAs,1,2,1.4\n", {"data.targets=gap"}), "Ga1As1=1.4");
}

TEST(PropertyTable, AmountsWithoutAUnitAreAskedAbout) {
  const std::string steel = "Fe,C,Cr,strength\n98.7,1.0,0.3,950\n";
  for (const std::string& file : Strings{steel, "Fe,Ni,a\n50,50,1\n", "Al,V,a\n6,4,1\n", "Fe,Ni,a\nbal,8,1\n"})
    EXPECT_THAT(property_refusal(file), AllOf(HasSubstr("t.csv:1"), HasSubstr("by weight or by atoms"))) << file;
  EXPECT_THAT(property_digest(steel, {"data.amounts=weight"}), HasSubstr("C4.4"));
  for (const char* setting : {"data.amounts=atomic", "data.amounts=auto"})
    EXPECT_EQ(property_digest(steel, {setting}), "Fe98.7C1Cr0.3=950");
}

TEST(PropertyTable, APointThatMayGroupThousandsIsAskedAbout) {
  EXPECT_THAT(property_refusal("formula;a\nSi;921\nGe;1.026\n"),
              AllOf(HasSubstr("t.csv:3"), HasSubstr("data.decimal")));
  EXPECT_EQ(property_digest("formula,a\nSi,1.107\nCu,0\nC,5\n"), "Si1=1.107 Cu1=0 C1=5");
}

/// Of a table with these values, from line 2 on.
std::vector<int64_t> outlier_lines(const std::vector<double>& values, const TableOptions& options = {}) {
  Table table;
  for (const double value : values) table.rows.push_back({.values = {value}, .line = std::ssize(table.rows) + 2});
  std::vector<int64_t> lines;
  for (const LeftOut& row : leave_out_outliers(table, options)) lines.push_back(row.line);
  return lines;
}

TEST(Outliers, AreFoundAtEitherEndAndInAnyUnit) {
  Random random{1};
  for (const double unit : {1e-20, 1.0, 1e15}) {
    std::vector<double> gaps(575);
    for (double& gap : gaps) gap = unit * std::max(2 * random.normal(), 0.0F);
    EXPECT_THAT(outlier_lines(gaps), ::testing::IsEmpty());
    gaps[7] = 1e9 * unit;
    EXPECT_THAT(outlier_lines(gaps), ::testing::ElementsAre(9));
    EXPECT_THAT(outlier_lines(gaps, {.keep_outliers = true}), ::testing::IsEmpty());
    gaps[20] = gaps[30] = -9999 * unit;
    EXPECT_THAT(outlier_lines(gaps), ::testing::ElementsAre(9, 22, 32));
  }
}

TEST(Outliers, HeavyTailsHaveNone) {
  Random random{1};
  const auto positive = [&] { return 1.0 - random.uniform(); };
  const std::vector<std::function<double()>> kinds{
      [&] { return std::exp(4.0 * random.normal()); }, [&] { return 1 / positive(); },
      [&] { return std::pow(10.0, 25 * positive() - 18); },
      [&] { return random.below(100) == 0 ? 1e7 : std::pow(10.0, -12 * positive() - 3); },  // A few metals.
      [&] { return random.below(10) == 0 ? 1e6 * positive() : positive(); }};
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    for (int table = 0; table < 20; ++table) {
      std::vector<double> values(575);
      std::ranges::generate(values, kinds[kind]);
      EXPECT_THAT(outlier_lines(values), ::testing::IsEmpty()) << kind;
    }
  }
}

TEST(Outliers, LeaveTheirRowAndTheFingerprintAsTheyAre) {
  std::string file = "formula,a,b\nSi,1e9,3\n";
  for (int i = 1; i < 30; ++i) file += concat("Fe", i, "Al,", i, ",", i, "\n");
  Table table = properties_of(file, {"data.targets=[a,b]"});
  const std::string fingerprint = table_fingerprint(table);
  ASSERT_EQ(leave_out_outliers(table, {}).size(), 1);
  EXPECT_THAT(describe(table, table.left_out.at(0)), AllOf(HasSubstr("t.csv:2"), HasSubstr("from 1 to 29")));
  EXPECT_THAT(table.rows[0].values, ::testing::ElementsAre(::testing::IsNan(), 3));
  const TempFolder folder;
  write_stored_table(folder / "table.json", table);
  EXPECT_EQ(table_fingerprint(read_stored_table(folder / "table.json")), fingerprint);
}

TEST(PropertyTable, DuplicatesMergeOnlyUnderEqualConditions) {
  EXPECT_EQ(property_digest("formula,a,P\nSi,1,0\nSi,5,1\nSi2,3,0\n", {"data.conditions=P", "data.duplicates=mean"}),
            "Si1=2@0 Si1=5@1 4:duplicate");
}

/// 100 rows of `sets` element sets.
Table alloys(int sets) {
  std::string file = "formula,a\n";
  for (int i = 0; i < 100; ++i) file += concat("Fe", i + 1, element_symbol(30 + i % sets), "7,", i, "\n");
  return properties_of(file);
}

TEST(HoldOut, EachRowIsTestedOnceAndNoElementSetIsInTwoParts) {
  Table table = alloys(50);
  std::vector<int> tested(100);
  for (const std::string& fold : assign_folds(table, 5)) {
    table = alloys(50);
    hold_out_fold(table, {.test_fold = fold});
    std::map<std::string, std::set<Split>> parts;
    for (size_t i = 0; i < 100; ++i) {
      parts[element_set(table.rows[i].formula)].insert(table.rows[i].split);
      tested[i] += table.rows[i].split == Split::test ? 1 : 0;
    }
    for (const auto& [set, own] : parts) EXPECT_EQ(own.size(), 1) << set;
    EXPECT_EQ(std::ranges::count(table.rows, Split::test, &Row::split), 20);
    EXPECT_EQ(std::ranges::count(table.rows, Split::val, &Row::split), 20);
  }
  EXPECT_THAT(tested, ::testing::Each(1));
}

TEST(HoldOut, IntervalsAreCalibratedOnFoldsThatCutElementSetsOnlyIfTheTestFoldsDo) {
  Table table = alloys(50);
  const auto cut_sets = [&] {
    const std::vector<int64_t> folds = calibration_folds(table.rows, 10);
    int count = 0;
    for (size_t i = 0; i < 50; ++i) count += folds[i] != folds[i + 50] ? 1 : 0;
    return count;
  };
  EXPECT_EQ(cut_sets(), 0);
  assign_folds(table, 5);
  EXPECT_EQ(cut_sets(), 0);
  table.rows[0].fold = "other";
  EXPECT_GT(cut_sets(), 30);
}

TEST(HoldOut, ATableOfOneElementSetIsSplitByComposition) {
  Table table = alloys(1);
  hold_out_shares(table, {.test_share = 0.1});
  EXPECT_EQ(std::ranges::count(table.rows, Split::test, &Row::split), 10);
  EXPECT_EQ(std::ranges::count(table.rows, Split::val, &Row::split), 20);
  EXPECT_EQ(assign_folds(table, 5).size(), 5);
}

TEST(HoldOut, AFoldColumnDecides) {
  Table table = properties_of("formula,a,Fold\nSi,1,10\nGe,2,9.0\nC,3,10\nB,4,\n", {"data.test_fold=10"});
  EXPECT_EQ(table.left_out.at(0).reason, "bad_split");
  EXPECT_THAT(assign_folds(table, 5), ::testing::ElementsAre("9", "10"));
  hold_out_fold(table, {.test_fold = "10"});
  EXPECT_EQ(std::pair(table.rows[0].split, table.rows[1].split), std::pair(Split::test, Split::train));
  EXPECT_THAT(error_of([&] { hold_out_fold(table, {.test_fold = "3"}); }), HasSubstr("has the folds 9, 10"));
}

TEST(StoredTable, KeepsTargetsAndConditions) {
  const TempFolder folder;
  const Table table =
      properties_of("formula,a (eV),b,P\nSi,-1.5,,3\nGe,,yes,4\n", {"data.targets=[2,3]", "data.conditions=P"});
  write_stored_table(folder / "table.json", table);
  const Table back = read_stored_table(folder / "table.json");
  EXPECT_EQ(table_fingerprint(back), table_fingerprint(table));
  EXPECT_EQ(std::tuple(back.targets[0].name, back.targets[0].low, back.targets[1].is_yes_no, back.conditions.at(0)),
            std::tuple("a (eV)", -INFINITY, true, "P"));
}

TEST(StoredTable, ReadsBackWholeAndRefusesDamage) {
  const TempFolder folder;
  const Table table =
      read_table(folder.write("t.csv", "formula,tc,split\nMgB₂,39.25,val\n\nNb1/3Ti2/3,,test\nYOY2,1,train\n"), {});
  ASSERT_EQ(table.rows.size(), 3);
  write_stored_table(folder / "table.json", table);
  const Table back = read_stored_table(folder / "table.json");
  EXPECT_EQ(table_fingerprint(back), table_fingerprint(table));
  EXPECT_EQ(back.rows.at(1).formula, table.rows[1].formula);
  EXPECT_EQ(back.rows.at(1).line, 4);

  for (const char* rows :
       {"3", "[[]]", R"([[2,"Xx1",1,"val"]])", R"([[2,"Nb1","1","val"]])", R"([[2,"Nb1",1,"later"]])",
        R"([[2,"Nb1",1,"val",[-1]]])", R"([[2,"Nb1Ti1",1,"val",[1]]])"}) {
    const fs::path file = folder.write("bad.json", concat(R"({"format":"keel-table","version":1,"rows":)", rows, "}"));
    EXPECT_THAT(error_of([&] { std::ignore = read_stored_table(file); }), HasSubstr("is damaged")) << rows;
  }
}

}  // namespace
}  // namespace keel::chem
