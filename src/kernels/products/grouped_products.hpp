#pragma once

#include "kernels/common/launch.hpp"

namespace keel::kernels {

inline constexpr int kMaxGroupedProducts = 80;

inline int64_t grouped_product_tiles(int64_t rows, int64_t columns) {
  return (rows + 127) / 128 * ((columns + 255) / 256);
}

/// The parts of a result: one for each of the eight warps of a tile.
inline int64_t grouped_product_parts(int64_t rows, int64_t columns) { return 8 * grouped_product_tiles(rows, columns); }

/// Many weights' gradients in one launch, on Hopper: result = left^T * right, in fp32.
struct GroupedProducts {
  /// The strides and `columns` are multiples of 8.
  struct Product {
    Rows left;   ///< [depth, rows]
    Rows right;  ///< [depth, columns]
    float* result = nullptr;
    float* part_norms = nullptr;  ///< Gets the Euclidean norm of each part.
    int rows = 0;
    int columns = 0;
    int depth = 0;
    bool adds = false;
  };

  Element element = Element::bf16;
  int count = 0;
  Product products[kMaxGroupedProducts];
};

/// Whether this GPU has that kernel, and a result of this size would leave much of it idle.
bool groups_product(int64_t rows, int64_t columns);

void grouped_products(const GroupedProducts& problem, Stream stream);

}  // namespace keel::kernels
