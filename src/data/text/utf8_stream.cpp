#include "data/text/utf8_stream.hpp"

#include <algorithm>
#include <utility>

#include "core/encoding.hpp"

namespace keel::text {
namespace {

/// Whether more bytes could make one character of `start`.
bool can_be_completed(std::string_view start) {
  return std::ranges::any_of(std::string_view("\x80\xbf"), [&](char filler) {
    return first_character(std::string(start).append(3, filler)).length > start.size();
  });
}

}  // namespace

std::string Utf8Stream::push(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (unfinished_.empty() && static_cast<unsigned char>(byte) < 0x80) {  // A GPU waits for this in generation.
      text += byte;
      continue;
    }
    const std::string longer = unfinished_ + byte;
    if (first_character(longer).code_point < 0 && !can_be_completed(longer)) text += finish();
    unfinished_ += byte;
    if (first_character(unfinished_).code_point >= 0) {
      text += std::exchange(unfinished_, {});
    } else if (!can_be_completed(unfinished_)) {
      text += finish();
    }
  }
  return text;
}

std::string Utf8Stream::finish() { return std::exchange(unfinished_, {}).empty() ? "" : "\ufffd"; }

}  // namespace keel::text
