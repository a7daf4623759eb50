#include "tasks/language_model/config.hpp"

#include <charconv>

#include "commands/starting_weights.hpp"
#include "core/characters.hpp"
#include "tasks/language_model/recall.hpp"

namespace keel::tasks::lm {
namespace {

void read_weights(Config& config, LmDataConfig& data) {
  Strings resolved;
  for (const std::string& text : config.texts("data.weights")) {
    double weight = -1;
    const char* end = text.data() + text.size();
    config.check(std::from_chars(text.data(), end, weight).ptr == end && weight >= 0 && weight <= 1e15, "data.weights",
                 concat("expected numbers from 0 to 1e15, such as [3, 1], found '", text, "'"));
    data.weights.push_back(weight);
    resolved.push_back(shortest(weight));
  }
  config.resolve_as("data.weights", resolved);
  data.names = config.texts("data.names");
  config.check(data.names.empty() || !data.weights.empty(), "data.names", "corpora have names only with data.weights");
  if (data.weights.empty()) return;

  const auto check_count = [&](const char* key, size_t count) {
    config.check(
        count == 0 || count == data.paths.size(), key,
        concat("expected none, or one for each of the ", data.paths.size(), " entries of data.path, found ", count));
  };
  check_count("data.weights", data.weights.size());
  check_count("data.validation_path", data.validation_paths.size());
  check_count("data.names", data.names.size());
  config.check(std::ranges::max(data.weights) > 0, "data.weights", "at least one must be above 0");
  for (size_t i = data.names.size(); i < data.paths.size(); ++i) {
    const std::string file = absolute_folder(data.paths[i]).filename();
    data.names.push_back(file.substr(0, file.find('.', 1)));
  }
  for (const std::string& name : data.names) {
    config.check(!name.empty() && std::ranges::count(data.names, name) == 1, "data.names",
                 concat("each corpus needs a name of its own, and '", name, "' is not; list one for each path"));
  }
}

/// Weights that are tuned on longer sequences than they were made for learn to handle them.
void grow_max_length(Config& config, LmConfig& own) {
  const bool is_tuned =
      !Config(config).paths("train.init_from").empty() && (!own.data.paths.empty() || own.data.synthetic_documents > 0);
  if (!is_tuned || own.data.sequence_length <= own.model.max_length) return;
  own.model.max_length = own.data.sequence_length;
  config.resolve_as("model.max_length", {std::to_string(own.model.max_length)});
}

}  // namespace

fs::path origin_run(Config config) {
  const std::vector<fs::path> weights = config.paths("train.init_from");
  if (weights.empty()) return {};
  // A run's config takes the files beside it, and another model may lie where its train.init_from points by now.
  const fs::path holder = fs::path(config.text("data.tokenizer", "")).parent_path();
  const bool is_beside = config.is_overridden("data.tokenizer") && !config.is_overridden("train.init_from") &&
                         run::RunFolder::is_run(holder);
  return is_beside ? holder : commands::run_of_weights(weights.front());
}

bool is_t5(Config config) { return lower_case(config.text("model.family", "")) == "t5"; }

void read_text_keys(Config& config, text::CorpusOptions& options) {
  options.encoding = config.text("data.encoding", options.encoding);
  options.bad_characters = config.choice("data.bad_characters", BadCharacters::stop,
                                         {{"stop", BadCharacters::stop}, {"replace", BadCharacters::replace}});
}

LmConfig LmConfig::read(Config& config) {
  LmConfig result;
  result.origin = origin_run(config);
  LmDataConfig& data = result.data;
  data.paths = config.paths("data.path");
  data.validation_paths = config.paths("data.validation_path");
  read_weights(config, data);
  data.synthetic_documents = config.integer("data.synthetic_documents", 0, 0, 1'000'000);
  data.tokenizer = config.text("data.tokenizer", data.tokenizer);
  if (data.tokenizer != "bytes")
    config.resolve_as("data.tokenizer", {fs::absolute(data.tokenizer).lexically_normal().string()});
  const std::vector<fs::path> templates = config.paths("data.chat_template");
  config.check(templates.size() <= 1, "data.chat_template", "expected one file, found a list");
  if (!templates.empty()) data.chat_template = templates.front();
  data.reading.text_field = config.text("data.text_field", data.reading.text_field);
  read_text_keys(config, data.reading);
  data.reading.is_literal = config.flag("data.literal", data.reading.is_literal);
  data.reading.deduplicate = config.flag("data.deduplicate", data.reading.deduplicate);
  data.tokenizing = {config.flag("data.declared_tokens", data.tokenizing.declared_tokens), data.reading.bad_characters};
  data.reading.token_bits = config.choice("data.token_bits", 0, {{"0", 0}, {"16", 16}, {"32", 32}, {"64", 64}});
  data.sequence_length = config.integer("data.sequence_length", data.sequence_length, 2, kernels::kMaxSelectionLength);
  data.validation_share = config.number("data.validation_share", data.validation_share, {0, 1, true, true});
  data.validation_tokens = config.integer("data.validation_tokens", data.validation_tokens, 2);
  data.separate_documents = config.flag("data.separate_documents", data.separate_documents);
  data.max_documents = config.integer("data.max_documents", data.max_documents, 2, 1 << 16);
  data.recall_facts = config.integer("data.recall_facts", 0, 0);
  const int64_t most_facts = data.sequence_length / (2 * kStatementTokens);
  config.check(data.recall_facts <= most_facts, "data.recall_facts",
               concat("a sequence of ", data.sequence_length, " tokens has room for ", most_facts));
  config.check(data.recall_facts == 0 || !data.separate_documents, "data.recall_facts",
               "with data.separate_documents, a fact could not be recalled from another document");

  result.beta = config.number("dpo.beta", result.beta, kPositive);
  result.model = models::CausalLmConfig::read(config, data.sequence_length);
  config.check(result.model.positions == 0 || data.sequence_length <= result.model.positions, "data.sequence_length",
               concat("this model has learned only ", result.model.positions, " positions (model.positions)"));
  grow_max_length(config, result);
  return result;
}

}  // namespace keel::tasks::lm
