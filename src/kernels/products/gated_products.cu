#include "kernels/pointwise/gate_function.cuh"
#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

using hopper::kEpilogueWarps;
using hopper::kProductTileRows;
using hopper::TilePlace;

struct GatedTensors {
  int rows;
  int width;
  uint16_t* input;
  uint16_t* out;
  GateFunction function;
};

/// Half a warp takes a row.
template <Element E>
struct GatedEpilogue : hopper::PlainEpilogue<E>, GatedTensors {
  static constexpr bool kPairsHalves = true;

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, TilePlace tile, int warp) const {
    const int chunk = lane_index() % 16;
    const int column = 128 * tile.across + 8 * chunk;
    const int end = column < width ? min(kProductTileRows, rows - tile.row) : 0;
    for (int row = 2 * warp + lane_index() / 16; row < end; row += 2 * kEpilogueWarps) {
      const uint4 gate = shared<uint4>(result.at(row, chunk));
      const uint4 value = shared<uint4>(result.at(row, 16 + chunk));
      const int64_t start = int64_t{tile.row + row} * width;
      if (input != nullptr) {
        store_streaming(reinterpret_cast<uint4*>(input + 2 * start + column), gate);
        store_streaming(reinterpret_cast<uint4*>(input + 2 * start + width + column), value);
      }
      store<E>(out + start + column, function.gated(widen<E>(gate), widen<E>(value)));
    }
  }
};

/// A warp takes four rows at a time, and meanwhile has the next four brought into the L2 cache.
template <Element E>
struct GatedGradientEpilogue : hopper::PlainEpilogue<E>, GatedTensors {
  static constexpr int kAtOnce = 4;
  static constexpr hopper::Factors kFactors = hopper::Factors::backward;

  KEEL_DEVICE void prepare(TilePlace tile, int first) const {
    const int column = kProductTileColumns * tile.across + 64 * (lane_index() % 4);
    const int row = first + kEpilogueWarps * (lane_index() / 8);
    if (row < min(kProductTileRows, rows - tile.row) && column < width)
      prefetch(input + (2 * int64_t{tile.row + row} + lane_index() / 4 % 2) * width + column);
  }

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, TilePlace tile, int warp) const {
    const int column = kProductTileColumns * tile.across + 8 * lane_index();
    const int end = column < width ? min(kProductTileRows, rows - tile.row) : 0;
    for (int first = warp; first < end; first += kAtOnce * kEpilogueWarps) {
      const auto row = [&](int i) { return first + kEpilogueWarps * i; };
      const auto place = [&](int i, int half) {
        return reinterpret_cast<uint4*>(input + (2 * int64_t{tile.row + row(i)} + half) * width + column);
      };
      uint4 bits[kAtOnce][2];
      KEEL_UNROLLED (int i = 0; i < 2 * kAtOnce; ++i)
        bits[i / 2][i % 2] = row(i / 2) < end ? load_streaming(place(i / 2, i % 2)) : uint4{};
      prepare(tile, row(kAtOnce));
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        if (row(i) >= end) break;
        Vec8 gate = widen<E>(bits[i][0]);
        Vec8 value = widen<E>(bits[i][1]);
        Vec8 activation = widen<E>(shared<uint4>(result.at(row(i), lane_index())));
        function.differentiate(gate, value, activation);
        store_streaming(place(i, 0), narrow<E>(gate));
        store_streaming(place(i, 1), narrow<E>(value));
        if (out == nullptr) continue;
        store_streaming(reinterpret_cast<uint4*>(out + int64_t{tile.row + row(i)} * width + column),
                        narrow<E>(activation));
      }
    }
  }
};

bool fuses_product(int64_t rows, int64_t columns, double waves) {
  const DeviceInfo device = device_info();
  const int64_t tiles = divide_up(rows, kProductTileRows) * divide_up(columns, kProductTileColumns);
  return device.hopper && static_cast<double>(tiles) >= waves * device.multiprocessors;
}

void gated_product(const FusedProduct& p, bool gelu, uint16_t* input, uint16_t* out, Stream stream) {
  with_element(p.element, [&](auto element) {
    const GatedEpilogue<decltype(element)::value> epilogue{{}, {p.rows, p.columns / 2, input, out, GateFunction(gelu)}};
    hopper::launch_fused_product("gated_product", p, epilogue, stream);
  });
}

void gated_gradient_product(const FusedProduct& p, bool gelu, uint16_t* input, uint16_t* out, Stream stream) {
  with_element(p.element, [&](auto element) {
    const GatedGradientEpilogue<decltype(element)::value> epilogue{{},
                                                                   {p.rows, p.columns, input, out, GateFunction(gelu)}};
    hopper::launch_fused_product("gated_gradient_product", p, epilogue, stream);
  });
}

}  // namespace keel::kernels
