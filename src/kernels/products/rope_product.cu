#include "kernels/pointwise/rope.cuh"
#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

/// A thread takes the same pairs of all heads in a row of the tile, since they share their angles. Values are stored as
/// if they were heads too.
template <Element E, hopper::Factors F>
struct RopeEpilogue : hopper::PlainEpilogue<E> {
  static constexpr hopper::Factors kFactors = F;

  KEEL_DEVICE void prepare(hopper::TilePlace tile, int warp) const {
    const int count = rope.size * min(hopper::kProductTileRows, rope.rows - tile.row);
    for (int at = 32 * (32 * warp + lane_index()); at < count; at += 32 * 32 * hopper::kEpilogueWarps)
      prefetch(rope.angles + int64_t{tile.row} * rope.size + at);
  }

  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, hopper::TilePlace tile, int warp) const {
    const int size = rope.size;
    const int turned = rope.heads * size;
    const int within = 8 * lane_index() % (size / 2);
    const int at_once = 32 * 16 / size;
    const int end = min(hopper::kProductTileRows, rope.rows - tile.row);
    for (int first = at_once * warp; first < end; first += at_once * hopper::kEpilogueWarps) {
      const int own = min(first + 16 * lane_index() / size, end - 1);  // Spare lanes repeat the last row.
      const int64_t row = tile.row + own;
      const Pairs angles = load_pairs(rope.angles + row * size + within, size);
      for (int start = 0; start < kProductTileColumns; start += size) {
        const int head = kProductTileColumns * tile.across + start;
        Pairs x;
        KEEL_UNROLLED (int i = 0; i < 2; ++i) {
          const uint4 bits = shared<uint4>(result.at(own, (start + within + i * size / 2) / 8));
          x.half[i] = widen<E>(bits);
          if (const int at = head + within + i * size / 2; at < columns && (keeps_heads || head >= turned))
            store_streaming(reinterpret_cast<uint4*>(rope.projection.data + row * rope.projection.stride + at), bits);
        }
        if (head >= turned) continue;
        if (const float* weight = head < rope.query_heads * size ? rope.norms[0] : rope.norms[1])
          x = normed_head(x, load_pairs(weight + within, size), size, rope.epsilon);
        x = rotated(x, angles, 1);
        KEEL_UNROLLED (int i = 0; i < 2; ++i)
          store<E>(output + row * turned + (head + within + i * size / 2), x.half[i]);
      }
    }
  }

  Rope rope;
  int columns;
  bool keeps_heads;
  uint16_t* output;
};

void rope_product(const FusedProduct& p, const Rope& rope, bool keeps_heads, uint16_t* output, Stream stream) {
  using hopper::Factors;
  if (p.scales[0] != nullptr) {
    const RopeEpilogue<Element::bf16, Factors::e4m3> epilogue{{}, rope, p.columns, keeps_heads, output};
    return hopper::launch_fused_product("rope_fp8_product", p, epilogue, stream);
  }
  with_element(p.element, [&](auto element) {
    const RopeEpilogue<decltype(element)::value, Factors::forward> epilogue{{}, rope, p.columns, keeps_heads, output};
    hopper::launch_fused_product("rope_product", p, epilogue, stream);
  });
}

}  // namespace keel::kernels
