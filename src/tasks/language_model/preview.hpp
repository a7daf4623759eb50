#pragma once

#include "tasks/language_model/conversations.hpp"

namespace keel::tasks::lm {

/// How many examples and learned tokens there are, and the first as the model sees it.
std::string describe_examples(const std::vector<const Conversation*>& examples, const text::Tokenizer& tokenizer);

}  // namespace keel::tasks::lm
