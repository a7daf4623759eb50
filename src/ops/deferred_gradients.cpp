#include "ops/deferred_gradients.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "kernels/products/grouped_products.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

constexpr int64_t kMostDeferredRows = 4096;           // With more, a library does better by splitting them.
constexpr size_t kMostHeldBytes = size_t{320} << 20;  // They add to the peak.

thread_local DeferredGradients* collector = nullptr;

bool is_small_matrix(const at::Tensor& x) {
  return x.defined() && x.dim() == 2 && x.size(0) > 0 && x.size(0) <= kMostDeferredRows && x.stride(0) % 8 == 0 &&
         x.stride(0) >= x.size(1) && x.stride(1) == 1 && is_aligned(x);
}

void add_sum(kernels::PartSums& problem, size_t index, const GradientSum& sum, const at::Tensor& parts) {
  const bool is_narrow = parts.scalar_type() != at::kFloat;
  if (is_narrow) problem.element = element_of(parts.scalar_type());
  problem.sums[index] = {is_narrow ? nullptr : pointer<float>(parts),
                         bits_of(parts),
                         pointer<float>(sum.values),
                         as_int(parts.size(0)),
                         as_int(sum.values.numel()),
                         sum.adds};
}

}  // namespace

DeferredGradients::DeferredGradients(Claim claim) : claim_(std::move(claim)) { collector = this; }

DeferredGradients::~DeferredGradients() { collector = nullptr; }

bool DeferredGradients::takes_product(const at::Tensor& parameter, const at::Tensor& d_y, const at::Tensor& x) {
  return collector != nullptr && is_small_matrix(d_y) && is_small_matrix(x) && x.element_size() == 2 &&
         x.size(1) % 8 == 0 && kernels::groups_product(d_y.size(1), x.size(1)) &&
         collector->take(collector->products_, kernels::kMaxGroupedProducts, parameter, d_y, x);
}

bool DeferredGradients::takes_sum(const at::Tensor& parameter, const at::Tensor& parts) {
  return collector != nullptr && parameter.defined() && is_small_matrix(parts) && parts.is_contiguous() &&
         collector->take(collector->sums_, kernels::kMaxPartSums, parameter, parts, {});
}

bool DeferredGradients::take(std::vector<Deferred>& list, size_t most, const at::Tensor& parameter,
                             const at::Tensor& left, const at::Tensor& right) {
  const size_t bytes = left.nbytes() + (right.defined() ? right.nbytes() : 0);
  if (bytes > kMostHeldBytes / 16) return false;
  const Place place = claim_(parameter);
  if (!place.sum.values.defined()) return false;
  list.push_back({place, left, right});
  held_bytes_ += bytes;
  if (list.size() == most || held_bytes_ > kMostHeldBytes) flush();
  return true;
}

void DeferredGradients::flush() {
  if (!products_.empty()) {
    kernels::GroupedProducts problem{element_of(products_[0].left.scalar_type())};
    for (const auto& [place, left, right] : products_) {
      const auto& [sum, part_norms] = place;
      *part_norms = sum.values.new_empty({kernels::grouped_product_parts(left.size(1), right.size(1))});
      problem.products[problem.count++] = {
          rows_of(left),        rows_of(right),        pointer<float>(sum.values), pointer<float>(*part_norms),
          as_int(left.size(1)), as_int(right.size(1)), as_int(left.size(0)),       sum.adds};
    }
    kernels::grouped_products(problem, stream_of(products_[0].left));
  }
  if (!sums_.empty()) {
    kernels::PartSums problem;
    for (size_t i = 0; i < sums_.size(); ++i) add_sum(problem, i, sums_[i].place.sum, sums_[i].left);
    kernels::sum_parts(problem, stream_of(sums_[0].left));
  }
  products_ = sums_ = {};
  held_bytes_ = 0;
}

at::Tensor sum_parts(const at::Tensor& parts, const at::Tensor& parameter) {
  if (DeferredGradients::takes_sum(parameter, parts)) return {};
  const GradientSum sum{at::empty(parts.sizes().slice(1), parts.options().dtype(at::kFloat))};
  kernels::PartSums problem;
  add_sum(problem, 0, sum, parts);
  kernels::sum_parts(problem, stream_of(parts));
  return sum.values;
}

}  // namespace keel::ops
