#pragma once

#include "distributed/gradients.hpp"
#include "distributed/shards.hpp"
#include "guards/growth.hpp"
#include "guards/step_guards.hpp"
#include "run/checkpoint.hpp"
#include "train/config.hpp"
#include "train/task.hpp"

namespace keel::train {

/// With several ranks, a bool scalar of each batch. A host sets it to have all hosts talk after that step.
inline constexpr const char* kControlFlag = "control_flag";

struct StepResult {
  int64_t step = 0;
  bool applied = false;
  run::Metrics metrics;  ///< loss, lr, gradient_norm, the task's and the monitors'.
  std::vector<guards::Event> events;
  guards::Sizes sizes;  ///< Empty if guards.divergence is off.
  double flops = 0;     ///< Of the model's matrix products on this device, without rollouts and recomputation.

  /// With several ranks: whether any has an event, or has set its batch's control flag. It is the same on all.
  bool control_flag = false;
  bool own_part_is_finite = true;  ///< This rank's loss and gradients, before they were summed.
};

/// A step that has been issued to the device.
struct IssuedStep {
  at::Tensor record;  ///< fp64, on the device. A graph of the step writes it again at each replay.
  std::function<StepResult(guards::Record::Values record)> read;
};

/// One training step, from a batch on the device to updated parameters, with no wait for the device in between.
///
/// Of several ranks, each gets and guards the whole batch, and so knows the counts that the loss divides by. It
/// computes its shard of the rows. Gradients, metrics and the guards' flags are summed over the ranks, on the device.
class Step {
 public:
  /// Sees each micro-batch's loss inside the forward pass, and may replace it. Fault injection acts here.
  using LossHook = std::function<at::Tensor(const at::Tensor& loss, const nn::Batch& batch)>;

  Step(Task& task, const Runtime& runtime, const TrainConfig& config, const guards::GuardConfig& guards,
       distributed::ProcessGroup& group = distributed::ProcessGroup::alone());

  /// The batch of `step`, with the learning rate added. Several threads may call it at once.
  [[nodiscard]] nn::Batch host_batch(int64_t step, const run::Rollbacks& rollbacks = {}) const;

  /// Call this before a step is issued, captured or replayed. It casts the weights that were changed from outside.
  void refresh_copies() { nn::Weight::refresh_copies(weights_); }

  /// Dropout depends on the seed, the step and the rank alone. Call this before the step is issued or replayed.
  void seed(int64_t step) const;

  /// The most that any of this rank's micro-batches has; see nn::Pass.
  [[nodiscard]] int64_t counted_rows(const nn::Batch& host_batch) const;

  /// With `first_of_its_kind`, the step is watched for hidden waits.
  IssuedStep issue(const nn::Batch& batch, int64_t counted_rows, bool first_of_its_kind);

  /// The forward and backward pass alone, which change nothing. For finding out what fits into memory.
  void dry_run(const nn::Batch& batch);

  /// Runs a rejected step's forward pass again, and says where its first non-finite value arises.
  [[nodiscard]] std::string trace_non_finite(int64_t step, const nn::Batch& host_batch);

  /// The live tensors of the model, the optimizer and the guards; not copies. If it is_sharded(), this rank's shard.
  [[nodiscard]] run::TrainState state(const run::Progress& progress = {}) const;
  /// The frozen weights, but for those that quantize_base() has taken.
  [[nodiscard]] nn::TensorMap base() const;
  /// In FP8, converts the frozen matrices once and for all. The first step does so at the latest.
  void quantize_base();
  void restore(const run::TrainState& state, const std::string& source);
  /// Only the guards' part of that.
  void restore_guards(const nn::LazyTensors& training);
  void reset_guards() { guards_.reset(); }

  [[nodiscard]] bool is_sharded() const { return shards_ != nullptr; }
  [[nodiscard]] const Task& task() const { return task_; }
  [[nodiscard]] const Runtime& runtime() const { return runtime_; }

  int64_t micro_batch_rows;
  nn::Activations activations = nn::Activations::kept;  ///< See nn::Pass.
  LossHook loss_hook;

 private:
  struct Output;
  [[nodiscard]] nn::Batch own_shard(nn::Batch batch, guards::Checks& checks) const;
  Output forward_and_backward(const nn::Batch& batch, guards::Checks& checks, bool watch_waits,
                              int64_t counted_rows = INT64_MAX);
  void all_reduce(Output& output, int64_t rows);
  /// Returns StepResult::control_flag.
  at::Tensor all_reduce_flags(guards::Checks& checks, const nn::Batch& batch);
  [[nodiscard]] IssuedStep record(const std::shared_ptr<guards::Checks>& checks, const nn::Batch& batch,
                                  const Output& output, const guards::Decision& decision) const;

  Task& task_;
  const Runtime& runtime_;
  TrainConfig config_;
  distributed::ProcessGroup& group_;
  std::vector<nn::Weight*> weights_;  // The trainable ones.
  std::unique_ptr<distributed::Shards> shards_;
  gpu::SideStream beside_;
  optim::Optimizer optimizer_;
  std::optional<precision::LossScaleConfig> loss_scale_;  // In fp16.
  guards::StepGuards guards_;
  distributed::Gradients gradients_;
};

}  // namespace keel::train
