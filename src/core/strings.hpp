#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

using Strings = std::vector<std::string>;

inline Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The parts, written one after the other as a stream would.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Each line of `text` after that many spaces, and ended by a newline.
std::string indented(const std::string& text, size_t spaces);

/// `value` with that many digits after the point.
std::string fixed(double value, int decimals);

/// The shortest text that reads back as exactly `value`.
std::string shortest(double value);

/// 1234567 as "1,234,567".
std::string with_commas(int64_t value);

/// A size in memory, as "12.0 MiB" or "1.50 GiB".
std::string bytes_text(int64_t bytes);

/// Seconds as "42s", "3m05s" or "2h10m".
std::string duration_text(double seconds);

/// The candidate that the fewest single-character edits turn `word` into, case aside; empty if there is no candidate.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace keel
