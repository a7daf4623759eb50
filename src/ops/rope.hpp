#pragma once

#include "kernels/pointwise/pointwise.hpp"
#include "ops/attention.hpp"
#include "ops/forms.hpp"

// Rotary position embedding (RoPE), pairing value i of a head with value i + size / 2 as Llama does.
namespace keel::ops {

/// How a model's frequencies are stretched to reach past the length that it was first trained at.
struct RopeScaling {
  enum class Type { none, linear, llama3, yarn };

  bool operator==(const RopeScaling&) const = default;

  Type type = Type::none;
  double factor = 1;
  int64_t original_length = 0;
  /// A pair that turns less often than `slow_turns` in that length is slowed by the whole factor, and one that turns
  /// more often than `fast_turns` not at all.
  double slow_turns = 0;
  double fast_turns = 0;
  double attention_factor = 1;  ///< On the queries and on the keys.
};

struct Rope {
  /// fp64 [size / 2], on the CPU: each pair's angle per position.
  [[nodiscard]] at::Tensor frequencies(int64_t size) const;
  bool operator==(const Rope&) const = default;

  double base = 0;  ///< 0 for no RoPE.
  RopeScaling scaling;
};

/// fp32 [tokens, size]: cosines, then sines, times `factor`. The angles themselves are taken in fp64, since fp32 is off
/// by 0.004 radians at position 65,536.
at::Tensor rope_cos_sin(const at::Tensor& positions, const at::Tensor& frequencies, double factor = 1);

/// QK-norm: an RMS norm over each query and key head, with fp32 weights [size].
struct HeadNorms {
  at::Tensor queries;
  at::Tensor keys;
  double epsilon = 0;
};

/// What becomes of a projection's queries and keys. If there are `angles`, they go through the `norms`, if there are
/// any, and then through RoPE.
struct Rotation {
  HeadShape heads;
  at::Tensor angles;  ///< Of rope_cos_sin().
  HeadNorms norms;
  at::Tensor result;  ///< [tokens, heads, size], if the projection's own product has done that.
};

/// With tensors that the kernels can read.
Rotation dense(const Rotation& rotation);
/// Of a dense one. The kernels read the `projection` [tokens, width], or write it.
kernels::Rope rope_of(const Rotation& rotation, const at::Tensor& projection);

/// Each is [tokens, heads, size]. A token's keys lie directly after its queries.
struct Qkv {
  /// Both as one tensor, without a gradient.
  [[nodiscard]] at::Tensor queries_and_keys() const;

  at::Tensor q;
  KeyValue keys;
};

/// The tokens' places in a KV cache.
struct CachePlace {
  KeyValue cache;
  at::Tensor rows;  ///< int64 [tokens]
};

/// Stores `fresh` there, and returns the whole cache.
KeyValue store_in_cache(const CachePlace& place, const KeyValue& fresh);

/// Cuts a `projection` [tokens, width] into its heads, and rotates them. With a `place`, the keys and values are also
/// stored there. RoPE's kernel hands over the projection's gradient in the forms `of_gradient`.
Qkv split_heads(const at::Tensor& projection, const Rotation& rotation, Backend backend,
                const std::optional<CachePlace>& place = std::nullopt, const Forms& of_gradient = {});

}  // namespace keel::ops
