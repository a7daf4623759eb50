#pragma once

#include "models/vae/config.hpp"
#include "properties/formula_task.hpp"

namespace keel::tasks::vae {

using models::VaeModelConfig;

struct LossConfig {
  double formula = 1;
  double tc = 5;
  double magpie = 1;
  double stoichiometry = 1;
  double kl = 0.02;
  int64_t kl_warmup_steps = 500;
  double free_bits = 0.05;  ///< Nats per latent unit that cost nothing.
  double tc_ensemble = 1;

  [[nodiscard]] double kl_weight(int64_t step) const;
};

enum class SamplingMode { off, exact, two_pass };
enum class Schedule { constant, linear, exponential, inverse_sigmoid };

struct ScheduledSampling {
  SamplingMode mode = SamplingMode::exact;
  Schedule schedule = Schedule::linear;
  double initial_ratio = 1;
  double final_ratio = 0.5;
  int64_t delay_steps = 0;
  int64_t steps = 1000;

  /// The chance that an input token is the true one and not the model's own.
  [[nodiscard]] double forcing_ratio(int64_t step) const;
};

struct DataConfig : properties::TableSource {
  double random_share = 0;  ///< Of each training batch.
  double rare_share = 0;    ///< Of the random formulas.
};

struct VaeConfig {
  static VaeConfig read(Config& config);

  VaeModelConfig model;
  LossConfig loss;
  ScheduledSampling sampling;
  DataConfig data;
};

}  // namespace keel::tasks::vae
