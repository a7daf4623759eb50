#pragma once

#include <ATen/ATen.h>

// kernels::PackedGates in plain ATen, on the CPU, whose powers of two are exact.
namespace keel::testing {

/// What packing leaves of `x` [rows, width]: each 8 neighbours in the finest power of two that holds them in a byte.
inline at::Tensor rounded_in_blocks(const at::Tensor& x) {
  const at::Tensor blocks = x.detach().to(at::kCPU, at::kDouble).unflatten(1, {-1, 8});
  const at::Tensor exponents = std::get<1>(at::frexp(blocks.abs().amax(2, true) / 127.5));
  const at::Tensor steps = at::pow(2.0, exponents.to(at::kDouble));
  return ((blocks / steps).round() * steps).flatten(1).to(x.options());
}

inline at::Tensor unpacked(const at::Tensor& packed) {
  const int64_t rows = packed.size(0) / 9 * 8;
  const at::Tensor exponents = packed.cpu().slice(0, rows).view({rows, -1, 2}).transpose(1, 2).reshape({rows, -1, 1});
  const at::Tensor counts = packed.slice(0, 0, rows).to(at::kCPU, at::kDouble).unflatten(1, {-1, 8}) - 128;
  return (counts * at::pow(2.0, exponents.to(at::kDouble) - 150)).flatten(1).to(packed.device(), at::kBFloat16);
}

}  // namespace keel::testing
