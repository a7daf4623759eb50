#include "tasks/language_model/t5_task.hpp"

#include <ATen/ATen.h>

#include <numeric>
#include <ostream>

#include "core/log.hpp"
#include "core/process.hpp"
#include "core/random.hpp"
#include "core/sha256.hpp"
#include "data/text/file_list.hpp"
#include "data/text/tokenizer_files.hpp"
#include "guards/tokens.hpp"
#include "tasks/language_model/config.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/verdict.hpp"
#include "tasks/sequence_faults.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kMostHeldOutPrompts = 2000;

/// Takes a share of the prompts out of `examples`, each with all of its answers.
std::vector<Example> hold_out(std::vector<Example>& examples, double share) {
  std::set<std::vector<int32_t>> distinct;
  for (const Example& example : examples) distinct.insert(example.prompt);
  const std::vector<std::vector<int32_t>> prompts(distinct.begin(), distinct.end());
  const int64_t count = std::ssize(prompts);
  require(count > 1, examples[0].place,
          ": the data has a single prompt, so none can be held out; add more, or set data.validation_path");
  std::set<std::vector<int32_t>> chosen;
  for (int64_t i = 0; i < std::clamp<int64_t>(std::llround(share * static_cast<double>(count)), 1,
                                              std::min(count - 1, kMostHeldOutPrompts));
       ++i)
    chosen.insert(prompts[shuffled(i, count, 0)]);
  const auto tail =
      std::ranges::stable_partition(examples, [&](const Example& example) { return !chosen.contains(example.prompt); });
  std::vector<Example> held_out(tail.begin(), tail.end());
  examples.erase(tail.begin(), tail.end());
  return held_out;
}

}  // namespace

T5TaskConfig T5TaskConfig::read(Config& config) {
  T5TaskConfig c{.origin = origin_run(config)};
  config.word("model.family", "t5", {"t5"});
  c.model = models::T5Config::read(config);
  c.paths = config.paths("data.path");
  c.validation_paths = config.paths("data.validation_path");
  const std::vector<fs::path> tokenizers = config.paths("data.tokenizer");
  config.check(tokenizers.size() == 1, "data.tokenizer", "T5 needs its tokenizer.json");
  c.tokenizer = fs::is_directory(tokenizers[0]) ? tokenizers[0] / "tokenizer.json" : tokenizers[0];
  read_text_keys(config, c.reading);
  c.sequence_length = config.integer("data.sequence_length", c.sequence_length, 2, 1 << 16);
  c.validation_share = config.number("data.validation_share", c.validation_share, {0, 1, true, true});
  return c;
}

T5Task::T5Task(const T5TaskConfig& config, nn::Parameters parameters)
    : Task(std::move(parameters)), config_(config), tokenizer_(config.tokenizer), model_(parameters_, config.model) {
  require(tokenizer_.size() <= config.model.vocabulary, config.tokenizer.string(), " has ",
          with_commas(tokenizer_.size()), " tokens, but the embedding table (model.vocabulary) has only ",
          with_commas(config.model.vocabulary), " rows");
}

std::vector<int32_t> T5Task::ids(const std::string& text, const std::string& place) const {
  return t5_ids(tokenizer_, text, config_.model.max_length, place);
}

std::vector<Example> T5Task::examples_in(const std::vector<fs::path>& paths,
                                         const std::vector<fs::path>& exclude) const {
  return read_examples(text::select_files(paths, exclude), config_.reading, tokenizer_, config_.model.max_length);
}

std::vector<train::Fault> T5Task::faults() const {
  std::vector<train::Fault> all = sequence_faults(config_.model.vocabulary);
  all.push_back({"bad-decoder-token",
                 [limit = config_.model.vocabulary](nn::Batch& batch) { batch.at("answers")[-1][1].fill_(limit); }});
  return all;
}

std::string T5Task::load_data() {
  require(!config_.paths.empty(), "data.path is missing: name a file of prompts and their answers");
  std::vector<Example> examples = examples_in(config_.paths, config_.validation_paths);
  if (config_.reading.bad_characters == BadCharacters::stop) keep_writable(examples, tokenizer_);
  held_out_ = {config_.validation_paths.empty() ? hold_out(examples, config_.validation_share)
                                                : examples_in(config_.validation_paths),
               config_.sequence_length};
  train_ = {std::move(examples), config_.sequence_length};
  return sha256_hex(tokenizer_.fingerprint() + train_.fingerprint() + held_out_.fingerprint());
}

void T5Task::load_evaluation_data(const fs::path& file, bool by_split) {
  require(!by_split, "a language model takes all of --data, so leave out --split");
  held_out_is_given_ = true;
  held_out_ = {examples_in({file}), config_.sequence_length};
}

void T5Task::show_data() const {
  int64_t learned = 0;
  for (const Example& example : train_.examples()) learned += std::ssize(example.answer);
  const Example& first = train_.examples()[0];
  log::info(with_commas(std::ssize(train_.examples())), " examples with ", with_commas(learned), " learned tokens, in ",
            with_commas(train_.size()), " rows; ", with_commas(std::ssize(held_out_.examples())),
            " more are held out. T5 reads any run of white space as one space. ", first.place, " is\n  ",
            tokenizer_.decode(first.prompt), "\n  ", tokenizer_.decode(first.answer));
}

void T5Task::write_files(const fs::path& folder) const {
  for (const auto& [name, content] : text::read_tokenizer_files(config_.tokenizer)) write_file(folder / name, content);
  inherit_source(config_.origin, folder);
}

nn::Batch T5Task::train_batch(uint64_t seed, int64_t /*step*/, int64_t first_row, int64_t rows) const {
  std::vector<int64_t> chosen;
  for (int64_t row = first_row; row < first_row + rows; ++row) chosen.push_back(shuffled(row, train_.size(), seed));
  return train_.batch(chosen);
}

int64_t T5Task::evaluation_rows(train::Split split) const {
  require(split == train::Split::val || held_out_is_given_,
          "a language model's data has no test part; name a file with --data");
  return held_out_.size();
}

nn::Batch T5Task::evaluation_batch(train::Split /*split*/, int64_t first, int64_t rows) const {
  std::vector<int64_t> chosen(rows);
  std::iota(chosen.begin(), chosen.end(), first);
  return held_out_.batch(chosen);
}

std::string T5Task::locate(const nn::Batch& batch, train::Split split, guards::Location location) const {
  const PackedRows& data = split == train::Split::train ? train_ : held_out_;
  const auto row = batch.at("source")[location.row].item<int64_t>();
  return row < data.size() ? data.place(row, location.column, location.is_label) : concat("packed row ", row);
}

void T5Task::prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const {
  const auto check = [&](const char* field, const char* name, bool of_answers) {
    batch[field] = guards::check_tokens(
        checks, config, {name, config_.model.vocabulary, tokenizer_.unknown(), of_answers}, batch.at(field));
  };
  check("inputs", "encoder token", false);
  check("answers", "decoder token", true);
  check("labels", "label", true);
  const int64_t length = batch.at("labels").size(1);
  const at::Tensor lengths = guards::check_lengths(checks, config, batch.at("lengths"), length);
  batch["counted"] = at::arange(length, lengths.options()) < lengths.unsqueeze(1);
  batch["tokens"] = batch.at("counted").sum().clamp_min(1);
}

at::Tensor T5Task::states(const nn::Batch& batch, const nn::Pass& pass) const {
  return model_.decode(model_.encode(batch.at("inputs"), batch.at("input_segments"), pass), batch.at("answers"),
                       batch.at("segments"), pass);
}

at::Tensor T5Task::losses(const nn::Batch& batch, const nn::Pass& pass) const {
  const at::Tensor& labels = batch.at("labels");
  return at::where(batch.at("segments") > 0,
                   model_.head()
                       .cross_entropy(states(batch, pass), labels.flatten(), config_.model.vocabulary, pass)
                       .view_as(labels),
                   0);
}

train::LossOutput T5Task::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  const at::Tensor& counted = batch.at("counted");
  const at::Tensor nats = model_.head().summed_cross_entropy(states(batch, pass), batch.at("labels").flatten(),
                                                             counted.flatten(), config_.model.vocabulary, pass);
  return {nats / batch.at("tokens"), {{"nats", nats}, {"tokens", counted.sum()}}};
}

run::Metrics T5Task::summarize(const run::Totals& totals, bool evaluation) const {
  const double loss = totals.mean("nats", "tokens");
  run::Metrics metrics;
  if (evaluation) metrics.set("loss", loss);
  return metrics.set("perplexity", std::exp(loss)).set("tokens", static_cast<int64_t>(totals["tokens"]));
}

train::MetricNames T5Task::metric_names() const {
  return {.headline = {"perplexity"}, .work = "tokens", .counts = {"tokens"}};
}

guards::LossReading T5Task::read_loss(const run::Metrics& metrics) const {
  return {.loss = metrics.number("loss"), .untrained = std::log(config_.model.vocabulary)};
}

void T5Task::show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const {
  give_verdict(*this, runtime, run, out);
  out << "\nNext: " << own_command("generate ") << run.string() << " --prompt TEXT\n";
}

}  // namespace keel::tasks::lm
