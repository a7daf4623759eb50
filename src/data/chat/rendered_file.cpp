#include "data/chat/rendered_file.hpp"

#include <chrono>

#include "core/log.hpp"
#include "core/sha256.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/json_lines.hpp"
#include "data/text/token_cache.hpp"

// The cache's entry is a shard without a header, of 32-bit words:
//   each token, as 2 * id + learned;
//   each conversation's tokens, first_learned and line;
//   the digest's 32 bytes, a word each, then the end token and the number of conversations.
namespace keel::chat {
namespace {

using Words = std::vector<uint32_t>;

constexpr int64_t kIndexWords = 3;
constexpr int64_t kTrailerWords = 34;
constexpr std::chrono::seconds kProgressEvery{10};

std::string_view bytes_of(const Words& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t)};
}

void render_all(JsonLines& lines, ChatTemplate& chat_template, OutputFile& out) {
  Words index;
  std::array<uint8_t, 32> digest{};
  auto reported = std::chrono::steady_clock::now();
  while (const std::optional<Json> row = lines.next()) {
    const auto [ids, learned] = chat_template.tokenize(read_conversation(*row, lines.place()), lines.place());
    Words words(ids.size());
    uint32_t tokens = 0;
    uint32_t first_learned = 0;
    for (uint32_t i = 0; i < ids.size(); ++i) {
      words[i] = 2 * ids[i] + (learned[i] ? 1 : 0);
      if (!learned[i] || i == 0) continue;
      if (tokens == 0) first_learned = i;
      tokens = i + 1;
    }
    words.resize(tokens);
    out.write(bytes_of(words));
    digest = sha256(std::string(digest.begin(), digest.end()).append(bytes_of(words)));
    index.insert(index.end(), {tokens, first_learned, static_cast<uint32_t>(lines.line())});
    if (const auto now = std::chrono::steady_clock::now(); now - reported >= kProgressEvery) {
      reported = now;
      log::info("rendering ", lines.place(), ": ", fixed(100 * lines.progress(), 0), "%");
    }
  }
  const auto conversations = static_cast<uint32_t>(index.size() / kIndexWords);
  index.insert(index.end(), digest.begin(), digest.end());
  index.insert(index.end(), {static_cast<uint32_t>(chat_template.known_end_token().value_or(0)), conversations});
  out.write(bytes_of(index));
}

}  // namespace

RenderedFile::RenderedFile(const fs::path& file, ChatTemplate& chat_template, const text::CorpusOptions& options)
    : file_(file) {
  text::CacheEntry entry(file, chat_template.fingerprint(), options, ".bin");
  const auto open_entry = [&] { open(entry.path(), chat_template.tokenizer()); };
  if (entry.open_or_lock(open_entry)) return;
  JsonLines lines(file, options.encoding, options.bad_characters);
  StagedPath staged(entry.path());
  OutputFile out(staged.path(), OutputFile::Mode::replace);
  render_all(lines, chat_template, out);
  if (!lines.warning().empty()) log::warning(lines.warning());
  entry.commit(staged, lines.warning());
  open_entry();
}

void RenderedFile::open(const fs::path& entry, const text::Tokenizer& tokenizer) {
  words_ = std::make_unique<text::Shard>(entry, tokenizer, 32);
  int64_t unread = words_->size();
  const auto last = [&](int64_t count) {
    require(count <= unread, entry.string(), " is truncated");
    std::vector<int64_t> words(count);
    words_->read(unread -= count, words);
    return words;
  };
  const std::vector<int64_t> trailer = last(kTrailerWords);
  fingerprint_ = sha256_hex(std::string(trailer.begin(), trailer.end() - 2));
  end_token_ = static_cast<int32_t>(trailer[kTrailerWords - 2]);
  const std::vector<int64_t> index = last(kIndexWords * trailer.back());
  entries_.clear();
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); i += kIndexWords) {
    const auto word = [&](size_t at) { return static_cast<uint32_t>(index[i + at]); };
    entries_.push_back({offset, word(0), word(1), word(2)});
    require(word(1) < std::max(word(0), 1U), entry.string(), " is corrupt: a turn starts past its conversation's end");
    offset += word(0);
  }
  require(offset == unread, entry.string(), " is corrupt: its index lists ", offset, " tokens, but it holds ", unread);
}

TokenizedConversation RenderedFile::read(const Entry& entry, int64_t tokens) const {
  std::vector<int64_t> words(tokens);
  words_->read(entry.offset, words);
  TokenizedConversation conversation;
  for (const int64_t word : words) {
    conversation.ids.push_back(static_cast<int32_t>(word / 2));
    conversation.learned.push_back(word % 2 != 0);
  }
  return conversation;
}

}  // namespace keel::chat
