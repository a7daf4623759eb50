#include <iomanip>

#include "cli/commands.hpp"

namespace keel::cli {

void add_table_options(CLI::App& sub, tools::Words& overrides) {
  const char* group = "Formula tables";
  const auto add_setting = [&](const char* flag, const char* key, const char* help) {
    const auto set = [&overrides, key](const std::string& value) {
      overrides.push_back(concat(key, "=", std::quoted(value)));
    };
    sub.add_option_function<std::string>(flag, set, help)->group(group);
  };
  add_setting("--formula-column", "data.formula_column", "The column of formulas: its name, or its number from 1");
  add_setting("--tc-column", "data.tc_column", "The column of Tc, likewise; none reads no Tc");
  add_setting("--unknown-amounts", "data.unknown_amounts", "leave_out rows like O7-x, or read them as nominal: O7");
  sub.add_flag_callback(
         "--strict", [&overrides] { overrides.emplace_back("data.strict=true"); },
         "Make the first row that cannot be used an error")
      ->group(group);
}

void add_table(CLI::App& sub, fs::path& table, tools::Words& overrides) {
  sub.add_option("FILE", table, "A CSV or TSV file, or a list of formulas")->required();
  add_table_options(sub, overrides);
}

void featurize_options(CLI::App& sub, tools::FeaturizeCommand& c) {
  add_table(sub, c.table, c.overrides);
  // Scripts pass it to every command. This one needs no device.
  sub.add_option("--device")->group(kHidden);
}

}  // namespace keel::cli
