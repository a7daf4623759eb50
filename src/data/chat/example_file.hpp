#pragma once

#include "data/chat/json_lines.hpp"
#include "data/text/corpus.hpp"

// Files of examples: JSON Lines, a JSON array, CSV or Parquet, whose rows have one of the shapes of shapes.hpp.
namespace keel::chat {

/// Whether the first row of `file` has such a shape, and no document in the options' text field. Throws an InputError
/// if it has neither.
bool holds_conversations(const fs::path& file, const text::CorpusOptions& options);

/// `progress` runs from 0 to 1. Returning false ends the reading.
using VisitRow = std::function<bool(const Json& row, RowNumber number, double progress)>;

/// Holds a few rows at a time. A file of another kind has none. Returns a warning about invalid bytes, if there were
/// any.
std::string visit_rows(const fs::path& file, const text::CorpusOptions& options, const VisitRow& visit);

}  // namespace keel::chat
