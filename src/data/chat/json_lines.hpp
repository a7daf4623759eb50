#pragma once

#include "core/encoding.hpp"
#include "core/json.hpp"
#include "data/text/byte_source.hpp"

namespace keel::chat {

/// A line of a file, or where lines mean nothing a row, counted from 1.
struct RowNumber {
  /// "FILE:LINE" or "FILE, row N"
  [[nodiscard]] std::string in(const std::string& file) const { return concat(file, is_row ? ", row " : ":", value); }

  int64_t value = 0;
  bool is_row = false;
};

/// Reads a file of one JSON object a line, as it is or compressed with gzip or zstd, and holds one line at a time.
/// Every fault is an InputError that names the file and the line.
class JsonLines {
 public:
  /// `encoding` and `bad` are those of TextDecoder.
  explicit JsonLines(const fs::path& path, const std::optional<std::string>& encoding = std::nullopt,
                     BadCharacters bad = BadCharacters::stop);

  /// Whether the text starts with a brace. Only before the first call of next().
  [[nodiscard]] bool starts_with_object() const;
  /// If the text starts with an array of objects, reads those in place of lines. Only before the first call of next().
  bool enter_array();
  /// Or as much of it as the first block holds. Only before anything is read.
  [[nodiscard]] std::string first_line() const { return block_.substr(0, block_.find('\n')); }
  /// The next line as it is, with a line end; empty once the file has ended.
  std::string next_text() { return block_.empty() ? "" : read_line() + "\n"; }
  /// Nothing once the file has ended. Blank lines are skipped.
  std::optional<Json> next();

  /// Of the object that was read last.
  [[nodiscard]] RowNumber number() const { return {line_, is_array_}; }
  [[nodiscard]] std::string place() const { return number().in(name_); }
  /// How much of the file has been read, from 0 to 1.
  [[nodiscard]] double progress() const { return source_.progress(); }
  /// About the invalid bytes read so far; empty if there were none.
  [[nodiscard]] std::string warning() const { return decoder_.warning(); }

 private:
  void read_block();
  std::string read_line();
  /// The next character, or at the end of the file NUL, which decoded text lacks.
  char take();
  std::optional<Json> next_in_array();

  std::string name_;
  TextDecoder decoder_;
  text::ByteSource source_;
  bool at_end_ = false;
  bool is_array_ = false;
  std::string block_;  ///< Empty at the end of the file.
  size_t used_ = 0;    ///< How much of `block_` the lines so far took.
  int64_t line_ = 0;
};

/// The field `key` of an object, which must be of the type of `like`. `place` is for the InputError.
const Json& field(const Json& object, const std::string& key, const Json& like, const std::string& place);

}  // namespace keel::chat
