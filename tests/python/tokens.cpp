// Shows the text layer to the Python tests.
//   keel_tokens encode TOKENIZER FILE   for each JSON string in FILE, a line with its ids, whole and cut, and its text
//   keel_tokens shard TOKENIZER IN OUT  as `keel tokenize`
//   keel_tokens export TOKENIZER FOLDER the tokenizer's files, as `keel export` writes them
//   keel_tokens column FILE NAME        a line of JSON for each row of a Parquet column

#include <fstream>
#include <iostream>

#include "core/json.hpp"
#include "data/text/parquet.hpp"
#include "data/text/shard.hpp"
#include "data/text/tokenizer_files.hpp"

namespace keel {
namespace {

/// Encodes `text` as if it arrived a few bytes at a time.
Json streamed(const text::Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids;
  int cuts = 0;
  const auto append = [&](size_t length) {
    const std::string_view piece = text.substr(0, length);
    for (const int32_t id : cuts++ == 0 ? tokenizer.encode(piece) : tokenizer.encode_after_cut(piece))
      ids.push_back(id);
    text.remove_prefix(length);
  };
  for (size_t arrived = 0; arrived < text.size(); arrived += 3) {
    if (const size_t cut = tokenizer.safe_cut(text.substr(0, arrived))) {
      append(cut);
      arrived -= cut;
    }
  }
  append(text.size());
  return {{"streamed", ids}, {"cuts", cuts - 1}};
}

void encode(const text::Tokenizer& tokenizer, const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const auto text = Json::parse(line).get<std::string>();
    Json result = streamed(tokenizer, text);
    std::vector<int32_t> whole = tokenizer.encode(text);
    whole.insert(whole.begin(), tokenizer.prefix_ids().begin(), tokenizer.prefix_ids().end());
    whole.insert(whole.end(), tokenizer.suffix_ids().begin(), tokenizer.suffix_ids().end());
    result["ids"] = whole;
    result["text"] = tokenizer.decode_text(tokenizer.encode(text));
    std::cout << json_text(result, -1) << '\n';
  }
}

void run(const Strings& words) {
  const std::string& command = words.at(1);
  if (command == "encode") {
    encode(*text::load_tokenizer(words.at(2), {.bad_characters = BadCharacters::replace}), words.at(3));
  } else if (command == "shard") {
    text::tokenize_files({words.at(3)}, words.at(4),
                         *text::load_tokenizer(words.at(2), {.bad_characters = BadCharacters::replace}), {});
  } else if (command == "export") {
    for (const auto& [name, content] : text::exported_tokenizer(words.at(2)))
      write_file(fs::path(words.at(3)) / name, content);
  } else {
    const auto column = text::open_parquet(words.at(2), words.at(3), text::ParquetColumn::Form::json);
    while (const auto row = column->next()) std::cout << *row << '\n';
  }
}

}  // namespace
}  // namespace keel

int main(int argc, char** argv) {
  try {
    keel::run({argv, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const keel::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
