#include "data/text/tokenizer.hpp"

#include <future>
#include <set>

#include "data/text/fixtures.hpp"

namespace keel::testing {
namespace {

/// The text of each token.
std::vector<std::string> pieces(const text::Tokenizer& tokenizer, std::string_view text) {
  std::vector<std::string> texts;
  for (const int32_t id : tokenizer.encode(text)) texts.push_back(tokenizer.decode({&id, 1}));
  return texts;
}

Json changed(Json file, const std::string& pointer, const std::string& value) {
  file[Json::json_pointer(pointer)] = Json::parse(value);
  return file;
}

TEST(Tokenizer, BytesAreTheirOwnIds) {
  const auto bytes = text::load_tokenizer("bytes");
  EXPECT_THAT(bytes->encode("aé"), ElementsAre(97, 195, 169));
  EXPECT_EQ(bytes->decode(bytes->encode("aé\xff")), "aé\xff");
  EXPECT_EQ(bytes->size(), 256);
  EXPECT_EQ(bytes->end_of_text(), 0);
  EXPECT_EQ(bytes->token_bytes(0), 0);
  EXPECT_EQ(bytes->token_bytes(255), 1);
  EXPECT_EQ(bytes->token_id("Ġ"), ' ');
  EXPECT_EQ(bytes->token_id("ab"), std::nullopt);
  EXPECT_THAT(error_of([&] { return bytes->decode(std::vector{256}); }), HasSubstr("id 256 is outside"));
}

// The expected ids come from Hugging Face's `tokenizers` 0.23.3.
TEST(Tokenizer, Gpt2MatchesTheTokenizersPackage) {
  const fs::path file = cache_folder() / "gpt2/tokenizer.json";
  KEEL_SKIP_WITHOUT(file);
  const auto gpt2 = text::load_tokenizer(file.parent_path().string());
  const std::vector<std::pair<std::string, std::vector<int32_t>>> cases = {
      {"The quick brown fox jumps over the lazy dog.", {464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13}},
      {"naïve café, Ångström, señor", {2616, 38776, 40304, 11, 6184, 227, 782, 2536, 9101, 76, 11, 384, 12654, 273}},
      {"日本語のテキスト、中文",
       {33768, 98, 17312, 105, 45739, 252, 5641, 24336, 25084, 43302, 23513, 40792, 23877, 229}},
      {"👩\u200d🔬 🙂🇫🇷", {41840, 102, 447, 235, 8582, 242, 105, 32485, 8582, 229, 104, 8582, 229, 115}},
      {"a  b   \n\n\tc \u00a0d  ", {64, 220, 275, 220, 220, 220, 628, 197, 66, 220, 1849, 67, 220, 220}},
      {"I'm sure they'll say it's 'odd'; DON'T",
       {40, 1101, 1654, 484, 1183, 910, 340, 338, 705, 5088, 17020, 23917, 6, 51}},
      {"in 1986: 3.14159 ½ \u0663", {259, 12113, 25, 513, 13, 1415, 19707, 25208, 18923, 96}},
      {"one<|endoftext|> two <|endoftext|><|endoftext", {505, 50256, 734, 220, 50256, 27, 91, 437, 1659, 5239}},
  };
  for (const auto& [text, ids] : cases) {
    EXPECT_EQ(gpt2->encode(text), ids) << text;
    EXPECT_EQ(gpt2->decode(ids), text);
  }
  EXPECT_EQ(gpt2->size(), 50257);
  EXPECT_EQ(gpt2->end_of_text(), 50256);
}

// Stored runs, caches and shards hold these.
TEST(Tokenizer, PublishedTokenizersKeepTheirFingerprintsAndEndOfText) {
  const fs::path smollm2 = cache_folder() / "SmolLM2-135M-Instruct";
  KEEL_SKIP_WITHOUT(smollm2 / "tokenizer_config.json");
  KEEL_SKIP_WITHOUT(cache_folder() / "gpt2/tokenizer.json");
  EXPECT_EQ(text::load_tokenizer(cache_folder() / "gpt2")->fingerprint(),
            "7cda3b9ccc9a5d8f233d9719fb0e4f866b85e8caa40a4d2ac1f8bbd7ea7f5469");
  const auto tokenizer = text::load_tokenizer(smollm2);
  EXPECT_EQ(tokenizer->fingerprint(), "0a297190703eab5d6f157879e8213b2dc19c96f0a4101917806da87555ccdab8");
  EXPECT_EQ(tokenizer->end_of_text(), tokenizer->token_id("<|im_end|>"));
  EXPECT_EQ(text::load_tokenizer(smollm2, {.declared_tokens = false})->end_of_text(),
            tokenizer->token_id("<|endoftext|>"));
}

TEST(Tokenizer, MergesGoByRankThenFromTheLeft) {
  const auto tokenizer = tokenizer_of(tokenizer_json({{"b", "c"}, {"a", "b"}, {"a", "a"}, {"bc", "d"}}));
  EXPECT_THAT(pieces(*tokenizer, "abcd"), ElementsAre("a", "bcd"));
  EXPECT_THAT(pieces(*tokenizer, "aaa"), ElementsAre("aa", "a"));
  EXPECT_THAT(tokenizer->encode("aab"), ElementsAre('a', 257));
  EXPECT_TRUE(tokenizer->encode("").empty());
}

TEST(Tokenizer, MergesStayInsideWords) {
  const auto tokenizer = tokenizer_of(small_tokenizer_json());
  EXPECT_THAT(pieces(*tokenizer, "a1a!a"), ElementsAre("a", "1", "a", "!", "a"));
  EXPECT_THAT(pieces(*tokenizer, "a   a  "), ElementsAre("a", "  ", " a", "  "));
  EXPECT_THAT(pieces(*tokenizer, "a\n\na\n\n"), ElementsAre("a", "\n", "\n", "a", "\n\n"));
  EXPECT_THAT(pieces(*tokenizer, "a'sa'll 's"), ElementsAre("a", "'s", "a", "'ll", " ", "'", "s"));
  EXPECT_THAT(pieces(*tokenizer, "aé"), ElementsAre("aé"));
}

TEST(Tokenizer, DigitsCanBeSetApart) {
  for (const bool individually : {false, true}) {
    Json file = small_tokenizer_json();
    EXPECT_THAT(pieces(*tokenizer_of(file), "a  1"), ElementsAre("a", " ", " 1"));
    set_digits_apart(file, individually);
    EXPECT_EQ(join(pieces(*tokenizer_of(file), "a  12"), "|"), individually ? "a|  |1|2" : "a|  |12");
  }
}

TEST(Tokenizer, AddedTokensAreLeftmostLongestAndNormalizedOnesComeSecond) {
  Json file = tokenizer_json({});
  add_token(file, "xy", false, false);
  add_token(file, "xyz", true, false);
  add_token(file, "w x", false, true);
  const auto tokenizer = tokenizer_of(file);
  EXPECT_THAT(pieces(*tokenizer, "xyzxy"), ElementsAre("xyz", "xy"));
  EXPECT_THAT(pieces(*tokenizer, "w xw xy"), ElementsAre("w x", "w", " ", "xy"));
  EXPECT_EQ(tokenizer->size(), 260);
  EXPECT_EQ(tokenizer->end_of_text(), 256);
  EXPECT_EQ(tokenizer->token_bytes(257), 2);
  EXPECT_EQ(tokenizer->token_bytes(258), 0);
  EXPECT_THAT(error_of([&] { return tokenizer->token_bytes(-1); }), HasSubstr("id -1 is outside"));
}

TEST(Tokenizer, AByteWithoutATokenIsUnknownOrAnErrorUnlessItIsAControlCharacter) {
  Json file = tokenizer_json({});
  file["model"]["vocab"].erase("q");
  file["model"]["vocab"].erase(spelled("\4"));
  file["added_tokens"].clear();
  EXPECT_THAT(error_of([&] { return tokenizer_of(file)->encode("aqb"); }), HasSubstr("no token for the byte 113"));
  EXPECT_THAT(tokenizer_of(file)->encode("a\4b"), ElementsAre('a', 'b'));
  const TempFolder folder;
  EXPECT_THAT(text::load_tokenizer(folder.write("t.json", file.dump()), {.bad_characters = BadCharacters::replace})
                  ->encode("aqb"),
              ElementsAre('a', 'b'));
  file["model"]["unk_token"] = "z";
  EXPECT_THAT(tokenizer_of(file)->encode("aqb"), ElementsAre('a', 'z', 'b'));
  file["model"]["unk_token"] = "<unk>";
  EXPECT_THAT(error_of([&] { tokenizer_of(file); }), HasSubstr("model.unk_token must be in model.vocab"));
}

TEST(Tokenizer, FingerprintFollowsTheRulesAndNotTheirSpelling) {
  Json file = tokenizer_json({{" ", "a"}, {"a", "b"}});
  const std::string fingerprint = tokenizer_of(file)->fingerprint();
  file["model"]["merges"] = Json::array({"Ġ a", "a b"});
  EXPECT_EQ(tokenizer_of(file)->fingerprint(), fingerprint);
  const TempFolder folder;
  EXPECT_EQ(text::load_tokenizer(folder.write("t.json", "\xef\xbb\xbf" + file.dump(2)))->fingerprint(), fingerprint);
  file["model"]["merges"] = Json::array({"a b", "Ġ a"});
  EXPECT_NE(tokenizer_of(file)->fingerprint(), fingerprint);
}

TEST(Tokenizer, OnlyWhatChangesIdsChangesTheFingerprint) {
  const Json file = tokenizer_json({{"a", "b"}});
  std::set<std::string> fingerprints{tokenizer_of(file)->fingerprint()};
  const auto is_new = [&](const char* pointer, const char* value) {
    return fingerprints.insert(tokenizer_of(changed(file, pointer, value))->fingerprint()).second;
  };
  EXPECT_FALSE(is_new("/post_processor", R"({"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}]})"));
  EXPECT_FALSE(is_new("/truncation", R"({"max_length": 1})"));
  EXPECT_FALSE(is_new("/model/unk_token", R"("a")"));
  EXPECT_TRUE(is_new("/model/ignore_merges", "true"));
  EXPECT_TRUE(is_new("/normalizer", R"({"type": "NFC"})"));
  EXPECT_TRUE(is_new("/normalizer", R"({"type": "Prepend", "prepend": "a"})"));
  EXPECT_TRUE(is_new("/pre_tokenizer/add_prefix_space", "true"));
  EXPECT_TRUE(is_new("/pre_tokenizer/use_regex", "false"));
  EXPECT_TRUE(is_new("/added_tokens/0/lstrip", "true"));
  EXPECT_TRUE(is_new("/post_processor", R"({"type": "TemplateProcessing", "special_tokens": {"x": {"ids": [1]}},
                                            "single": [{"Sequence": {}}, {"SpecialToken": {"id": "x"}}]})"));
}

TEST(Tokenizer, SentencePieceMarksSpacesAndFallsBackOnBytes) {
  const auto tokenizer = tokenizer_of(sentencepiece_json());
  EXPECT_THAT(pieces(*tokenizer, "a aé<s>a"), ElementsAre(" a", " a", "\xc3", "\xa9", "<s>", " a"));
  const std::vector<int32_t> ids = tokenizer->encode("a a");
  EXPECT_EQ(tokenizer->decode_text(ids), "a a");
  EXPECT_THAT(std::vector(tokenizer->prefix_ids().begin(), tokenizer->prefix_ids().end()),
              ElementsAre(tokenizer->token_id("<s>")));
  EXPECT_EQ(tokenizer->token_id("▁a"), ids[0]);
  EXPECT_EQ(tokenizer->token_bytes(ids[0]), 2);
  EXPECT_FALSE(tokenizer->is_special(ids[0]));
  EXPECT_TRUE(tokenizer->is_special(*tokenizer->token_id("<s>")));
}

TEST(Tokenizer, TheConfigNamesTheEndOfText) {
  const TempFolder folder;
  const auto end_of_text = [&](const Json& file, const char* config) {
    folder.write("tokenizer_config.json", config);
    const auto tokenizer = text::load_tokenizer(folder.write("tokenizer.json", file.dump()));
    return tokenizer->decode(std::vector{tokenizer->end_of_text().value()});
  };
  Json file = sentencepiece_json();
  add_token(file, "</s>", false, false);
  add_token(file, "<eos>", true, false);
  EXPECT_EQ(end_of_text(file, "{}"), "<eos>");
  EXPECT_EQ(end_of_text(file, R"({"eos_token": "<s>"})"), "<s>");
  EXPECT_EQ(end_of_text(file, R"({"eos_token": {"content": "<s>"}})"), "<s>");
  EXPECT_EQ(end_of_text(file, R"({"eos_token": "<end>"})"), "<end>");
  EXPECT_EQ(end_of_text(tokenizer_json({}), R"({"eos_token": "a"})"), "a");
}

TEST(Tokenizer, TokensThatOnlyTheFilesBesideItDeclareAreOneTokenEach) {
  const TempFolder folder;
  const fs::path file = folder.write("tokenizer.json", tokenizer_json({}).dump());
  folder.write("added_tokens.json", R"({"<b>": 258, "<a>": 257})");
  folder.write("special_tokens_map.json", R"({"pad_token": "<b>", "additional_special_tokens": ["<c>"]})");
  const auto older = text::load_tokenizer(file);
  EXPECT_THAT(older->encode("<a><b><c>"), ElementsAre(257, 258, 259));
  EXPECT_FALSE(older->is_special(257));
  EXPECT_TRUE(older->is_special(258));

  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"257": {"content": "<d>", "rstrip": true}}})");
  EXPECT_THAT(text::load_tokenizer(file)->encode("<d> <a>"), ElementsAre(257, '<', 'a', '>'));
  EXPECT_EQ(text::load_tokenizer(file, {.declared_tokens = false})->size(), 257);
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"300": {"content": "<d>"}}})");
  EXPECT_THAT(error_of([&] { text::load_tokenizer(file); }),
              HasSubstr(R"(tokenizer_config.json: the added token "<d>" has id 300, but the next free id is 257)"));
}

TEST(Tokenizer, WhatIsNotSupportedIsRefusedByName) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"/model/type", R"("WordPiece")", "model is WordPiece"},
      {"/model", R"({"vocab": [["a", 0.5]]})", "model is Unigram"},
      {"/model/dropout", "0.1", "model.dropout is 0.1"},
      {"/model/end_of_word_suffix", R"("</w>")", "model.end_of_word_suffix"},
      {"/normalizer", R"({"type": "NFKC"})", "normalizer is NFKC, which keel does not support"},
      {"/normalizer", R"({"type": "Replace", "pattern": {"Regex": " +"}})", "Replace of anything but one character"},
      {"/post_processor", R"({"type": "RobertaProcessing"})", "post_processor is RobertaProcessing"},
      {"/post_processor", R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}],
                              "special_tokens": {"x": {"ids": [257]}}})",
       "ids[0] must be one of the 257 ids"},
      {"/pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [{"type": "Punctuation"}]})",
       "pre_tokenizer.pretokenizers[0] is Punctuation"},
      {"/pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "(a"}, "behavior": "Removed"})",
       "`(a` is not valid"},
      {"/decoder", R"({"type": "WordPiece"})", "decoder is WordPiece"},
      {"/added_tokens/0/id", "300", "has id 300, but the next free id is 256"},
      {"/model/vocab/ab", "97", "id 97 is given to"},
      {"/model/vocab/ab", "4000000000", "but is 4000000000"},
      {"/model/merges", R"(["a b"])", R"(model.merges[0] needs "ab")"},
  };
  for (const auto& [pointer, value, message] : cases) {
    const Json file = changed(tokenizer_json({}), pointer, value);
    EXPECT_THAT(error_of([&] { tokenizer_of(file); }), AllOf(HasSubstr("tokenizer.json: "), HasSubstr(message)));
  }
  EXPECT_THAT(error_of([] { text::load_tokenizer("absent"); }), HasSubstr("no tokenizer at absent"));
}

TEST(Tokenizer, AWordOfAMillionLettersIsMerged) {
  const auto tokenizer = tokenizer_of(tokenizer_json({{"a", "a"}, {"aa", "aa"}}));
  EXPECT_EQ(tokenizer->encode(std::string(1000000, 'a')), std::vector<int32_t>(250000, 257));
}

TEST(Tokenizer, ThreadsAgree) {
  const auto tokenizer = tokenizer_of(small_tokenizer_json());
  Random random{1};
  const std::string text = awkward_text(random, 100000);
  std::array<std::future<std::vector<int32_t>>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, [&] { return tokenizer->encode(text); });
  const std::vector<int32_t> expected = tokenizer_of(small_tokenizer_json())->encode(text);
  for (auto& result : results) EXPECT_EQ(result.get(), expected);
}

TEST(TokenizerProperty, AnyBytesRoundTripAndSafeCutsChangeNoId) {
  std::vector<Json> files(2, small_tokenizer_json());
  set_digits_apart(files[1], true);
  files.push_back(changed(files[0], "/normalizer", R"({"type": "NFC"})"));
  files.push_back(changed(sentencepiece_json(), "/normalizer/normalizers/0", R"({"type": "NFC"})"));
  for (Json& file : files) {
    add_token(file, "a 1", false, true);
    const auto tokenizer = tokenizer_of(file);
    Random random{2};
    int cuts = 0;
    for (int trial = 0; trial < 3000; ++trial) {
      const std::string text = mutated(awkward_text(random, 40), random);
      const std::vector<int32_t> whole = tokenizer->encode(text);
      ASSERT_EQ(tokenizer->decode(whole), text);
      const size_t cut = tokenizer->safe_cut(text.substr(0, random.below(std::ssize(text) + 1)));
      std::vector<int32_t> ids = tokenizer->encode(text.substr(0, cut));
      for (const int32_t id : tokenizer->encode_after_cut(text.substr(cut))) ids.push_back(id);
      ASSERT_EQ(ids, whole) << "cut at " << cut << " of " << text;
      cuts += cut > 0 ? 1 : 0;
    }
    EXPECT_GT(cuts, 1500);
  }
}

TEST(TokenizerProperty, ADamagedFileLoadsOrIsRefused) {
  const TempFolder folder;
  Json file = small_tokenizer_json();
  set_digits_apart(file, true);
  std::vector<std::string> damaged;
  damaged.reserve(400);
  Random random{3};
  const std::string intact = file.dump();
  for (int trial = 0; trial < 200; ++trial) damaged.push_back(mutated(intact, random));
  for (const char* pointer : {"", "/model", "/model/type", "/model/vocab", "/model/vocab/a", "/model/merges",
                              "/model/merges/0", "/model/merges/0/1", "/added_tokens", "/added_tokens/0",
                              "/added_tokens/0/id", "/added_tokens/0/content", "/added_tokens/0/special",
                              "/pre_tokenizer", "/pre_tokenizer/pretokenizers", "/pre_tokenizer/pretokenizers/1"}) {
    for (const char* value : {"null", "-1", "1.5", R"("")", "[]", "{}", "[[1]]"}) {
      damaged.push_back(changed(file, pointer, value).dump());
    }
  }
  for (const std::string& bytes : damaged) {
    try {
      const auto tokenizer = text::load_tokenizer(scribble(folder / "damaged.json", bytes));
      for (const int32_t id : tokenizer->encode(awkward_text(random, 40))) EXPECT_LT(id, tokenizer->size());
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr("damaged.json"));
    }
  }
}

}  // namespace
}  // namespace keel::testing
