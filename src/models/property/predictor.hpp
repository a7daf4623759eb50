#pragma once

#include "models/property/forests.hpp"
#include "models/property/networks.hpp"
#include "models/property/standardizer.hpp"
#include "nn/batch.hpp"

namespace keel::models {

struct PredictorConfig {
  /// The keys under `prefix`. A default of no members allows none.
  static PredictorConfig read(Config& config, const std::string& prefix, int64_t default_members);

  NetworksConfig networks{.layers = 3, .dropout = 0, .residual = true};
  ForestsConfig forests;
  double input_dropout = 0.1;
  double network_share = 0.4;  ///< Of a prediction, if there are many rows.
  bool zero_stage = true;      ///< Whether a target that is often 0 is predicted in two stages.
  /// Of a VAE. A row without a value then says that no Tc was reported, and the networks get no validation rows.
  bool is_of_tc = false;
};

/// The last axis of an estimate.
enum EstimateField {
  kValue,        ///< Or the probability of yes.
  kUncertainty,  ///< Of kAmount, in its unit.
  kAmount,       ///< The value, if it is above 0.
  kAboveZero,    ///< The probability of that.
  kReported,     ///< The same, if a Tc that was not reported counted as 0. NaN if there is no such stage.
  kEstimateFields
};

/// An estimate of one stage, from fp32 [...].
at::Tensor plain_estimate(const at::Tensor& value, const at::Tensor& uncertainty);

/// Networks and forests that predict properties from the descriptors of a composition, and from conditions.
///
/// With folds it learns the validation rows too, and yet validates honestly. A row whose `split` is val gets the votes
/// of trees that lack its fold, and networks of its own, the validators, which learn only the training rows.
class PropertyPredictor {
 public:
  PropertyPredictor(nn::Parameters& parameters, const std::string& name, const PredictorConfig& config, int64_t targets,
                    int64_t conditions);

  [[nodiscard]] bool learns_validation_rows() const {
    return config_.forests.folds > 0 && (forests_ || !config_.is_of_tc);
  }

  /// Grows the trees, and takes the statistics that the networks need from the rows. Weights that were trained before
  /// keep those of their inputs, and of the targets that are `known`.
  void fit(const chem::Rows& rows, const std::vector<chem::Target>& targets, uint64_t seed,
           const std::vector<bool>& known = {}) const;

  /// Adds `features`, and `values` and `has_value` [rows, targets]. For `estimate`, also the trees' `votes`.
  void add_fields(nn::Batch& batch, std::span<const chem::Row> rows, bool for_estimates) const;

  /// [targets]: the members' mean loss, summed over the rows that have a value.
  [[nodiscard]] at::Tensor loss(const nn::Batch& batch, const nn::Pass& pass) const;
  /// fp32 [rows, targets, kEstimateFields]
  [[nodiscard]] at::Tensor estimate(const nn::Batch& batch, const nn::Pass& pass) const;
  /// The trees' estimates for the learned rows, each from without its fold, and those rows' values [rows, targets].
  [[nodiscard]] std::optional<std::pair<at::Tensor, at::Tensor>> out_of_fold() const;
  /// [targets]
  [[nodiscard]] at::Tensor is_yes_no() const { return is_yes_no_.gt(0); }

 private:
  struct Outputs {
    at::Tensor values;      ///< [networks, rows, targets]: standardized, or logits.
    at::Tensor above_zero;  ///< The same of logits, if the networks have that stage.
    at::Tensor weights;     ///< [networks, rows, 1]: of each network's say about each row. They add up to 1.
  };
  [[nodiscard]] Outputs outputs(const nn::Batch& batch, const nn::Pass& pass) const;
  /// [rows, descriptors + conditions], on the host.
  [[nodiscard]] at::Tensor features(std::span<const chem::Row> rows) const;
  [[nodiscard]] int64_t validators() const;
  [[nodiscard]] bool networks_have_stages() const { return config_.zero_stage && !config_.is_of_tc; }
  /// From standardized values, and the probability that they are above 0.
  [[nodiscard]] at::Tensor finished(const at::Tensor& mean, const at::Tensor& variance,
                                    const at::Tensor& reported) const;

  PredictorConfig config_;
  int64_t conditions_;
  Standardizer descriptor_scaling_;
  std::optional<Standardizer> condition_scaling_;
  Standardizer target_scaling_;
  at::Tensor is_yes_no_;
  at::Tensor low_;
  at::Tensor rows_factor_;  // How much of their share the networks get for each target.
  at::Tensor zero_weight_;  // How much the rows that are not above 0 count as zeros; 0 for a target of one stage.
  Networks networks_;
  std::optional<Forests> forests_;
};

}  // namespace keel::models
