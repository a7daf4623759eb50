// An FP8 scale must be known before the first value is written. Where no limit gives it, the kernel therefore runs
// twice, and the first run only finds the amax. With a limit, that run ends at once.

#include "kernels/pointwise/gate_function.cuh"
#include "kernels/pointwise/packed_gates.cuh"
#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

/// Half a warp takes a row.
struct GatedFp8Epilogue : hopper::PlainEpilogue<Element::bf16> {
  static constexpr hopper::Factors kFactors = hopper::Factors::e4m3;
  static constexpr bool kPairsHalves = true;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the kernel knows the derived type.
  [[nodiscard]] KEEL_DEVICE bool is_needless() const { return measures && has_limit(target); }

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, hopper::TilePlace tile, int warp) const {
    const int chunk = lane_index() % 16;
    const int column = 128 * tile.across + 8 * chunk;
    const int end = column < width ? min(hopper::kProductTileRows, rows - tile.row) : 0;
    const float factor = factor_of(target, false, tile.row + column + warp == 0);
    float largest = 0;
    for (int row = 2 * warp + lane_index() / 16; row < end; row += 2 * hopper::kEpilogueWarps) {
      const uint4 gate = shared<uint4>(result.at(row, chunk));
      const uint4 value = shared<uint4>(result.at(row, 16 + chunk));
      const int64_t start = int64_t{tile.row + row} * width;
      if (input != nullptr) {
        store_streaming(reinterpret_cast<uint4*>(input + 2 * start + column), gate);
        store_streaming(reinterpret_cast<uint4*>(input + 2 * start + width + column), value);
      }
      if (packed.bytes != nullptr)
        store_gates(packed, tile.row + row, width, column, widen<kElement>(gate), widen<kElement>(value));
      const Vec8 activation = rounded(function.gated(widen<kElement>(gate), widen<kElement>(value)));
      largest = largest_magnitude(largest, activation);
      if (target.rows != nullptr)
        *reinterpret_cast<uint2*>(target.rows + start + column) = to_fp8<false>(activation, factor);
      if (target.wide != nullptr) store<kElement>(target.wide + start + column, activation);
    }
    note_amax(target, largest);
  }

  int rows;
  int width;
  uint16_t* input;
  PackedGates packed;
  Fp8Target target;
  GateFunction function;
  bool measures;
};

void gated_fp8_product(const FusedProduct& p, bool gelu, uint16_t* input, const PackedGates& packed,
                       const Fp8Target& out, Stream stream) {
  for (const bool measures : {true, false}) {
    const GatedFp8Epilogue epilogue{{}, p.rows, p.columns / 2, input, packed, out, GateFunction(gelu), measures};
    hopper::launch_fused_product("gated_fp8_product", p, epilogue, stream);
  }
}

}  // namespace keel::kernels
