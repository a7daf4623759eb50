#pragma once

#include <optional>

#include "ops/attention.hpp"

// The attention behind both the installed header and torch.ops.keel. Tensors are [batch, length, heads, size].
//
// An operator is split as PyTorch's own attention is. Its outer part casts, checks and records the derivative, and
// works on symbolic sizes, so that a compiler can trace it. The passes are operators of their own, which a compiler
// calls as they are and knows only by their fake kernels.
namespace keel::operators {

enum class Operator : int64_t { window_attention, sparse_attention, choose_blocks, selected_attention };

struct OperatorCall {
  /// Throws an InputError that names the argument at fault.
  void check() const;

  [[nodiscard]] const char* name() const;
  [[nodiscard]] const at::Tensor& q() const { return inputs[0]; }
  [[nodiscard]] bool has_gates() const { return which == Operator::sparse_attention; }
  [[nodiscard]] bool has_spans() const { return has_gates() || which == Operator::choose_blocks; }
  [[nodiscard]] bool keeps_blocks() const { return has_gates() || which == Operator::selected_attention; }
  [[nodiscard]] size_t branches() const { return has_gates() ? 3 : 1; }
  /// The queries are those of the last of so many tokens.
  [[nodiscard]] c10::SymInt key_length() const;

  Operator which;
  ops::Tensors inputs;  ///< q, each branch's k and v, and any gates.
  ops::SparseShape shape;
  std::optional<at::Tensor> cu_seqlens;
  std::optional<double> scale;
  bool reference = false;
};

/// The result of `call`, with its derivative.
at::Tensor attention(OperatorCall call);

/// The result. Then, for the backward pass: any blocks; with gates, each branch's output; and unless `reference` is
/// set, each branch's log-sum-exp.
ops::Tensors forward_pass(const OperatorCall& call);
ops::Tensors fake_forward_pass(const OperatorCall& call);

/// The gradient of each input, from all `results` of the forward pass.
ops::Tensors backward_pass(const OperatorCall& call, at::TensorList results, const at::Tensor& d_out);
ops::Tensors fake_backward_pass(const OperatorCall& call, at::TensorList results, const at::Tensor& d_out);

/// The passes through PyTorch's dispatcher, where a compiler sees them.
ops::Tensors dispatch_forward(const OperatorCall& call);
ops::Tensors dispatch_backward(const OperatorCall& call, at::TensorList results, const at::Tensor& d_out);

}  // namespace keel::operators
