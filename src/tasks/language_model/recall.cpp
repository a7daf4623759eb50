#include "tasks/language_model/recall.hpp"

#include <ATen/ATen.h>

#include "core/random.hpp"
#include "core/strings.hpp"

namespace keel::tasks::lm {
namespace {

constexpr uint64_t kFactStream = 0xfac7;
constexpr size_t kLongestWord = 9;

/// The letters count as words too, since a row may have no others.
Strings words_in(const std::string& text) {
  Strings words;
  for (char letter = 'a'; letter <= 'z'; ++letter) words.emplace_back(1, letter);
  const auto is_letter = [](char c) { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z'); };
  for (auto end = text.begin(); end != text.end();) {
    const auto begin = std::find_if(end, text.end(), is_letter);
    end = std::find_if_not(begin, text.end(), is_letter);
    if (begin != end && static_cast<size_t>(end - begin) <= kLongestWord) words.emplace_back(begin, end);
  }
  return words;
}

std::string phrase(const Strings& words, int64_t count, Random& random) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += words[random.below(std::ssize(words))] + " ";
  return text;
}

void write_row(std::span<int64_t> row, int64_t count, const text::Tokenizer& tokenizer, Random& random) {
  std::vector<int32_t> known;
  for (const int64_t id : row) {
    if (0 <= id && id < tokenizer.size()) known.push_back(static_cast<int32_t>(id));
  }
  const Strings words = words_in(tokenizer.decode(known));
  const int64_t room = std::ssize(row) / (2 * count);
  const uint64_t order = random.next();
  for (int64_t i = 0; i < count; ++i) {
    std::string fact = phrase(words, 2 + random.below(3), random);
    for (int64_t digits = 3 + random.below(6); digits > 0; --digits) fact += std::to_string(random.below(10));
    for (const int64_t statement : {2 * i, 2 * i + 1}) {
      const std::string lead = phrase(words, random.below(2), random);
      const std::vector<int32_t> ids = tokenizer.encode_after_cut(concat("\n", lead, fact, ".,;\n"[random.below(4)]));
      const int64_t start = shuffled(statement, 2 * count, order) * room + random.below(room - std::ssize(ids) + 1);
      std::ranges::copy(ids, row.begin() + start);
    }
  }
}

}  // namespace

void write_facts(nn::Batch& batch, int64_t count, const text::Tokenizer& tokenizer, uint64_t seed, int64_t first_row) {
  const at::Tensor& inputs = batch.at("inputs");
  const int64_t length = inputs.size(1);
  for (int64_t row = 0; row < batch.rows; ++row) {
    Random random{seed, kFactStream, static_cast<uint64_t>(first_row + row)};
    // The first input is no label, and stays.
    const std::span text(inputs[row].data_ptr<int64_t>() + 1, length - 1);
    const auto bytes = [&] {
      int64_t sum = 0;
      for (const int64_t id : text)
        sum += 0 <= id && id < tokenizer.size() ? tokenizer.token_bytes(static_cast<int32_t>(id)) : 0;
      return sum;
    };
    const int64_t before = bytes();
    write_row(text, count, tokenizer, random);
    batch.at("bytes")[row] += bytes() - before;
  }
  batch.at("labels").slice(1, 0, -1).copy_(inputs.slice(1, 1));
}

}  // namespace keel::tasks::lm
