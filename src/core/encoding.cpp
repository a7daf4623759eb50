#include "core/encoding.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"

namespace keel {
namespace {

using namespace std::string_view_literals;

/// UTF-32LE's mark starts with UTF-16LE's, so the last match counts.
constexpr auto kByteOrderMarks = std::to_array<std::pair<std::string_view, const char*>>({
    {"\xef\xbb\xbf", "utf-8"},
    {"\xff\xfe", "utf-16le"},
    {"\xfe\xff", "utf-16be"},
    {"\xff\xfe\0\0"sv, "utf-32le"},
    {"\0\0\xfe\xff"sv, "utf-32be"},
});

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

/// What is often given in place of a text file.
constexpr auto kNotText = std::to_array<Signature>({
    {0, "PAR1\x15", "a Parquet file; export it as JSON Lines or CSV"},
    {0, "ARROW1\0"sv, "an Arrow file; export it as JSON Lines or CSV"},
    {0, "\xff\xff\xff\xff", "binary, probably an Arrow stream; export it as JSON Lines or CSV"},
    {0, "PK\x03\x04",
     "a workbook, a document or a zip archive; save the table as CSV or the text as such, or unpack it"},
    {0, "\xd0\xcf\x11\xe0", "a workbook or a document; save the table as CSV or the text as such"},
    {257, "ustar\0"sv, "a tar archive; unpack it"},
    {257, "ustar  \0"sv, "a tar archive; unpack it"},
    {0, "\xfd\x37zXZ", "compressed with xz; unpack it"},
    {4, "1AY&SY", "compressed with bzip2; unpack it"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it"},
    {0, "%PDF-", "a PDF document; save it as plain text"},
    {0, "version https://git-lfs.", "a Git LFS pointer; fetch the data with `git lfs pull`"},
});

struct Converted {
  std::span<const char32_t> code_points;
  int error;  ///< iconv's errno, or 0.
};

/// Shortens `input` by what fits into `buffer`. An empty input flushes the converter and resets it.
Converted convert(iconv_t converter, std::string_view& input, std::span<char32_t> buffer) {
  char* from = const_cast<char*>(input.data());
  char* to = reinterpret_cast<char*>(buffer.data());
  size_t unread = input.size();
  size_t room = buffer.size_bytes();
  const bool failed = iconv(converter, input.empty() ? nullptr : &from, &unread, &to, &room) == SIZE_MAX;
  input.remove_prefix(input.size() - unread);
  return {buffer.first(buffer.size() - room / sizeof(char32_t)), failed ? errno : 0};
}

}  // namespace

Utf8Character first_character(std::string_view bytes) {
  int32_t code_point = -1;
  const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &code_point);
  return length > 0 ? Utf8Character{code_point, static_cast<size_t>(length)} : Utf8Character{-1, 1};
}

void append_utf8(std::string& out, char32_t code_point) {
  std::array<char, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<int32_t>(code_point), reinterpret_cast<uint8_t*>(bytes.data()));
  out.append(bytes.data(), length);
}

size_t valid_utf8_prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const auto byte = static_cast<uint8_t>(bytes[at]);
    const Utf8Character character = byte < 0x80 ? Utf8Character{byte, 1} : first_character(bytes.substr(at));
    if (character.code_point < 0) break;
    at += character.length;
  }
  return at;
}

TextDecoder::TextDecoder(std::string name, const std::optional<std::string>& encoding, BadCharacters bad)
    : name_(std::move(name)), is_configurable_(encoding.has_value()), bad_(bad) {
  open(encoding.value_or("utf-8"));
}

void TextDecoder::open(const std::string& encoding) {
  iconv_t converter = iconv_open("WCHAR_T", encoding.c_str());
  const bool is_known = reinterpret_cast<intptr_t>(converter) != -1;
  if (is_known) converter_.reset(converter);
  // To iconv, no name means the locale's encoding, and "//IGNORE" drops invalid bytes without a word.
  require(is_known && !encoding.empty() && encoding.find('/') == std::string::npos, "cannot read ", name_,
          ": data.encoding (--encoding) is '", encoding,
          "', which is unknown; use a name that `iconv -l` lists, such as utf-8, windows-1252 or utf-16le");
  encoding_ = encoding;
  // Four zero bytes are as many characters as they are code units.
  std::string_view zeros = "\0\0\0\0"sv;
  std::array<char32_t, 4> buffer{};
  const size_t units = convert(converter, zeros, buffer).code_points.size();
  unit_bytes_ = units == 0 ? 1 : 4 / units;
  iconv(converter, nullptr, nullptr, nullptr, nullptr);
}

void TextDecoder::inspect_start(std::string_view bytes) {
  for (const auto& [offset, signature, description] : kNotText)
    require(bytes.size() < offset || !bytes.substr(offset).starts_with(signature), name_, " is ", description);
  for (const auto& [mark, encoding] : kByteOrderMarks) {
    if (bytes.starts_with(mark)) open(encoding);
  }
}

std::string TextDecoder::decode(std::string_view bytes, bool is_last) {
  if (!std::exchange(inspected_, true)) inspect_start(bytes);
  const std::string input = std::exchange(unfinished_, {}).append(bytes);
  std::string text;
  text.reserve(input.size() + 1);
  std::array<char32_t, 4096> buffer{};
  for (std::string_view unread = input; !unread.empty() || is_last;) {
    const bool flushing = unread.empty();
    const auto [code_points, error] = convert(converter_.get(), unread, buffer);
    for (auto next = code_points.begin(); next != code_points.end();) {
      // Runs of plain ASCII are most of most files, and need no care.
      const auto run_end = std::find_if(next, code_points.end(), [](char32_t c) { return c <= '\r' || c >= 0x80; });
      if (run_end == next) {
        append(text, *next++);
        continue;
      }
      text.resize(text.size() + (run_end - next));
      std::transform(next, run_end, text.end() - (run_end - next), [](char32_t c) { return static_cast<char>(c); });
      previous_ = run_end[-1];
      next = run_end;
    }
    if (flushing) break;
    if (error == EINVAL && !is_last) {
      unfinished_ = unread;
      break;
    }
    if (error == 0 || error == E2BIG) continue;
    const size_t skipped = std::min(unit_bytes_, unread.size());
    append_invalid(text, skipped);
    unread.remove_prefix(skipped);
  }
  return text;
}

void TextDecoder::append(std::string& text, char32_t code_point) {
  if (code_point == '\r' || code_point == '\n') {
    if (code_point == '\r' || previous_ != '\r') {
      text += '\n';
      ++line_;
    }
  } else if (code_point == 0) {
    throw InputError(name_, ":", line_, ": found a NUL, so this is not a text file in ", encoding_,
                     "; if it is UTF-16 without a byte-order mark, ",
                     is_configurable_ ? "set data.encoding (--encoding) to utf-16le or utf-16be" : "save it as UTF-8");
  } else if (code_point == 0xfeff && previous_ == 0) {
    return;
  } else if (code_point > 0x10ffff || !utf8proc_codepoint_valid(static_cast<int32_t>(code_point))) {
    append_invalid(text, 4);  // glibc's decoders let such values pass.
  } else {
    append_utf8(text, code_point);
  }
  previous_ = code_point;
}

void TextDecoder::append_invalid(std::string& text, size_t bytes) {
  require(
      bad_ == BadCharacters::replace, name_, ":", line_, ": a byte is not valid ", encoding_, "; ", remedy(),
      is_configurable_ ? ". If it has a few damaged bytes, set data.bad_characters (--bad-characters) to replace" : "");
  if (invalid_bytes_ == 0) first_invalid_line_ = line_;
  invalid_bytes_ += static_cast<int64_t>(bytes);
  append_utf8(text, previous_ = kReplacementCharacter);
}

const char* TextDecoder::remedy() const {
  return is_configurable_
             ? "if the file has another encoding, such as windows-1252, name it in data.encoding (--encoding)"
             : "save the file as UTF-8";
}

std::string TextDecoder::warning() const {
  if (invalid_bytes_ == 0) return "";
  return concat(name_, ": ", with_commas(invalid_bytes_), invalid_bytes_ == 1 ? " byte is" : " bytes are",
                " not valid ", encoding_, " and became U+FFFD, the first on line ", first_invalid_line_, "; ",
                remedy());
}

DecodedText decode_text(std::string_view bytes, const std::string& name, const std::optional<std::string>& encoding) {
  TextDecoder decoder(name, encoding, BadCharacters::replace);
  std::string text = decoder.decode(bytes, true);
  if (!text.empty() && text.back() != '\n') text += '\n';
  if (decoder.invalid_bytes() > 0) log::warning(decoder.warning());
  return {std::move(text), decoder.invalid_bytes()};
}

}  // namespace keel
