#pragma once

#include "ops/backend.hpp"

// What the guards compute in every step. A small model's step is bound by its number of kernels, so each of these is
// one, where ATen takes up to twelve. Under Backend::checked they are the reference.
namespace keel::ops {

struct Difference {
  at::Tensor exists;   ///< A bool scalar.
  at::Tensor details;  ///< int64: the first place that differs or else 0, the value there, and how many differ.
};

/// Of two tensors of signed integers with one shape, taken as flat. They are not empty.
Difference first_difference(const at::Tensor& values, const at::Tensor& expected, Backend backend);

/// All are scalars.
struct Spike {
  at::Tensor exists;  ///< False while there is no spread yet, and for a value that is not finite.
  at::Tensor spread;  ///< From the floor to the peak, which has faded by a step.
  at::Tensor peak;    ///< This and the floor take in the value.
  at::Tensor floor;
};

/// Whether the fp32 `value` lies further above the `floor` than `factor` times the spread. An undefined floor is 0.
Spike find_spike(const at::Tensor& value, const at::Tensor& peak, const at::Tensor& floor, double factor,
                 Backend backend);

/// The Euclidean norm of each, in one fp32 tensor.
at::Tensor norms(const Tensors& tensors, Backend backend);

}  // namespace keel::ops
