#include "ops/adapter.hpp"

#include <ATen/ATen.h>

#include "kernels/products/adapter_gradients.hpp"
#include "ops/kernel_arguments.hpp"
#include "ops/products.hpp"

namespace keel::ops {
namespace {

/// Up to here a thin product waits for memory, and so the zeros of a block-diagonal factor cost nothing.
constexpr int64_t kMostMemoryBoundRank = 64;

bool suits_kernel(const LowRank& adapter, const at::Tensor& d_y, Backend backend) {
  const auto is_whole = [](const auto& part) { return part.first % 8 == 0 && part.second % 8 == 0; };
  return backend != Backend::reference && d_y.element_size() == 2 && d_y.size(0) > 0 && d_y.size(1) % 8 == 0 &&
         adapter.b.size(1) % 8 == 0 && adapter.b.size(1) <= kernels::kMaxFusedRank &&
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

at::Tensor d_thin_by_parts(const LowRank& adapter, const at::Tensor& block_diagonal, const at::Tensor& d_y) {
  const at::Tensor d_thin = d_y.new_empty({d_y.size(0), block_diagonal.size(1)});
  Tensors results = d_thin.split(adapter.b.size(1), 1);
  const Tensors factors = block_diagonal.split(adapter.b.size(1), 1);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto [first, width] = adapter.parts[i];
    at::mm_out(results[i], d_y.narrow(1, first, width), factors[i].narrow(0, first, width));
  }
  return d_thin;
}

}  // namespace

LowRank::LowRank(at::Tensor own_a, at::Tensor own_b, double own_scale, Parts own_parts)
    : a(std::move(own_a)), b(std::move(own_b)), scale(own_scale), parts(std::move(own_parts)) {
  const at::Tensor on_host = at::zeros({b.size(0), std::ssize(parts)});
  for (int64_t i = 0; const auto& [first, width] : parts) on_host.select(1, i++).narrow(0, first, width).fill_(scale);
  scales = on_host.to(b.device());
}

LowRank LowRank::with(at::Tensor other_a) const {
  LowRank other = *this;
  other.a = std::move(other_a);
  return other;
}

LowRank LowRank::aligned() const {
  const int64_t lacking = -b.size(1) & 7;
  if (lacking == 0) return *this;
  LowRank padded = with(at::constant_pad_nd(a.unflatten(0, {-1, b.size(1)}), {0, 0, 0, lacking}).flatten(0, 1));
  padded.b = at::constant_pad_nd(b, {0, lacking});
  return padded;
}

bool takes_a_pass_for_d_thin(const LowRank& adapter, const at::Tensor& d_y, Backend backend) {
  return !suits_kernel(adapter, d_y, backend) && adapter.b.size(1) <= kMostMemoryBoundRank;
}

at::Tensor d_b_of(const LowRank& adapter, const at::Tensor& thin, const at::Tensor& d_y) {
  int64_t adapted = 0;
  for (const auto& [first, width] : adapter.parts) adapted += width;
  const at::Tensor d_b = adapted < d_y.size(1) ? at::zeros_like(adapter.b) : at::empty_like(adapter.b);
  const Tensors of_part = thin.split(adapter.b.size(1), 1);
  for (size_t i = 0; const auto& [first, width] : adapter.parts)
    multiply_into({d_b.narrow(0, first, width)}, d_y.narrow(1, first, width).t(), of_part[i++], adapter.scale);
  return d_b;
}

ThinGradients thin_gradients(const LowRank& adapter, const at::Tensor& block_diagonal, const at::Tensor& thin,
                             const at::Tensor& d_y, Backend backend) {
  if (suits_kernel(adapter, d_y, backend)) return on_kernel(adapter, dense(adapter.b), dense(thin), dense(d_y));
  return {adapter.b.size(1) <= kMostMemoryBoundRank ? d_y.mm(block_diagonal)
                                                    : d_thin_by_parts(adapter, block_diagonal, d_y),
          d_b_of(adapter, thin, d_y)};
}

}  // namespace keel::ops
