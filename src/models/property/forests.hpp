#pragma once

#include <span>

#include "chem/table.hpp"
#include "models/property/forest.hpp"

namespace keel::models {

struct ForestsConfig {
  int64_t trees = 200;
  double trim = 0.35;  ///< The share of the trees that their mean leaves out at either end.
  int64_t folds = 10;  ///< For the votes that calibrate; 0 for none.
};

/// The trees of a predictor: for each target a forest of its values, and perhaps one of whether it is above 0.
/// Votes are [rows, targets, 3], on the host: the trees' mean and variance, and the share that says above 0.
class Forests {
 public:
  /// `zero_names` are those of the second kind: none, or one for each target.
  Forests(nn::Parameters& parameters, const std::string& name, const ForestsConfig& config, int64_t targets,
          const Strings& zero_names);

  /// What to learn of each row, [rows, targets] with NaN for a gap, and whether a target's mean is trimmed.
  struct Lessons {
    at::Tensor values;
    at::Tensor is_above_zero;
    at::Tensor is_trimmed;
  };
  void fit(const chem::Rows& rows, const at::Tensor& features, const Lessons& lessons, uint64_t seed) const;

  /// A validation row that has been learned gets the votes from without its fold.
  [[nodiscard]] at::Tensor votes(std::span<const chem::Row> rows, const at::Tensor& features,
                                 const at::Tensor& is_trimmed) const;

  /// For all learned rows, those votes and the values [rows, targets].
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> out_of_fold() const;

 private:
  [[nodiscard]] at::Tensor summary(const at::Tensor& of_values, const at::Tensor& of_zeros, bool is_trimmed) const;

  ForestsConfig config_;
  std::vector<Forest> of_values_;
  std::vector<Forest> of_zeros_;
  at::Tensor held_out_;  // [learned rows, targets, 4]: the votes, then the value.
  at::Tensor keys_;      // [learned rows, 2]: 48 bits of a hash of each.
};

}  // namespace keel::models
