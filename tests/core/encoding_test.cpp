#include "core/encoding.hpp"

#include "support/files.hpp"

namespace keel::testing {
namespace {

using namespace std::string_literals;

TEST(Encoding, Utf8IsWrittenAndValidated) {
  std::string text;
  for (const char32_t code_point : {U'a', U'é', U'₂', U'🙂'}) append_utf8(text, code_point);
  EXPECT_EQ(text, "aé₂🙂");
  EXPECT_EQ(valid_utf8_prefix(text), text.size());
  for (const char* broken : {"a\xc0\x80", "a\xed\xa0\x80", "a\xf4\x90\x80\x80", "a\xe2\x82"}) {
    EXPECT_EQ(valid_utf8_prefix(broken), 1);
  }
}

TEST(Encoding, TheMarkWinsOverTheKeyAndTheKeyOverUtf8) {
  EXPECT_EQ(decode_text("€\r\nb", "f").text, "€\nb\n");
  EXPECT_EQ(decode_text("\x80\rb", "f", "windows-1252").text, "€\nb\n");
  EXPECT_EQ(decode_text("\x8c\xea", "f", "Shift_JIS").text, "語\n");
  EXPECT_EQ(decode_text("\xac\x20\n\0"s, "f", "utf-16le").text, "€\n");
  for (const std::string& marked : {"\xef\xbb\xbf€"s, "\xff\xfe\xac\x20"s, "\xfe\xff\x20\xac"s,
                                    "\xff\xfe\0\0\xac\x20\0\0"s, "\0\0\xfe\xff\0\0\x20\xac"s}) {
    EXPECT_EQ(decode_text(marked, "f", "windows-1252").text, "€\n");
  }
  // This converter holds each letter back, in case an accent follows.
  EXPECT_EQ(decode_text("ab", "f", "windows-1258").text, "ab\n");
}

TEST(Encoding, AnInvalidByteCostsOneCharacterAndIsCounted) {
  TextDecoder decoder("f.csv", "utf-8", BadCharacters::replace);
  EXPECT_EQ(decoder.decode("MgB₂\ncaf\xe9,₂\n\xe2", false), "MgB₂\ncaf\ufffd,₂\n");
  EXPECT_EQ(decoder.decode("\x82\x82\xe2", true), "₂\ufffd");
  EXPECT_THAT(decoder.warning(),
              AllOf(HasSubstr("f.csv: 2 bytes are not valid utf-8"), HasSubstr("line 2"), HasSubstr("data.encoding")));
  EXPECT_EQ(decode_text("\xff\xfe\0\xd8x\0y"s, "f").text, "\ufffdx\ufffd\n");
  for (const char* broken : {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"}) {
    const DecodedText decoded = decode_text(broken, "f");
    EXPECT_THAT(decoded.text, ::testing::MatchesRegex("(\ufffd)+\n"));
    EXPECT_GT(decoded.invalid_bytes, 1);
  }
  EXPECT_EQ(decode_text("\ufffd", "f").invalid_bytes, 0);
}

TEST(Encoding, ADecoderStopsAtAnInvalidByteUnlessItIsToReplaceIt) {
  EXPECT_THAT(error_of([] { TextDecoder("f.txt", "utf-8").decode("a\r\ncaf\xe9 b", true); }),
              AllOf(HasSubstr("f.txt:2: a byte is not valid utf-8"), HasSubstr("data.encoding")));
  EXPECT_THAT(error_of([] { TextDecoder("f.txt", std::nullopt).decode("\xe2\x82", true); }),
              AllOf(HasSubstr("f.txt:1"), HasSubstr("save the file as UTF-8")));
}

TEST(Encoding, UnknownNamesAndBinaryFilesAreRefusedWithTheCause) {
  const auto refusal = [](const std::string& bytes, const char* encoding = "utf-8") {
    return error_of([&] { decode_text(bytes, "f", encoding); });
  };
  for (const char* name : {"klingon", "", "utf-8//IGNORE"})
    EXPECT_THAT(refusal("\ufeffa", name), HasSubstr(concat("data.encoding (--encoding) is '", name, "'")));
  EXPECT_THAT(refusal("PK\3\4\0\0"s), HasSubstr("f is a workbook"));
  EXPECT_THAT(refusal("a\0b\0"s), AllOf(HasSubstr("f:1: found a NUL"), HasSubstr("utf-16le")));
  EXPECT_THAT(error_of([] { decode_text("a\0b\0"s, "config.yaml"); }), HasSubstr("save it as UTF-8"));
}

}  // namespace
}  // namespace keel::testing
