#pragma once

#include <CLI/CLI.hpp>

#include <iomanip>

#include "commands/commands.hpp"

// Validators and options that several commands have.
namespace keel::cli {

inline constexpr const char* kHidden = "";  // The group of options that --help leaves out.

inline CLI::Validator at_least(int64_t least) { return CLI::Range(least, int64_t{INT32_MAX}).description(""); }

/// CLI::Range lets NaN through.
inline CLI::Validator number_where(bool (*holds)(double), const std::string& expected) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    return CLI::detail::lexical_cast(text, value) && std::isfinite(value) && holds(value)
               ? ""
               : concat("expected ", expected, ", found ", text);
  };
  return {check, ""};
}

inline CLI::Validator not_negative() {
  return number_where([](double x) { return x >= 0; }, "0 or more");
}

/// A variable that a script forgot to set must not turn a check off.
inline CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "expected a file's name" : ""; }, ""};
}

template <typename Command>
void add_baseline(CLI::App& sub, Command& c, const char* help) {
  sub.add_option("--save-baseline", c.save_baseline, "Store the metrics in this file")->check(not_empty());
  CLI::Option* baseline = sub.add_option("--baseline", c.baseline, help)->check(not_empty());
  sub.add_option("--tolerance", c.tolerance, "The share of its stored value by which each may be worse")
      ->check(not_negative())
      ->needs(baseline)
      ->capture_default_str();
}

inline void add_overrides(CLI::App& sub, Strings& overrides) {
  sub.add_option("--set", overrides, "Override a config key; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

/// A flag that stands for `--set key=VALUE`.
inline CLI::Option* add_key_flag(CLI::App& sub, Strings& overrides, const char* flag, const char* key,
                                 const char* help) {
  const auto set = [&overrides, key](const std::string& value) {
    overrides.push_back(concat(key, "=", std::quoted(value)));
  };
  return sub.add_option_function<std::string>(flag, set, help);
}

/// The same for a list.
inline CLI::Option* add_list_flag(CLI::App& sub, Strings& overrides, const char* flag, const char* key,
                                  const char* help) {
  const auto set = [&overrides, key](const Strings& names) {
    Strings quoted;
    for (const std::string& name : names) quoted.push_back(concat(std::quoted(name)));
    overrides.push_back(concat(key, "=[", join(quoted, ","), "]"));
  };
  return sub.add_option_function<Strings>(flag, set, help)->type_name("A,B")->delimiter(',')->allow_extra_args(false);
}

inline void add_targets(CLI::App& sub, Strings& overrides) {
  add_list_flag(sub, overrides, "--targets", "data.targets", "The columns to predict or to forecast");
}

inline constexpr const char* kEncodingHelp =
    "Of files without a byte-order mark, such as windows-1252; by default utf-8";

inline void add_encoding(CLI::App& sub, Strings& overrides) {
  add_key_flag(sub, overrides, "--encoding", "data.encoding", kEncodingHelp);
}

inline void add_checkpoint(CLI::App& sub, commands::ModelChoice& model) {
  sub.add_option("--checkpoint", model.checkpoint, "best (by validation loss), last or a step")->capture_default_str();
  add_overrides(sub, model.overrides);
}

inline void add_model(CLI::App& sub, commands::ModelChoice& model) {
  sub.add_option("RUN", model.run, "A folder that keel train, tune or import wrote")->required();
  add_checkpoint(sub, model);
}

}  // namespace keel::cli
