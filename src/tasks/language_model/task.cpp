#include "tasks/language_model/task.hpp"

#include <ATen/ATen.h>

#include <array>
#include <numbers>
#include <ostream>
#include <ranges>

#include "core/log.hpp"
#include "core/process.hpp"
#include "core/random.hpp"
#include "core/sha256.hpp"
#include "data/text/whole_file.hpp"
#include "guards/tokens.hpp"
#include "tasks/language_model/completion.hpp"
#include "tasks/language_model/loader.hpp"
#include "tasks/language_model/position_loss.hpp"
#include "tasks/language_model/preferences.hpp"
#include "tasks/language_model/preview.hpp"
#include "tasks/language_model/recall.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/verdict.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kSampleTokens = 200;
constexpr int64_t kNamedTokens = 8;
constexpr int64_t kHeadSizes = 16;
constexpr Format kStopTokensFormat{"keel-stop-tokens", 1};

train::Sums sums_of(const nn::Batch& batch, const at::Tensor& nats, train::Sums more = {}) {
  more.insert(more.begin(),
              {{"nats", nats}, {"tokens", batch.at("counted").sum()}, {"bytes", batch.at("bytes").sum()}});
  return more;
}

void add_missing(std::vector<int64_t>& ids, const std::vector<int64_t>& more) {
  for (const int64_t id : more) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
}

}  // namespace

LmTask::LmTask(const LmConfig& config, nn::Parameters parameters)
    : Task(std::move(parameters)),
      config_(config),
      tokenizer_(text::load_tokenizer(config.data.tokenizer, config.data.tokenizing)),
      model_(parameters_, config.model, tokenizer_->size()) {
  require(!config.data.separate_documents || tokenizer_->end_of_text().has_value(),
          "data.separate_documents needs an end-of-text token, and ", config.data.tokenizer, " has none");
  const int64_t rows = std::max(config.model.vocabulary, vocabulary());
  for (const int64_t id : config.model.stop_tokens)
    require(id < rows, "model.stop_tokens: the id ", id, " is outside the table, whose rows are 0 to ", rows - 1);
}

std::vector<int64_t> LmTask::configured_stop_tokens() const {
  if (!config_.model.stop_tokens.empty() || !tokenizer_->end_of_text()) return config_.model.stop_tokens;
  return {*tokenizer_->end_of_text()};
}

std::vector<int64_t> LmTask::stop_tokens(const fs::path& run) const {
  std::vector<int64_t> ids = configured_stop_tokens();
  const fs::path file = run / kStopTokensFile;
  if (!fs::exists(file)) return ids;
  const Json stored = kStopTokensFormat.parse(read_file(file), file);
  add_missing(ids, reading_fields(file, [&] { return stored.at("ids").get<std::vector<int64_t>>(); }));
  return ids;
}

text::TokenizerFiles LmTask::tokenizer_files() const {
  text::TokenizerFiles files = text::read_tokenizer_files(config_.data.tokenizer);
  if (!config_.data.chat_template.empty())
    files["chat_template.jinja"] = text::read_whole(config_.data.chat_template, text::kSettingsLimit);
  return files;
}

chat::TemplateOptions LmTask::chat_options() const {
  return {config_.data.tokenizer, config_.data.chat_template, configured_stop_tokens()};
}

std::string LmTask::how_to_shrink_a_row() const {
  return concat("set data.sequence_length=", std::max<int64_t>(config_.data.sequence_length / 2, 2),
                " or less, or use a smaller model");
}

std::string LmTask::load_data() {
  if (const fs::path& file = config_.data.chat_template; !file.empty())
    require(fs::is_regular_file(file), "data.chat_template: expected a file with a Jinja template, and ", file.string(),
            " is none");
  std::ignore = tokenizer_files();  // What the run will copy is refused before its folder is made.
  train_ = held_out_ = {};
  Loader(config_.data, *tokenizer_, chat_options()).load(train_, held_out_);
  require(config_.data.recall_facts == 0 || !train_.has_conversations(),
          "data.recall_facts would overwrite the turns of conversations; it takes plain text only");
  return sha256_hex(tokenizer_->fingerprint() + train_.fingerprint() + held_out_.fingerprint());
}

void LmTask::load_evaluation_data(const fs::path& file, bool by_split) {
  require(!by_split, "a language model takes all of --data, so leave out --split");
  held_out_is_given_ = true;
  held_out_ = Loader(config_.data, *tokenizer_, chat_options()).load_whole(file);
}

void LmTask::show_data() const {
  if (train_.has_conversations()) log::info(describe_examples(train_.conversations(), *tokenizer_));
}

void LmTask::measure_start(const train::Start& start) {
  if (held_out_.has_pairs()) set_reference(*this, train_, held_out_, start);
}

std::vector<int64_t> LmTask::tokens_to_train() const {
  if (train_.has_pairs()) return trained_tokens();  // Both answers have the template's tokens, so none is learned.
  const std::vector<int64_t> used = train_.used_tokens(config_.data, *tokenizer_);
  std::vector<int64_t> special;
  std::ranges::copy_if(used, std::back_inserter(special),
                       [&](int64_t id) { return tokenizer_->is_special(static_cast<int32_t>(id)); });
  std::vector<int64_t> tokens = trained_tokens();
  add_missing(tokens, model_.untrained_among(used, special));
  Strings names;
  for (const int64_t id : tokens | std::views::take(kNamedTokens))
    names.push_back(concat("'", tokenizer_->decode(std::array{static_cast<int32_t>(id)}), "'"));
  if (std::ssize(tokens) > kNamedTokens) names.push_back(concat("and ", std::ssize(tokens) - kNamedTokens, " more"));
  if (!names.empty()) log::info("lora.tokens: training the rows of ", join(names, ", "), " too");
  return tokens;
}

void LmTask::write_files(const fs::path& folder) const {
  for (const auto& [name, content] : tokenizer_files()) write_file(folder / name, content);
  inherit_source(config_.origin, folder);
  std::vector<int64_t> learned;
  add_missing(learned, train_.end_tokens(*tokenizer_));
  std::erase_if(learned, [stops = configured_stop_tokens()](int64_t id) { return std::ranges::count(stops, id) > 0; });
  if (learned.empty()) return;
  Json stored = kStopTokensFormat.header();
  stored["ids"] = learned;
  write_file(folder / kStopTokensFile, json_text(stored));
}

nn::Batch LmTask::train_batch(uint64_t seed, int64_t /*step*/, int64_t first_row, int64_t rows) const {
  const auto text = [&](uint64_t order) {
    return train_.shuffled_batch(order, first_row, rows, config_.data, *tokenizer_);
  };
  nn::Batch batch = text(seed);
  // Words from the same row would already have been followed by something else.
  if (config_.data.recall_facts > 0)
    write_facts(batch, text(~seed), config_.data.recall_facts, *tokenizer_, seed, first_row);
  return batch;
}

int64_t LmTask::evaluation_rows(train::Split split) const {
  require(split == train::Split::val || held_out_is_given_,
          "a language model's data has no test part; name a file with --data");
  return held_out_.row_count(config_.data.sequence_length);
}

nn::Batch LmTask::evaluation_batch(train::Split /*split*/, int64_t first, int64_t rows) const {
  return held_out_.ordered_batch(first, rows, config_.data, *tokenizer_);
}

std::string LmTask::locate(const nn::Batch& batch, train::Split split, guards::Location location) const {
  const Mixture& data = split == train::Split::train ? train_ : held_out_;
  if (!data.parts.empty()) return data.locate(batch, location);
  const std::string name = is_synthetic() ? "the synthetic stories" : names_of(config_.data.paths);
  if (batch.contains("learned") || batch.contains("corpus")) return "a row of " + name;
  const int64_t start = batch.at("source")[location.row].item<int64_t>();
  return concat("token ", start + location.column + (location.is_label ? 1 : 0), " of ", name);
}

int64_t LmTask::counted_rows(const nn::Batch& batch) const {
  const int64_t tokens = batch.at("inputs").numel();
  if (!batch.contains("learned")) return tokens;
  const int64_t part = ((tokens - 1) / kHeadSizes / 16 + 1) * 16;
  const std::span learned(batch.at("learned").const_data_ptr<bool>(), tokens);
  return std::min((std::ranges::count(learned, true) / part + 1) * part, tokens);
}

void LmTask::prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const {
  const int64_t length = batch.at("inputs").size(1);
  // Byte-level tokenizers have no unknown token; GPT-2's convention is to use the end-of-text token.
  const std::optional<int64_t> unknown = tokenizer_->end_of_text();
  batch["inputs"] = guards::check_tokens(checks, config, {"input token", vocabulary(), unknown}, batch.at("inputs"));
  batch["labels"] = guards::check_tokens(checks, config, {"label", vocabulary(), unknown, true}, batch.at("labels"));
  if (batch.contains("document_ends")) guards::check_document_ends(checks, config, batch.at("document_ends"), length);
  const at::Tensor lengths = guards::check_lengths(checks, config, batch.at("lengths"), length);
  batch["counted"] = at::arange(length, lengths.options()) < lengths.unsqueeze(1);
  if (batch.contains("learned")) batch["counted"] = batch.at("counted") & batch.at("learned");
  batch["tokens"] = batch.at("counted").sum().clamp_min(1);
  if (holds_pairs(batch)) batch["pairs"] = places_of_pairs(batch).sum().clamp_min(1);
  const at::Tensor cut = batch.at("cut").sum();
  checks.add("document_limit", config.document_limit, cut > 0, {cut}, [](guards::Record::Values values) {
    return concat(values[0],
                  " tokens are left out of the loss, since their sequence has more documents than data.max_documents");
  });
}

at::Tensor LmTask::states(const nn::Batch& batch, const nn::Pass& pass) const {
  const at::Tensor& inputs = batch.at("inputs");
  const ops::Documents documents = batch.contains("document_ends")
                                       ? ops::Documents::packed(batch.at("document_ends"), inputs.size(1))
                                       : ops::Documents::plain(inputs.size(0), inputs.size(1), inputs.device());
  return model_.states(inputs, documents, pass);
}

train::LossOutput LmTask::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  if (holds_pairs(batch)) {
    const Preferences pairs(model_, batch, config_.beta, pass);
    return {pairs.losses.sum() / batch.at("pairs"), sums_of(batch, pairs.token_losses.sum(), pairs.sums)};
  }
  nn::Pass of_head = pass;
  of_head.loss_slope = batch.at("tokens").reciprocal();
  const at::Tensor nats = model_.summed_loss(states(batch, pass), batch.at("labels"), batch.at("counted"), of_head);
  return {nats * of_head.loss_slope, sums_of(batch, nats)};
}

train::Sums LmTask::evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
  if (holds_pairs(batch)) {
    require(!measures_positions, "preference pairs have no loss by position; name other text with --data");
    const Preferences pairs(model_, batch, config_.beta, pass);
    train::Sums sums = sums_of(batch, pairs.token_losses.sum(), pairs.sums);
    std::ranges::copy(sums_by_corpus(batch, pairs.losses, places_of_pairs(batch)), std::back_inserter(sums));
    return sums;
  }
  const at::Tensor& labels = batch.at("labels");
  const at::Tensor losses =
      at::where(batch.at("counted"), model_.losses(states(batch, pass), labels, pass).view_as(labels), 0);
  train::Sums sums = sums_of(batch, losses.sum(), sums_by_corpus(batch, losses, batch.at("counted")));
  if (measures_positions)
    std::ranges::copy(sums_by_position(batch, losses, tokenizer_->end_of_text()), std::back_inserter(sums));
  return sums;
}

train::Sums LmTask::sums_by_corpus(const nn::Batch& batch, const at::Tensor& losses, const at::Tensor& count) const {
  if (!batch.contains("corpus")) return {};
  const at::Tensor& corpus = batch.at("corpus");
  const at::Tensor is_own = at::arange(std::ssize(held_out_.parts), corpus.options()).unsqueeze(1) == corpus;
  return {{"corpus_nats", at::where(is_own, losses.sum(1), 0).sum(1)},
          {"corpus_tokens", at::where(is_own, count.sum(1), 0).sum(1)}};
}

Strings LmTask::corpus_losses() const {
  Strings names;
  for (const Mixture::Part& part : held_out_.parts) names.push_back("loss_" + part.name);
  return names.size() > 1 ? names : Strings{};
}

run::Metrics LmTask::summarize(const run::Totals& totals, bool evaluation) const {
  const bool has_pairs = totals.has("pairs");
  double loss = has_pairs ? totals.mean("pair_losses", "pairs") : totals.mean("nats", "tokens");
  run::Metrics by_corpus;
  if (evaluation && totals.has("corpus_nats")) {
    const Strings names = corpus_losses();
    double sum = 0;
    double weights = 0;
    for (size_t i = 0; i < names.size(); ++i) {
      const double tokens = totals.all("corpus_tokens")[i];
      const double own = totals.all("corpus_nats")[i] / tokens;
      by_corpus.set(names[i], own);
      const double weight = held_out_.parts[i].weight.value_or(tokens);
      if (weight > 0) sum += weight * own;
      weights += weight;
    }
    loss = sum / weights;
  }
  run::Metrics metrics;
  if (evaluation) metrics.set("loss", loss).merge(by_corpus);
  if (has_pairs) {
    metrics.merge(preference_metrics(totals));
  } else {
    metrics.set("perplexity", std::exp(loss)).set("bits_per_byte", totals.mean("nats", "bytes") / std::numbers::ln2);
  }
  metrics.set("tokens", static_cast<int64_t>(totals["tokens"]));
  for (const char* name : {"position_nats", "position_tokens"}) {
    if (totals.has(name)) metrics.set(name, totals.all(name));
  }
  if (is_synthetic() && !held_out_is_given_) metrics.set("data", "synthetic");
  return metrics;
}

guards::LossReading LmTask::read_loss(const run::Metrics& metrics) const {
  return {.loss = metrics.number("loss"), .untrained = std::log(vocabulary())};
}

train::MetricNames LmTask::metric_names() const {
  train::MetricNames names{.headline = corpus_losses() + Strings{"perplexity", "bits_per_byte", "preference_accuracy"},
                           .work = "tokens",
                           .counts = {"tokens"}};
  for (const std::string& name : corpus_losses()) names.compared.emplace_back(name, 1);
  return names;
}

void LmTask::show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const {
  const bool chats = train_.has_conversations();
  give_verdict(*this, runtime, run, out);
  if (tokenizer_->end_of_text() && !chats) {
    out << (is_synthetic() ? "\nA sample, after training on synthetic stories:\n" : "\nA sample:\n");
    const std::vector<int32_t> start = prompt_ids(*tokenizer_, "", run);
    const int64_t tokens = std::min(kSampleTokens, config_.model.max_length - std::ssize(start));
    Completer{*this, runtime, stop_tokens(run), {.temperature = 0.7}}.stream(
        {start, tokens, true, Random({1, 0}).next()}, out);
    out << "\n";
  }
  out << "\nNext: " << own_command("generate ") << run.string() << (chats ? " --chat\n" : " --prompt 'The '\n");
}

}  // namespace keel::tasks::lm
