#include "models/transformer/gguf/gguf.hpp"

namespace keel::models::gguf {
namespace {

enum TokenType { kNormal = 1, kControl = 3, kUserDefined, kUnused, kByte };

/// llama.cpp knows the rules that cut a text into words only by these names.
std::string pre_tokenizer_of(const text::BpeSpec& spec) {
  const auto words_with = [](const char* digits) {
    return concat(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)", digits,
                  R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  };
  const auto word_with = [](const char* capitals, const char* others) {
    return concat(R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", capitals, R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                  others, "|");
  };
  const std::map<Strings, std::string> names{
      {{text::kGpt2Pattern}, "gpt-2"},
      {{text::kEachDigitPattern, text::kGpt2Pattern}, "smollm"},
      {{words_with(R"(\p{N}{1,3})")}, "llama-bpe"},
      {{words_with(R"(\p{N})")}, "qwen2"},
      {{word_with("*", "+") + word_with("+", "*") + R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
       "tekken"}};
  Strings patterns;
  for (const text::Split& split : spec.splits) patterns.push_back(split.pattern);
  require(names.contains(patterns) && spec.prepend_scheme == text::PrependScheme::never,
          "this tokenizer cuts text into words by other rules than those of GPT-2, SmolLM, Llama 3, Qwen and Mistral, ",
          "so llama.cpp would give the model other tokens. Export it without --gguf");
  return names.at(patterns);
}

Json byte_level_keys(const text::BpeSpec& spec, const Strings& spellings) {
  Strings merges;
  for (const text::Merge& merge : spec.merges) merges.push_back(spellings[merge.left] + " " + spellings[merge.right]);
  if (merges.empty()) merges.emplace_back("▁ ▁");  // There must be one, and no byte is spelled so.
  return {{"model", "gpt2"}, {"pre", pre_tokenizer_of(spec)}, {"merges", merges}};
}

/// SentencePiece merges the pair whose result has the highest score, so the earliest merges get those.
Json sentencepiece_keys(const text::BpeSpec& spec, size_t tokens) {
  require(spec.space_marker() == "▁" && std::ranges::count(spec.byte_ids, text::kNoToken) == 0,
          "llama.cpp takes a tokenizer that is byte-level, or like SentencePiece's with a token for each byte. Export "
          "this model without --gguf");
  std::vector<double> scores(tokens, -1e9);
  for (int64_t rank = std::ssize(spec.merges) - 1; rank >= 0; --rank)
    scores[spec.merges[rank].result] = static_cast<double>(-rank);
  const bool prepends =
      spec.prepend_scheme != text::PrependScheme::never ||
      std::ranges::count(spec.normalizers, text::NormalizerStep::Kind::prepend, &text::NormalizerStep::kind) > 0;
  return {{"model", "llama"}, {"scores", scores}, {"add_space_prefix", prepends}};
}

}  // namespace

Json tokenizer_keys(const text::BpeSpec& spec, const std::vector<int64_t>& stop_tokens) {
  Strings spellings;
  for (size_t id = 0; id < spec.tokens.size(); ++id) spellings.push_back(concat("[PAD", id, "]"));
  std::vector<int> types(spellings.size(), kUnused);
  for (const auto& [spelling, id] : spec.ids) {
    spellings[id] = spelling;
    types[id] = kNormal;
  }
  Json own = spec.byte_level ? byte_level_keys(spec, spellings) : sentencepiece_keys(spec, spellings.size());
  for (const text::AddedToken& token : spec.added) {
    spellings[token.id] = token.text;
    types[token.id] = token.special ? kControl : kUserDefined;
  }
  if (!spec.byte_level) {
    for (const int32_t id : spec.byte_ids) types[id] = kByte;
  }
  require(spec.prefix_ids.size() <= 1, "llama.cpp puts one token at most before a text, and this tokenizer puts more");
  own.update({{"tokens", spellings},
              {"token_type", types},
              {"add_bos_token", !spec.prefix_ids.empty()},
              {"add_eos_token", false}});
  if (!stop_tokens.empty() || !spec.prefix_ids.empty())
    own["bos_token_id"] = spec.prefix_ids.empty() ? stop_tokens.back() : spec.prefix_ids[0];
  const std::array ends{"eos_token_id", "eot_token_id", "eom_token_id"};
  for (size_t i = 0; i < std::min(ends.size(), stop_tokens.size()); ++i) own[ends.at(i)] = stop_tokens[i];
  Json keys;
  for (const auto& item : own.items()) keys["tokenizer.ggml." + item.key()] = item.value();
  return keys;
}

}  // namespace keel::models::gguf
