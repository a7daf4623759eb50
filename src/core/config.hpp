#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace keel {

/// The values that a number may take; `open_low` and `open_high` leave out that end.
struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool open_low = false;
  bool open_high = false;
};

inline constexpr Range kPositive{.low = 0, .open_low = true};
inline constexpr Range kNonNegative{.low = 0};
inline constexpr Range kUnitInterval{.low = 0, .high = 1};
inline constexpr Range kBelowOne{.low = 0, .high = 1, .open_high = true};

/// A strictly read YAML file with dotted keys, such as `train.lr`. Each module asks for its own keys, giving type,
/// default and range; `finish()` then refuses every key that nobody asked for. All faults are InputErrors that
/// name the file and line.
class Config {
 public:
  /// `overrides` are `key=value` texts, as `--set` takes them.
  static Config load(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});
  static Config parse(const std::string& yaml, const std::string& name, const std::vector<std::string>& overrides = {});

  /// More `overrides`.
  void set(const std::vector<std::string>& overrides);
  /// Takes `settings`, which are `key=value` texts from `origin`, for keys that are not given. Nobody need ask for
  /// them.
  void fall_back_on(const std::vector<std::string>& settings, const std::string& origin);
  void forget(const std::string& key) { entries_.erase(key); }

  int64_t integer(const std::string& key, int64_t fallback, int64_t low,
                  int64_t high = std::numeric_limits<int32_t>::max());
  double number(const std::string& key, double fallback, Range range);
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::string& fallback);
  /// One text or a list of them; none by default.
  std::vector<std::string> texts(const std::string& key);
  /// None, one or several paths, relative to the working folder. `resolved()` records them as absolute.
  std::vector<std::filesystem::path> paths(const std::string& key);
  /// One of `names`, in any case. Without a fallback the key is required.
  std::string word(const std::string& key, const std::optional<std::string>& fallback,
                   const std::vector<std::string>& names);

  template <typename Enum>
  Enum choice(const std::string& key, Enum fallback, const std::vector<std::pair<std::string, Enum>>& options) {
    std::vector<std::string> names;
    std::string fallback_name;
    for (const auto& [name, value] : options) {
      names.push_back(name);
      if (value == fallback) fallback_name = name;
    }
    return std::map<std::string, Enum>(options.begin(), options.end()).at(word(key, fallback_name, names));
  }

  /// Changes what `resolved()` records for a key that was read, such as a path made absolute.
  void resolve_as(const std::string& key, const std::vector<std::string>& values);

  /// Throws, at the place where `key` was given, unless `holds`. For rules that join several keys.
  void check(bool holds, const std::string& key, const std::string& problem) const;

  void finish() const;

  /// Every key that was read, defaults included, with its value as YAML.
  [[nodiscard]] const std::vector<std::pair<std::string, std::string>>& resolved() const { return resolved_; }
  [[nodiscard]] std::string resolved_yaml() const;

  struct Entry {
    enum class Source { file, override, fallback };
    std::vector<std::string> values;  ///< One for a scalar; none for a key without a value.
    bool is_list = false;
    bool quoted = false;
    std::string place;  ///< "file:line" or "--set key=value".
    Source source = Source::file;
  };
  /// Null if the key has its default.
  [[nodiscard]] const Entry* given(const std::string& key) const;
  [[nodiscard]] bool is_overridden(const std::string& key) const;

 private:
  /// The entry of a key that must hold one value, or null if the key is absent.
  [[nodiscard]] const Entry* scalar(const std::string& key, const std::string& expected) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& expected) const;
  void record(const std::string& key, const std::string& yaml);

  std::string name_;
  std::map<std::string, Entry> entries_;
  std::vector<std::pair<std::string, std::string>> resolved_;
};

}  // namespace keel
