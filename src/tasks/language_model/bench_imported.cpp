// Benchmarks at the shape of a model that people fine-tune, with random weights and tokens.

#include <ATen/ATen.h>

#include "bench/steps.hpp"
#include "core/process.hpp"
#include "data/text/tokenizer_files.hpp"
#include "models/transformer/generation.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

constexpr const char* kQwen3 = R"(task: language_model
data: {synthetic_documents: 2000, sequence_length: 2048}
model: {family: qwen3, attention: full, layers: 28, width: 1024, feed_forward: 3072, heads: 16, kv_heads: 8,
        head_size: 128, tie_embeddings: true, rope_base: 1e6, norm_epsilon: 1e-6, max_length: 40960}
train: {batch_size: 8, lr: 1e-5}
)";

/// Qwen3-0.6B, or on the CPU a small model of its family.
class ImportedShape {
 public:
  explicit ImportedShape(const bench::Bench& bench)
      : tokens(bench.on_gpu() ? 151'936 : 1024),
        overrides_{concat("train.precision=", precision_name(bench.runtime().precision()))} {
    Json tokenizer = Json::parse(text::exported_tokenizer("bytes").at("tokenizer.json"));
    // An unordered object, since adding to an ordered one takes longer the more it holds.
    nlohmann::json vocabulary = tokenizer["model"]["vocab"];
    for (int64_t id = 256; id < tokens; ++id) vocabulary[concat("word", id)] = id;
    nlohmann::json whole = tokenizer;
    whole["model"]["vocab"] = vocabulary;
    overrides_.push_back(concat("data.tokenizer=", folder.write("tokenizer.json", whole.dump())));
    if (bench.on_gpu()) return;
    overrides_ = overrides_ + Strings{"model.layers=2", "model.width=64", "model.feed_forward=192", "model.head_size=8",
                                      "data.sequence_length=64"};
  }

  [[nodiscard]] commands::Settings settings(const Strings& more = {}) const {
    return commands::Settings(Config::parse(kQwen3, "Qwen3-0.6B", overrides_ + more));
  }

  TempFolder folder;
  int64_t tokens;

 private:
  Strings overrides_;
};

}  // namespace

void bench_finetune(bench::Bench& bench) {
  const ImportedShape shape(bench);
  const std::vector<std::pair<std::string, Strings>> cases{
      {"finetune/full", {}},
      {"finetune/full-fp8", {"train.precision=fp8"}},
      {"finetune/lora", {"lora.rank=16"}},
      {"finetune/fp8-lora", {"lora.rank=16", "train.precision=fp8"}}};
  for (const auto& [name, overrides] : cases) {
    if (!bench.begin(name)) continue;
    bench::RepeatedStep step(shape.settings(overrides + bench.overrides()), bench.runtime().options());
    step.batch.at("inputs").random_(shape.tokens);
    step.batch.at("labels").random_(shape.tokens);
    step.report(bench, run::Metrics().set("bench", name));
  }
}

void bench_imported_decoding(bench::Bench& bench) {
  constexpr int64_t kContext = 1024;
  constexpr int kTimedTokens = 64;
  if (!bench.begin("decode/0.6b")) return;
  const commands::Job job(ImportedShape(bench).settings(bench.overrides()), bench.runtime().options(),
                          commands::Job::Weights::initialized);
  models::Generator generator(dynamic_cast<const LmTask&>(*job.task).model(), job.runtime, {.temperature = 0},
                              kContext + 2 * kTimedTokens, true);
  std::vector<int32_t> prompt(kContext);
  std::iota(prompt.begin(), prompt.end(), 0);
  generator.start(prompt, 1);
  const auto next = [&] { generator.next(); };
  bench.report(run::Metrics().set("bench", "decode/0.6b").set("token_ms", bench.step_ms(next, 5, kTimedTokens)));
  bench.profile(next);
}

void bench_checkpoint(bench::Bench& bench) {
  if (!bench.begin("checkpoint")) return;
  const ImportedShape shape(bench);
  const commands::StepRunner runner(shape.settings(bench.overrides()), bench.runtime().options());
  run::RunWriter writer(shape.folder / "run");
  run::Progress progress;
  writer.start_after(progress, runner.job.settings.config.resolved_yaml());
  const auto seconds = [&](const std::function<void()>& work) { return bench.step_ms(work, 0, 1) / 1e3; };

  std::optional<run::CheckpointWrite> write;
  run::Metrics line;
  line.set("bench", "checkpoint");
  line.set("stall_s", seconds([&] { write = writer.start_saving(runner.step.state(progress)); }));
  line.set("write_s", seconds([&] { write->wait(); }));
  line.set("load_s", seconds([&] {
             const ChildResult result = Child({own_executable(), "generate", writer.folder().path(), "--prompt", "The",
                                               "--max-tokens", "1", "--device", bench.runtime().options().device})
                                            .wait();
             if (result.exit_code != 0) throw CheckError("not timed: generate failed: ", result.err);
           }));
  bench.report(line);
}

}  // namespace keel::tasks::lm
