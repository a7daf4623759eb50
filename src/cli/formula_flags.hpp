#pragma once

#include "cli/options.hpp"
#include "properties/commands.hpp"

// Options of the commands that read a table of formulas.
namespace keel::cli {

/// Flags that stand for config keys.
inline void add_table_flags(CLI::App& sub, Strings& overrides) {
  const char* group = "Formula tables";
  const auto add = [&](const char* flag, const char* key, const char* help) {
    add_key_flag(sub, overrides, flag, key, help)->group(group);
  };
  add("--formula-column", "data.formula_column", "The column of formulas: its name, or its number from 1");
  add("--tc-column", "data.tc_column", "The column of Tc, likewise; none reads no Tc");
  add("--unknown-amounts", "data.unknown_amounts", "leave_out rows like O7-x, or read them as nominal: O7");
  sub.add_flag_callback(
         "--strict", [&overrides] { overrides.emplace_back("data.strict=true"); },
         "Make the first row that cannot be used an error")
      ->group(group);
}

/// The argument FILE, its encoding, and those flags.
inline void add_table(CLI::App& sub, fs::path& table, Strings& overrides) {
  sub.add_option("FILE", table, "A CSV, TSV or xlsx file, or a list of formulas")->required();
  add_encoding(sub, overrides);
  add_table_flags(sub, overrides);
}

/// Returns the two options.
inline std::array<CLI::Option*, 2> add_direction(CLI::App& sub, properties::Direction& direction) {
  CLI::Option* up =
      sub.add_option("--maximize", direction.maximize, "Give the expected improvement on this target's highest value");
  CLI::Option* down = sub.add_option("--minimize", direction.minimize, "The same for its lowest value")->excludes(up);
  return {up->type_name("TARGET"), down->type_name("TARGET")};
}

}  // namespace keel::cli
