#pragma once

#include "core/config.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"
#include "precision/loss_scale.hpp"

namespace keel::train {

/// The train.* and ranks.* keys.
struct TrainConfig {
  static TrainConfig read(Config& config);

  [[nodiscard]] int64_t rows_per_step() const { return batch_size * accumulation; }

  int64_t steps = 1000;
  double epochs = 0;       ///< Above 0, it sets `steps` once the data is known.
  int64_t max_epochs = 0;  ///< Above 0, it may lower `steps` in the same way.
  int64_t batch_size = 32;
  int64_t accumulation = 1;
  uint64_t seed = 1;
  std::optional<c10::ScalarType> precision;  ///< None for what suits the device.
  bool fp8 = false;                          ///< For the products of the blocks in training. `precision` is then bf16.

  optim::Schedule schedule;
  optim::OptimizerConfig optimizer;
  precision::LossScaleConfig loss_scale;

  int64_t log_every = 50;
  int64_t eval_every = 500;
  int64_t patience = 0;  ///< Above 0, so many validations without a new best end the run.
  int64_t eval_batch_size = 32;
  int64_t checkpoint_every = 500;
  int64_t keep_checkpoints = 2;

  std::filesystem::path init_from;  ///< A run or a checkpoint with the first weights; empty for noise.

  double rank_timeout_seconds = 60;
  double bucket_mib = 25;
  bool shards = true;          ///< Whether several ranks divide the gradients and the optimizer's state among them.
  bool shards_masters = true;  ///< And then the fp32 values of the large matrices, where products read 16 bits.
};

}  // namespace keel::train
