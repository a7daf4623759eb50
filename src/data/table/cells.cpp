#include "data/table/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/characters.hpp"

namespace keel::table {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_missing(std::string_view cell) {
  return is_among(lower_case(cell), {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-",
                                     "--", "\u2013", "\u2014"});
}

std::string without_uncertainty(std::string_view cell) {
  for (const std::string_view about : {"~", "≈", "∼", "ca."}) {
    if (cell.starts_with(about)) cell = trimmed(cell.substr(about.size()));
  }
  const auto skip = [&](size_t from, const char* set) {
    return std::min(cell.find_first_not_of(set, from), cell.size());
  };
  const size_t end = skip(std::min(cell.find_first_of("0123456789"), cell.size()), "0123456789.,");
  std::string number(cell.substr(0, end));
  if (const size_t close = skip(end + 1, "0123456789");
      cell.substr(end).starts_with('(') && close > end + 1 && cell.substr(close).starts_with(')'))
    return number.append(cell.substr(close + 1));
  for (const std::string_view sign : {"±", "+/-", "+-"}) {
    if (!cell.substr(skip(end, " ")).starts_with(sign)) continue;
    const size_t error = skip(skip(end, " ") + sign.size(), " ");
    if (const size_t after = skip(error, "0123456789.,"); after > error) return number.append(cell.substr(after));
  }
  return std::string(cell);
}

std::pair<std::string_view, std::string_view> split_unit(std::string_view cell) {
  for (size_t at = cell.find_first_of("0123456789"); at < cell.size(); ++at) {
    const std::string_view rest = cell.substr(at);
    const bool is_exponent = rest.size() > 1 && is_one_of(rest[0], "eE") && is_one_of(rest[1], "+-0123456789");
    const bool is_word = is_upper(rest[0]) || is_lower(rest[0]) ||
                         std::ranges::any_of(std::array{"°", "Å", "µ", "μ", "Ω"},
                                             [&](const char* sign) { return rest.starts_with(sign); });
    if (is_word && !is_exponent) return {trimmed(cell.substr(0, at)), rest};
  }
  return {cell, {}};
}

std::optional<double> read_number(std::string_view cell, const Unit& unit, double scale) {
  std::string text = without_uncertainty(narrowed(cell));
  if (text.starts_with('+') || text.starts_with('\'')) text.erase(0, 1);
  if (text.starts_with("\u2212")) text.replace(0, 3, "-");
  const size_t comma = text.find(',');
  std::ranges::replace(text, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(value)) return std::nullopt;
  const std::string_view suffix = trimmed(std::string_view(text).substr(end - text.data()));
  if (suffix == "m" + unit.symbol) scale = 1e-3;
  if (suffix.empty() || suffix == "m" + unit.symbol) {
    const bool may_be_grouped = comma <= 3 && text[0] != '0' && text.data() + comma + 4 == end;
    return scale != 1 && may_be_grouped ? std::nullopt : std::optional(value * scale);
  }
  if (std::ranges::count(unit.spellings, lower_case(suffix)) > 0) return value;
  return std::nullopt;
}

bool is_unit(std::string_view cell, const Unit& unit) {
  std::string word = lower_case(cell);
  std::erase_if(word, [](char c) { return is_one_of(c, "()[]/ "); });
  return word == "m" + lower_case(unit.symbol) || std::ranges::count(unit.spellings, word) > 0 ||
         std::ranges::count(unit.unsupported, word) > 0;
}

std::string bare_name(std::string_view name) { return lower_case(trimmed(name.substr(0, name.find_first_of("([")))); }

bool is_label_name(std::string_view name) {
  const std::string lower = lower_case(name);
  return is_among(name_key(name), {"index", "id", "no", "sample", "sampleid"}) || lower.ends_with("_id") ||
         lower.ends_with(" id");
}

std::string name_key(std::string_view name) {
  std::string key = lower_case(narrowed(name));
  key.resize(std::min(key.size(), key.find_first_of("([")));
  for (const std::string_view markup : {"<sub>", "</sub>", "\\mathrm", "\\text", "\\rm"}) {
    if (const size_t at = key.find(markup); at != std::string::npos) key.erase(at, markup.size());
  }
  std::erase_if(key, [](char c) { return !is_lower(c) && !is_digit(c); });
  return key;
}

}  // namespace keel::table
