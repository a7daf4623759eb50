#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/pointwise/fp8.hpp"

// What goes into a matrix product: a matrix in 16 bits, or in FP8 with one scale (Micikevicius et al., 2022).
namespace keel::ops {

/// A matrix in the forms that were asked for. FP8's products need it with the summed dimension last.
struct Operand {
  at::Tensor wide;     ///< In 16 bits.
  at::Tensor rows;     ///< In FP8, to be multiplied by `scale`.
  at::Tensor columns;  ///< Their transpose.
  at::Tensor scale;
  at::Tensor step;  ///< In a trained weight's copy, as in an Fp8Range.
};

/// What sets one tensor's scale. The tensors are scalars on the device.
struct Fp8Range {
  /// The magnitude that FP8's largest value stands for. If it is 0, `amax` is. If it is undefined, the tensor is always
  /// measured first, and its scale is the least power of two that holds `amax`.
  at::Tensor limit;
  at::Tensor amax;                       ///< It is raised to the tensor's largest magnitude.
  std::shared_ptr<Operand> handed_over;  ///< Optional; see hand_over().
  /// Optional, int64: a trained weight's scale is stretched by a factor from 1 to 2 that changes with this. On a fixed
  /// grid, the model would learn to make up for a rounding error that validation and exports do not have.
  at::Tensor step;
};

struct Forms {
  bool wide = false;
  bool rows = false;
  bool columns = false;
  Fp8Range range;
  bool is_gradient = false;  ///< It takes E5M2, and not E4M3.
  bool is_measured = false;  ///< The range has seen this matrix before.
};

c10::ScalarType format_of(const Forms& forms);
void require_fp8_shape(at::IntArrayRef shape);

/// Room for a kernel to write an operand with the rows of `like`. A `wide` form that is given is used.
Operand allocate_operand(const at::Tensor& like, int64_t width, const Forms& forms, const at::Tensor& wide = {});
kernels::Fp8Target target_of(const Operand& operand, const Fp8Range& range);

/// Room for a gated activation's input [rows, width] as kernels::PackedGates: bytes, whose last ninth has the
/// exponents.
at::Tensor allocate_packed(const at::Tensor& like, int64_t width);
bool is_packed(const at::Tensor& x);
/// Empty unless it is_packed().
kernels::PackedGates packed_of(const at::Tensor& x);

/// The kernel that forms a `matrix` can write its rows in FP8 on the way, which spares operand() most of a pass. This
/// is that kernel's target, and is empty for `forms` without rows. Unless they are wide too, the matrix may be left
/// unwritten, so only operand() may read it.
kernels::Fp8Target hand_over(const at::Tensor& matrix, const Forms& forms);
/// The rows that were handed over, if any were.
at::Tensor take_over(const at::Tensor& matrix, const Fp8Range& range);

}  // namespace keel::ops
