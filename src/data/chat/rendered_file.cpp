#include "data/chat/rendered_file.hpp"

#include <chrono>
#include <ranges>

#include "core/log.hpp"
#include "core/sha256.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/example_file.hpp"
#include "data/chat/shapes.hpp"
#include "data/text/token_cache.hpp"

// The cache's entry is a shard without a header, of 32-bit words:
//   each token, as 2 * id + learned;
//   each conversation's tokens, first_learned and row;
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

/// Up to the last learned token.
Words words_of(const TokenizedConversation& sequence) {
  Words words;
  for (size_t i = 0; i < sequence.ids.size(); ++i) words.push_back(2 * sequence.ids[i] + (sequence.learned[i] ? 1 : 0));
  while (!words.empty() && (words.size() == 1 || words.back() % 2 == 0)) words.pop_back();
  return words;
}

/// The chosen and the rejected conversation, which are the same before the first token that either learns.
std::vector<TokenizedConversation> render_pair(const Json& row, ChatTemplate& chat_template, const std::string& place) {
  std::vector<TokenizedConversation> pair;
  for (const Json& conversation : as_chosen_and_rejected(row, place)) {
    auto sequences = chat_template.tokenize(read_conversation(conversation, place), false, place);
    require(sequences.size() <= 1, place,
            ": the template rewrites earlier turns, so a pair's two answers must each be a single turn");
    pair.push_back(sequences.empty() ? TokenizedConversation() : std::move(sequences[0]));
  }
  const size_t same = std::ranges::mismatch(pair[0].ids, pair[1].ids).in1 - pair[0].ids.begin();
  if (same == pair[0].ids.size() || same == pair[1].ids.size()) return pair;
  const auto learns_by_then = [&](const TokenizedConversation& one) {
    return std::ranges::count(one.learned | std::views::take(same + 1), true) > 0;
  };
  // An answer's start can change how the prompt's last word is cut into tokens.
  if (std::ranges::none_of(pair, learns_by_then)) {
    for (TokenizedConversation& one : pair)
      std::fill(one.learned.begin() + static_cast<int64_t>(same), std::ranges::find(one.learned, true), true);
  }
  return pair;
}

std::vector<TokenizedConversation> render(const Json& row, bool is_literal, bool has_pairs, ChatTemplate& chat_template,
                                          const std::string& place) {
  require(is_literal || is_preference(row) == has_pairs, place,
          R"(: either all rows of a file have "chosen" and "rejected", or none, and this one differs from the first)");
  if (has_pairs) return render_pair(row, chat_template, place);
  auto sequences =
      chat_template.tokenize(read_conversation(is_literal ? row : as_messages(row, place), place), is_literal, place);
  if (sequences.empty()) sequences.emplace_back();
  return sequences;
}

/// Returns the reader's warning.
std::string render_all(const fs::path& file, const text::CorpusOptions& options, bool has_pairs,
                       ChatTemplate& chat_template, OutputFile& out) {
  Words index;
  std::array<uint8_t, 32> digest{};
  auto reported = std::chrono::steady_clock::now();
  std::string warning = visit_rows(file, options, [&](const Json& row, RowNumber number, double progress) {
    const std::string place = number.in(file);
    for (const TokenizedConversation& sequence : render(row, options.is_literal, has_pairs, chat_template, place)) {
      const Words words = words_of(sequence);
      const auto first_learned = words.empty() ? 0
                                               : std::find(sequence.learned.begin() + 1, sequence.learned.end(), true) -
                                                     sequence.learned.begin();
      out.write(bytes_of(words));
      digest = sha256(std::string(digest.begin(), digest.end()).append(bytes_of(words)));
      for (const int64_t word : {std::ssize(words), first_learned, 2 * number.value + (number.is_row ? 1 : 0)})
        index.push_back(static_cast<uint32_t>(word));
    }
    if (const auto now = std::chrono::steady_clock::now(); now - reported >= kProgressEvery) {
      reported = now;
      log::info("rendering ", place, ": ", fixed(100 * progress, 0), "%");
    }
    return true;
  });
  const auto conversations = static_cast<uint32_t>(index.size() / kIndexWords);
  index.insert(index.end(), digest.begin(), digest.end());
  index.insert(index.end(), {static_cast<uint32_t>(chat_template.known_end_token().value_or(0)), conversations});
  out.write(bytes_of(index));
  return warning;
}

}  // namespace

RenderedFile::RenderedFile(const fs::path& file, ChatTemplate& chat_template, const text::CorpusOptions& options)
    : file_(file) {
  visit_rows(file, options, [&](const Json& first, RowNumber /*number*/, double /*progress*/) {
    has_pairs_ = !options.is_literal && is_preference(first);
    return false;
  });
  text::CacheEntry entry(file, concat(chat_template.fingerprint(), options.is_literal), options, ".bin");
  const auto open_entry = [&] { open(entry.path(), chat_template.tokenizer()); };
  if (entry.open_or_lock(open_entry)) return;
  StagedPath staged(entry.path());
  OutputFile out(staged.path(), OutputFile::Mode::replace);
  const std::string warning = render_all(file, options, has_pairs_, chat_template, out);
  if (!warning.empty()) log::warning(warning);
  entry.commit(staged, warning);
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
  require(!has_pairs_ || entries_.size() % 2 == 0, entry.string(), " is corrupt: a pair lacks its second half");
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
