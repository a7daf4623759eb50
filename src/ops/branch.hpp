#pragma once

#include "ops/attention.hpp"

// What every kind of attention comes down to, and its two implementations.
namespace keel::ops {

struct Branch {
  KeyValue keys;
  kernels::Band band;
  at::Tensor blocks;  ///< Optional.
  int64_t block = kernels::kBlockTokens;
  int64_t choose = 0;                  ///< Without `blocks`: how many to choose.
  Choice choice = Choice::compressed;  ///< The compressed branch, if it scores them, comes first.
  int64_t slab = 0;                    ///< Tokens whose selected blocks the kernels take at once; 0 leaves it to them.
  double scale = 0;                    ///< On the scores; 0 for 1 / sqrt(key size).

  // What a forward pass leaves for the backward pass, besides the blocks that it chose.
  at::Tensor out;  ///< Before the gate.
  at::Tensor lse;  ///< Of the kernels only.
};

/// How many heads each have blocks of their own.
inline int64_t choosing_heads(Choice choice, const at::Tensor& q, const at::Tensor& k) {
  return (choice == Choice::heads ? q : k).size(1);
}

/// The selected branch.
Branch selected_branch(const KeyValue& keys, const SparseShape& shape, const at::Tensor& blocks = {});

kernels::Band window_band(int64_t window);

/// NSA's three. Without `blocks`, the selected branch chooses them.
std::vector<Branch> sparse_branches(const std::array<KeyValue, 3>& keys, const SparseShape& shape,
                                    const at::Tensor& blocks = {});

/// Throws an InputError unless `backend` can compute these. `shape` is given if any is a branch of NSA.
void require_branches(const char* name, const at::Tensor& q, const std::vector<Branch>& branches,
                      const std::optional<SparseShape>& shape, const Documents& documents, Backend backend);

/// The reference takes so many queries at a time. Up to that length it is plain ATen, with derivatives of any order.
inline constexpr int64_t kSlabQueries = 128;

at::Tensor reference_attention(const at::Tensor& q, const Branch& branch, const Documents& documents);
/// Of q, k and v.
Tensors reference_gradients(const at::Tensor& q, const Branch& branch, const Documents& documents,
                            const at::Tensor& d_out);
at::Tensor reference_choice(const at::Tensor& q, const at::Tensor& k, const at::Tensor& gate, const SparseShape& shape,
                            const Documents& documents, double scale = 0);

/// One branch without `gates`, or the gated sum of several. With `check_bounds` it waits, and throws what a kernel
/// refused to follow.
at::Tensor kernel_attention(const at::Tensor& q, std::vector<Branch> branches, const at::Tensor& gates,
                            const Documents& documents, bool check_bounds);
at::Tensor kernel_choice(const at::Tensor& q, const Branch& scorer, const at::Tensor& gate, const Documents& documents,
                         bool check_bounds);

// The two passes of kernel_attention(), and of its reference, for a caller who stores what lies between them. The
// forward pass fills in the branches. The gradients are those of q, of each branch's k and v, and of any gates.
at::Tensor kernel_forward(const at::Tensor& q, std::vector<Branch>& branches, const at::Tensor& gates,
                          const Documents& documents);
Tensors kernel_backward(const at::Tensor& q, std::vector<Branch> branches, const at::Tensor& gates,
                        const Documents& documents, const at::Tensor& d_mixed);
at::Tensor reference_forward(const at::Tensor& q, std::vector<Branch>& branches, const at::Tensor& gates,
                             const SparseShape& shape, const Documents& documents);
Tensors reference_backward(const at::Tensor& q, const std::vector<Branch>& branches, const at::Tensor& gates,
                           const Documents& documents, const at::Tensor& d_mixed);

}  // namespace keel::ops
