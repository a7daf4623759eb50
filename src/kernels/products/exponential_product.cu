// Each row of a tile stores exp(logit - shift), with a 0 for the label, and leaves its shift and its sum as a part. The
// shift is the label's logit, unless the sum would then be huge. A second kernel adds the parts up, and writes the
// label's gradient. Only for a loss above 40 does it have to bring a row's tiles to one shift.
//
// FP8 lacks the range for that. So a tile stores shares of its own sum in E4M3, the second kernel finds each tile's
// factor, and a third one applies those as it converts to E5M2 and transposes.

#include "kernels/pointwise/fp8.cuh"
#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

constexpr Element kRanged = Element::bf16;
inline constexpr float kLargestPart = 0x1p60F;
inline constexpr float kLeastPart = 0x1p-100F;

template <bool Fp8>
struct ExponentialEpilogue : hopper::PlainEpilogue<kRanged> {
  /// A warp takes a row at a time. Lane i fetches and stores the figures of its i-th row.
  KEEL_DEVICE void operator()(Tile<kProductTileColumns> result, hopper::TilePlace tile, int warp) const {
    static_assert(32 * hopper::kEpilogueWarps >= hopper::kProductTileRows);
    const int column = kProductTileColumns * tile.across + 8 * lane_index();
    const int end = min(hopper::kProductTileRows, rows - tile.row);
    const int own_row = warp + hopper::kEpilogueWarps * lane_index();
    const int own_label = own_row < end ? static_cast<int>(loss.labels[tile.row + own_row]) : 0;
    float2 own_part{own_row < end ? loss.label_logits[tile.row + own_row] : 0, 0};
    for (int row = warp, i = 0; row < end; row += hopper::kEpilogueWarps, ++i) {
      Vec8 logits = widen<kRanged>(shared<uint4>(result.at(row, lane_index())));
      if (const int label = shuffle(own_label, i) - column; (label >= 0 && label < 8) || column + 8 > loss.vocabulary) {
        KEEL_UNROLLED (int j = 0; j < 8; ++j)
          logits.at[j] = j == label || column + j >= loss.vocabulary ? -kInfinity : logits.at[j];
      }
      Vec8 values;
      const auto exponentiate = [&](float shift) {
        float sum = 0;
        KEEL_UNROLLED (int j = 0; j < 8; ++j) sum += values.at[j] = fast_exp2((logits.at[j] - shift) * kLog2e);
        return float2{shift, lanes_sum<32>(sum)};
      };
      float2 part = exponentiate(shuffle(own_part.x, i));
      if (part.y > kLargestPart) {
        float top = -kInfinity;
        KEEL_UNROLLED (const float logit : logits.at) top = fmaxf(top, logit);
        part = exponentiate(lanes_max<32>(top));
      }
      if (lane_index() == i) own_part = part;
      if (column >= columns) continue;
      const int64_t at = int64_t{tile.row + row} * columns + column;
      if constexpr (Fp8) {
        store_streaming(reinterpret_cast<uint2*>(loss.narrow.rows + at),
                        to_fp8<false>(values, fast_divide(kLargestE4m3, fmaxf(part.y, kLeastPart))));
      } else {
        store_streaming(reinterpret_cast<uint4*>(loss.gradients + at), narrow<kRanged>(values));
      }
    }
    if (own_row < end) parts_of(tile.row + own_row)[tile.across] = own_part;
  }

  [[nodiscard]] KEEL_DEVICE int tiles() const { return (columns - 1) / kProductTileColumns + 1; }
  [[nodiscard]] KEEL_DEVICE float2* parts_of(int row) const {
    return reinterpret_cast<float2*>(loss.parts) + int64_t{row} * tiles();
  }

  int rows;
  int columns;
  ExponentialLoss loss;
};

namespace {

constexpr int kRescalingWarps = 4;
constexpr int kRescaledSide = 32 * kRescalingWarps;

/// A warp takes a row.
template <bool Fp8>
KEEL_KERNEL(32, 1)
total_exponentials_kernel(ExponentialEpilogue<Fp8> p) {
  const int row = block_index();
  float2* parts = p.parts_of(row);
  const float label_logit = p.loss.label_logits[row];
  float shift = label_logit;
  for (int tile = lane_index(); tile < p.tiles(); tile += 32) shift = fmaxf(shift, parts[tile].x);
  shift = lanes_max<32>(shift);
  const auto relative = [&](float own) { return fast_exp2((own - shift) * kLog2e); };
  float others = 0;
  for (int tile = lane_index(); tile < p.tiles(); tile += 32) others += parts[tile].y * relative(parts[tile].x);
  others = lanes_sum<32>(others);
  const float total = others + relative(label_logit);
  if constexpr (Fp8) {
    others = fmaxf(others, kLeastPart);
    for (int tile = lane_index(); tile < p.tiles(); tile += 32)
      parts[tile].x = parts[tile].y * relative(parts[tile].x) / others * (kLargestE5m2 / kLargestE4m3);
  } else {
    uint16_t* gradients = p.loss.gradients + int64_t{row} * p.columns;
    for (int column = 8 * lane_index(); shift > label_logit && column < p.columns; column += kProductTileColumns) {
      store_scaled<kRanged>(gradients + column, relative(parts[column / kProductTileColumns].x),
                            load<kRanged>(gradients + column), false);
    }
    sync_warp();
    if (lane_index() == 0) gradients[p.loss.labels[row]] = static_cast<uint16_t>(pack<kRanged>(-others, 0));
  }
  if (lane_index() != 0) return;
  p.loss.totals[row] = Fp8 ? total / others : total;
  p.loss.losses[row] = shift - label_logit + logf(total);
}

/// A thread takes 16 columns of 8 rows. Neighbouring blocks lie below each other, and so write whole columns together.
KEEL_KERNEL(32 * kRescalingWarps, 5)
rescale_exponentials_kernel(ExponentialEpilogue<true> p) {
  const Fp8Target& target = p.loss.narrow;
  if (block_index() + thread_index() == 0) *target.scale = 1 / kLargestE5m2;
  const int down = (p.rows - 1) / kRescaledSide + 1;
  const int row = kRescaledSide * (block_index() % down) + 8 * (thread_index() / 8);
  const int column = kRescaledSide * (block_index() / down) + 16 * (thread_index() % 8);
  if (row >= p.rows || column >= p.columns) return;
  const auto place = [&](int i) {
    return reinterpret_cast<uint4*>(target.rows + int64_t{row + i} * p.columns + column);
  };
  uint4 shares[8];
  float factors[8];
  int labels[8];
  KEEL_UNROLLED (int i = 0; i < 8; ++i) {
    shares[i] = *place(i);
    factors[i] = p.parts_of(row + i)[column / kProductTileColumns].x;
    labels[i] = static_cast<int>(p.loss.labels[row + i]) - column;
  }
  uint2 bytes[2][2][4];
  KEEL_UNROLLED (int i = 0; i < 8; ++i) {
    uint32_t fours[] = {shares[i].x, shares[i].y, shares[i].z, shares[i].w};
    KEEL_UNROLLED (int j = 0; j < 4; ++j) {
      const float2 a = unpack_e4m3(fours[j]), b = unpack_e4m3(fours[j] >> 16);
      fours[j] = pack_fp8<true>(a.x * factors[i], a.y * factors[i], b.x * factors[i], b.y * factors[i]);
      if (labels[i] >> 2 == j) fours[j] |= pack_fp8<true>(-kLargestE5m2, 0, 0, 0) << 8 * (labels[i] & 3);
    }
    *place(i) = {fours[0], fours[1], fours[2], fours[3]};
    bytes[0][i / 4][i % 4] = {fours[0], fours[1]};
    bytes[1][i / 4][i % 4] = {fours[2], fours[3]};
  }
  if (target.columns == nullptr) return;
  KEEL_UNROLLED (int half = 0; half < 2; ++half)
    write_columns(target.columns + int64_t{column + 8 * half} * p.rows + row, p.rows, bytes[half]);
}

template <bool Fp8>
void launch_exponential_product(const FusedProduct& product, const ExponentialLoss& loss, Stream stream) {
  const ExponentialEpilogue<Fp8> epilogue{{}, product.rows, product.columns, loss};
  hopper::launch_fused_product("exponential_product", product, epilogue, stream);
  launch("total_exponentials", total_exponentials_kernel<Fp8>, {product.rows, 32, 0}, stream, epilogue);
  if constexpr (Fp8) {
    const Grid grid{divide_up(product.rows, kRescaledSide) * divide_up(product.columns, kRescaledSide),
                    32 * kRescalingWarps, 0};
    launch("rescale_exponentials", rescale_exponentials_kernel, grid, stream, epilogue);
  }
}

}  // namespace

void exponential_product(const FusedProduct& product, const ExponentialLoss& loss, Stream stream) {
  loss.narrow.rows != nullptr ? launch_exponential_product<true>(product, loss, stream)
                              : launch_exponential_product<false>(product, loss, stream);
}

}  // namespace keel::kernels
