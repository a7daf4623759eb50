#pragma once

#include <span>

#include "chem/table.hpp"
#include "models/property/forest.hpp"
#include "models/property/networks.hpp"
#include "models/property/standardizer.hpp"
#include "nn/batch.hpp"

namespace keel::models {

struct PredictorConfig {
  /// The keys under `prefix`. A default of no members allows none.
  static PredictorConfig read(Config& config, const std::string& prefix, int64_t default_members);

  NetworksConfig networks{.layers = 3, .dropout = 0, .residual = true};
  double input_dropout = 0.1;
  int64_t trees = 200;
  double trim = 0.35;          ///< The share of the trees that their mean leaves out at either end.
  double network_share = 0.4;  ///< Of a prediction, if there are many rows.
};

/// Networks and a forest that predict properties from the descriptors of a composition, and from conditions.
class PropertyPredictor {
 public:
  PropertyPredictor(nn::Parameters& parameters, const std::string& name, const PredictorConfig& config, int64_t targets,
                    int64_t conditions);

  /// Grows the trees, and takes the statistics that the networks need from the training rows. Weights that were
  /// trained before keep those of their inputs, and of the targets that are `known`.
  void fit(const chem::Rows& rows, const std::vector<chem::Target>& targets, uint64_t seed,
           const std::vector<bool>& known = {}) const;

  /// [rows, descriptors + conditions], on the host.
  [[nodiscard]] at::Tensor features(std::span<const chem::Row> rows) const;
  /// Adds `features`, and `values` and `has_value` [rows, targets]. For `estimate`, also the trees' `votes`.
  void add_fields(nn::Batch& batch, std::span<const chem::Row> rows, bool for_estimates) const;

  /// [targets]: the members' mean loss, summed over the rows that have a value.
  [[nodiscard]] at::Tensor loss(const nn::Batch& batch, const nn::Pass& pass) const;
  /// fp32 [rows, targets, 2]: each value or probability, and its uncertainty in the same unit.
  [[nodiscard]] at::Tensor estimate(const nn::Batch& batch, const nn::Pass& pass) const;
  /// [targets]
  [[nodiscard]] at::Tensor is_yes_no() const { return is_yes_no_.gt(0); }

 private:
  /// [members, rows, targets]: standardized values, or logits.
  [[nodiscard]] at::Tensor members(const nn::Batch& batch, const nn::Pass& pass) const;
  /// [rows, targets, 2]: the trees' mean and variance, standardized.
  [[nodiscard]] at::Tensor votes(const at::Tensor& features) const;

  PredictorConfig config_;
  int64_t conditions_;
  Standardizer descriptor_scaling_;
  std::optional<Standardizer> condition_scaling_;
  Standardizer target_scaling_;
  at::Tensor is_yes_no_;
  at::Tensor low_;
  at::Tensor rows_factor_;  // How much of their share the networks get for each target.
  Networks networks_;
  std::vector<Forest> forests_;
};

}  // namespace keel::models
