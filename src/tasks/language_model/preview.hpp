#pragma once

#include "tasks/language_model/conversations.hpp"

namespace keel::tasks::lm {

/// A conversation as the model sees it.
struct Preview {
  static Preview of(const Conversation& conversation, const text::Tokenizer& tokenizer);

  std::string text;
  Strings learned;     ///< The stretches that count.
  std::string marked;  ///< The text with those in brackets.
};

}  // namespace keel::tasks::lm
