#include "core/json.hpp"

#include "core/migrations.hpp"

namespace keel {

Json parse_json(std::string_view text, const std::string& source) {
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    require(depth <= 16, source, " is nested more than 16 levels deep");
    return true;
  };
  return reading_fields(source, [&] { return Json::parse(text, limit_depth); });
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + (indent < 0 ? "" : "\n");
}

Json Format::parse(std::string_view text, const std::string& source) const {
  Json json = parse_json(text, source);
  require(json.is_object() && json.contains("format") && json["format"] == name && json["version"].is_number_unsigned(),
          source, " is not a ", name, " file");
  require(json["version"].get<uint64_t>() <= static_cast<uint64_t>(version), source, " has version ", json["version"],
          " of its format, and this keel reads up to ", version, "; use a newer keel");
  reading_fields(source, [&] { migrate(*this, json); });
  return json;
}

}  // namespace keel
