#pragma once

#include <array>
#include <optional>

#include "kernels/attention/attention.hpp"
#include "ops/backend.hpp"
#include "ops/documents.hpp"

// Causal attention with grouped queries. Queries are [tokens, heads, key size]; keys and values are
// [key rows, kv heads, size], with heads a multiple of kv heads. Results are [tokens, heads, value size], in the
// queries' type. A query that sees no key gives 0. Memory is linear in the number of tokens, on every backend.
namespace keel::ops {

struct KeyValue {
  at::Tensor k;
  at::Tensor v;
};

enum BranchIndex { kCompressed, kSelected, kWindow };
inline constexpr std::array<const char*, 3> kBranchNames = {"compressed", "selected", "window"};

/// What scores a block.
enum class Choice {
  compressed,  ///< As in the paper: the compressed branch's probabilities, weighted by overlap and summed over the
               ///< group.
  keys,   ///< The greatest logit among its own keys, for the mean of the group's queries, each times its selected gate.
  heads,  ///< The same for each query head alone, which so has its own blocks.
};

/// The sizes of Native Sparse Attention (Yuan et al., arXiv 2502.11089), in tokens.
struct SparseShape {
  int64_t span = 32;    ///< Of a compressed key.
  int64_t stride = 16;  ///< Between compressed keys; it divides `span` and `block`.
  int64_t block = 64;
  int64_t selected = 16;  ///< Blocks per query, the three fixed ones included.
  int64_t window = 512;
  Choice choice = Choice::compressed;

  [[nodiscard]] kernels::Band compressed_band() const { return {static_cast<int>(span), static_cast<int>(stride)}; }
  /// The branch whose keys score the blocks.
  [[nodiscard]] BranchIndex scorer() const { return choice == Choice::compressed ? kCompressed : kSelected; }
  [[nodiscard]] kernels::Band scorer_band() const {
    return choice == Choice::compressed ? compressed_band() : kernels::Band{};
  }
};

struct HeadShape {
  int64_t heads;
  int64_t kv_heads;
  int64_t key_size;
  int64_t value_size;
};

/// Throws an InputError that lists the supported shapes, unless the kernels take this one.
void require_kernel_support(const HeadShape& heads, const std::optional<SparseShape>& sparse);

/// The query at t sees keys t - window + 1 to t.
at::Tensor window_attention(const at::Tensor& q, const KeyValue& keys, int64_t window, const Documents& documents,
                            Backend backend);

/// Every key up to t. On a GPU this is cuDNN, unless `cudnn_obstacle` names one or the kernels are faster: then it is
/// an endless window.
at::Tensor full_attention(const at::Tensor& q, const KeyValue& keys, const Documents& documents, Backend backend);

/// What cuDNN, as LibTorch offers it, lacks for such a call on the current GPU. Null if it lacks nothing.
const char* cudnn_obstacle(const HeadShape& heads, bool packed);
bool outruns_cudnn(const HeadShape& heads, int64_t batch, int64_t length);

/// Compressed key i of a document is visible from its token i * stride + span - 1 on. See compression.hpp for its row.
at::Tensor compressed_attention(const at::Tensor& q, const KeyValue& keys, const SparseShape& shape,
                                const Documents& documents, Backend backend);

/// fp32 [tokens, kv heads, blocks], not negative, from the keys of shape.scorer(). For inspection; its size is
/// quadratic in the length. `gate` is the selected branch's, fp32 [tokens, heads]; if it is undefined, it is 1.
at::Tensor block_scores(const at::Tensor& q, const at::Tensor& k, const SparseShape& shape, const Documents& documents,
                        const at::Tensor& gate = {});

/// int32 [tokens, kv heads, selected], or for Choice::heads [tokens, heads, selected]: block 0, the previous and the
/// current block, then the best by score, ties going to the lower index; -1 where there are too few.
at::Tensor choose_blocks(const at::Tensor& q, const KeyValue& scorer, const SparseShape& shape,
                         const Documents& documents, Backend backend, const at::Tensor& gate = {});

/// fp32 [the last 512 queries of each sequence, heads]: how much of dense attention over `k` lies within `blocks`.
at::Tensor selected_mass(const at::Tensor& q, const at::Tensor& k, const at::Tensor& blocks, const SparseShape& shape,
                         const Documents& documents);

/// Throws an InputError for a block that is negative (but -1), in the future or repeated. It waits for the device.
void validate_blocks(const at::Tensor& blocks, const SparseShape& shape, const Documents& documents);

/// The keys up to t within `blocks`, which come from choose_blocks() or have passed validate_blocks(). Without them it
/// chooses by these keys.
at::Tensor selected_attention(const at::Tensor& q, const KeyValue& keys, const at::Tensor& blocks,
                              const SparseShape& shape, const Documents& documents, Backend backend);

/// The three branches, weighted by `gates`: fp32 [3, tokens, heads], not negative. The blocks are chosen here unless
/// given.
at::Tensor sparse_attention(const at::Tensor& q, const std::array<KeyValue, 3>& keys, const at::Tensor& gates,
                            const SparseShape& shape, const Documents& documents, Backend backend,
                            const at::Tensor& blocks = {});

}  // namespace keel::ops
