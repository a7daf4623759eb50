#pragma once

#include "ops/products.hpp"
#include "ops/rope.hpp"

// Products with an epilogue, which kernels/products/ computes on Hopper.
namespace keel::ops {

/// Whether the functions below take a result [rows, columns] of factors with these other `widths`.
bool fuses_product(int64_t rows, int64_t columns, at::IntArrayRef widths, Gating gating = Gating::none);

struct Gated {
  at::Tensor input;
  at::Tensor activation;
};

/// x * matrix^T + term, if that is to be kept, and its gated activation.
Gated gated_product(const at::Tensor& x, const at::Tensor& matrix, const Products::Term& term, Gating gating,
                    bool keeps_input);

/// That activation of two operands' `rows` in FP8, in `forms` without columns. Its input goes to `kept`,
/// which is in bf16, packed or undefined.
Operand gated_fp8_product(const Operand& x, const Operand& matrix, const Products::Term& term, Gating gating,
                          const Forms& forms, const at::Tensor& kept);

/// gated_backward(), where the activation's gradient is d_y * matrix + term. The activation is formed again if asked.
Gated gated_gradient_product(const at::Tensor& d_y, const at::Tensor& matrix, const Products::Term& term, Gating gating,
                             const at::Tensor& input, bool forms_activation);

/// Whether rope_product() takes that, for a result [rows, columns] of factors with these other `widths`.
bool fuses_rotation(const Rotation& rotation, int64_t rows, int64_t columns, at::IntArrayRef widths);

/// x * matrix^T + term, which also gives the `rotation` its result. The operands may have `rows` in FP8. Unless it
/// `keeps_heads`, only the values' columns are written.
at::Tensor rope_product(const Operand& x, const Operand& matrix, const Products::Term& term, Rotation& rotation,
                        bool keeps_heads);

/// Writes the `losses` of the bf16 logits x * table^T, and their `gradients` but for a divisor of each row, which it
/// returns. Those are wide, or in E5M2.
at::Tensor exponential_product(const at::Tensor& x, const at::Tensor& table, const at::Tensor& labels,
                               int64_t vocabulary, const Operand& gradients, const at::Tensor& losses);

}  // namespace keel::ops
