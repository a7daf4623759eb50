#pragma once

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/files.hpp"

// The JSON files that keel stores each begin with the name and version of their format.
namespace keel {

using Json = nlohmann::ordered_json;

struct Format {
  const char* name;
  int version;

  [[nodiscard]] Json header() const { return {{"format", name}, {"version", version}}; }

  /// In the present version. Throws an InputError if `text` is not JSON of this format, or is of a later version.
  [[nodiscard]] Json parse(std::string_view text, const std::string& source) const;
};

/// Throws an InputError for bad JSON, or JSON nested more than 16 deep.
Json parse_json(std::string_view text, const std::string& source);

/// With bytes that are not UTF-8 replaced, since messages quote users' files. A negative `indent` gives one line.
std::string json_text(const Json& json, int indent = 2);

/// Runs `read`, turning a missing or mistyped field into an InputError that names `source`.
template <typename Read>
auto reading_fields(const std::string& source, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    throw InputError(source, " is damaged: ", error.what());
  }
}

}  // namespace keel
