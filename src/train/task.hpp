#pragma once

#include <iosfwd>

#include "core/files.hpp"
#include "distributed/process_group.hpp"
#include "guards/divergence.hpp"
#include "guards/monitor.hpp"
#include "run/metrics.hpp"
#include "runtime/runtime.hpp"
#include "train/faults.hpp"

namespace keel::train {

enum class Split { train, val, test };

inline const char* split_name(Split split) { return std::array{"train", "val", "test"}.at(static_cast<size_t>(split)); }

/// Sums over the rows of a batch, on the device. They reach the host as Totals.
using Sums = nn::NamedTensors;

struct LossOutput {
  at::Tensor loss;  ///< This micro-batch's share of the step's loss: the shares add up.
  Sums sums;
};

/// What some of a task's metrics are used for.
struct MetricNames {
  Strings headline;  ///< The few that the log shows.
  /// What a step's work is counted in. The log has it per second, as NAME_s.
  std::string work = "rows";
  /// Evaluations are comparable only if these are equal.
  Strings counts = {"rows"};
  /// What `eval --baseline` compares: 1 if lower is better, -1 if higher is.
  std::vector<std::pair<std::string, int>> compared = {{"loss", 1}};
};

/// A task's way to the weights that its run began with, and to what it has stored about them.
struct Start {
  const Runtime& runtime;
  fs::path folder;  ///< The run or crash bundle; empty on other ranks than the first.
  /// Calls `work` while the model has those weights.
  std::function<void(const std::function<void()>& work)> with_its_weights;
  bool trains = false;
  bool is_now = false;  ///< The run is about to take its first step, so what is stored may be out of date.
  std::function<void()> on_batch = [] {};
  distributed::ProcessGroup* group = &distributed::ProcessGroup::alone();
};

/// Data, model, loss and metrics. The trainer knows a task only through this.
class Task {
 public:
  explicit Task(nn::Parameters parameters) : parameters_(std::move(parameters)) {}
  virtual ~Task() = default;

  [[nodiscard]] nn::Parameters& parameters() { return parameters_; }
  [[nodiscard]] const nn::Parameters& parameters() const { return parameters_; }
  [[nodiscard]] virtual guards::Monitors monitors() const { return {}; }
  /// What --inject can plant in this task, besides the faults that any model can have.
  [[nodiscard]] virtual std::vector<Fault> faults() const { return {}; }

  /// Reads and checks the configured data, and logs what it holds. Returns a fingerprint of the content.
  virtual std::string load_data() = 0;
  /// Reads only `file`, all of which becomes both the val and the test part unless `by_split`.
  virtual void load_evaluation_data(const fs::path& file, bool by_split) = 0;
  /// Takes from the training rows what a new model needs, such as means and deviations.
  virtual void fit_statistics() {}
  /// In its place, once the weights of train.init_from are loaded. `run` is their run's folder, if that exists.
  virtual void start_from(const std::optional<fs::path>& /*run*/) {}
  /// Logs what there is to learn, before a run's first step.
  virtual void show_data() const {}
  /// For a loss that compares the model with its starting weights. All ranks call it, once the data is loaded.
  virtual void measure_start(const Start& /*start*/) {}
  /// Under LoRA: the tokens whose rows are trained beside the adapters, according to the config.
  [[nodiscard]] virtual std::vector<int64_t> trained_tokens() const { return {}; }
  /// Those, and after them any that the loaded data uses and the loaded weights have not learnt.
  [[nodiscard]] virtual std::vector<int64_t> tokens_to_train() const { return {}; }
  /// Gives these rows parameters. Those that have some must come first, and keep their values.
  virtual void train_tokens(const std::vector<int64_t>& /*tokens*/) {}

  /// Stores in a run's folder what the model cannot be used without, or what users should know about the data.
  virtual void write_files(const fs::path& /*folder*/) const {}

  /// The rows from `first_row` on, of the endless shuffled data, with the noise and the scheduled values of `step`.
  /// On the host, and a function of its arguments alone. It is called from another thread.
  [[nodiscard]] virtual nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const = 0;
  /// How many of them go once through the loaded data; 0 if the task has no epochs.
  [[nodiscard]] virtual int64_t epoch_rows() const { return 0; }
  [[nodiscard]] virtual int64_t evaluation_rows(Split split) const = 0;
  [[nodiscard]] virtual nn::Batch evaluation_batch(Split split, int64_t first, int64_t rows) const = 0;
  /// Where a value of a host batch came from: the file, and the place in it. A replay calls this with no data loaded.
  [[nodiscard]] virtual std::string locate(const nn::Batch& batch, Split split, guards::Location location) const = 0;

  /// For nn::Pass::counted_rows, of a micro-batch on the host. Each value gets a graph of its own, so there should be
  /// few.
  [[nodiscard]] virtual int64_t counted_rows(const nn::Batch& /*batch*/) const { return INT64_MAX; }

  // These three run on the device and must not wait for it.
  /// Guards a whole batch, makes it safe to index with, and adds the counts that the loss divides by.
  virtual void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const = 0;
  [[nodiscard]] virtual LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const = 0;
  [[nodiscard]] virtual Sums evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
    return forward(batch, pass).sums;
  }

  /// From the totals of forward(), or of evaluate(), in which case the metrics begin with `loss`.
  [[nodiscard]] virtual run::Metrics summarize(const run::Totals& totals, bool evaluation) const = 0;
  [[nodiscard]] virtual MetricNames metric_names() const { return {}; }
  /// For the divergence guard, from a training step's metrics.
  [[nodiscard]] virtual guards::LossReading read_loss(const run::Metrics& metrics) const {
    return {metrics.number("loss")};
  }
  /// Guards on a validation's result.
  [[nodiscard]] virtual std::optional<guards::Event> check_validation(const run::Metrics& /*metrics*/, int64_t /*step*/,
                                                                      const guards::GuardConfig& /*config*/) const {
    return std::nullopt;
  }

  /// Whether the model can save memory in that way, beyond what its config asks for.
  [[nodiscard]] virtual bool can_save_memory(nn::Activations /*way*/) const { return false; }

  /// The advice for when the activations of a single row do not fit into memory, even so.
  [[nodiscard]] virtual std::string how_to_shrink_a_row() const { return "use a smaller model"; }

  /// After training: a glimpse of what the model does, and the command to try next.
  virtual void show_samples(const Runtime& /*runtime*/, const fs::path& /*run*/, std::ostream& /*out*/) const {}

 protected:
  nn::Parameters parameters_;
};

}  // namespace keel::train
