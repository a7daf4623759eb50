#include <regex>
#include <set>

#include "models/transformer/generation.hpp"
#include "support/jobs.hpp"
#include "tasks/language_model/task.hpp"
#include "train/evaluation.hpp"

namespace keel::testing {
namespace {

namespace lm = tasks::lm;

class Generation : public OnEachDevice {
 protected:
  static Trial trial(const Strings& overrides = {}) {
    return Trial(kSmallLm, overrides + Strings{on_gpu() ? "train.precision=fp16" : "train.precision=fp32"},
                 {.device = GetParam()});
  }

  static std::vector<int32_t> continued(models::Generator& generator, const std::vector<int32_t>& prompt,
                                        uint64_t seed = 1) {
    generator.start(prompt, seed);
    std::vector<int32_t> tokens(70);
    std::ranges::generate(tokens, [&] { return generator.next(); });
    return tokens;
  }

  static models::Generator generator(const Trial& of, double temperature, bool cache) {
    return {
        dynamic_cast<const lm::LmTask&>(*of.job.task).model(), of.job.runtime, {.temperature = temperature}, 90, cache};
  }
};
KEEL_ON_EACH_DEVICE(Generation);

TEST_P(Generation, TheCacheChangesNoTokenAndForgetsTheLastSequence) {
  Trial model = trial();
  for (int64_t step = 1; step <= 60; ++step) model.run(step);
  const std::vector<int32_t> prompt{'T', 'h', 'e', ' ', 'f'};
  models::Generator uncached = generator(model, 0, false);
  models::Generator cached = generator(model, 0, true);
  continued(cached, std::vector<int32_t>(19, 'x'));
  EXPECT_EQ(continued(cached, prompt), continued(uncached, prompt));
}

TEST_P(Generation, EachRowOfABatchGetsWhatItGetsAlone) {
  const std::vector<std::string> texts{"The heron hid a key by the mill. The old", "T", "The fox hid a"};
  for (const std::string attention : {"nsa", "full"}) {
    Trial model = trial({"model.attention=" + attention});
    for (int64_t step = 1; step <= 40; ++step) model.run(step);
    const models::CausalLm& weights = dynamic_cast<const lm::LmTask&>(*model.job.task).model();
    // In 16 bits, a draw soon falls within rounding of the border between two tokens.
    const ops::SamplingOptions sampling{.temperature = on_gpu() ? 0.0 : 1.0,
                                        .repetition_penalty = attention == "nsa" ? 1.2 : 1};
    std::vector<std::vector<int32_t>> prompts;
    std::vector<std::vector<int32_t>> expected;
    for (const std::string& text : texts) {
      models::Generator alone(weights, model.job.runtime, sampling, 60, true);
      alone.start(prompts.emplace_back(text.begin(), text.end()), text.size());
      std::ranges::generate(expected.emplace_back(20), [&] { return alone.next(); });
    }
    for (const bool cache : {true, false}) {
      models::Generator batch(weights, model.job.runtime, sampling, 60, cache, 3);
      const auto in_row = [&](int64_t row, size_t text) {
        return models::Generator::Sequence{row, prompts[text], texts[text].size()};
      };
      batch.start({in_row(0, 0), in_row(2, 1)});
      for (int64_t i = 0; i < 20; ++i) {
        if (i == 6) batch.stop(2);
        if (i == 9) batch.start({in_row(1, 2), in_row(2, 0)});
        const int32_t last = i < 6 ? expected[1][i] : i < 9 ? -1 : expected[0][i - 9];
        ASSERT_EQ(batch.next_batch(), (std::vector{expected[0][i], i < 9 ? -1 : expected[2][i - 9], last}))
            << attention << i;
      }
    }
  }
}

TEST_P(Generation, DrawsFromALargeVocabularyFollowItsProbabilities) {
  const c10::Device device = platform::open_device(GetParam());
  const at::Tensor tokens = at::tensor({3L, 511L, 512L, 4999L}).to(device);
  const at::Tensor chances = at::tensor({0.1F, 0.4F, 0.2F, 0.3F}).to(device);
  const at::Tensor logits = at::full({5000}, -90.0, device).index_copy_(0, tokens, chances.log()).expand({1000, -1});
  const auto shares = [&](const ops::SamplingOptions& options) {
    return (ops::sample(logits, at::arange(0.5, 1000, chances.options()) / 1000, options) == tokens.unsqueeze(1))
               .sum(1) /
           1000;
  };
  EXPECT_TRUE(close(shares({}), chances, 3e-3));
  EXPECT_TRUE(close(shares({.temperature = 0.5}), chances.square() / 0.3, 3e-3));
  EXPECT_TRUE(close(shares({.top_k = 2}), chances * (chances > 0.25) / 0.7, 3e-3));
  EXPECT_TRUE(close(shares({.top_p = 0.8}), chances * (chances > 0.15) / 0.9, 3e-3));
}

TEST_P(Generation, DependsOnTheSeedAndNeverDrawsAPaddedId) {
  const Trial model = trial({"model.vocabulary=320"});
  const at::Tensor padding = model.job.task->parameters().state_dict().at("head.weight").detach().slice(0, 256);
  padding.copy_(at::cat({at::eye(32), -at::eye(32)}) * 100);
  models::Generator sampler = generator(model, 1, true);
  models::Generator greedy = generator(model, 0, true);
  EXPECT_THAT(continued(sampler, {1}), ::testing::Each(::testing::Lt(256)));
  EXPECT_THAT(continued(greedy, {1}), ::testing::Each(::testing::Lt(256)));
  EXPECT_EQ(continued(sampler, {1}, 5), continued(sampler, {1}, 5));
  EXPECT_NE(continued(sampler, {1}, 5), continued(sampler, {1}, 6));
}

TEST(LanguageModel, ATableSmallerThanTheTokenizerIsRefusedWithBothSizes) {
  EXPECT_THAT(error_of([] { const Trial trial(kSmallLm, {"model.vocabulary=255"}); }),
              AllOf(HasSubstr("256 tokens"), HasSubstr("255 rows")));
}

TEST(LanguageModel, TiedEmbeddingsShareOneTable) {
  Trial tied(kSmallLm, {"model.tie_embeddings=true"});
  EXPECT_EQ(Trial(kSmallLm).job.task->parameters().trainable_count() - tied.job.task->parameters().trainable_count(),
            256 * 32);
  EXPECT_TRUE(tied.run(1).applied);
}

TEST(LanguageModel, AnUntrainedModelTakesEightBitsPerByteOfTheWholeTail) {
  const TempFolder folder;
  const Trial trial(kSmallLm, {"data.path=" + folder.write("a.txt", std::string(4999, 'a')).string()});
  trial.job.task->parameters().state_dict().at("head.weight").detach().zero_();
  const run::Metrics metrics =
      train::evaluate(*trial.job.task, trial.job.runtime, trial.job.settings.guards, train::Split::val, 2);
  EXPECT_EQ(metrics.number("tokens"), 249);
  EXPECT_NEAR(metrics.number("perplexity"), 256, 1e-3);
  EXPECT_NEAR(metrics.number("bits_per_byte"), 8.0 * 249 / 248, 1e-5);  // The end-of-text token stands for no byte.
}

TEST(LanguageModel, LabelsAreShiftedAndDocumentsEndAfterTheirEndToken) {
  const TempFolder folder;
  const auto tokenizer = text::load_tokenizer("bytes");
  const fs::path file = folder.write("d.jsonl", "{\"text\": \"ab\"}\n{\"text\": \"c\"}\n{\"text\": \"defg\"}\n");
  const lm::Corpus corpus(text::TokenStream::open({file}, *tokenizer, {}), 0, 10);
  const nn::Batch batch =
      corpus.batch({0}, {.sequence_length = 7, .separate_documents = true, .max_documents = 4}, *tokenizer);
  EXPECT_TRUE(batch.at("inputs")[0].equal(at::tensor({97, 98, 0, 99, 0, 100, 101}, at::kLong)));
  EXPECT_TRUE(batch.at("labels")[0].equal(at::tensor({98, 0, 99, 0, 100, 101, 102}, at::kLong)));
  EXPECT_TRUE(batch.at("document_ends")[0].equal(at::tensor({3, 5, 7, 7}, at::kLong)));
  const nn::Batch crowded =
      corpus.batch({0}, {.sequence_length = 7, .separate_documents = true, .max_documents = 2}, *tokenizer);
  EXPECT_EQ(crowded.at("lengths").item<int64_t>(), 5);
  EXPECT_EQ(crowded.at("cut").item<int64_t>(), 2);
}

TEST(LanguageModel, EachRecallFactIsStatedTwiceAndOnlyInTraining) {
  const Trial trial(kSmallLm, {"data.sequence_length=1024", "data.recall_facts=8", "data.synthetic_documents=300"});
  const auto facts_in = [](const at::Tensor& row) {
    const std::string text(row.const_data_ptr<int64_t>(), row.const_data_ptr<int64_t>() + row.numel());
    const std::regex fact("[A-Za-z]+ [0-9]+");  // The stories have no digits.
    std::map<std::string, int> counts;
    for (std::sregex_iterator found(text.begin(), text.end(), fact); found != std::sregex_iterator(); ++found)
      ++counts[found->str()];
    return counts;
  };
  const nn::Batch batch = trial.step.host_batch(3);
  for (int64_t row = 0; row < batch.rows; ++row)
    EXPECT_THAT(facts_in(batch.at("inputs")[row]),
                AllOf(::testing::SizeIs(8), ::testing::Each(::testing::Pair(::testing::_, 2))));
  EXPECT_NE(facts_in(batch.at("inputs")[0]), facts_in(batch.at("inputs")[1]));
  EXPECT_TRUE(batch.at("labels").slice(1, 0, -1).equal(batch.at("inputs").slice(1, 1)));
  EXPECT_TRUE(batch.at("bytes").equal((batch.at("labels") != 0).sum(1)));
  EXPECT_TRUE(trial.step.host_batch(3).at("inputs").equal(batch.at("inputs")));
  EXPECT_TRUE(facts_in(trial.job.task->evaluation_batch(train::Split::val, 0, 1).at("inputs")[0]).empty());

  EXPECT_THAT(error_of<InputError>([] { Trial(kSmallLm, {"data.sequence_length=1024", "data.recall_facts=9"}); }),
              HasSubstr("has room for 8"));
  EXPECT_THAT(error_of<InputError>([] {
                Trial(kSmallLm, {"data.sequence_length=128", "data.recall_facts=1", "data.separate_documents=true"});
              }),
              HasSubstr("another document"));
}

TEST(LanguageModel, AnEpochsSequencesDoNotOverlapOrLeaveTheirPart) {
  for (const int64_t size : {11, 19, 20, 21, 107}) {
    const lm::Corpus corpus({}, 5, 5 + size);
    const int64_t per_epoch = std::max<int64_t>(size / 10 - 1, 1);
    for (int64_t epoch = 0; epoch < 30; ++epoch) {
      std::set<int64_t> inputs;
      for (int64_t i = 0; i < 10 * per_epoch; ++i)
        inputs.insert(corpus.shuffled_start(epoch * per_epoch + i / 10, 10, 1) + i % 10);
      EXPECT_EQ(std::ssize(inputs), 10 * per_epoch);
      EXPECT_GE(*inputs.begin(), 5);
      EXPECT_LT(*inputs.rbegin() + 1, 5 + size);
    }
  }
}

}  // namespace
}  // namespace keel::testing
