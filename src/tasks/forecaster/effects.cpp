#include "tasks/forecaster/effects.hpp"

#include <ATen/ATen.h>

namespace keel::tasks::forecast {
namespace {

/// The ridge penalty, as a number of rows in which a covariate changed as usual and to no effect.
constexpr double kRowsOfDoubt = 4;

}  // namespace

Effects::Effects(const Dataset& data, const std::vector<RowRange>& rows, const std::vector<int64_t>& seasons) {
  const std::vector<series::Series>& all = data.table.series;
  std::map<int64_t, std::vector<int64_t>> known;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    if (all[i].role == series::Role::known) known[all[i].item].push_back(i);
  }
  if (known.empty()) return;
  data_ = &data;
  covariates_ = at::zeros({std::ssize(all), std::ssize(known.begin()->second)}, at::kLong);
  slopes_ = at::zeros_like(covariates_, at::kDouble);
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const RowRange range = rows[all[i].timeline];
    const int64_t lag = seasons[all[i].timeline];
    if (all[i].role != series::Role::target || range.size() <= lag) continue;
    covariates_[i] = at::tensor(known[all[i].item]);
    const at::Tensor end = at::tensor({range.end}, at::kLong);
    const auto changes = [&](const at::Tensor& x) { return x.slice(1, lag) - x.slice(1, 0, -lag); };
    const at::Tensor y = changes(data.cells(end, at::full({1, 1}, i, at::kLong), range.size())[0]);
    const at::Tensor x =
        changes(data.windows(end, covariates_.narrow(0, i, 1), range.size(), true).values[0]) * ~y.isnan();
    // In units of each covariate's usual change.
    const at::Tensor unit = (x.square().sum(1, true) / (x != 0).sum(1, true)).sqrt().nan_to_num(1);
    const at::Tensor z = x / unit;
    slopes_[i] =
        (at::linalg_solve(z.mm(z.t()) + kRowsOfDoubt * at::eye(z.size(0), at::kDouble), z.mm(y.nan_to_num(0).t())) /
         unit)
            .flatten();
  }
}

at::Tensor Effects::of(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const {
  at::Tensor sum = at::zeros({}, at::kDouble);
  for (int64_t k = 0; data_ != nullptr && k < slopes_.size(1); ++k) {
    sum = sum + data_->windows(ends, covariates_.select(1, k).take(series), rows, true).values *
                    slopes_.select(1, k).take(series).unsqueeze(2);
  }
  return sum;
}

}  // namespace keel::tasks::forecast
