// keel suggest: the next batch of experiments, from a list of candidates. docs/experiments.md has the method.

#include <ATen/ATen.h>

#include <iostream>

#include "chem/descriptors.hpp"
#include "chem/queries.hpp"
#include "core/log.hpp"
#include "data/table/csv.hpp"
#include "properties/domain.hpp"
#include "properties/gaussian_process.hpp"
#include "properties/improvement.hpp"

namespace keel::properties {
namespace {

/// In deviations of the measured values. Aiming just past the record would keep the picks beside it.
constexpr double kAmbition = 2;
/// The first pick, and one in so many after it, does aim there.
constexpr size_t kPicksPerModestOne = 5;
/// With this many rows, the run's model has as much say as the Gaussian process.
constexpr double kRowsForHalfSay = 500;
constexpr size_t kMostProcessRows = 1500;
constexpr int64_t kShortlist = 5000;
/// A condition is one column among two hundred descriptors, many of which say the same.
constexpr double kConditionWeight = 5;

/// Each once, and none that has been measured.
chem::Rows open_candidates(const chem::Table& queries, const Improvement& goal) {
  std::unordered_set<std::string> seen;
  chem::Rows rows;
  std::ranges::copy_if(queries.rows, std::back_inserter(rows), [&](const chem::Row& row) {
    return !goal.is_measured(row) && seen.insert(chem::experiment_key(row)).second;
  });
  require(!rows.empty(), "every candidate in ", queries.source, " has been measured");
  if (rows.size() < queries.rows.size())
    log::info("passing over ", with_commas(std::ssize(queries.rows) - std::ssize(rows)),
              " that are measured or repeated");
  return rows;
}

/// Of a large table, evenly many from the worst to the best.
chem::Rows process_rows(const TrainedPredictor& run, const Improvement& goal) {
  chem::Rows all = run.seen.rows;
  std::erase_if(all, [&](const chem::Row& row) { return !row.value(goal.target); });
  if (all.size() <= kMostProcessRows) return all;
  std::ranges::stable_sort(all, {}, [&](const chem::Row& row) { return row.values[goal.target]; });
  chem::Rows some;
  for (size_t i = 0; i < kMostProcessRows; ++i) some.push_back(all[i * (all.size() - 1) / (kMostProcessRows - 1)]);
  return some;
}

/// fp32 points of the measured rows, and then of the candidates.
at::Tensor points_of(const chem::Rows& measured, const chem::Rows& candidates) {
  const int64_t conditions = std::ssize(measured[0].conditions);
  at::Tensor all = at::empty({std::ssize(measured) + std::ssize(candidates), chem::kRawDescriptors + conditions});
  auto* next = all.data_ptr<float>();
  std::array<float, chem::kDescriptorCount> descriptors{};
  for (const chem::Rows* rows : {&measured, &candidates}) {
    for (const chem::Row& row : *rows) {
      chem::write_descriptors(row.formula, descriptors);
      next = std::ranges::copy(row.conditions, std::copy_n(descriptors.begin(), chem::kRawDescriptors, next)).out;
    }
  }
  const at::Tensor mean = all.nanmean(0);
  const at::Tensor spread = all.sub_(mean).nan_to_num_().std(0, /*unbiased=*/false);
  all.div_(at::where(spread > 1e-5 * mean.abs(), spread, HUGE_VAL)).asinh_();
  all.slice(1, chem::kRawDescriptors).mul_(kConditionWeight);
  return all.div_(all.norm(2, 1).square().mean().sqrt().clamp_min(1e-6));
}

/// Indices of `candidates`, in the order in which to measure them.
std::vector<int64_t> choose(const TrainedPredictor& run, const Improvement& goal, const chem::Rows& candidates,
                            const std::vector<Prediction>& predictions, int64_t count) {
  const chem::Rows measured = process_rows(run, goal);
  const auto column = [](const auto& items, const auto& of) {
    std::vector<double> numbers(items.size());
    std::ranges::transform(items, numbers.begin(), of);
    return at::tensor(numbers);
  };
  const at::Tensor values = goal.sign * column(measured, [&](const chem::Row& row) { return row.values[goal.target]; });
  const at::Tensor unit = values.std(/*unbiased=*/false).clamp_min(1e-30);
  const auto standardized = [&](const at::Tensor& x) { return (x - values.mean()) / unit; };
  const ops::Tensors points =
      points_of(measured, candidates).split_with_sizes({std::ssize(measured), std::ssize(candidates)});
  const GaussianProcess process(points[0].to(at::kDouble), standardized(values));
  ops::Tensors parts;
  for (const at::Tensor& some : points[1].split(kShortlist)) {
    const auto [mean, variance] = process.predict(some.to(at::kDouble));
    parts.push_back(at::stack({mean, variance}));
  }

  const auto rows = static_cast<double>(run.learned_values(goal.target).size());
  const at::Tensor predicted = column(predictions, &Prediction::value);
  const at::Tensor of_run =
      at::stack({standardized(goal.sign * predicted), (column(predictions, &Prediction::deviation) / unit).square()});
  const at::Tensor moments = at::cat(parts, 1).lerp(of_run, rows / (rows + kRowsForHalfSay));
  const at::Tensor shortfall = standardized(values.max()) - moments[0];
  const at::Tensor chance =
      goal.is_yes_no ? (goal.sign > 0 ? predicted : 1 - predicted) : column(predictions, [&](const Prediction& one) {
        return goal.sign > 0 && one.above_zero < 1 ? one.reported : 1;
      });
  const auto merit = [&](const at::Tensor& among, size_t pick, const at::Tensor& share_left) {
    const at::Tensor needed = shortfall.index_select(0, among) + (pick % kPicksPerModestOne == 0 ? 0 : kAmbition);
    const at::Tensor deviation = (moments[1].index_select(0, among) * share_left).sqrt();
    return chance.index_select(0, among).log() +
           (goal.is_yes_no ? share_left.log() / 2 : at::special_log_ndtr(-needed / deviation));
  };
  const at::Tensor is_listed = at::zeros_like(chance, at::kBool);
  for (const size_t pick : {0, 1}) {
    const at::Tensor at_first = merit(at::arange(std::ssize(candidates)), pick, at::ones_like(chance));
    is_listed.index_fill_(0, at_first.argsort(/*stable=*/true, 0, /*descending=*/true).slice(0, 0, kShortlist), true);
  }
  const at::Tensor shortlist = is_listed.nonzero().squeeze(1);
  std::vector<int64_t> picked =
      process.pick(points[1].index_select(0, shortlist).to(at::kDouble), count, std::bind_front(merit, shortlist));
  for (int64_t& index : picked) index = shortlist[index].item<int64_t>();
  return picked;
}

}  // namespace

int execute(const SuggestCommand& command, const RuntimeOptions& options) {
  const commands::TrainedModel trained(without_input_settings(command.model), options);
  const TrainedPredictor run(trained);
  const std::optional<Improvement> goal = Improvement::of(run, command.direction);
  require(goal.has_value(), "say what to look for, with --maximize TARGET or --minimize TARGET");
  const chem::Table queries = run.read_queries(command.table, command.model.overrides);
  const chem::Rows candidates = open_candidates(queries, *goal);
  if (std::ssize(candidates) < command.count)
    log::warning(queries.source, " has only ", candidates.size(), " candidates that have not been measured");
  const Predictions predictions = run.predict(candidates);
  const std::vector<int64_t> picked =
      choose(run, *goal, candidates, predictions[goal->target], std::min(command.count, std::ssize(candidates)));

  chem::Rows rows;
  for (const int64_t index : picked) rows.push_back(candidates[index]);
  const std::vector<bool> is_far = far_from_training(run, rows);
  std::cout << "formula";
  for (const std::string& name :
       queries.header + prediction_columns(run.table) + above_zero_columns(run.table, predictions))
    std::cout << ',' << table::csv_field(name);
  std::cout << ",far_from_training\n";
  for (size_t i = 0; i < rows.size(); ++i) {
    std::cout << table::csv_field(rows[i].text);
    for (size_t column = 0; column < queries.header.size(); ++column)
      std::cout << ',' << chem::copied_cell(queries.cells.at(rows[i].place)[column]);
    std::cout << prediction_cells(run.table, predictions, picked[i]) << above_zero_cells(predictions, picked[i])
              << (is_far[i] ? ",true\n" : ",false\n");
  }
  return 0;
}

}  // namespace keel::properties
