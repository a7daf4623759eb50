#pragma once

#include "tasks/forecaster/config.hpp"
#include "train/task.hpp"

namespace keel::tasks::forecast {

struct RowRange {
  [[nodiscard]] int64_t size() const { return end - begin; }

  int64_t begin = 0;
  int64_t end = 0;
};

/// A timeline's training, validation and test rows follow each other.
struct Parts {
  /// Of each timeline. One that is too short has only training rows; if all are, it throws an InputError.
  static std::vector<Parts> of(const series::Table& table, const DataConfig& config);

  [[nodiscard]] RowRange operator[](train::Split split) const {
    return split == train::Split::train ? train : split == train::Split::val ? val : test;
  }

  RowRange train;
  RowRange val;
  RowRange test;
};

/// Series of one timeline that a model reads together.
struct Group {
  [[nodiscard]] at::Tensor target_indices() const;

  int64_t timeline = 0;
  int64_t first = 0;             ///< The first row with a value.
  std::vector<int64_t> series;   ///< All that the model reads,
  std::vector<int64_t> targets;  ///< and those of them that are forecast.
};

/// Where a forecast starts.
struct Origin {
  int64_t group = 0;
  int64_t row = 0;  ///< The first that is forecast.
};

/// A table's series as a model takes them. It holds no copy of the values.
class Dataset {
 public:
  /// Of `file`, or of data.path if that is empty. Logs what it holds.
  static Dataset read(const ForecasterConfig& config, const fs::path& file = {}, const fs::path& future = {});
  Dataset(series::Table given, const ForecasterConfig& config);

  /// fp64 [ends, n, rows]: the `rows` before each of `ends`, of the `series` [ends or 1, n]. NaN where one is missing.
  [[nodiscard]] at::Tensor cells(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const;
  /// The same, but a missing value is the last one observed. Before the first it is 0, or with `pads_with_first` that.
  [[nodiscard]] forecasting::History windows(const at::Tensor& ends, const at::Tensor& series, int64_t rows,
                                             bool pads_with_first = false) const;
  /// Of groups of one size: the rows of `origins`, and their series.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> places_of(std::span<const Origin> origins) const;
  /// Of the same, with all else that a model may read.
  [[nodiscard]] forecasting::History history(std::span<const Origin> origins, int64_t rows, int64_t horizon) const;

  /// bool, of the shape of `series`.
  [[nodiscard]] at::Tensor has_role(const at::Tensor& series, series::Role role) const;
  /// The population standard deviation of the values in `rows`; NaN if there are none.
  [[nodiscard]] double deviation(int64_t series, RowRange rows) const;
  /// fp64 [origins, targets, 1]: 0 for a target that has had no negative value, and otherwise minus infinity.
  [[nodiscard]] at::Tensor floors(const Group& group, const at::Tensor& origins) const;

  series::Table table;
  std::vector<Group> groups;
  int64_t target_count = 0;
  std::set<int64_t> derived;  ///< Targets that the file itself does not have, and that are not scored.

 private:
  void add_groups(const ForecasterConfig& config);

  bool has_candles_;
  bool reads_covariates_;
  std::vector<int64_t> first_values_;  // The row of each series' first.
  std::vector<int64_t> first_negatives_;
};

}  // namespace keel::tasks::forecast
