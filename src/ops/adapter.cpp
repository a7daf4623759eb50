#include "ops/adapter.hpp"

#include <ATen/ATen.h>

#include "kernels/products/adapter_gradients.hpp"
#include "ops/kernel_arguments.hpp"
#include "ops/products.hpp"

namespace keel::ops {
namespace {

bool suits_kernel(const LowRank& adapter, const at::Tensor& d_y) {
  const auto is_whole = [](const auto& part) { return part.first % 8 == 0 && part.second % 8 == 0; };
  return d_y.element_size() == 2 && d_y.size(0) > 0 && d_y.size(1) % 8 == 0 && adapter.b.size(1) % 8 == 0 &&
         adapter.b.size(1) <= kernels::kMaxFusedRank && !adapter.parts.empty() &&
         adapter.parts.size() <= kernels::kMaxAdapterParts && std::ranges::all_of(adapter.parts, is_whole);
}

ThinGradients on_kernel(const LowRank& adapter, const at::Tensor& b, const at::Tensor& thin, const at::Tensor& d_y) {
  ThinGradients result{at::empty_like(thin), at::empty_like(b)};
  kernels::AdapterGradients problem{.element = element_of(d_y.scalar_type()),
                                    .rows = as_int(d_y.size(0)),
                                    .outputs = as_int(d_y.size(1)),
                                    .rank = as_int(b.size(1)),
                                    .scale = static_cast<float>(adapter.scale),
                                    .d_y = bits_of(d_y),
                                    .thin = bits_of(thin),
                                    .b = pointer<float>(b),
                                    .d_thin = bits_of(result.d_thin),
                                    .d_b = pointer<float>(result.d_b)};
  for (const auto& [first, width] : adapter.parts) problem.parts[problem.count++] = {as_int(first), as_int(width)};
  const at::Tensor room = b.new_empty({kernels::adapter_gradients_room(problem)});
  problem.room = pointer<float>(room);
  kernels::adapter_gradients(problem, stream_of(d_y));
  return result;
}

}  // namespace

ThinGradients thin_gradients(const LowRank& adapter, const at::Tensor& block_diagonal, const at::Tensor& thin,
                             const at::Tensor& d_y, Backend backend) {
  if (backend != Backend::reference && suits_kernel(adapter, d_y))
    return on_kernel(adapter, dense(adapter.b), dense(thin), dense(d_y));
  const at::Tensor d_b = at::empty_like(block_diagonal, at::kFloat);
  multiply_into({d_b}, d_y.t(), thin);
  const at::Tensor by_part = d_b.view({adapter.b.size(0), -1, adapter.b.size(1)}).mul_(adapter.scales.unsqueeze(2));
  return {d_y.mm(block_diagonal), by_part.size(1) == 1 ? d_b : by_part.sum(1)};
}

}  // namespace keel::ops
