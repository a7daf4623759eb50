#pragma once

#include <filesystem>

#include "data/text/bpe_spec.hpp"

namespace keel::text {

/// Reads a Hugging Face tokenizer.json, and what the files beside it declare. `declared_tokens` is that of
/// TokenizerOptions. Throws InputError for every setting that a BpeSpec cannot express.
BpeSpec read_tokenizer_json(const std::filesystem::path& path, bool declared_tokens);

}  // namespace keel::text
