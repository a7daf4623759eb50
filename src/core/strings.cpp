#include "core/strings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "core/characters.hpp"

namespace keel {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string out;
  for (size_t i = 0; i < parts.size(); ++i) out.append(i == 0 ? "" : separator).append(parts[i]);
  return out;
}

std::string indented(const std::string& text, size_t spaces) {
  std::istringstream lines(text);
  std::string out;
  for (std::string line; std::getline(lines, line);)
    out.append(line.empty() ? 0 : spaces, ' ').append(line).append("\n");
  return out;
}

std::string fixed(double value, int decimals) { return concat(std::fixed, std::setprecision(decimals), value); }

std::string shortest(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

std::string with_commas(int64_t value) {
  std::string text = std::to_string(value);
  const size_t sign = value < 0 ? 1 : 0;
  for (size_t end = text.size(); end > 3 + sign; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string bytes_text(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / 0x1p20;
  if (mebibytes < 1) return fixed(mebibytes * 1024, 1) + " KiB";
  return mebibytes < 1024 ? fixed(mebibytes, 1) + " MiB" : fixed(mebibytes / 1024, 2) + " GiB";
}

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return concat(whole, "s");
  if (whole < 3600) return concat(whole / 60, "m", std::setfill('0'), std::setw(2), whole % 60, "s");
  return concat(whole / 3600, "h", std::setfill('0'), std::setw(2), whole / 60 % 60, "m");
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = lower_case(word);
  const auto best =
      std::ranges::min_element(candidates, {}, [&](const auto& c) { return edit_distance(lower, lower_case(c)); });
  return best == candidates.end() ? "" : *best;
}

}  // namespace keel
