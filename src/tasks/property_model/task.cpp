#include "tasks/property_model/task.hpp"

#include <ATen/ATen.h>

#include <numeric>

#include "core/process.hpp"
#include "core/random.hpp"

namespace keel::tasks::property {
namespace {

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

}  // namespace

PropertyTask::PropertyTask(const properties::TableSource& data, const models::PredictorConfig& model,
                           nn::Parameters parameters)
    : FormulaTask(data, std::move(parameters)),
      targets_(std::max<size_t>(data.table.expanded(data.table.targets).size(), 1)),
      model_(parameters_, "predictor", model, static_cast<int64_t>(targets_),
             std::ssize(data.table.expanded(data.table.conditions))) {}

std::vector<train::Fault> PropertyTask::faults() const {
  return {{"nan-value", [](nn::Batch& batch) { batch.at("values")[0].fill_(NAN); }}};
}

void PropertyTask::fit(const chem::Rows& rows, const std::vector<bool>& known) {
  model_.fit(rows, table().targets, parameters_.seed(), known);
}

nn::Batch PropertyTask::batch_of(std::span<const chem::Row> rows, bool for_estimates) const {
  std::vector<int64_t> lines(rows.size());
  std::ranges::transform(rows, lines.begin(), &chem::Row::line);
  nn::Batch batch{std::ssize(rows), {{"source", at::tensor(lines)}}};
  model_.add_fields(batch, rows, for_estimates);
  return batch;
}

nn::Batch PropertyTask::train_batch(uint64_t seed, int64_t /*step*/, int64_t first_row, int64_t rows) const {
  const chem::Rows& all = learned_rows();
  chem::Rows chosen;
  chosen.reserve(rows);
  for (int64_t row = first_row; row < first_row + rows; ++row)
    chosen.push_back(all[shuffled(row, std::ssize(all), seed)]);
  return batch_of(chosen, false);
}

nn::Batch PropertyTask::evaluation_batch(train::Split split, int64_t first, int64_t rows) const {
  return batch_of(std::span(part(split)).subspan(first, rows), true);
}

std::string PropertyTask::locate(const nn::Batch& batch, train::Split /*split*/, guards::Location location) const {
  return place_of(batch.at("source")[location.row].item<int64_t>());
}

void PropertyTask::prepare(nn::Batch& batch, guards::Checks& /*checks*/, const guards::GuardConfig& /*config*/) const {
  batch["total"] = batch.at("has_value").sum().clamp_min(1);
}

train::LossOutput PropertyTask::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  const at::Tensor loss = model_.loss(batch, pass).sum();
  return {loss / batch.at("total"),
          {{"losses", loss}, {"values", batch.at("has_value").sum(0)}, {"rows", at::full_like(loss, batch.rows)}}};
}

train::Sums PropertyTask::evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
  const at::Tensor& has_value = batch.at("has_value");
  const at::Tensor error =
      at::where(has_value, model_.estimate(batch, pass).select(2, 0) - batch.at("values"), 0).to(at::kDouble).abs();
  train::Sums sums = forward(batch, pass).sums;
  sums.insert(sums.end(), {{"absolute", error.sum(0)},
                           {"squares", error.square().sum(0)},
                           {"right", (has_value & (error < 0.5)).sum(0)},
                           {"is_yes_no", model_.is_yes_no().to(at::kLong)}});
  return sums;
}

properties::Estimates PropertyTask::estimate(std::span<const chem::Row> rows, const Runtime& runtime) const {
  return properties::estimate_in_batches(rows, targets_, runtime, [&](std::span<const chem::Row> some) {
    return model_.estimate(batch_of(some, true).to(runtime.device()), runtime.pass(false));
  });
}

run::Metrics PropertyTask::summarize(const run::Totals& totals, bool evaluation) const {
  run::Metrics metrics;
  const std::vector<double>& values = totals.all("values");
  if (evaluation) metrics.set("loss", totals["losses"] / sum_of(values));
  for (size_t i = 0; evaluation && i < targets_; ++i) {
    const std::string& name = table().targets.at(i).name;
    const auto mean = [&](const char* sum) { return totals.all(sum)[i] / values[i]; };
    if (totals.all("is_yes_no")[i] > 0) {
      metrics.set(name + "_accuracy", mean("right")).set(name + "_brier", mean("squares"));
    } else {
      metrics.set(name + "_mae", mean("absolute")).set(name + "_rmse", std::sqrt(mean("squares")));
    }
  }
  metrics.set("rows", static_cast<int64_t>(totals["rows"])).set("values", static_cast<int64_t>(sum_of(values)));
  if (is_synthetic()) metrics.set("data", "synthetic");
  return metrics;
}

train::MetricNames PropertyTask::metric_names() const {
  train::MetricNames names{.counts = {"rows", "values"}};
  for (const chem::Target& target : table().targets) {
    names.headline.push_back(target.name + (target.is_yes_no ? "_accuracy" : "_mae"));
    names.compared.emplace_back(target.name + (target.is_yes_no ? "_brier" : "_mae"), 1);
  }
  return names;
}

// Giving every row the mean, or even odds, costs about this much.
guards::LossReading PropertyTask::read_loss(const run::Metrics& metrics) const {
  const double loss = metrics.number("loss");
  return {.loss = loss, .settled = loss, .untrained = 0.8};
}

void PropertyTask::show_samples(const Runtime& /*runtime*/, const fs::path& run, std::ostream& out) const {
  out << "\nNext: " << own_command("eval ") << run.string() << (part(train::Split::test).empty() ? "" : " --split test")
      << "\n      " << own_command("predict ") << run.string() << " FILE\n      " << own_command("suggest ")
      << run.string() << " FILE --maximize TARGET\n      " << own_command("report ") << run.string() << "\n";
}

}  // namespace keel::tasks::property
