#pragma once

#include "ops/attention.hpp"

// Kernels against their references on random input, for `keel doctor`, `keel bench` and the tests.
namespace keel::diagnostics {

enum class AttentionCase { window, full, compressed, selected, sparse };

struct AttentionProblem {
  ops::HeadShape heads;
  ops::SparseShape sparse;
  ops::Documents documents;
  c10::ScalarType dtype;
};

/// q, then k and v of each branch that the case has; for `sparse` also the gates. The compressed keys are one row per
/// stride.
ops::Tensors random_attention_inputs(AttentionCase which, const AttentionProblem& problem);

/// `blocks` is needed for `selected`, and optional for `sparse`.
at::Tensor run_attention(AttentionCase which, const AttentionProblem& problem, const ops::Tensors& inputs,
                         const at::Tensor& blocks, ops::Backend backend);

/// The blocks that `backend` chooses for the inputs of `sparse`; the kernel's choice is checked. A near-tie may fall
/// either way, so the reference of a comparison must be given these.
at::Tensor chosen_blocks(const AttentionProblem& problem, const ops::Tensors& inputs, ops::Backend backend);

/// Outputs and gradients, into poisoned buffers. Blocks come from the kernel, whose choice is checked as well.
ops::Disagreement compare_attention(AttentionCase which, const AttentionProblem& problem);

/// Runs add_norm, swiglu and rope under Backend::checked, which throws if one is wrong.
void check_pointwise(int64_t rows, int64_t width, const at::TensorOptions& options);

}  // namespace keel::diagnostics
