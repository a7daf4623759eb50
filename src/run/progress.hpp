#pragma once

#include <vector>

#include "core/json.hpp"
#include "guards/divergence.hpp"

namespace keel::run {

/// A return to an earlier checkpoint, and what the run does differently from there.
struct Rollback {
  int64_t failed_step = 0;
  int64_t to_step = 0;
  int64_t skip_after = 0;  ///< The steps after this one take their batches from `skipped` steps further on.
  int64_t skipped = 0;
  double lr_factor = 1;      ///< For the steps after `to_step`.
  int64_t warmup_steps = 0;  ///< Over which the rate rises again after `to_step`.
  bool resets_schedule =
      false;      ///< Whether that ends the config's own warm-up, and the rate then decays as by default.
  double lr = 0;  ///< The train.lr that those changes of the rate were made for; 0 for any.
};

using Rollbacks = std::vector<Rollback>;

/// Where a run stands. Data order, noise and schedules are functions of the step and the rollbacks.
struct Progress {
  /// Forgets the losses so far, which cannot be compared with those under the new `settings`.
  void change_loss(const std::string& settings) {
    loss_settings = settings;
    best_step = 0;
    start_loss.reset();
    trend = {};
  }

  /// Until the next step has run, the present weights count as healthy if those before them were.
  [[nodiscard]] int64_t presumed_healthy_step() const { return healthy_step + 1 >= step ? step : healthy_step; }

  int64_t step = 0;  ///< Steps done, skipped ones included.
  int64_t skipped_steps = 0;
  int64_t best_step = 0;  ///< 0 before the first validation.
  double best_loss = 0;
  std::string data_fingerprint;
  std::string loss_settings;  ///< The config that `best_loss` and `trend` were measured under; empty if not known.

  guards::LossTrend trend;
  int64_t healthy_step = 0;    ///< The last whose weights the next step's loss has shown to be healthy.
  int64_t sane_rate_step = 0;  ///< The last before the learning rate first rose far above the usual.
  /// The checkpoints that a rollback may need. One that an interruption wrote is not among them, so that a run heals
  /// in the same way wherever it was interrupted.
  std::vector<int64_t> restore_points;
  Rollbacks rollbacks;
  std::optional<double> start_loss;  ///< The validation loss of the weights of train.init_from.
};

/// The fields of state.json. Reading throws an InputError that names `source`.
Json to_json(const Progress& progress);
Progress progress_from_json(const Json& json, const std::string& source);

Json to_json(const Rollbacks& rollbacks);
Rollbacks rollbacks_from_json(const Json& json, const std::string& source);

}  // namespace keel::run
