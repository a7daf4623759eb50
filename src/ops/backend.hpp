#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <functional>
#include <string>
#include <vector>

#include "core/error.hpp"

namespace keel::ops {

/// A shape that only the reference takes.
class BeyondKernels : public InputError {
 public:
  explicit BeyondKernels(const std::string& why)
      : InputError(why, "; change the model, or use --backend reference"), reason(why) {}
  std::string reason;
};

template <typename... Parts>
void require_of_shape(bool holds, const Parts&... reason) {
  if (!holds) throw BeyondKernels(concat(reason...));
}

/// What computes an operation. Nothing falls back from one to another.
enum class Backend {
  reference,  ///< Plain ATen, in fp32 or better, on any device.
  cuda,       ///< keel's kernels, on bf16 or fp16.
  checked,    ///< The kernels, each call compared with the reference. Slow, and it synchronises.
};

using Tensors = std::vector<at::Tensor>;
using Operation = std::function<Tensors(const Tensors&)>;

/// The largest relative error that a kernel may have.
inline constexpr double kKernelTolerance = 1e-2;

/// |actual - expected| / |expected| in the Euclidean norm, with |expected| at least `floor` per element.
/// Infinite if the shapes differ or a value is not finite.
double relative_error(const at::Tensor& actual, const at::Tensor& expected, double floor = 0);

struct Disagreement {
  std::string where;  ///< Such as "output 0" or "the gradient of input 2".
  double error = 0;
};

/// The worst relative error of `kernel` against `reference` on the same inputs in fp32: in the outputs and, unless
/// gradients are turned off, in the gradients.
Disagreement compare(const Tensors& inputs, const Operation& kernel, const Operation& reference);

/// Runs an operation on the chosen backend. Under Backend::checked a disagreement is a DeviceError.
Tensors dispatch(const char* name, Backend backend, const Tensors& inputs, const Operation& kernel,
                 const Operation& reference);

/// fp32, or fp64 if `x` is.
at::Tensor upcast(const at::Tensor& x);

}  // namespace keel::ops
