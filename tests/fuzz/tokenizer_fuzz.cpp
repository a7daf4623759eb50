// The first line of an input is a tokenizer.json, and the rest a text of any bytes.

#include <algorithm>

#include "data/text/tokenizer.hpp"
#include "harness.hpp"

namespace keel::fuzz {

void read(std::string_view input) {
  const size_t line_end = std::min(input.find('\n'), input.size());
  const auto tokenizer = text::load_tokenizer(as_file("tokenizer.json", input.substr(0, line_end)),
                                              {.bad_characters = BadCharacters::replace});
  const std::string_view text = input.substr(std::min(line_end + 1, input.size()), 64);
  std::vector<int32_t> all = tokenizer->encode(text);
  tokenizer->add_missing_prefix(all);
  all.insert(all.end(), tokenizer->suffix_ids().begin(), tokenizer->suffix_ids().end());
  for (const int32_t id : all) expect(id >= 0 && id < tokenizer->size(), "ids are within the vocabulary");
  const std::vector<int32_t> whole = tokenizer->encode(text);
  expect(tokenizer->decode_text(whole).size() <= tokenizer->decode(whole).size(), "the decoder only strips");
  for (size_t arrived = 0; arrived <= text.size(); arrived += 3) {
    const size_t cut = tokenizer->safe_cut(text.substr(0, arrived));
    if (cut == 0) continue;
    std::vector<int32_t> ids = tokenizer->encode(text.substr(0, cut));
    for (const int32_t id : tokenizer->encode_after_cut(text.substr(cut))) ids.push_back(id);
    expect(ids == whole, "a safe cut changes no id");
  }
}

}  // namespace keel::fuzz
