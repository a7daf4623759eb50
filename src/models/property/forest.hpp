#pragma once

#include "nn/parameters.hpp"

namespace keel::models {

/// Extremely randomized trees (Geurts et al., 2006). scikit-learn grows them; they are kept in buffers of the model,
/// so a checkpoint holds them, and predicting needs no Python.
class Forest {
 public:
  Forest(nn::Parameters& parameters, const std::string& name, int64_t trees);

  /// To `features` [rows, n] and `values` [rows], fp32 on the host, in which NaN is a gap. Without any value, every
  /// tree says 0. Returns the votes [rows, `fold_trees`] of other trees, grown without the row's one of `folds`.
  at::Tensor fit(const at::Tensor& features, const at::Tensor& values, const at::Tensor& folds, int64_t fold_trees,
                 uint64_t seed) const;

  /// Each tree's value: [rows, trees], on the host like `features`.
  [[nodiscard]] at::Tensor operator()(const at::Tensor& features) const;

 private:
  at::Tensor sizes_;  ///< [trees]: how many nodes each has.
  /// [nodes, 3], tree after tree. A split has its feature, its threshold, and how far ahead the node for larger values
  /// is; the other is the next. A leaf has -1 and its value.
  at::Tensor nodes_;
};

}  // namespace keel::models
