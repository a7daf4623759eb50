#include "core/config.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/characters.hpp"
#include "core/error.hpp"

namespace keel {
namespace {

/// Decimal or scientific notation, with an optional sign and with underscores between digits.
template <typename Number>
std::optional<Number> parse_number(std::string text) {
  if (text.starts_with('+')) text.erase(0, 1);
  if (!text.starts_with('_')) std::erase(text, '_');
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// Also 1e5, which people write for step counts.
std::optional<int64_t> parse_integer(const std::string& text) {
  if (const auto value = parse_number<int64_t>(text)) return value;
  const auto value = text.find_first_of("eE") == std::string::npos ? std::nullopt : parse_number<double>(text);
  if (!value || *value != std::floor(*value) || std::abs(*value) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*value);
}

std::string describe(const Range& range) {
  std::vector<std::string> ends;
  if (std::isfinite(range.low)) ends.push_back(concat(range.open_low ? " above " : " of at least ", range.low));
  if (std::isfinite(range.high)) ends.push_back(concat(range.open_high ? " below " : " of at most ", range.high));
  return "a number" + join(ends, " and");
}

bool contains(const Range& range, double value) {
  return (range.open_low ? value > range.low : value >= range.low) &&
         (range.open_high ? value < range.high : value <= range.high);
}

// JSON strings and lists are YAML too.
std::string as_yaml(const std::vector<std::string>& values) {
  const nlohmann::json json = values.size() == 1 ? nlohmann::json(values[0]) : nlohmann::json(values);
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string last_part(const std::string& key) { return key.substr(key.rfind('.') + 1); }

/// A key in the wrong section is a likelier slip than the closest spelling.
std::string nearest_key(const std::string& key, const std::vector<std::string>& known) {
  std::vector<std::string> same_name;
  std::ranges::copy_if(known, std::back_inserter(same_name), [&](auto& k) { return last_part(k) == last_part(key); });
  return nearest(key, same_name.empty() ? known : same_name);
}

}  // namespace

void Config::refuse(const std::string& key, const std::string& expected) const {
  const Entry& entry = entries_.at(key);
  const std::string found = entry.is_list ? "a list"
                            : entry.values.empty()
                                ? "no value"
                                : concat(entry.quoted ? "the quoted text '" : "'", entry.values[0], "'");
  throw InputError(entry.place, ": ", key, ": expected ", expected, ", found ", found);
}

const Config::Entry* Config::given(const std::string& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

bool Config::is_overridden(const std::string& key) const {
  return entries_.contains(key) && entries_.at(key).source == Entry::Source::override;
}

const Config::Entry* Config::scalar(const std::string& key, const std::string& expected) const {
  const Entry* entry = given(key);
  if (entry != nullptr && (entry->is_list || entry->values.empty())) refuse(key, expected);
  return entry;
}

void Config::record(const std::string& key, const std::string& yaml) {
  const auto found = std::ranges::find(resolved_, key, [](const auto& pair) { return pair.first; });
  if (found == resolved_.end()) {
    resolved_.emplace_back(key, yaml);
  } else {
    found->second = yaml;
  }
}

int64_t Config::integer(const std::string& key, int64_t fallback, int64_t low, int64_t high) {
  const std::string expected = concat("a whole number from ", low, " to ", high);
  std::optional<int64_t> value = fallback;
  if (const Entry* entry = scalar(key, expected)) {
    value = parse_integer(entry->values[0]);
    if (entry->quoted || !value || *value < low || *value > high) refuse(key, expected);
  }
  record(key, std::to_string(*value));
  return *value;
}

double Config::number(const std::string& key, double fallback, Range range) {
  std::optional<double> value = fallback;
  if (const Entry* entry = scalar(key, describe(range))) {
    value = parse_number<double>(entry->values[0]);
    if (entry->quoted || !value || !contains(range, *value)) refuse(key, describe(range));
  }
  std::string yaml = shortest(*value);
  // YAML 1.1 readers, such as Python's, take an exponent without a point for text.
  if (yaml.find('e') != std::string::npos && yaml.find('.') == std::string::npos) yaml.insert(yaml.find('e'), ".0");
  record(key, yaml);
  return *value;
}

bool Config::flag(const std::string& key, bool fallback) {
  bool value = fallback;
  if (const Entry* entry = scalar(key, "true or false")) {
    const std::string written = lower_case(entry->values[0]);
    value = written == "true";
    if (entry->quoted || !(value || written == "false")) refuse(key, "true or false");
  }
  record(key, value ? "true" : "false");
  return value;
}

std::string Config::text(const std::string& key, const std::string& fallback) {
  const Entry* entry = scalar(key, "a text");
  std::string value = entry != nullptr ? entry->values[0] : fallback;
  record(key, as_yaml({value}));
  return value;
}

std::vector<std::string> Config::texts(const std::string& key) {
  std::vector<std::string> values;
  if (const auto found = entries_.find(key); found != entries_.end()) {
    values = found->second.values;
    if (values.empty() && !found->second.is_list) refuse(key, "a text or a list of texts");
  }
  record(key, as_yaml(values));
  return values;
}

std::vector<std::filesystem::path> Config::paths(const std::string& key) {
  std::vector<std::filesystem::path> paths;
  std::vector<std::string> absolute;
  for (const std::string& text : texts(key)) {
    if (text.empty()) continue;
    paths.emplace_back(text);
    absolute.push_back(std::filesystem::absolute(text).lexically_normal().string());
  }
  resolve_as(key, absolute);
  return paths;
}

std::string Config::word(const std::string& key, const std::optional<std::string>& fallback,
                         const std::vector<std::string>& names) {
  const std::string expected = "one of " + join(names, ", ");
  const Entry* entry = scalar(key, expected);
  if (entry == nullptr && !fallback) {
    std::vector<std::string> keys;
    keys.reserve(entries_.size());
    for (const auto& pair : entries_) keys.push_back(pair.first);
    const std::string similar = nearest(key, keys);
    const bool is_slip = !similar.empty() && similar.size() <= key.size() + 1;
    throw InputError(is_slip ? entries_.at(similar).place : name_, ": the key '", key, "' is missing",
                     is_slip ? " (found '" + similar + "')" : "", "; give ", expected);
  }
  const std::string value = entry != nullptr ? entry->values[0] : *fallback;
  const auto name = std::ranges::find(names, lower_case(value), lower_case);
  if (name == names.end()) refuse(key, concat(expected, " (nearest: ", nearest(value, names), ")"));
  record(key, *name);
  return *name;
}

void Config::resolve_as(const std::string& key, const std::vector<std::string>& values) {
  // A number stays a number.
  const auto read = std::ranges::find(resolved_, key, [](const auto& pair) { return pair.first; });
  const bool is_number = read != resolved_.end() && parse_number<double>(read->second) && values.size() == 1;
  record(key, is_number ? values[0] : as_yaml(values));
}

void Config::check(bool holds, const std::string& key, const std::string& problem) const {
  const auto found = entries_.find(key);
  require(holds, found == entries_.end() ? name_ : found->second.place, ": ", key, ": ", problem);
}

void Config::finish() const {
  std::vector<std::string> known;
  known.reserve(resolved_.size());
  for (const auto& pair : resolved_) known.push_back(pair.first);
  for (const auto& [key, entry] : entries_) {
    if (entry.source == Entry::Source::fallback || std::ranges::find(known, key) != known.end()) continue;
    const std::string prefix = key + ".";
    const auto inner = std::ranges::find_if(known, [&](const auto& k) { return k.starts_with(prefix); });
    if (inner == known.end()) {
      throw InputError(entry.place, ": unknown key '", key, "'; the nearest valid key is '", nearest_key(key, known),
                       "'");
    }
    // A section whose keys are all commented out is fine.
    if (!entry.values.empty()) refuse(key, concat("a section with keys such as '", *inner, "'"));
  }
}

}  // namespace keel
