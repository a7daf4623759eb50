#include "keel/engine/evaluation.hpp"

#include "keel/core/log.hpp"

namespace keel::engine {

std::string located_message(const Task& task, const Batch& host_batch, const guards::Verdict& verdict) {
  if (!verdict.place) return verdict.message;
  return concat(verdict.message, ", at row ", verdict.place->row, ", column ", verdict.place->column,
                " of the batch: ", task.locate(host_batch, *verdict.place));
}

Metrics evaluate(const Task& task, const Runtime& runtime, const guards::GuardConfig& guards, Split split,
                 int64_t batch_rows, const std::function<void()>& on_batch) {
  const int64_t rows = task.evaluation_rows(split);
  require(rows > 0, "the data has no ", split_name(split), " part");
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  Totals totals;
  for (int64_t first = 0; first < rows; first += batch_rows) {
    const Batch host_batch = task.evaluation_batch(split, first, std::min(batch_rows, rows - first));
    Batch batch = to_device(host_batch, runtime.device());
    nn::TensorMap no_state;
    guards::Checks checks(runtime.device(), no_state);
    task.prepare(batch, checks, guards);
    std::vector<std::pair<std::string, size_t>> slots;
    for (const auto& [name, sum] : task.evaluate(batch, runtime.pass(false)))
      slots.emplace_back(name, checks.record().add(sum));

    const at::Tensor record = checks.record().pack().cpu();
    const guards::Record::Values packed(record.const_data_ptr<double>(), record.numel());
    bool counts = true;
    for (const guards::Verdict& verdict : checks.verdicts(packed)) {
      const std::string message =
          concat("in the ", split_name(split), " part, ", located_message(task, host_batch, verdict));
      if (verdict.action == guards::Action::stop) throw guards::Stop({verdict.guard, verdict.action, message});
      counts = counts && verdict.action != guards::Action::skip;
      log::warning(verdict.guard, ": ", message, counts ? "" : "; the batch is left out of the metrics");
    }
    for (const auto& [name, slot] : slots) {
      const guards::Record::Values values = checks.record().read(slot, packed);
      totals.add(name, counts ? std::vector(values.begin(), values.end()) : std::vector<double>(values.size()));
    }
    if (on_batch) on_batch();
  }
  return task.summarize(totals, true);
}

}  // namespace keel::engine
