#include "data/text/distinct_texts.hpp"

#include <algorithm>
#include <utility>

#include "core/sha256.hpp"

namespace keel::text {
namespace {

constexpr size_t kComparedStart = 4096;
constexpr int64_t kComparedAtOnce = 4096;

/// Of up to `most` bytes of the text.
std::string text_digest(const Shard& tokens, const Tokenizer& tokenizer, size_t most) {
  Sha256 digest;
  std::vector<int64_t> ids;
  for (int64_t first = 0; first < tokens.size() && most > 0; first += kComparedAtOnce) {
    ids.resize(std::min(kComparedAtOnce, tokens.size() - first));
    tokens.read(first, ids);
    std::string text;
    for (const int64_t id : ids) {
      const auto token = static_cast<int32_t>(id);
      if (id < 0 || id >= tokenizer.size()) {
        text += std::to_string(id);  // It is for the guards to say where a shard has such an id.
      } else if (!tokenizer.is_special(token)) {
        text += tokenizer.decode({&token, 1});
      }
    }
    std::erase_if(text, [](char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); });
    text.resize(std::min(text.size(), most));
    digest.add(text);
    most -= text.size();
  }
  return digest.finish_hex();
}

}  // namespace

fs::path DistinctTexts::first_with(const fs::path& file, const std::shared_ptr<const Shard>& tokens) {
  const auto [found, is_new] =
      by_start_.try_emplace(text_digest(*tokens, tokenizer_, kComparedStart), Start{file, tokens});
  Start& start = found->second;
  if (is_new || start.first == file) return file;
  if (const auto unread = std::exchange(start.unread, nullptr))
    by_whole_.emplace(text_digest(*unread, tokenizer_, SIZE_MAX), start.first);
  return by_whole_.try_emplace(text_digest(*tokens, tokenizer_, SIZE_MAX), file).first->second;
}

}  // namespace keel::text
