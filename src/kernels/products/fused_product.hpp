#pragma once

#include <cstdint>

#include "kernels/pointwise/pointwise.hpp"

// Matrix products on Hopper, with the memory-bound step that follows them as an epilogue. The product is rounded to 16
// bits first, so the result is that of the separate steps.
namespace keel::kernels {

inline constexpr int kProductTileColumns = 256;

/// The sum of up to two products [rows, columns]. All widths and strides are multiples of 8.
struct FusedProduct {
  /// `left` is [rows, depth]. `right` is [columns, depth] in a forward pass, and [depth, columns] in a backward pass.
  struct Factors {
    Rows left;
    Rows right;
    int depth = 0;
  };

  Element element = Element::bf16;
  int rows = 0;
  int columns = 0;
  Factors terms[2];
  /// If the first term's factors are in E4M3. Its depth and strides count pairs of values.
  const float* scales[2] = {};
};

/// Whether this GPU has the kernels below, and a result of that size fills it so many times.
bool fuses_product(int64_t rows, int64_t columns, double waves);

/// A forward pass whose result is a Glu's `input`, which is optional. `out` gets the activation.
void gated_product(const FusedProduct& product, bool gelu, uint16_t* input, uint16_t* out, Stream stream);

/// A backward pass whose result is a Glu's `d_out`. `input` becomes its own gradient, and the optional `out` gets the
/// activation again.
void gated_gradient_product(const FusedProduct& product, bool gelu, uint16_t* input, uint16_t* out, Stream stream);

/// gated_product() of factors in E4M3. `input` is in bf16, and `packed` is optional too. `out` has no columns.
void gated_fp8_product(const FusedProduct& product, bool gelu, uint16_t* input, const PackedGates& packed,
                       const Fp8Target& out, Stream stream);

/// Either pass for the exact GELU, whose `input` is as wide as its `out`.
void gelu_product(const FusedProduct& product, bool is_backward, uint16_t* input, uint16_t* out, Stream stream);

/// A forward pass whose result is the `projection` of rope_forward(). Of that, it writes the queries and keys only if
/// it `keeps_heads`. Their size is a power of two from 16 to a tile's width.
void rope_product(const FusedProduct& product, const Rope& rope, bool keeps_heads, uint16_t* output, Stream stream);

/// The cross-entropy of logits that are never stored, in bf16. What is stored is their exponentials, relative to the
/// label's: bf16 has the range for that. So a row's gradient lacks only a factor, and needs no pass of its own.
struct ExponentialLoss {
  int vocabulary = 0;  ///< Later columns are padding.
  const int64_t* labels = nullptr;
  const float* label_logits = nullptr;
  uint16_t* gradients = nullptr;  ///< [rows, columns]: those of the logits, times the row's total.
  float* parts = nullptr;         ///< Room for [rows, the tiles of a row, 2].
  float* totals = nullptr;        ///< [rows], each at least about 1.
  float* losses = nullptr;
  /// In place of `gradients`, their rows and perhaps columns in E5M2. Each row's total then makes its label's gradient,
  /// which is the largest, exactly -1. Both sizes are multiples of 16.
  Fp8Target narrow;
};

void exponential_product(const FusedProduct& product, const ExponentialLoss& loss, Stream stream);

}  // namespace keel::kernels
