// Benchmarks at the shape of a model that people fine-tune, with random weights and tokens.

#include <ATen/ATen.h>

#include "bench/steps.hpp"
#include "core/process.hpp"
#include "core/random.hpp"
#include "data/text/tokenizer_files.hpp"
#include "models/transformer/generation.hpp"
#include "tasks/language_model/completion.hpp"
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

constexpr int kLearnedPercent = 55;  // Of the tokens of typical conversations.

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

/// Adds to `line` the time of a prompt of so many tokens, and that of each token after it.
void time_generation(bench::Bench& bench, const commands::Settings& settings, int64_t context, run::Metrics line) {
  constexpr int kTimedTokens = 64;
  const commands::Job job(settings, bench.runtime().options());
  const auto& task = dynamic_cast<const LmTask&>(*job.task);
  models::Generator generator(task.model(), job.runtime, {.temperature = 0}, context + 2 * kTimedTokens, true);
  Random random({1});
  std::vector<int32_t> prompt(context);
  const auto prefill = [&] {
    std::ranges::generate(prompt, [&] { return random.below(task.tokenizer().size()); });
    generator.start(prompt, 1);
  };
  const auto next = [&] { generator.next(); };
  line.set("prefill_ms", bench.step_ms(prefill, 1, 1));
  bench.report(line.set("token_ms", bench.step_ms(next, 5, kTimedTokens)));
  bench.profile(next);
}

}  // namespace

void bench_finetune(bench::Bench& bench) {
  const ImportedShape shape(bench);
  const Strings fp8{"train.precision=fp8"};
  const Strings lora{"lora.rank=16"};
  const auto on_gpu = [&](const Strings& sizes) { return bench.on_gpu() ? sizes : Strings{}; };
  const Strings medium = on_gpu({"model.width=2048", "model.feed_forward=6144", "train.batch_size=4"});
  const Strings large = on_gpu({"model.layers=36", "model.width=4096", "model.feed_forward=12288", "model.heads=32",
                                "model.tie_embeddings=false", "train.batch_size=2"});
  const Strings in_4_bits = large + lora + Strings{"lora.base=nf4", "train.offload=true"};
  const std::vector<std::pair<std::string, Strings>> cases{
      {"finetune/full", {}},
      {"finetune/full-fp8", fp8},
      {"finetune/answers", {}},
      {"finetune/lora", lora},
      {"finetune/fp8-lora", lora + fp8},
      {"finetune/1.7b-fp8", medium + fp8},
      {"finetune/8b-lora", large + lora},
      {"finetune/8b-fp8-lora", large + lora + fp8},
      {"finetune/8b-nf4", in_4_bits},
      {"finetune/8b-nf4-long", in_4_bits + on_gpu({"train.batch_size=1", "data.sequence_length=49152",
                                                   "model.max_length=49152", "data.synthetic_documents=20000"})}};
  for (const auto& [name, overrides] : cases) {
    if (!bench.begin(name)) continue;
    bench::RepeatedStep step(shape.settings(overrides + bench.overrides()), bench.runtime().options());
    step.batch.at("inputs").random_(shape.tokens);
    step.batch.at("labels").random_(shape.tokens);
    if (name.ends_with("answers")) step.batch["learned"] = step.batch.at("labels") % 100 < kLearnedPercent;
    const run::Metrics line = run::Metrics().set("bench", name);
    if (name.ends_with("long")) {
      step.report(bench, line, 1, 1);
    } else {
      step.report(bench, line);
    }
  }
}

void bench_conversion(bench::Bench& bench) {
  const ImportedShape shape(bench);
  for (const int64_t tokens : bench.on_gpu() ? std::vector<int64_t>{65'536, 131'072} : std::vector<int64_t>{2048}) {
    for (const std::string attention : {"full", "nsa"}) {
      const auto settings = [&] {
        return shape.settings(Strings{"model.attention=" + attention, concat("data.sequence_length=", tokens),
                                      concat("model.max_length=", 2 * tokens), "data.synthetic_documents=20000",
                                      "train.batch_size=1", "train.activation_checkpointing=true"} +
                              selected_branch_alone() + bench.overrides());
      };
      if (const std::string name = "conversion/step-" + attention; bench.begin(concat(name, " ", tokens))) {
        bench::RepeatedStep step(settings(), bench.runtime().options());
        step.batch.at("inputs").random_(shape.tokens);
        step.report(bench, run::Metrics().set("bench", name).set("tokens", tokens), 1, 1);
      }
      if (const std::string name = "conversion/generate-" + attention; bench.begin(concat(name, " ", tokens)))
        time_generation(bench, settings(), tokens, run::Metrics().set("bench", name).set("tokens", tokens));
    }
  }
}

void bench_imported_decoding(bench::Bench& bench) {
  if (!bench.begin("decode/0.6b")) return;
  time_generation(bench, ImportedShape(bench).settings(bench.overrides()), 1024,
                  run::Metrics().set("bench", "decode/0.6b"));
}

void bench_generation(bench::Bench& bench) {
  const commands::Job job(ImportedShape(bench).settings(bench.overrides()), bench.runtime().options());
  const auto& task = dynamic_cast<const LmTask&>(*job.task);
  const int64_t shrink = bench.on_gpu() ? 1 : 16;
  std::vector<Prompt> prompts(256 / shrink, {.new_tokens = 128 / shrink});
  Random random({1});
  // Their lengths are the quantiles of a log-normal distribution.
  const at::Tensor spread = at::special_ndtri(at::arange(0.5, std::ssize(prompts), at::kDouble) / std::ssize(prompts));
  for (size_t i = 0; i < prompts.size(); ++i) {
    prompts[i].ids.resize((8 + std::lround(200 * std::exp(0.7 * spread.const_data_ptr<double>()[i]))) / shrink);
    std::ranges::generate(prompts[i].ids, [&] { return random.below(task.tokenizer().size()); });
    prompts[i].seed = i;
  }
  for (const auto& [name, rows] :
       {std::pair{"generate/batch-64", std::optional<int64_t>(64)}, {"generate/default", {}}}) {
    if (!bench.begin(name)) continue;
    const auto complete = [&, batch_size = rows](const std::vector<Prompt>& some) {
      Completer{task, job.runtime}.complete_all(some, batch_size, [](size_t, const Completion&) {});
    };
    std::vector<Prompt> brief = prompts;
    for (Prompt& prompt : brief) prompt.new_tokens = 2;
    complete(brief);
    const double rate = 1e3 * static_cast<double>(std::ssize(prompts) * prompts[0].new_tokens) /
                        bench.step_ms([&] { complete(prompts); }, 0, 1);
    bench.report(run::Metrics()
                     .set("bench", name)
                     .set("tokens_s", static_cast<int64_t>(rate))
                     .set("peak_gib", bench.peak_gib()));
    bench.profile([&] { complete(brief); });
  }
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
