#pragma once

#include "ops/backend.hpp"
#include "ops/forms.hpp"

namespace keel::ops {

struct Normed {
  at::Tensor sum;     ///< residual + update, in the residual's type.
  at::Tensor normed;  ///< weight * sum / rms(sum), in `dtype`.
};

/// The forms in which the kernels hand_over() the result and the update's gradient.
struct NormHandovers {
  Forms normed;
  Forms d_update;
};

/// The residual addition and the norm after it: an RMS norm or, with a `bias`, a layer norm. `residual` is fp32
/// [rows, width]; `update` may be undefined. To norm an update alone, give it as the `residual`, in `dtype`.
Normed add_norm(const at::Tensor& residual, const at::Tensor& update, const at::Tensor& weight, double epsilon,
                c10::ScalarType dtype, Backend backend, const at::Tensor& bias = {},
                const NormHandovers& handovers = {});

enum class Gating { none, swiglu, geglu, gelu };

/// silu(gate) * value, of [rows, 2 * width] that holds the gate and then the value. Or the same with GELU's
/// approximation by tanh. Or, without a gate, `input` itself or its exact GELU.
at::Tensor gated(const at::Tensor& input, Gating gating, Backend backend);

/// The kernel's gradient of a contiguous `input`, which it overwrites. `out`, if it is defined, gets the activation
/// again; it may be `d_out`.
at::Tensor gated_backward(const at::Tensor& input, Gating gating, const at::Tensor& d_out, const at::Tensor& out);

/// Throws an InputError unless the kernels take rows of this width.
void require_kernel_width(const char* name, int64_t width, bool is_normed);

}  // namespace keel::ops
