#pragma once

#include "core/json.hpp"

namespace keel::chat {

/// The field with further variables for the template.
inline constexpr const char* kTemplateVariables = "keel_template_variables";

/// What a template reads of a row: its `messages`, without their null fields, and its `tools`, `documents` and
/// variables. Throws an InputError that names `place` and the message.
Json read_conversation(const Json& row, const std::string& place);

inline Json message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

}  // namespace keel::chat
