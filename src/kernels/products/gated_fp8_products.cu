// An FP8 scale must be known before the first value is written. Where no limit gives it, the kernel therefore runs
// twice, and the first run only finds the amax. With a limit, that run ends at once.

#include "kernels/pointwise/fp8.cuh"
#include "kernels/pointwise/gate_function.cuh"
#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

struct GatedFp8Tensors : hopper::PlainEpilogue<Element::bf16> {
  [[nodiscard]] KEEL_DEVICE bool is_needless() const { return measures && has_limit(target); }

  int rows;
  int width;
  uint16_t* input;
  Fp8Target target;
  Fp8Target again;
  GateFunction function;
  bool measures;
};

/// Half a warp takes a row.
struct GatedFp8Epilogue : GatedFp8Tensors {
  static constexpr hopper::Factors kFactors = hopper::Factors::e4m3;
  static constexpr bool kPairsHalves = true;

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
      store_streaming(reinterpret_cast<uint4*>(input + 2 * start + column), gate);
      store_streaming(reinterpret_cast<uint4*>(input + 2 * start + width + column), value);
      const Vec8 activation = rounded(function.gated(widen<kElement>(gate), widen<kElement>(value)));
      largest = largest_magnitude(largest, activation);
      *reinterpret_cast<uint2*>(target.rows + start + column) = to_fp8<false>(activation, factor);
      if (target.wide != nullptr) store<kElement>(target.wide + start + column, activation);
    }
    note_amax(target, largest);
  }
};

/// A warp takes pieces of 32 x 32, and a lane 8 columns of 4 rows. So both layouts are written in whole sectors.
struct GatedGradientFp8Epilogue : GatedFp8Tensors {
  static constexpr hopper::Factors kFactors = hopper::Factors::e5m2_by_e4m3;
  static constexpr int kPieces = 4 * kProductTileColumns / 32;

  KEEL_DEVICE void prepare(hopper::TilePlace tile, int piece) const {
    const int row = tile.row + 32 * (piece % 4) + lane_index();
    const int column = kProductTileColumns * tile.across + 32 * (piece / 4);
    if (piece >= kPieces || row >= rows || column >= width) return;
    KEEL_UNROLLED (int half = 0; half < 2; ++half) prefetch(input + (2 * int64_t{row} + half) * width + column);
  }

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, hopper::TilePlace tile, int warp) const {
    const bool is_first = tile.row + tile.across + warp + lane_index() == 0;
    const float factor = factor_of(target, true, is_first);
    const float factor_again = factor_of(again, false, is_first);
    float largest = 0;
    for (int piece = warp; piece < kPieces; piece += hopper::kEpilogueWarps) {
      prepare(tile, piece + hopper::kEpilogueWarps);
      const int own_row = 32 * (piece % 4) + 4 * (lane_index() / 4);
      const int chunk = 4 * (piece / 4) + lane_index() % 4;
      const int row = tile.row + own_row;
      const int column = kProductTileColumns * tile.across + 8 * chunk;
      if (row >= rows || column >= width) continue;
      const auto place = [&](int i, int half) { return (2 * int64_t{row + i} + half) * width + column; };
      uint4 bits[4][2];
      KEEL_UNROLLED (int i = 0; i < 8; ++i)
        bits[i / 2][i % 2] = load_streaming(reinterpret_cast<const uint4*>(input + place(i / 2, i % 2)));
      uint2 bytes[3][4];
      KEEL_UNROLLED (int i = 0; i < 4; ++i) {
        Vec8 halves[2] = {widen<kElement>(bits[i][0]), widen<kElement>(bits[i][1])};
        Vec8 activation = widen<kElement>(shared<uint4>(result.at(own_row + i, chunk)));
        function.differentiate(halves[0], halves[1], activation);
        KEEL_UNROLLED (int half = 0; half < 2; ++half) {
          largest = largest_magnitude(largest, halves[half]);
          *reinterpret_cast<uint2*>(target.rows + place(i, half)) = bytes[half][i] = to_fp8<true>(halves[half], factor);
        }
        bytes[2][i] = to_fp8<false>(activation, factor_again);
      }
      KEEL_UNROLLED (int index = 0; index < 3; ++index) {
        uint8_t* down = (index < 2 ? target : again).columns + int64_t{index % 2 * width + column} * rows + row;
        KEEL_UNROLLED (int c = 0; c < 8; ++c)
          *reinterpret_cast<uint32_t*>(down + int64_t{c} * rows) = column_of(bytes[index], c);
      }
    }
    note_amax(target, largest);
  }
};

void gated_fp8_product(const FusedProduct& p, bool gelu, uint16_t* input, const Fp8Target& out, Stream stream) {
  for (const bool measures : {true, false}) {
    const GatedFp8Epilogue epilogue{{{}, p.rows, p.columns / 2, input, out, {}, GateFunction(gelu), measures}};
    hopper::launch_fused_product("gated_fp8_product", p, epilogue, stream);
  }
}

void gated_gradient_fp8_product(const FusedProduct& p, bool gelu, uint16_t* input, const Fp8Target& gradient,
                                const Fp8Target& again, Stream stream) {
  for (const bool measures : {true, false}) {
    const GatedGradientFp8Epilogue epilogue{
        {{}, p.rows, p.columns, input, gradient, again, GateFunction(gelu), measures}};
    hopper::launch_fused_product("gated_gradient_fp8_product", p, epilogue, stream);
  }
}

}  // namespace keel::kernels
