#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

/// The normal distribution function and its density, from one exponential. The error is below 1e-7 (Abramowitz and
/// Stegun, 26.2.17).
KEEL_DEVICE float2 normal_distribution(float x) {
  const float density = 0.39894228F * fast_exp2(x * x * (-0.5F * kLog2e));
  const float t = fast_divide(1, 1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return {x < 0 ? tail : 1 - tail, density};
}

/// A warp takes three rows at a time.
template <Element E, bool Backward>
struct GeluEpilogue : hopper::PlainEpilogue<E> {
  static constexpr int kAtOnce = 3;
  static constexpr hopper::Factors kFactors = Backward ? hopper::Factors::backward : hopper::Factors::forward;

  KEEL_DEVICE void prepare(hopper::TilePlace tile, int warp) const {
    const int column = kProductTileColumns * tile.across + 64 * (lane_index() % 4);
    const int end = Backward && column < width ? min(hopper::kProductTileRows, rows - tile.row) : 0;
    for (int row = 8 * warp + lane_index() / 4; row < end; row += 8 * hopper::kEpilogueWarps)
      prefetch(input + int64_t{tile.row + row} * width + column);
  }

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, hopper::TilePlace tile, int warp) const {
    const int column = kProductTileColumns * tile.across + 8 * lane_index();
    const int end = column < width ? min(hopper::kProductTileRows, rows - tile.row) : 0;
    for (int first = warp; first < end; first += kAtOnce * hopper::kEpilogueWarps) {
      const auto row = [&](int i) { return first + hopper::kEpilogueWarps * i; };
      const auto place = [&](uint16_t* all, int i) {
        return reinterpret_cast<uint4*>(all + int64_t{tile.row + row(i)} * width + column);
      };
      const auto product = [&](int i) { return shared<uint4>(result.at(row(i), lane_index())); };
      uint4 bits[kAtOnce];
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i)
        bits[i] = row(i) >= end ? uint4{} : Backward ? load_streaming(place(input, i)) : product(i);
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        if (row(i) >= end) break;
        Vec8 x = widen<E>(bits[i]);
        Vec8 gradient = Backward ? widen<E>(product(i)) : Vec8{};
        KEEL_UNROLLED (int j = 0; j < 8; ++j) {
          const float2 normal = normal_distribution(x.at[j]);
          gradient.at[j] *= normal.x + x.at[j] * normal.y;
          x.at[j] *= normal.x;
        }
        if (input != nullptr) *place(input, i) = Backward ? narrow<E>(gradient) : bits[i];
        if (out != nullptr) *place(out, i) = narrow<E>(x);
      }
    }
  }

  int rows;
  int width;
  uint16_t* input;
  uint16_t* out;
};

void gelu_product(const FusedProduct& p, bool is_backward, uint16_t* input, uint16_t* out, Stream stream) {
  with_element(p.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    const auto run = [&](auto epilogue) { hopper::launch_fused_product("gelu_product", p, epilogue, stream); };
    is_backward ? run(GeluEpilogue<kE, true>{{}, p.rows, p.columns, input, out})
                : run(GeluEpilogue<kE, false>{{}, p.rows, p.columns, input, out});
  });
}

}  // namespace keel::kernels
