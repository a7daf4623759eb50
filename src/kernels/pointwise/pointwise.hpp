#pragma once

#include <cstdint>

#include "kernels/pointwise/fp8.hpp"

// The memory-bound steps of a transformer block, each fused into one pass. Arrays are contiguous unless they are
// Rows, and widths are multiples of 8.
namespace keel::kernels {

inline constexpr int kMaxNormWidth = 6144;
/// Up to so many rows, as in decoding, a launch takes as long as the work. So kernels start early.
inline constexpr int kFewRows = 256;

/// sum = residual + update; normed = weight * sum / rms(sum). Without an update, `sum` is `residual` itself.
/// With a bias it is a layer norm: the mean of `sum` is taken off first, and the bias is added last.
/// An update may also come without a residual. Its `sum` is then optional.
struct AddNorm {
  Element element = Element::bf16;
  int64_t rows = 0;
  int width = 0;
  float epsilon = 0;
  const float* residual = nullptr;
  const uint16_t* update = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float* sum = nullptr;
  uint16_t* normed = nullptr;
  float* inverse_rms = nullptr;  ///< [rows]
  float* mean = nullptr;         ///< [rows], in a layer norm.
  Fp8Target early_rows;          ///< Of `normed`, as ops::hand_over() gives it. Optional.
};

/// Whether the backward pass reads `normed` and not `sum`, which then need not be kept. That takes bf16's range.
inline bool norm_differentiates_its_output(Element element, bool is_layer_norm) {
  return element == Element::bf16 && !is_layer_norm;
}

struct AddNormGradients {
  const float* d_sum = nullptr;  ///< Optional.
  Rows d_normed;
  float* d_residual = nullptr;      ///< Optional.
  uint16_t* d_update = nullptr;     ///< Optional.
  float* d_weight_parts = nullptr;  ///< [parts, width], to be summed.
  int parts = 0;
  Fp8Target early_rows;  ///< Of `d_update`. Optional.
};

void add_norm_forward(const AddNorm& norm, Stream stream);
void add_norm_backward(const AddNorm& norm, const AddNormGradients& gradients, Stream stream);

/// Each row of `input` is a gate and a value of `width`. Without `d_out`, result = activation(gate) * value;
/// with it, `result` gets the gradient of `input`.
struct Glu {
  Element element = Element::bf16;
  bool gelu = false;  ///< The activation is GELU's approximation by tanh, not SiLU.
  int64_t rows = 0;
  int width = 0;
  const uint16_t* input = nullptr;
  const uint16_t* d_out = nullptr;
  uint16_t* result = nullptr;
  uint16_t* out = nullptr;  ///< With `d_out`, which it may be: gets the forward pass's result again. Optional.
};

void glu(const Glu& problem, Stream stream);

/// What follows a linear map in the same kernel. The GELU is the exact one, and the sigmoid is in fp32.
enum class Epilogue { none, gelu, sigmoid };

/// output = weight * input + bias, for one token. Without an `input` it is the RMS `norm` of one row, whose `sum` and
/// `normed` are written too. Only then may it be `gated`: the weight has twice the rows, and a Glu follows.
struct Matvec {
  /// Adds the products of `b` [rows, rank] with each part of `thin` [parts, rank], times `scales` [rows, parts].
  struct Adapter {
    const uint16_t* thin = nullptr;
    const float* b = nullptr;
    const float* scales = nullptr;
    int parts = 0;
    int rank = 0;
  };

  Element element = Element::bf16;
  int inputs = 0;
  int outputs = 0;
  const uint16_t* input = nullptr;
  AddNorm norm;
  const uint16_t* weight = nullptr;
  const float* bias = nullptr;  ///< Optional.
  Adapter adapter;
  bool gated = false;
  bool gelu = false;
  uint16_t* output = nullptr;
  Epilogue epilogue = Epilogue::none;
  float* sigmoids = nullptr;  ///< Takes the place of `output` for that epilogue.
};

void matvec(const Matvec& problem, Stream stream);

/// A matrix in NF4, as ops/nf4.hpp has it.
struct Nf4Codes {
  Element element = Element::bf16;  ///< Of the scales and of the result.
  int64_t size = 0;
  const uint32_t* codes = nullptr;
  const uint16_t* scales = nullptr;
  const float* levels = nullptr;
};

void expand_nf4(const Nf4Codes& matrix, uint16_t* result, Stream stream);

/// Rotates values i and i + size/2 of each query and key head by the angle of the row's position. With `norms`, each
/// head goes through an RMS norm first. `size` is a multiple of 16; with norms, a power of two up to 512.
struct Rope {
  Element element = Element::bf16;
  int rows = 0;
  int query_heads = 0;
  int heads = 0;  ///< Of the queries and the keys together.
  int size = 0;
  Rows projection;                ///< Each row has those heads, and then the values.
  const float* angles = nullptr;  ///< [rows, size]: the cosines, then the sines.
  const float* norms[2] = {};     ///< [size] each: the weights for the queries and for the keys.
  float epsilon = 0;
};

struct RopeGradients {
  Rows d_queries, d_keys, d_values;
  int value_width = 0;
  uint16_t* d_projection = nullptr;
  float* d_norm_parts = nullptr;  ///< With norms: [parts, 2, size], to be summed.
  int parts = 0;                  ///< At least one for each 4,096 values of a row's heads.
  Fp8Target early_rows;           ///< Of `d_projection`. Optional.
};

/// If `rows` is set, each token's keys and values are also stored in that row of a cache.
struct CacheWrite {
  const int64_t* rows = nullptr;
  int64_t size = 0;  ///< Nothing is stored past it.
  Rows keys, values;
};

/// `output` is [rows, heads, size].
void rope_forward(const Rope& rope, uint16_t* output, const CacheWrite& cache, Stream stream);
/// As many as the GPU runs at once.
int most_rope_parts();
void rope_backward(const Rope& rope, const RopeGradients& gradients, Stream stream);

/// Rows of `width` logits, of which the first `vocabulary` count. `lse`, if set, gets the logarithm of each
/// softmax's denominator. With `d_losses`, `d_values` gets the gradient of the cross-entropies; it may be `values`.
struct Logits {
  Element element = Element::bf16;
  int64_t rows = 0;
  int width = 0;
  int vocabulary = 0;
  const uint16_t* values = nullptr;
  float* lse = nullptr;
  const int64_t* labels = nullptr;
  const float* d_losses = nullptr;
  uint16_t* d_values = nullptr;
};

void cross_entropy(const Logits& problem, Stream stream);

/// Output row i is the mean of the `span` input rows from i * stride on, with zeros past the last; or, `backward`, the
/// input is the gradient of those means. The stride divides `span` and `tokens`.
struct SpanMeans {
  Element element = Element::bf16;
  int tokens = 0;
  int width = 0;
  int span = 0;
  int stride = 0;
  bool backward = false;
  Rows input;
  uint16_t* output = nullptr;
};

void span_means(const SpanMeans& problem, Stream stream);

/// The same for a cache, of keys and of values at once, and only for the means that each sequence's new tokens
/// complete.
struct CachedMeans {
  Element element = Element::bf16;
  int sequences = 0;
  int length = 0;    ///< No sequence has more new tokens.
  int capacity = 0;  ///< Tokens per sequence. Nothing is read or stored past it.
  int span = 0;
  int stride = 0;
  const int32_t* offsets = nullptr;  ///< This and the next two are as in a Layout.
  const int32_t* position = nullptr;
  int64_t position_stride = 0;
  Rows keys, values;
  Rows mean_keys, mean_values;  ///< Their strides are the widths.
};

void cached_means(const CachedMeans& problem, Stream stream);

/// In place. Where the factor turns out to be 1, nothing is read.
void scale_unless_by_one(float* values, int64_t size, const float* factor, Stream stream);

inline constexpr int kMaxPartSums = 64;

/// Each `result` [width] gets the sum of the rows of its parts [count, width]. Sums of width 0 are passed over.
struct PartSums {
  struct Sum {
    const float* parts = nullptr;
    const uint16_t* narrow_parts = nullptr;  ///< If there are no others.
    float* result = nullptr;
    int count = 0;
    int width = 0;
    bool adds = false;
  };

  Element element = Element::bf16;
  Sum sums[kMaxPartSums];
};

void sum_parts(const PartSums& problem, Stream stream);

}  // namespace keel::kernels
