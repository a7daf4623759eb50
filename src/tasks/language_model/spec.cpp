#include "tasks/language_model/spec.hpp"

#include "core/resources.hpp"
#include "data/text/tokenizer_files.hpp"
#include "tasks/language_model/preferences.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/t5_task.hpp"
#include "tasks/language_model/task.hpp"
#include "tasks/language_model/verdict.hpp"

namespace keel::tasks::lm {
namespace {

commands::TaskBuilder read_t5_config(Config& config) {
  return [own = T5TaskConfig::read(config)](const Runtime& runtime, nn::Parameters parameters) {
    if (runtime.backend() != ops::Backend::reference) {
      ops::require_kernel_width("model.width", own.model.shape.width, true);
      ops::require_kernel_width("half of model.head_size", own.model.heads.key_size / 2, false);
      ops::require_kernel_width("model.feed_forward", own.model.shape.hidden, false);
    }
    parameters.use_lora(own.model.lora, runtime.precision());
    return std::make_unique<T5Task>(own, std::move(parameters));
  };
}

commands::TaskBuilder read_config(Config& config) {
  if (is_t5(config)) return read_t5_config(config);
  return [own = LmConfig::read(config)](const Runtime& runtime, nn::Parameters parameters) {
    own.model.decoder.require_support(runtime.backend(), own.data.separate_documents);
    parameters.use_lora(own.model.lora, runtime.precision());
    return std::make_unique<LmTask>(own, std::move(parameters));
  };
}

std::vector<commands::StoredFile> stored_files() {
  const std::map<std::string, std::string> keys{{"tokenizer.json", "data.tokenizer"},
                                                {"chat_template.jinja", "data.chat_template"}};
  std::vector<commands::StoredFile> files{{kStopTokensFile},
                                          {kLongContextFile},
                                          {kSourceFile},
                                          {kVerdictFile},
                                          {.name = kReferenceFile, .is_bundled = true}};
  for (const std::string name : text::kTokenizerFileNames)
    files.push_back({.name = name, .key = keys.contains(name) ? keys.at(name) : "", .is_bundled = true});
  return files;
}

/// Its path and its fingerprint.
std::pair<std::string, std::string> tokenizer_in(Config config) {
  if (is_t5(config)) {
    const fs::path file = T5TaskConfig::read(config).tokenizer;
    return {file, text::UnigramTokenizer(file).fingerprint()};
  }
  const LmDataConfig data = LmConfig::read(config).data;
  return {data.tokenizer, text::load_tokenizer(data.tokenizer, data.tokenizing)->fingerprint()};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is TaskSpec's.
void require_same_tokenizer(Config config, Config origin) {
  const auto [theirs, fingerprint] = tokenizer_in(std::move(origin));
  config.check(tokenizer_in(config).second == fingerprint, "data.tokenizer",
               concat("the weights of train.init_from were made for another: ", theirs));
}

void require_same_attention(Config config, Config origin) {
  // The selected branch alone has a dense model's weights.
  const auto has_branches = [](Config& unread) {
    if (is_t5(unread)) return false;
    const nn::StackConfig decoder = LmConfig::read(unread).model.decoder;
    return decoder.layers_with(nn::AttentionKind::nsa) > 0 && decoder.specs.front().attention.has_branches();
  };
  const bool was_sparse = has_branches(origin);
  const bool is_sparse = has_branches(config);
  config.check(was_sparse || !is_sparse, "model.attention",
               "these weights are a dense model's. NSA takes them with model.nsa.branches=selected. For all three "
               "branches, run keel export RUN --out FOLDER, and then keel import FOLDER --attention nsa --set "
               "model.nsa.branches=all");
  config.check(is_sparse || !was_sparse, "model.attention",
               "these weights are an NSA model's, with keys and values for three branches. To use one branch alone, "
               "set model.nsa.force");
}

Json report_data(const fs::path& run, const std::string& /*split*/, const RuntimeOptions& /*options*/) {
  return {{"long_context", long_context_results(run)}, {"verdict", stored_verdict(run)}};
}

commands::Trial trial(Config config, int64_t divisor) {
  require(!is_t5(config), "T5 has no synthetic data, so there are no steps to try");
  const int64_t full = LmConfig::read(config).data.sequence_length;
  const int64_t tokens = std::max<int64_t>(full / divisor, 2);
  return {{"data.path=[]", "data.validation_path=[]", "data.weights=[]", "data.names=[]",
           concat("data.synthetic_documents=", std::max<int64_t>(full / 16, 2000)),
           concat("data.sequence_length=", tokens)},
          with_commas(tokens) + " tokens"};
}

}  // namespace
}  // namespace keel::tasks::lm

const keel::commands::TaskSpec& keel::tasks::language_model_spec() {
  static const commands::TaskSpec spec{
      .name = "language_model",
      .title = "a language model",
      .read_config = lm::read_config,
      .files = lm::stored_files(),
      .source_keys = {"data.path", "data.validation_path", "data.tokenizer", "data.chat_template", "data.encoding",
                      "data.token_bits", "data.bad_characters", "data.deduplicate", "data.literal"},
      .check_init_from = lm::require_same_tokenizer,
      .check_model = lm::require_same_attention,
      .add_commands = lm::add_commands,
      .import_model = lm::import_model,
      .starter_config = resource("src/tasks/language_model/starter.yaml").value(),
      .report_data = lm::report_data,
      .report_script = resource("src/tasks/language_model/report.js").value(),
      .trial = lm::trial,
      .known_crashes = lm::known_crashes(),
      .bench_suites = {{"lm", lm::bench_steps},
                       {"decode", lm::bench_decoding},
                       {"generate", lm::bench_generation},
                       {"finetune", lm::bench_finetune},
                       {"conversion", lm::bench_conversion},
                       {"checkpoint", lm::bench_checkpoint}},
      .gpu_config = "lm-nsa",
      .cpu_config = "lm-tiny",
  };
  return spec;
}
