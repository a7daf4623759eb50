#pragma once

#include "guards/checks.hpp"
#include "guards/config.hpp"
#include "nn/parameters.hpp"
#include "ops/autocast.hpp"

// Guards on the state of mixed precision.
namespace keel::guards {

/// master_weights: throws a TrainingError unless every trained weight is fp32.
void check_master_weights(const GuardConfig& config, const std::vector<nn::Parameter>& weights);

/// autocast_state: whether autocast is as `expected` at this `moment`.
void check_autocast(Checks& checks, const GuardConfig& config, const ops::AutocastState& expected,
                    const std::string& moment);

/// stale_cast, by following one weight through autocast's cache.
class CastProbe {
 public:
  /// Inside the step's autocast scope: compares the cached cast with the weight, on the device.
  CastProbe(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights,
            const ops::AutocastState& autocast);

  /// After the scope: the cache must have let go of that cast, or the next step would compute with old weights.
  void check_cleared(Checks& checks) const;

 private:
  Action action_;
  std::string name_;
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> cast_;
};

/// stale_cast too: compares the first matrix that has a copy with that copy, on the device.
void check_copies(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights);

/// missing_gradient. Undefined gradients become zeros, for a policy that goes on.
void check_gradients_exist(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights,
                           ops::Tensors& gradients);

}  // namespace keel::guards
