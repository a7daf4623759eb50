// Encodings, overlapping corpora, wide ids and control characters, from the command line.

#include "support/conversations.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

std::string repeated(const std::string& text, int times) { return join(Strings(times, text), ""); }

using Text = Program;

TEST_F(Text, ACorpusInAnotherEncodingTrainsLikeItsUtf8CopyOnceThatIsNamed) {
  folder.write("utf8.txt", repeated("Un café près du pont. ", 60));
  folder.write("ansi.txt", repeated("Un caf\xe9 pr\xe8s du pont. ", 60));
  ASSERT_TRUE(exits(train("lm", "clean", "--set data.path=utf8.txt"), 0));
  ASSERT_TRUE(exits(train("lm", "named", "--set data.path=ansi.txt --encoding windows-1252"), 0));
  EXPECT_EQ(metrics("named"), metrics("clean"));
  EXPECT_TRUE(exits(train("lm", "unnamed", "--set data.path=ansi.txt"), 2,
                    {"ansi.txt:1: a byte is not valid utf-8", "data.encoding"}));
  EXPECT_FALSE(has("unnamed"));
  EXPECT_TRUE(
      exits(keel("tokenize ansi.txt --out c.bin --bad-characters replace"), 0, {"120 bytes are not valid utf-8"}));

  const std::string moved = "--resume --set train.steps=8 --set data.path=ansi.txt";
  EXPECT_TRUE(
      exits(train("lm", "clean", moved + " --set data.bad_characters=replace"), 2, {"other data", "data.encoding"}));
  EXPECT_TRUE(exits(train("lm", "clean", moved + " --encoding windows-1252"), 0, {"resuming after step 6"}));

  ASSERT_TRUE(exits(keel("tokenize utf8.txt --out a.bin"), 0));
  ASSERT_TRUE(exits(keel("tokenize ansi.txt --out b.bin --encoding windows-1252"), 0));
  EXPECT_EQ(text("b.bin"), text("a.bin"));
}

TEST_F(Text, ConversationsPromptsAndChoicesInAnotherEncodingAreNamedWithTheirLine) {
  ASSERT_TRUE(exits(train("lm", "run"), 0));
  folder.write("chat.jinja", kPlainTemplate);
  folder.write("chat.jsonl", conversation_line({std::string(70'000, 'a'), "b"}) + conversation_line({"caf\xe9", "b"}));
  folder.write("rows.jsonl", "\n{\"prompt\": \"caf\xe9\", \"choices\": [\"a\"]}\n");
  EXPECT_TRUE(exits(keel("eval run --data chat.jsonl --set data.chat_template=chat.jinja"), 2,
                    {"chat.jsonl:2: a byte is not valid", "data.encoding"}));
  for (const char* command : {"generate run --prompts", "generate run --prompt-file", "score run"})
    EXPECT_TRUE(
        exits(keel(command, {"rows.jsonl"}), 2, {"rows.jsonl:2: a byte is not valid", "save the file as UTF-8"}));
  EXPECT_TRUE(exits(keel("generate run --prompt caf\xe9"), 2, {"--prompt: expected UTF-8, but byte 4 is not"}));
}

TEST_F(Text, OneBadByteInATableCostsOneCharacter) {
  folder.write("clean.csv", "formula,author\nMgB₂,Müller\n");
  folder.write("mixed.csv", "formula,author\nMgB₂,M\xfcller\n");
  const ChildResult mixed = keel("featurize mixed.csv");
  EXPECT_TRUE(exits(mixed, 0, {"1 byte is not valid utf-8", "data.encoding"}));
  EXPECT_EQ(mixed.out, keel("featurize clean.csv").out);
  EXPECT_TRUE(exits(keel("featurize mixed.csv --encoding klingon"), 2, {"klingon", "iconv -l"}));
}

TEST_F(Text, ValidationTextAndRepeatedFilesAreNotTrainedOn) {
  make_folders(folder / "corpus");
  folder.write("corpus/train.txt", repeated("The fox ran. ", 50));
  folder.write("corpus/val.txt", repeated("A crow sat. ", 20));
  const std::string held_out = "--set data.validation_path=corpus/val.txt --set data.path=";
  ASSERT_TRUE(exits(train("lm", "apart", held_out + "corpus/train.txt"), 0));
  folder.write("corpus/copy.txt", text("corpus/val.txt") + "\r\n");
  ASSERT_TRUE(exits(train("lm", "within", held_out + "corpus"), 0,
                    {"val.txt is left out of training", "copy.txt is left out of training"}));
  ASSERT_TRUE(exits(train("lm", "twice", held_out + "[corpus/train.txt,./corpus/train.txt]"), 0, {"already given"}));
  EXPECT_EQ(metrics("within"), metrics("apart"));
  EXPECT_EQ(metrics("twice"), metrics("apart"));
  EXPECT_TRUE(exits(train("lm", "none", held_out + "corpus/copy.txt"), 2, {"nothing is left to train on"}));
}

TEST_F(Text, ACopyIsNotTrainedOnWhileTheEndOfItsOriginalIsHeldOut) {
  for (const char* name : {"a.txt", "b.txt"}) folder.write(name, repeated("The fox ran. ", 50));
  ASSERT_TRUE(exits(train("lm", "one", "--set data.path=a.txt"), 0));
  ASSERT_TRUE(exits(train("lm", "two", "--set data.path=[a.txt,b.txt]"), 0, {"b.txt is left out"}));
  EXPECT_EQ(metrics("two"), metrics("one"));
  EXPECT_TRUE(exits(train("lm", "mix", "--set data.path=[a.txt,b.txt] --set data.weights=[1,1]"), 2,
                    {"b.txt is a copy of a.txt in another corpus"}));
}

TEST_F(Text, ARunThatWasStoredBeforeTheKeysForReadingKeepsItsTokens) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.attention=full --stop-after 1"), 0));
  ASSERT_TRUE(exits(keel("export run --out model"), 0));
  folder.write("model/tokenizer_config.json", R"({"eos_token": "<end>"})");
  for (const char* name : {"a.txt", "b.txt"}) folder.write(name, repeated("Un caf\xe9 <end> du pont. ", 60));
  const std::string data = "--set data.path=[a.txt,b.txt] --set data.tokenizer=model/tokenizer.json ";
  const std::string former =
      "--set data.declared_tokens=false --set data.bad_characters=replace --set data.deduplicate=false ";
  ASSERT_TRUE(exits(train("lm", "whole", data + former), 0));
  ASSERT_TRUE(exits(train("lm", "old", data + former + "--stop-after 3"), 0));
  Strings stored = lines_of(text("old/config.yaml"));
  ASSERT_EQ(std::erase_if(stored,
                          [&](const std::string& line) {
                            return former.find(concat(
                                       "data.", words_of(line)[0].substr(0, words_of(line)[0].size() - 1), "=")) !=
                                   std::string::npos;
                          }),
            3);
  folder.write("old/config.yaml", join(stored, "\n"));

  EXPECT_TRUE(exits(keel("eval old" + device()), 0));
  folder.write("new.txt", repeated("The fox ran. ", 50));
  ASSERT_TRUE(
      exits(train("lm", "tuned", data + "--set train.init_from=old --set data.path=new.txt --stop-after 1"), 0));
  EXPECT_THAT(text("tuned/config.yaml"), AllOf(HasSubstr("declared_tokens: false"), HasSubstr("deduplicate: true")));
  EXPECT_TRUE(exits(keel("train old/config.yaml --out again"), 2, {"a.txt:1: a byte is not valid"}));
  ASSERT_TRUE(exits(train("lm", "old", data + "--resume"), 0));
  EXPECT_EQ(losses("old").back(), losses("whole").back());
}

TEST_F(Text, AFileThatIsReadWholeIsRefusedPastItsLimitBeforeItIsRead) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.attention=full"), 0));
  ASSERT_TRUE(exits(keel("export run --out model"), 0));
  fs::resize_file(folder.write("huge", ""), 560'000'000);
  for (const Strings& limited :
       std::vector<Strings>{{"generate run --prompt-file huge", "huge is larger than 32 MiB"},
                            {"generate run --prompt-file /dev/zero", "zero is larger than 32 MiB"},
                            {"generate run --prompts huge", "huge is larger than 512 MiB"},
                            {"score run huge", "huge is larger than 512 MiB"},
                            {"tokenize lm.yaml --out a.bin --tokenizer huge", "huge is larger than 128 MiB"},
                            {"import model --tokenizer huge", "huge is larger than 128 MiB"}})
    EXPECT_TRUE(exits(keel(limited[0]), 2, {limited[1]}));
  for (const std::string name : {"tokenizer_config.json", "config.json"}) {
    fs::resize_file(folder / "model" / name, 560'000'000);
    EXPECT_TRUE(exits(keel("import model"), 2, {concat("model/", name, " is larger than")}));
  }
}

TEST_F(Text, WideIdsWithoutAHeaderNeedTheirWidth) {
  const auto write_ids = [&]<typename Id>(const char* name, Id) {
    std::vector<Id> ids(400);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<Id>('a' + i % 26);
    folder.write(name, {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(Id)});
  };
  write_ids("16.bin", uint16_t{});
  write_ids("32.bin", int32_t{});
  write_ids("64.bin", int64_t{});
  ASSERT_TRUE(exits(train("lm", "16", "--set data.path=16.bin"), 0));
  for (const std::string bits : {"32", "64"}) {
    const std::string path = concat("--set data.path=", bits, ".bin");
    EXPECT_TRUE(exits(train("lm", bits, path), 2, {"data.token_bits"}));
    ASSERT_TRUE(exits(train("lm", bits, concat(path, " --set data.token_bits=", bits)), 0));
    EXPECT_EQ(metrics(bits), metrics("16"));
  }
}

TEST_F(Text, TheTextFieldServesValidationBesideSyntheticTraining) {
  folder.write("val.jsonl", R"({"body": "The fox hid a key."})"
                            "\n");
  ASSERT_TRUE(exits(train("lm", "run", "--set data.validation_path=val.jsonl --set data.text_field=body"), 0));
  EXPECT_EQ(metrics("run").back().at("tokens"), 18);
}

TEST_F(Text, ControlCharactersReachAPipeButNeverATerminal) {
  KEEL_SKIP_WITHOUT(fs::path("/usr/bin/script"));
  const std::string title = "\x1b]0;title\a";
  ASSERT_TRUE(exits(train("lm", "run"), 0));
  folder.write("prompt", title);
  folder.write("cell.csv", "formula\nMgB2\n" + title + "\n");
  folder.write("column.csv", '"' + title + "\",tc\nMgB2,39\nNbN,16\n");
  folder.write("key.jsonl", R"({"\u001b]0;title\u0007": "a"})"
                            "\n");
  folder.write("value.yaml", R"(task: "\e]0;title\a")"
                             "\n");
  EXPECT_THAT(keel("generate run --device cpu --max-tokens 1 --prompt", {title}).out, StartsWith(title));

  for (const char* arguments :
       {R"x(generate run --device cpu --max-tokens 1 --prompt "$(cat prompt)")x", "featurize cell.csv",
        "featurize column.csv --formula-column absent", "tokenize key.jsonl --out key.bin", "train value.yaml"}) {
    prefix = {"sh", "-c", R"(exec script --quiet --command "'$0' $1" /dev/null)"};
    const std::string shown = keel("", {arguments}).out;
    EXPECT_THAT(shown, AllOf(HasSubstr(R"(\x1b]0;title\x07)"), Not(HasSubstr("\x1b]")))) << arguments;
  }
}

}  // namespace
}  // namespace keel::testing
