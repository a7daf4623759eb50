#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/encoding.hpp"
#include "core/strings.hpp"
#include "data/text/byte_source.hpp"
#include "data/text/parquet.hpp"

namespace keel::text {

struct CorpusOptions {
  std::string text_field = "text";  ///< The field of each JSON line, or the Parquet column, with the document.
  std::string encoding = "utf-8";   ///< Of text without a byte-order mark, as iconv names it.
  int token_bits = 0;  ///< Of the ids in a shard without a header: 16, 32 or 64. With 0, 16 unless they look wider.
  std::vector<std::filesystem::path> exclude;  ///< Validation files or folders, which must not be trained on.
  BadCharacters bad_characters = BadCharacters::stop;
  /// Whether to leave out a file with another's text, and a start or end token that a document already has.
  bool deduplicate = true;
  /// Whether only `messages` in JSON Lines are conversations, each learned as its template renders it, whatever that
  /// loses.
  bool is_literal = false;
};

/// A stretch of one document, of at most a few hundred kilobytes: whole UTF-8 characters, none of them NUL.
struct DocumentPiece {
  std::string text;
  bool ends_document = false;
};

/// Reads the documents of one file: plain text (one document) or JSON Lines (one a line), each as it is or compressed
/// with gzip or zstd; or Parquet (one a row). It holds one block of text, one JSON line or a few rows at a time. Every
/// fault is an InputError that names the file and the line, row or byte.
class CorpusReader {
 public:
  CorpusReader(const std::filesystem::path& path, const CorpusOptions& options);

  /// Nothing once the file has ended. An empty file has no document.
  std::optional<DocumentPiece> next() { return json_lines_ || parquet_ ? next_record() : next_block(); }

  /// "FILE:LINE" or "FILE, row N" of the piece that was read last.
  [[nodiscard]] std::string place() const { return parquet_ ? parquet_->place() : concat(name_, ":", line_); }
  /// How much of the file has been read, from 0 to 1.
  [[nodiscard]] double progress() const { return parquet_ ? parquet_->progress() : source_.progress(); }
  /// About the invalid bytes read so far; empty if there were none.
  [[nodiscard]] std::string warning() const { return decoder_.warning(); }

 private:
  std::string read_text();  ///< Empty only at the end of the file.
  std::string read_line();
  std::optional<std::string> read_document();
  std::optional<DocumentPiece> next_block();
  std::optional<DocumentPiece> next_record();

  std::string name_;
  std::string field_;
  TextDecoder decoder_;
  ByteSource source_;
  std::unique_ptr<ParquetColumn> parquet_;  ///< Null for any other file.
  bool at_end_ = false;
  std::string block_;  ///< Empty at the end of the file.
  size_t used_ = 0;    ///< How much of `block_` the lines so far took.
  bool json_lines_;
  std::string document_;     ///< Of the latest JSON line or row.
  std::string_view unsent_;  ///< The end of `document_`.
  int64_t line_ = 1;
  int64_t next_line_ = 1;
};

}  // namespace keel::text
