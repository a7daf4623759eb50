#include "tasks/language_model/t5_examples.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/random.hpp"
#include "core/sha256.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/example_file.hpp"
#include "data/chat/shapes.hpp"
#include "models/t5/t5.hpp"

namespace keel::tasks::lm {
namespace {

using models::T5Config;

/// The rows in which an example looks for room.
constexpr size_t kOpenRows = 64;
/// With more such answers, their characters belong to the task, and the rest of the data would teach another.
constexpr double kMostUnwritableShare = 0.25;

/// None if its answer is marked as not to be learned. A system prompt goes before the question.
std::optional<std::pair<std::string, std::string>> question_and_answer(const Json& row, const std::string& place) {
  require(!chat::is_preference(row), place, ": T5 learns from prompts and completions, and this is a preference pair");
  const Json conversation = chat::read_conversation(chat::as_messages(row, place), place);
  Strings roles;
  Strings texts;
  for (const Json& message : conversation["messages"]) {
    require(message.value("content", Json()).is_string() && !message.contains("tool_calls") &&
                !conversation.contains("tools"),
            place, ": T5 takes plain text, without tools or parts");
    roles.push_back(message["role"]);
    texts.push_back(message["content"]);
  }
  require(roles == Strings{"user", "assistant"} || roles == Strings{"system", "user", "assistant"}, place,
          ": T5 learns one answer to one prompt, and this row has the turns ", join(roles, ", "),
          ". Write the earlier ones into the prompt");
  if (conversation["messages"].back().value("weight", Json()) == 0) return std::nullopt;
  return std::pair(join({texts.begin(), texts.end() - 1}, "\n\n"), texts.back());
}

/// `rows` lists the examples of each.
nn::Batch batch_of_examples(const std::vector<std::vector<const Example*>>& rows, int64_t prompt_length,
                            int64_t answer_length) {
  nn::Batch batch{std::ssize(rows)};
  const auto field = [&](const char* name, int64_t length) {
    return (batch[name] = at::zeros({batch.rows, length}, at::kLong)).data_ptr<int64_t>();
  };
  int64_t* const inputs = field("inputs", prompt_length);
  int64_t* const input_segments = field("input_segments", prompt_length);
  int64_t* const answers = field("answers", answer_length);
  int64_t* const labels = field("labels", answer_length);
  int64_t* const segments = field("segments", answer_length);
  std::vector<int64_t> lengths;
  for (int64_t row = 0; row < batch.rows; ++row) {
    int64_t in_prompts = row * prompt_length;
    int64_t in_answers = row * answer_length;
    int64_t segment = 0;
    for (const Example* example : rows[row]) {
      ++segment;
      for (const int32_t id : example->prompt) {
        inputs[in_prompts] = id;
        input_segments[in_prompts++] = segment;
      }
      int32_t before = T5Config::kStartToken;
      for (const int32_t id : example->answer) {
        answers[in_answers] = std::exchange(before, id);
        labels[in_answers] = id;
        segments[in_answers++] = segment;
      }
    }
    lengths.push_back(in_answers - row * answer_length);
  }
  batch["lengths"] = at::tensor(lengths);
  return batch;
}

int64_t longest_of(std::span<const Example> examples, std::vector<int32_t> Example::* part) {
  int64_t longest = 1;
  for (const Example& example : examples) longest = std::max(longest, std::ssize(example.*part));
  return longest;
}

}  // namespace

std::vector<int32_t> t5_ids(const text::UnigramTokenizer& tokenizer, const std::string& text, int64_t most,
                            const std::string& place) {
  std::vector<int32_t> ids = tokenizer.encode(text);
  if (ids.empty() || ids.back() != T5Config::kEndToken) ids.push_back(T5Config::kEndToken);
  require(std::ssize(ids) <= most, place, " has ", with_commas(std::ssize(ids)), " tokens, and model.max_length is ",
          with_commas(most), ". Shorten it, or raise that key: attention's memory grows with its square");
  return ids;
}

std::vector<Example> read_examples(const std::vector<fs::path>& files, const text::CorpusOptions& reading,
                                   const text::UnigramTokenizer& tokenizer, int64_t most_tokens) {
  std::vector<Example> examples;
  int64_t marked = 0;
  for (const fs::path& file : files) {
    require(chat::holds_conversations(file, reading), file.string(),
            ": T5 learns from prompts and their answers. Give rows with ", chat::known_shapes());
    const std::string warning = chat::visit_rows(file, reading, [&](const Json& row, chat::RowNumber number, double) {
      const std::string place = number.in(file);
      if (const auto texts = question_and_answer(row, place)) {
        examples.push_back({t5_ids(tokenizer, texts->first, most_tokens, place + ": the prompt"),
                            t5_ids(tokenizer, texts->second, most_tokens, place + ": the answer"), place});
      } else {
        ++marked;
      }
      return true;
    });
    if (!warning.empty()) log::warning(warning);
  }
  if (marked > 0) log::info(with_commas(marked), " examples are marked as not to be learned, and are left out");
  require(!examples.empty(), files[0].string(), " has no example to learn");
  return examples;
}

void keep_writable(std::vector<Example>& examples, const text::UnigramTokenizer& tokenizer) {
  const auto has_unknown = [&](const Example& example) {
    return std::ranges::count(example.answer, tokenizer.unknown()) > 0;
  };
  const int64_t count = std::ranges::count_if(examples, has_unknown);
  if (count == 0) return;
  const std::string finding =
      concat(with_commas(count), " of ", with_commas(std::ssize(examples)),
             " answers have a character that T5 cannot write, such as {, < or one of another script; the first is at ",
             std::ranges::find_if(examples, has_unknown)->place);
  constexpr const char* kWayOut = "set data.bad_characters=replace to learn <unk> for such characters";
  require(static_cast<double>(count) <= kMostUnwritableShare * static_cast<double>(examples.size()), finding,
          ". Reword them, tune another family, or ", kWayOut);
  log::warning(finding, ". They are left out; ", kWayOut);
  std::erase_if(examples, has_unknown);
}

PackedRows::PackedRows(std::vector<Example> examples, int64_t length) : examples_(std::move(examples)) {
  int64_t prompts = 1;
  int64_t answers = 1;
  for (const Example& example : examples_) {
    prompts += std::ssize(example.prompt);
    answers += std::ssize(example.answer);
  }
  // The two sides are as long as to fill at the same pace, unless that would be far longer than any example.
  const int64_t longest_prompt = std::max(longest_of(examples_, &Example::prompt), length);
  const int64_t longest_answer = longest_of(examples_, &Example::answer);
  const auto side = [&](int64_t own, int64_t even) {
    return (std::clamp(even, own, std::max(longest_prompt, longest_answer)) + 15) / 16 * 16;
  };
  prompt_length_ = side(longest_prompt, longest_answer * prompts / answers);
  answer_length_ = side(longest_answer, prompt_length_ * answers / prompts);

  std::vector<std::pair<int64_t, int64_t>> used;
  for (int64_t i = 0; i < std::ssize(examples_); ++i) {
    const int64_t index = shuffled(i, std::ssize(examples_), 0);
    const int64_t prompt = std::ssize(examples_[index].prompt);
    const int64_t answer = std::ssize(examples_[index].answer);
    size_t row = used.size() - std::min(used.size(), kOpenRows);
    while (row < used.size() &&
           (used[row].first + prompt > prompt_length_ || used[row].second + answer > answer_length_))
      ++row;
    used.resize(std::max(used.size(), row + 1));
    rows_.resize(used.size());
    used[row] = {used[row].first + prompt, used[row].second + answer};
    rows_[row].push_back(index);
  }
}

std::string PackedRows::fingerprint() const {
  Sha256 digest;
  for (const Example& example : examples_) {
    for (const std::vector<int32_t>* ids : {&example.prompt, &example.answer})
      digest.add({reinterpret_cast<const char*>(ids->data()), ids->size() * sizeof(int32_t)});
  }
  return digest.finish_hex();
}

std::string PackedRows::place(int64_t row, int64_t column, bool of_answers) const {
  for (const size_t index : rows_.at(row)) {
    const Example& example = examples_[index];
    column -= std::ssize(of_answers ? example.answer : example.prompt);
    if (column < 0) return concat(of_answers ? "the answer of " : "the prompt of ", example.place);
  }
  return "padding";
}

nn::Batch PackedRows::batch(const std::vector<int64_t>& rows) const {
  std::vector<std::vector<const Example*>> members(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    for (const size_t index : rows_[rows[i]]) members[i].push_back(&examples_[index]);
  }
  nn::Batch found = batch_of_examples(members, prompt_length_, answer_length_);
  found["source"] = at::tensor(rows);
  return found;
}

nn::Batch padded_batch(std::span<const Example> examples) {
  std::vector<std::vector<const Example*>> rows;
  for (const Example& example : examples) rows.push_back({&example});
  return batch_of_examples(rows, longest_of(examples, &Example::prompt), longest_of(examples, &Example::answer));
}

}  // namespace keel::tasks::lm
