#include "tasks/formula_vae/task.hpp"

#include <ATen/ATen.h>

#include <iomanip>

#include "chem/magpie.hpp"
#include "chem/vocabulary.hpp"
#include "core/process.hpp"
#include "guards/collapse.hpp"
#include "guards/tokens.hpp"
#include "tasks/formula_vae/loss.hpp"
#include "tasks/sequence_faults.hpp"

namespace keel::tasks::vae {
namespace {

enum Stream : uint64_t { kOrder = 1, kAugmentation, kNoise, kSampling };

}  // namespace

VaeTask::VaeTask(const VaeConfig& config, nn::Parameters parameters)
    : FormulaTask(config.data, std::move(parameters)), config_(config), model_(parameters_, config.model) {}

std::vector<train::Fault> VaeTask::faults() const { return sequence_faults(chem::kVocabularySize); }

void VaeTask::fit(const chem::Rows& rows, const std::vector<bool>& known) {
  // A whole batch of the rows would take several times the memory.
  std::vector<float> tc;
  const at::Tensor magpie = at::empty({std::ssize(rows), chem::kMagpieCount});
  float* next = magpie.data_ptr<float>();
  for (const chem::Row& row : rows) {
    if (row.value()) tc.push_back(static_cast<float>(row.values[0]));
    next = std::ranges::copy(chem::magpie_features(row.formula), next).out;
  }
  const bool knew_tc = !known.empty() && known[0] && model_.tc_scaling.is_fitted();
  if (!knew_tc) model_.tc_scaling.fit(at::tensor(tc));
  if (known.empty()) model_.magpie_scaling.fit(magpie);
  if (model_.tc_predictor) model_.tc_predictor->fit(rows, table().targets, parameters_.seed(), {knew_tc});
}

nn::Batch VaeTask::with_tc_fields(nn::Batch batch, std::span<const chem::Row> rows, bool for_estimates) const {
  if (model_.tc_predictor) model_.tc_predictor->add_fields(batch, rows, for_estimates);
  return batch;
}

nn::Batch VaeTask::train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const {
  const auto stream = [&](Stream purpose) { return Random({seed, purpose, static_cast<uint64_t>(step)}); };
  const auto random_rows_before = [&](int64_t row) {
    return static_cast<int64_t>(static_cast<double>(row) * config_.data.random_share);
  };
  Random augmentation = stream(kAugmentation);
  const chem::Rows& training = part(train::Split::train);
  chem::Rows examples;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    if (random_rows_before(row + 1) > random_rows_before(row)) {
      const bool rare = config_.data.rare_share > 0 && augmentation.uniform() < config_.data.rare_share;
      examples.push_back({.formula = (rare ? rare_formula : random_formula)(training, config_.model, augmentation),
                          .line = kRandomFormula});
    } else {
      examples.push_back(
          training[shuffled(row - random_rows_before(row), std::ssize(training), Random({seed, kOrder}).next())]);
    }
  }

  // Drawn here, so that a row's noise is the same on any device and in any micro-batch.
  nn::Batch batch = with_tc_fields(to_batch(examples, config_.model), examples, false);
  Random noise = stream(kNoise);
  Random draws = stream(kSampling);
  const double forcing_ratio = config_.sampling.forcing_ratio(step);
  batch["noise"] = drawn({rows, config_.model.latent}, [&] { return noise.normal(); });
  if (forcing_ratio < 1) batch[kSamplingDraws] = drawn({rows, config_.model.length()}, [&] { return draws.uniform(); });
  batch["forcing_ratio"] = at::scalar_tensor(forcing_ratio);
  batch["kl_weight"] = at::scalar_tensor(config_.loss.kl_weight(step));
  return batch;
}

nn::Batch VaeTask::evaluation_batch(train::Split split, int64_t first, int64_t rows) const {
  const auto some = std::span(part(split)).subspan(first, rows);
  return with_tc_fields(to_batch(some, config_.model), some, true);
}

std::string VaeTask::locate(const nn::Batch& batch, train::Split /*split*/, guards::Location location) const {
  const auto line = batch.at("source")[location.row].item<int64_t>();
  const std::string formula = detokenize(batch.at("labels")[location.row]);
  return concat(line == kRandomFormula ? "a random formula" : place_of(line), " (", formula, ")");
}

void VaeTask::prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const {
  const int64_t length = config_.model.length();
  const std::array ids{&batch["inputs"], &batch["labels"], &batch["positions"], &batch["elements"]};
  const ops::Tensors safe =
      guards::check_tokens(checks, config,
                           {{"input token", chem::kVocabularySize, chem::kUnknown},
                            {"label", chem::kVocabularySize, chem::kUnknown, true},
                            {"position", length},
                            {"element", chem::kElementCount + 1}},
                           {batch.at("inputs"), batch.at("labels"), batch.at("positions"), batch.at("elements")});
  for (size_t i = 0; i < ids.size(); ++i) *ids.at(i) = safe[i];
  const at::Tensor lengths = guards::check_lengths(checks, config, batch.at("lengths"), length);
  batch["counted"] = at::arange(length, lengths.options()) < lengths.unsqueeze(1);
  const at::Tensor real = batch["counted"].select(1, 0);
  batch["has_tc"] = batch.at("has_tc") & real;
  if (model_.tc_predictor) batch["has_value"] = batch["has_tc"].unsqueeze(1);
  batch["rows"] = real.sum().clamp_min(1);
  batch["rows_with_tc"] = batch["has_tc"].sum().clamp_min(1);
}

train::LossOutput VaeTask::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  return training_loss(model_, config_, batch, pass);
}

train::Sums VaeTask::evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
  return evaluation_sums(model_, config_, batch, pass);
}

properties::Estimates VaeTask::estimate(std::span<const chem::Row> rows, const Runtime& runtime) const {
  return properties::estimate_in_batches(rows, 1, runtime, [&](std::span<const chem::Row> some) {
    const nn::Batch batch = with_tc_fields(composition_batch(some), some, true);
    return model_.tc_with_uncertainty(batch.to(runtime.device()), runtime.pass(false)).unsqueeze(1);
  });
}

run::Metrics VaeTask::summarize(const run::Totals& totals, bool evaluation) const {
  run::Metrics metrics = summarize_totals(config_, totals, evaluation);
  if (is_synthetic()) metrics.set("data", "synthetic");
  return metrics;
}

train::MetricNames VaeTask::metric_names() const {
  return {.headline = {"exact_match", "exact_match_forced", "token_accuracy", "tc_mae", "kl"},
          .work = "tokens",
          .counts = {"rows", "rows_with_tc", "tokens"},
          .compared = {{"loss", 1}, {"exact_match", -1}, {"tc_mae", 1}}};
}

guards::LossReading VaeTask::read_loss(const run::Metrics& metrics) const {
  const double loss = metrics.number("loss");
  const double tokens_per_row = metrics.number("tokens") / std::max(metrics.number("rows"), 1.0);
  return {.loss = loss,
          .settled = loss + (config_.loss.kl - metrics.number("kl_weight")) * metrics.number("kl_loss"),
          .untrained = config_.loss.formula * tokens_per_row * std::log(chem::kVocabularySize)};
}

std::optional<guards::Event> VaeTask::check_validation(const run::Metrics& metrics, int64_t step,
                                                       const guards::GuardConfig& config) const {
  if (step < config_.loss.kl_warmup_steps) return std::nullopt;
  return guards::check_posterior(config, {metrics.number("kl"), static_cast<int64_t>(metrics.number("active_units")),
                                          metrics.number("formula_loss"), metrics.number("shuffled_formula_loss")});
}

void VaeTask::show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const {
  const chem::Rows& held_out = part(train::Split::val);
  const size_t count = std::min<size_t>(held_out.size(), 6);
  chem::Rows examples;
  examples.reserve(count);
  for (size_t i = 0; i < count; ++i) examples.push_back(held_out[i * held_out.size() / count]);
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  const nn::Pass pass = runtime.pass(false);
  const nn::Batch batch = to_batch(examples, config_.model).to(runtime.device());
  const at::Tensor tokens = model_.decoder.greedy_decode(model_.encode(batch, pass).mean, pass).cpu();
  const std::vector<properties::Estimate> tc = estimate(examples, runtime)[0];

  const auto print = [&](const std::string& given, const std::string& decoded, const char* event,
                         const std::string& measured, const std::string& predicted) {
    out << "  " << std::left << std::setw(31) << given << " " << std::setw(31) << decoded << " " << std::setw(6)
        << event << std::right << std::setw(7) << measured << std::setw(11) << predicted << "\n";
  };
  out << "\nReconstructions of validation "
      << (is_synthetic() ? "formulas (synthetic, with made-up Tc):\n" : "formulas:\n");
  print("formula", "from its latent", "", "Tc/K", "predicted");
  for (int64_t i = 0; i < std::ssize(examples); ++i) {
    const std::string given = chem::to_string(examples[i].formula);
    print(given, detokenize(tokens[i]), given == detokenize(tokens[i]) ? "exact" : "",
          examples[i].value() ? fixed(examples[i].values[0], 1) : "-", fixed(tc[i].value, 1));
  }
  out << "\nNext: " << own_command("eval ") << run.string() << (part(train::Split::test).empty() ? "" : " --split test")
      << "\n      " << own_command("generate ") << run.string() << "\n      " << own_command("report ") << run.string()
      << "\n";
}

}  // namespace keel::tasks::vae
