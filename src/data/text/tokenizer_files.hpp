#pragma once

#include <array>
#include <map>
#include <string>

#include "core/json.hpp"
#include "data/text/tokenizer.hpp"

// A tokenizer as Hugging Face stores it. The files beside tokenizer.json declare more tokens, hold the chat template,
// or serve other programs, as tokenizer.model serves llama.cpp. They travel with it from an import to an export.
namespace keel::text {

inline constexpr std::array kTokenizerFileNames = {"tokenizer.json",
                                                   "tokenizer_config.json",
                                                   "special_tokens_map.json",
                                                   "added_tokens.json",
                                                   "chat_template.jinja",
                                                   "tokenizer.model",
                                                   "vocab.json",
                                                   "merges.txt"};

/// Contents by file name.
using TokenizerFiles = std::map<std::string, std::string>;

/// Of a `name` that load_tokenizer() takes. "bytes" has none.
TokenizerFiles read_tokenizer_files(const std::string& name);

/// The object in one of `files`, which lie in `folder`; an empty one if there is no such file.
Json parse_companion(const TokenizerFiles& files, const char* name, const fs::path& folder);

/// For a `tokenizer` that takes the place of the one in a `model`'s folder. Its `files` get that model's chat template
/// unless they have one, and the names of its special tokens where they have none.
void keep_chat_template(const fs::path& model, const Tokenizer& tokenizer, TokenizerFiles& files);

/// The files from which AutoTokenizer, in versions 4 and 5 of transformers, gives the ids of load_tokenizer().
TokenizerFiles exported_tokenizer(const std::string& name, const TokenizerOptions& options = {});

}  // namespace keel::text
