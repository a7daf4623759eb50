#pragma once

#include "data/chat/chat_template.hpp"

// Ollama's templates are Go's, not Jinja's. keel finds what the model's template writes around the messages, by
// rendering a few conversations, and states that in Go's.
namespace keel::tasks::lm {

/// The lines TEMPLATE and SYSTEM of a Modelfile. Ollama writes the `bos` before a prompt itself. Throws an InputError
/// that begins with `place` if the template cannot be stated so.
std::string ollama_template(chat::ChatTemplate& chat_template, const std::string& bos, const std::string& place);

}  // namespace keel::tasks::lm
