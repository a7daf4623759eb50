#include "tasks/language_model/recall.hpp"

#include <ATen/ATen.h>

#include "core/random.hpp"
#include "core/strings.hpp"

namespace keel::tasks::lm {
namespace {

constexpr uint64_t kFactStream = 0xfac7;
constexpr int64_t kLongestWord = 9;
constexpr int64_t kLongestCue =
    4;  // Words. With one more, eight digits and two marks, a statement has 60 bytes at most.

std::vector<int32_t> known_ids(std::span<const int64_t> row, const text::Tokenizer& tokenizer) {
  std::vector<int32_t> known;
  std::ranges::copy_if(row, std::back_inserter(known), [&](int64_t id) { return 0 <= id && id < tokenizer.size(); });
  return known;
}

/// The short words of a text, in order, and where runs of them read as prose.
class Words {
 public:
  explicit Words(const std::string& text) {
    for (char letter = 'a'; letter <= 'z'; ++letter) words_.emplace_back(1, letter);  // A text may have no others.
    const auto is_letter = [](char c) { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z'); };
    int64_t run = 0;
    for (auto end = text.begin(); end != text.end();) {
      const auto begin = std::find_if(end, text.end(), is_letter);
      if (begin - end != 1 || *end != ' ') run = 0;
      end = std::find_if_not(begin, text.end(), is_letter);
      run = begin == end || end - begin > kLongestWord ? 0 : run + 1;
      if (run > 0) words_.emplace_back(begin, end);
      if (run >= kLongestCue) prose_starts_.push_back(std::ssize(words_) - kLongestCue);
    }
  }

  /// Each word is followed by a space. Most phrases are prose, lest a model recall only what is nonsense.
  std::string phrase(int64_t count, Random& random) const {
    const bool is_prose = !prose_starts_.empty() && random.below(4) > 0;
    const int64_t start = is_prose ? prose_starts_[random.below(std::ssize(prose_starts_))] : 0;
    std::string text;
    for (int64_t i = 0; i < count; ++i) text += words_[is_prose ? start + i : random.below(std::ssize(words_))] + " ";
    return text;
  }

 private:
  Strings words_;
  std::vector<int64_t> prose_starts_;
};

void write_row(std::span<int64_t> row, const Words& words, int64_t count, const text::Tokenizer& tokenizer,
               Random& random) {
  const int64_t places = (std::ssize(row) + 1) / kStatementTokens;
  const int64_t room = std::ssize(row) / places;
  const uint64_t order = random.next();
  for (int64_t i = 0; i < count; ++i) {
    std::string fact = words.phrase(2 + random.below(kLongestCue - 1), random);
    for (int64_t digits = 3 + random.below(6); digits > 0; --digits) fact += std::to_string(random.below(10));
    for (const int64_t statement : {2 * i, 2 * i + 1}) {
      const char before = "\n "[random.below(2)];
      const std::string lead = words.phrase(random.below(2), random);
      const std::vector<int32_t> ids = tokenizer.encode_after_cut(concat(before, lead, fact, ".,;\n"[random.below(4)]));
      const int64_t start = shuffled(statement, places, order) * room + random.below(room - std::ssize(ids) + 1);
      std::ranges::copy(ids, row.begin() + start);
    }
  }
}

}  // namespace

void write_facts(nn::Batch& batch, const nn::Batch& donor, int64_t count, const text::Tokenizer& tokenizer,
                 uint64_t seed, int64_t first_row) {
  const at::Tensor& inputs = batch.at("inputs");
  // The first input is no label, and stays.
  const auto text_of = [&](const nn::Batch& rows, int64_t row) {
    return std::span(rows.at("inputs")[row].data_ptr<int64_t>() + 1, inputs.size(1) - 1);
  };
  for (int64_t row = 0; row < batch.rows; ++row) {
    const auto bytes = [&] {
      int64_t sum = 0;
      for (const int32_t id : known_ids(text_of(batch, row), tokenizer)) sum += tokenizer.token_bytes(id);
      return sum;
    };
    const int64_t before = bytes();
    Random random{seed, kFactStream, static_cast<uint64_t>(first_row + row)};
    write_row(text_of(batch, row), Words(tokenizer.decode(known_ids(text_of(donor, row), tokenizer))), count, tokenizer,
              random);
    batch.at("bytes")[row] += bytes() - before;
  }
  batch.at("labels").slice(1, 0, -1).copy_(inputs.slice(1, 1));
}

}  // namespace keel::tasks::lm
