#pragma once

#include <array>

#include "core/json.hpp"

// The shapes in which people keep conversations: `messages`, ShareGPT's, Alpaca's, pairs of a prompt and its answer,
// and preference pairs.
namespace keel::chat {

bool has_a_shape(const Json& row);
bool is_field_of_a_shape(const std::string& name);
/// For a message.
std::string known_shapes();

/// The same example as read_conversation() takes it. A turn that is not to be learned has a `weight` of 0. Throws an
/// InputError that begins with `place`.
Json as_messages(const Json& row, const std::string& place);

bool is_preference(const Json& row);
/// Likewise the two conversations of a preference pair, whose prompt is not to be learned.
std::array<Json, 2> as_chosen_and_rejected(const Json& row, const std::string& place);

}  // namespace keel::chat
