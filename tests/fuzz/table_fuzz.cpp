#include <algorithm>
#include <cmath>

#include "chem/descriptors.hpp"
#include "chem/hold_out.hpp"
#include "harness.hpp"

void keel::fuzz::read(std::string_view input) {
  const unsigned bits = take_options(input);
  const bool limited = (bits & 32) != 0;
  const chem::TableOptions options{
      .unknown_amounts = (bits & 4) != 0 ? chem::UnknownAmounts::nominal : chem::UnknownAmounts::leave_out,
      .zero_tc = (bits & 8) != 0 ? chem::ZeroTc::measured : chem::ZeroTc::missing,
      .duplicates = static_cast<chem::Duplicates>(bits & 3),
      .strict = (bits & 16) != 0,
      .max_elements = limited ? 4 : 0,
      .max_tokens = limited ? 16 : 0,
      .max_digits = limited ? 4 : 0,
      .finds_tc = (bits & 64) == 0,
      .balance = (bits & 128) != 0 ? "Fe" : "",
  };
  chem::Table table = chem::read_table(as_file("table.csv", input), options);
  expect(!table.rows.empty(), "a table without a usable row is refused");
  expect(std::ranges::is_sorted(table.rows, {}, &chem::Row::line), "rows are in order of line");
  expect(std::ranges::is_sorted(table.left_out, {}, &chem::LeftOut::line), "rows left out are in order of line");
  for (const chem::Row& row : table.rows) expect(!row.value() || std::isfinite(*row.value()), "a value is finite");
  expect(!chem::summarize(table).empty() && !chem::left_out_csv(table).empty(), "the table can be described");
  for (const chem::Row& row : table.rows) {
    std::array<float, chem::kDescriptorCount> descriptors{};
    chem::write_descriptors(row.formula, descriptors);
    expect(std::ranges::all_of(descriptors, [](float x) { return std::isfinite(x); }), "descriptors are finite");
    expect(chem::parse_formula(chem::to_string(row.formula), {.is_stored = true}).formula.has_value(),
           "a stored row can be read again");
  }
  chem::hold_out_shares(table, {});
}
