#include "train/memory_fit.hpp"

#include <c10/util/ScopeExit.h>

#include "errors/diagnose.hpp"

namespace keel::train {
namespace {

int64_t bytes_of(const nn::Parameters& parameters, bool trainable) {
  int64_t bytes = 0;
  for (const nn::Parameter& parameter : parameters.all())
    bytes += parameter.trainable == trainable ? parameter.bytes() : 0;
  return bytes;
}

/// The weights, and for each trainable one its gradient and AdamW's two moments.
int64_t training_state_bytes(const nn::Parameters& parameters, int shards = 1) {
  return bytes_of(parameters, false) + 4 * bytes_of(parameters, true) / std::min(shards, 4);
}

/// Sets the step's micro-batch to the largest that runs, of at most `most` rows, and returns its peak of memory.
std::optional<int64_t> shrink_until_it_runs(Step& step, const nn::Batch& host_batch, int64_t most) {
  const c10::Device device = step.runtime().device();
  const int64_t frozen = bytes_of(step.task().parameters(), false);
  for (int64_t rows = most; rows > 0; --rows) {
    if (host_batch.rows % rows != 0) continue;
    if (device.is_cuda()) gpu::release_cached_memory();
    platform::reset_peak_memory(device);
    step.micro_batch_rows = rows;
    try {
      // Two micro-batches, since the second runs beside the first one's gradients.
      step.dry_run(host_batch.slice(0, 2 * rows).to(device));
      const gpu::Memory used = platform::memory(device, true);
      // That leaves room for batches, the optimizer and a graph.
      if (rows == 1 || used.peak - frozen <= (used.capacity - frozen) / 10 * 8) return used.peak;
    } catch (const std::exception& error) {
      if (!errors::is_out_of_memory(error)) throw;
      rows = rows / 2 + 1;  // Next: at most half as many.
    }
  }
  return std::nullopt;
}

}  // namespace

void require_memory(const nn::Parameters& parameters, int shards) {
  const int64_t capacity = platform::memory(parameters.device(), true).capacity;
  if (training_state_bytes(parameters, shards) <= capacity) return;
  throw DeviceError("out of memory before step 1: weights, gradients and optimizer state need ",
                    bytes_text(training_state_bytes(parameters, shards)), ", and ",
                    platform::describe(parameters.device()), " has ", bytes_text(capacity),
                    " for this process. Free some, or use a smaller model");
}

MemoryFit find_fitting_micro_batch(Step& step, const nn::Parameters& parameters, const nn::Batch& host_batch) {
  const int64_t failed_rows = step.micro_batch_rows;
  const auto restore = c10::make_scope_exit([&, before = step.activations] {
    step.micro_batch_rows = failed_rows;
    step.activations = before;
  });
  const std::string shortage =
      concat("Of ", bytes_text(platform::memory(parameters.device(), true).capacity),
             ", weights, gradients and optimizer state take ", bytes_text(training_state_bytes(parameters)),
             "; the rest does not hold the activations of ", failed_rows, failed_rows == 1 ? " row" : " rows");
  std::optional<int64_t> peak = shrink_until_it_runs(step, host_batch, failed_rows / 2);
  using enum nn::Activations;
  for (const nn::Activations way : {recomputed, offloaded}) {
    if (peak || way <= step.activations || !step.task().can_save_memory(way)) continue;
    if (way == offloaded && !parameters.device().is_cuda()) break;
    step.activations = way;
    peak = shrink_until_it_runs(step, host_batch, failed_rows);
  }
  if (!peak) return {0, kept, shortage, "Not even one row fits: " + step.task().how_to_shrink_a_row()};
  const int64_t rows = step.micro_batch_rows;
  return {rows, step.activations, shortage,
          concat("train.batch_size=", rows, " with train.accumulation=", host_batch.rows / rows,
                 step.activations == recomputed ? " and train.activation_checkpointing=true" : "",
                 step.activations == offloaded ? " and train.offload=true" : "",
                 " fits, and is the same effective batch; it peaked at ", bytes_text(*peak))};
}

}  // namespace keel::train
