#include "models/transformer/untrained_rows.hpp"

#include <ATen/ATen.h>

namespace keel::models {
namespace {

constexpr int64_t kRowsAtOnce = 8192;
constexpr double kNear = 0.25;  // Of the median distance from the mean.

}  // namespace

std::set<int64_t> untrained_rows(const at::Tensor& table, const std::vector<int64_t>& rows,
                                 const std::vector<int64_t>& special) {
  const at::NoGradGuard no_gradients;
  const std::vector<at::Tensor> parts = table.split(kRowsAtOnce);
  at::Tensor mean = at::zeros({table.size(1)}, table.options().dtype(at::kFloat));
  for (const at::Tensor& part : parts) mean += part.to(at::kFloat).sum(0) / table.size(0);

  const at::Tensor ids = at::tensor(special, at::kLong).to(table.device());
  const at::Tensor of_special = table.index_select(0, ids).to(at::kFloat);
  std::vector<at::Tensor> to_mean;
  std::vector<at::Tensor> to_zero;
  std::vector<at::Tensor> to_special;
  for (const at::Tensor& part : parts) {
    const at::Tensor values = part.to(at::kFloat);
    to_mean.push_back((values - mean).norm(2, 1));
    to_zero.push_back(values.norm(2, 1));
    to_special.push_back(at::cdist(of_special, values));
  }
  const at::Tensor near = kNear * at::cat(to_mean).median();
  at::Tensor is_untrained = at::minimum(at::cat(to_mean), at::cat(to_zero)) < near;
  const at::Tensor has_twin = (at::cat(to_special, 1) < near).sum(1) > 1;
  is_untrained = is_untrained.index_copy(0, ids, is_untrained.index_select(0, ids) | has_twin).cpu();

  std::set<int64_t> found;
  for (const int64_t row : rows) {
    if (is_untrained.const_data_ptr<bool>()[row]) found.insert(row);
  }
  return found;
}

}  // namespace keel::models
