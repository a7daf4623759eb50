#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace keel::text {

/// One column of a Parquet file, read a few rows at a time. Every fault is an InputError that names the file, and the
/// row if there is one.
class ParquetColumn {
 public:
  enum class Form {
    text,  ///< The column holds strings, and each row gives its own. A null is an error.
    none,  ///< No column is read; only names() may be called.
    json,  ///< Each row is written as JSON: structs, lists, strings, numbers, booleans and nulls.
  };

  virtual ~ParquetColumn() = default;

  /// The next row's value, in valid UTF-8; nothing after the last.
  virtual std::optional<std::string> next() = 0;
  /// "FILE, row N" of the row that was read last. The first is row 1.
  [[nodiscard]] virtual std::string place() const = 0;
  /// The names of all the file's columns.
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  /// The share of the rows that have been read.
  [[nodiscard]] virtual double progress() const = 0;
};

/// Whether the file starts like Parquet, or is named *.parquet and is no Git LFS pointer.
bool is_parquet(const std::filesystem::path& path);

/// Loads Apache Arrow at the first call. Throws InputError if this keel lacks it.
std::unique_ptr<ParquetColumn> open_parquet(const std::filesystem::path& path, const std::string& column,
                                            ParquetColumn::Form form);

}  // namespace keel::text

/// The one entry of libkeel_parquet.so, which is all of keel that links Arrow.
extern "C" [[gnu::visibility("default")]] keel::text::ParquetColumn* keel_open_parquet(
    const char* path, const char* column, keel::text::ParquetColumn::Form form);
