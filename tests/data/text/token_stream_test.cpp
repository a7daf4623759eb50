#include "data/text/token_stream.hpp"

#include <chrono>
#include <future>
#include <thread>

#include "data/text/distinct_texts.hpp"
#include "data/text/file_list.hpp"
#include "data/text/fixtures.hpp"

namespace keel::testing {
namespace {

/// Points the cache at a fresh folder.
class TokenStreams : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* value = std::getenv("KEEL_CACHE")) previous_cache_ = value;
    setenv("KEEL_CACHE", cache_.path().c_str(), 1);
  }
  // An empty value counts as none.
  void TearDown() override { setenv("KEEL_CACHE", previous_cache_.c_str(), 1); }

  [[nodiscard]] text::TokenStream open(const fs::path& path, const text::CorpusOptions& options = {}) const {
    return text::TokenStream::open({path}, *bytes_, options);
  }

  [[nodiscard]] std::vector<fs::path> entries() const { return text::list_files({cache_.path()}); }

  TempFolder folder_;
  TempFolder cache_;
  std::string previous_cache_;
  std::unique_ptr<text::Tokenizer> bytes_ = text::load_tokenizer("bytes");
};

TEST_F(TokenStreams, JoinsSourcesOfEveryKind) {
  folder_.write("1.txt", "ab");
  folder_.write("2.txt", "");
  folder_.write("3.bin", "\1\1");
  folder_.write("4.jsonl.gz", gzipped(R"({"text": "c"})"));
  const text::TokenStream stream = open(folder_.path());
  const std::vector<int64_t> all = {'a', 'b', 0, 257, 'c', 0};
  ASSERT_EQ(stream.size(), 6);
  for (int first = 0; first <= 6; ++first) {
    for (int end = first; end <= 6; ++end) {
      std::vector<int64_t> ids(end - first);
      stream.read(first, ids);
      EXPECT_EQ(ids, std::vector(all.begin() + first, all.begin() + end));
    }
  }
  EXPECT_EQ(stream.locate(2), (folder_ / "1.txt").string() + ", token 2");
  EXPECT_EQ(stream.locate(4), (folder_ / "4.jsonl.gz").string() + ", token 0");
  std::vector<int64_t> ids(2);
  EXPECT_THROW(stream.read(5, ids), std::out_of_range);
  EXPECT_THROW(stream.read(-1, ids), std::out_of_range);
  EXPECT_THAT(error_of([&] { return open(folder_ / "2.txt"); }), HasSubstr("there is no text in"));
}

TEST_F(TokenStreams, AnEntryServesUntilItsFileChanges) {
  const fs::path file = folder_.write("a.txt", "a");
  const auto time = fs::last_write_time(file);
  EXPECT_THAT(ids_of(open(file)), ElementsAre('a', 0));
  fs::last_write_time(folder_.write("a.txt", "b"), time);
  EXPECT_THAT(ids_of(open(file)), ElementsAre('b', 0));
  ASSERT_EQ(entries().size(), 1U);
  const auto made = fs::last_write_time(entries().front());

  // From this age on, the file's digest is remembered.
  std::this_thread::sleep_for(std::chrono::milliseconds(3100));
  for (int use = 0; use < 2; ++use) EXPECT_THAT(ids_of(open(file)), ElementsAre('b', 0));
  EXPECT_EQ(fs::last_write_time(entries().front()), made);
  OutputFile(file, OutputFile::Mode::replace).write("c");
  fs::last_write_time(file, time);
  std::this_thread::sleep_for(std::chrono::milliseconds(3100));
  EXPECT_THAT(ids_of(open(file)), ElementsAre('c', 0));
}

TEST_F(TokenStreams, ADocumentThatSpellsItsStartOrEndHasEachOnce) {
  Json file = sentencepiece_json();
  add_token(file, "</s>", true, false);
  const auto tokenizer = tokenizer_of(file);
  const auto ids = [&](const char* text, bool deduplicate = true) {
    return ids_of(text::TokenStream::open({folder_.write("a.txt", text)}, *tokenizer, {.deduplicate = deduplicate}));
  };
  for (const char* text : {"a", "<s>a", "a</s>", "<s>a</s>"}) EXPECT_THAT(ids(text), ElementsAre(263, 3, 264)) << text;
  EXPECT_THAT(ids("<s>a</s>", false), ElementsAre(263, 263, 3, 264, 264));
}

TEST_F(TokenStreams, ACharacterWithoutATokenIsNamedWithItsLine) {
  Json file = tokenizer_json({});
  file["model"]["vocab"].erase("q");
  const fs::path lines = folder_.write("a.jsonl", "{\"text\": \"a\"}\n{\"text\": \"aq\"}\n");
  EXPECT_THAT(error_of([&] { text::TokenStream::open({lines}, *tokenizer_of(file), {}); }),
              AllOf(HasSubstr("a.jsonl:2"), HasSubstr("no token for the byte 113"), HasSubstr("data.bad_characters")));
}

TEST_F(TokenStreams, EachEndOfTextHasItsOwnEntryAndShard) {
  folder_.write("tokenizer_config.json", R"({"eos_token": "<|end|>"})");
  Json file = tokenizer_json({});
  add_token(file, "<|end|>", true, false);
  const fs::path tokenizer = folder_.write("tokenizer.json", file.dump());
  const auto declared = text::load_tokenizer(tokenizer);
  const auto by_name = text::load_tokenizer(tokenizer, {.declared_tokens = false});
  const fs::path words = folder_.write("a.txt", "a");
  EXPECT_THAT(ids_of(text::TokenStream::open({words}, *by_name, {})), ElementsAre('a', 256));
  EXPECT_THAT(ids_of(text::TokenStream::open({words}, *declared, {})), ElementsAre('a', 257));
  text::tokenize_files({words}, folder_ / "a.bin", *by_name, {});
  EXPECT_THAT(error_of([&] { text::Shard(folder_ / "a.bin", *declared); }),
              HasSubstr("ends its documents with the token 256"));
}

TEST_F(TokenStreams, ACopyIsKnownByItsTextHoweverItIsStored) {
  text::DistinctTexts texts(*bytes_);
  const auto first_with = [&](const char* name, const std::string& content) {
    const auto file = text::TokenStream::File::open(folder_.write(name, content), *bytes_, {});
    return texts.first_with(file.path, file.shard).filename();
  };
  const std::string start(10'000, 'a');
  EXPECT_EQ(first_with("a.txt", start + "\nb\n"), "a.txt");
  EXPECT_EQ(first_with("other.txt", start + "\nc\n"), "other.txt");
  EXPECT_EQ(first_with("packed.txt.gz", gzipped(start + "\r\nb")), "a.txt");
  EXPECT_EQ(first_with("rows.jsonl", concat(Json{{"text", start}}, "\n", Json{{"text", "c"}})), "other.txt");
  EXPECT_EQ(first_with("short.txt", "b"), "short.txt");
  EXPECT_EQ(first_with("wide.txt", {"\xff\xfe"
                                    "b\0",
                                    4}),
            "short.txt");
}

TEST_F(TokenStreams, EachFieldAndTokenizerHasItsOwnEntry) {
  const fs::path file = folder_.write("a.jsonl", R"({"text": "aa", "title": "b"})");
  EXPECT_THAT(ids_of(open(file)), ElementsAre('a', 'a', 0));
  EXPECT_THAT(ids_of(open(file, {.text_field = "title"})), ElementsAre('b', 0));
  const auto merging = tokenizer_of(tokenizer_json({{"a", "a"}}));
  EXPECT_THAT(ids_of(text::TokenStream::open({file}, *merging, {})), ElementsAre(256, 257));
  EXPECT_EQ(entries().size(), 3U);
}

TEST_F(TokenStreams, EachEncodingHasItsOwnEntryAndInvalidBytesAreReportedAtEachUse) {
  const fs::path file = folder_.write("a.txt", "\xe9");
  for (int use = 0; use < 2; ++use) {
    ::testing::internal::CaptureStderr();
    EXPECT_THAT(ids_of(open(file, {.bad_characters = BadCharacters::replace})), ElementsAre(0xef, 0xbf, 0xbd, 0));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("1 byte is not valid utf-8"));
  }
  EXPECT_THAT(error_of([&] { return open(file); }), HasSubstr("a.txt:1: a byte is not valid utf-8"));
  EXPECT_EQ(open(file, {.encoding = "windows-1252"}).fingerprint(), open(folder_.write("b.txt", "é")).fingerprint());
}

TEST_F(TokenStreams, ValidationTextAndRepeatedFilesAreLeftOutUnderAnyName) {
  const fs::path train = folder_.write("a.txt", "a");
  const fs::path validation = folder_.write("b.txt", "b");
  fs::create_symlink(train, folder_ / "c.txt");
  fs::create_hard_link(validation, folder_ / "d.txt");
  const text::TokenStream stream =
      text::TokenStream::open({folder_.path(), folder_ / "./a.txt"}, *bytes_, {.exclude = {folder_ / "./b.txt"}});
  EXPECT_THAT(ids_of(stream), ElementsAre('a', 0));
  EXPECT_THAT(error_of([&] { return open(train, {.exclude = {folder_.path()}}); }), HasSubstr("data.validation_path"));
  const TempFolder output;
  EXPECT_EQ(text::tokenize_files({train, train}, output / "a.tokens", *bytes_, {}).documents, 1);
}

TEST_F(TokenStreams, WideIdsWithoutAHeaderNeedTheirWidth) {
  for (const int bits : {32, 64}) {
    std::string bytes;
    for (const char id : {'a', '\0', 'b', 'c'}) bytes.append(1, id).append(bits / 8 - 1, '\0');
    const fs::path file = folder_.write("a.bin", bytes);
    EXPECT_THAT(error_of([&] { return open(file); }), AllOf(HasSubstr("a.bin"), HasSubstr("data.token_bits")));
    EXPECT_THAT(ids_of(open(file, {.token_bits = bits})), ElementsAre('a', 0, 'b', 'c'));
    EXPECT_EQ(open(file, {.token_bits = 16}).size(), bits / 4);
  }
  EXPECT_THAT(error_of([&] { return open(folder_ / "a.bin", {.token_bits = 24}); }), HasSubstr("ids of 24 bits"));
  EXPECT_THAT(error_of([&] { return open(folder_.write("b.bin", "1234"), {.token_bits = 64}); }),
              HasSubstr("ids of 8 bytes each"));
}

TEST_F(TokenStreams, PaddedAndSmallSixteenBitIdsAreNotTakenForWideOnes) {
  Random random{9};
  std::vector<uint16_t> ids(4096);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 64 < 7 ? random.below(4) : 0;
  const fs::path file = folder_.write("a.bin", {reinterpret_cast<const char*>(ids.data()), 2 * ids.size()});
  EXPECT_EQ(ids_of(open(file)), std::vector<int32_t>(ids.begin(), ids.end()));
}

TEST_F(TokenStreams, ADamagedEntryIsMadeAgain) {
  const fs::path file = folder_.write("a.txt", "a");
  EXPECT_EQ(open(file).size(), 2);
  fs::resize_file(entries().front(), 129);
  EXPECT_THAT(ids_of(open(file)), ElementsAre('a', 0));
}

TEST_F(TokenStreams, OpenersOfOneFileShareAnEntry) {
  const fs::path file = folder_.write("a.txt", std::string(1000000, 'a'));
  std::array<std::future<int64_t>, 3> sizes;
  for (auto& size : sizes) size = std::async(std::launch::async, [&] { return open(file).size(); });
  for (auto& size : sizes) EXPECT_EQ(size.get(), 1000001);
  EXPECT_EQ(entries().size(), 1U);
}

TEST_F(TokenStreams, FingerprintFollowsTheTokensAlone) {
  const std::string text(200000, 'a');
  const std::string fingerprint = open(folder_.write("a.txt", text)).fingerprint();
  EXPECT_EQ(open(folder_.write("b.txt.zst", zstd_packed(text))).fingerprint(), fingerprint);
  text::tokenize_files({folder_ / "a.txt"}, folder_ / "a.tokens", *bytes_, {});
  EXPECT_EQ(open(folder_ / "a.tokens").fingerprint(), fingerprint);
  EXPECT_NE(open(folder_.write("c.txt", text + "a")).fingerprint(), fingerprint);
  EXPECT_NE(open(folder_.write("d.txt", text.substr(1) + "b")).fingerprint(), fingerprint);
  EXPECT_NE(open(folder_.write("e.txt", std::string(text).replace(90000, 4000, 4000, 'b'))).fingerprint(), fingerprint);
}

}  // namespace
}  // namespace keel::testing
