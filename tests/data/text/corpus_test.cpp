#include "data/text/corpus.hpp"

#include "data/text/file_list.hpp"
#include "data/text/fixtures.hpp"

namespace keel::testing {
namespace {

using namespace std::string_literals;

class Corpus : public ::testing::Test {
 protected:
  std::vector<std::string> documents(const std::string& name, std::string_view bytes,
                                     const text::CorpusOptions& options = {}) {
    text::CorpusReader reader(scribble(folder_ / name, bytes), options);
    std::vector<std::string> texts;
    std::string text;
    while (const auto piece = reader.next()) {
      EXPECT_LT(piece->text.size(), 400000U);
      EXPECT_EQ(valid_utf8_prefix(piece->text), piece->text.size());
      text += piece->text;
      if (piece->ends_document) texts.push_back(std::exchange(text, ""));
    }
    EXPECT_EQ(text, "");
    return texts;
  }

  std::string refusal(const std::string& name, std::string_view bytes) {
    return error_of([&] { documents(name, bytes); });
  }

  TempFolder folder_;
};

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {0, 8}) bytes += static_cast<char>(unit >> (big_endian ? 8 - shift : shift));
  }
  return bytes;
}

template <typename Text>
Text repeated(const Text& text, int times) {
  Text all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST_F(Corpus, TextIsTheSameHoweverItWasSaved) {
  const std::string clean = "Café – one\n\ntwo\n";
  for (const std::string& saved : {clean, "\xef\xbb\xbf" + clean, "Café – one\r\n\r\ntwo\r\n"s, "Café – one\r\rtwo\r"s,
                                   utf16(u"\ufeffCafé – one\r\n\r\ntwo\r\n", false),
                                   utf16(u"\ufeffCafé – one\n\ntwo\n", true), gzipped(clean), zstd_packed(clean)}) {
    EXPECT_THAT(documents("a.txt", saved), ElementsAre(clean));
  }
  EXPECT_THAT(documents("a.txt", "Caf\xe9 \x96 one\r\n\r\ntwo\r\n", {.encoding = "windows-1252"}), ElementsAre(clean));
  EXPECT_THAT(documents("a.txt", utf16(u"Café – one\n\ntwo\n", false), {.encoding = "utf-16le"}), ElementsAre(clean));
  EXPECT_THAT(documents("a.txt", "é Caf\xe9", {.bad_characters = BadCharacters::replace}), ElementsAre("é Caf\ufffd"));
  EXPECT_THAT(documents("a.txt", ""), ElementsAre());
}

TEST_F(Corpus, CharactersAndLineEndsSurviveBlockBoundaries) {
  // With an odd length, the repeats meet the boundaries at each of their bytes or units.
  const std::string clean = repeated("é🙂x\n"s, 70000);
  EXPECT_TRUE(documents("a.txt", repeated("é🙂x\r\n"s, 70000)) == std::vector{clean});
  EXPECT_TRUE(documents("a.txt", utf16(u"\ufeff" + repeated(u"🙂x\r\n"s, 70000), false)) ==
              std::vector{repeated("🙂x\n"s, 70000)});
}

TEST_F(Corpus, JsonLinesGiveADocumentEach) {
  const std::string lines =
      "\xef\xbb\xbf\r\n{\"text\": \"a\\nb\", \"id\": \"1\"}\r\n \r\n{\"id\": \"2\", \"text\": \"\\u00e9\"}";
  for (const char* name : {"a.jsonl", "a.json", "part-0"})
    EXPECT_THAT(documents(name, lines), ElementsAre("a\nb", "é"));
  EXPECT_THAT(documents("a.jsonl", lines, {.text_field = "id"}), ElementsAre("1", "2"));
  EXPECT_THAT(documents("a.txt", R"({"text": "a"})"), ElementsAre("a"));
  EXPECT_THAT(documents("a.txt", R"({"Hello," she said.})"), ElementsAre(R"({"Hello," she said.})"));
  const std::string big = repeated("語"s, 200000);
  EXPECT_TRUE(documents("a.jsonl", repeated(concat(R"({"text": ")", big, "\"}\n"), 3)) == std::vector(3, big));
}

TEST_F(Corpus, BrokenJsonLinesAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"text": "cut)", "missing closing quote at byte 14"},
      {R"({"text": "a", "score": NaN})", R"("score": NaN}`)"},
      {R"({"content": "a", "id": 1})", R"(no field "text" among {content, id})"},
      {R"({"text": null})", "must be a string, but is null"},
      {R"({"text": "a", "text": "b"})", "given twice"},
      {R"({"text": "a\u0000"})", "NUL"},
      {R"({"text": "a", "n": 1e999})", "overflow"},
      {R"([{"text": "a"}])", "found an array"},
      {"7", "found a number"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(refusal("a.jsonl", "{\"text\": \"fine\"}\n\n" + line),
                AllOf(HasSubstr("a.jsonl:3: "), HasSubstr(message)));
  }
  EXPECT_THAT(refusal("a.JSONL.gz", gzipped("plain words")), HasSubstr("a.JSONL.gz:1: expected one JSON object"));
}

TEST_F(Corpus, BinaryDataIsNamed) {
  EXPECT_THAT(refusal("a.data", gzipped("PAR1\x15\x04\0"s)), HasSubstr("a.data is a Parquet file"));
  EXPECT_THAT(refusal("a.txt", "one\ntwo\0"s), HasSubstr("a.txt:2: found a NUL"));
  EXPECT_THAT(refusal("a.txt", std::string(200000, '\n') + '\0'), HasSubstr("a.txt:200001: found a NUL"));
  EXPECT_THAT(refusal("a.txt", utf16(u"no mark", false)), HasSubstr("data.encoding"));
}

TEST_F(Corpus, ArchivesMayHaveSeveralPartsButNoDamage) {
  Random random{5};
  const std::string first = awkward_text(random, 300000);
  for (const auto pack : {gzipped, zstd_packed}) {
    const std::string packed = pack(first);
    EXPECT_TRUE(documents("a", packed + pack("") + pack("end")) == std::vector{first + "end"});
    EXPECT_THAT(refusal("a", packed + "trailing bytes"), HasSubstr("is corrupt near byte"));
    std::string small = pack("some text");
    for (size_t length = 4; length < small.size(); ++length) {
      EXPECT_THAT(refusal("a", small.substr(0, length)), HasSubstr(concat("truncated at byte ", length)));
    }
    small.back() ^= 1;
    EXPECT_THAT(refusal("a", small), HasSubstr("is corrupt near byte"));
  }
}

TEST_F(Corpus, MutatedFilesGiveCleanTextOrAnInputError) {
  const std::string lines = repeated("{\"id\": [1, {\"a\": 2}], \"text\": \"é\\n\\ud83d\\ude42\"}\r\n"s, 3);
  Random random{6};
  for (const std::string& intact :
       {lines, gzipped(lines), zstd_packed(lines), utf16(u"\ufeff{\"text\": \"🙂\"}\n", true)}) {
    for (int trial = 0; trial < 300; ++trial) {
      try {
        for (const std::string& text : documents("a.jsonl", mutated(intact, random))) {
          EXPECT_EQ(valid_utf8_prefix(text), text.size());
        }
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), HasSubstr("a.jsonl"));
      }
    }
  }
}

TEST_F(Corpus, FoldersAreListedInOrderWithoutHiddenFiles) {
  make_folders(folder_ / "b");
  EXPECT_THAT(error_of([&] { text::list_files({folder_.path()}); }), HasSubstr("has no files"));
  for (const char* name : {"c", "b/z", "a", ".hidden"}) scribble(folder_ / name, "x");
  EXPECT_THAT(text::list_files({folder_ / "c", folder_.path()}),
              ElementsAre(folder_ / "c", folder_ / "a", folder_ / "b/z", folder_ / "c"));
  EXPECT_THAT(error_of([&] { text::list_files({folder_ / "absent"}); }), HasSubstr("absent: No such file"));
}

}  // namespace
}  // namespace keel::testing
