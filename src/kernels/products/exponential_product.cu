// Each row of a tile stores exp(logit - shift), with a 0 for the label, and leaves its shift and its sum as a part. The
// shift is the label's logit, unless the sum would then be huge. A second kernel adds the parts up, and writes the
// label's gradient. Only for a loss above 40 does it have to bring a row's tiles to one shift.

#include "kernels/products/product_pipeline.cuh"

namespace keel::kernels {

constexpr Element kRanged = Element::bf16;
constexpr float kLargestPart = 0x1p60F;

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
      store_streaming(reinterpret_cast<uint4*>(loss.gradients + int64_t{tile.row + row} * columns + column),
                      narrow<kRanged>(values));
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

/// A warp takes a row.
KEEL_KERNEL(32, 1)
total_exponentials_kernel(ExponentialEpilogue p) {
  const int row = block_index();
  const float2* parts = p.parts_of(row);
  uint16_t* gradients = p.loss.gradients + int64_t{row} * p.columns;
  const float label_logit = p.loss.label_logits[row];
  float shift = label_logit;
  for (int tile = lane_index(); tile < p.tiles(); tile += 32) shift = fmaxf(shift, parts[tile].x);
  shift = lanes_max<32>(shift);
  const auto relative = [&](float own) { return fast_exp2((own - shift) * kLog2e); };
  float others = 0;
  for (int tile = lane_index(); tile < p.tiles(); tile += 32) others += parts[tile].y * relative(parts[tile].x);
  others = lanes_sum<32>(others);
  for (int column = 8 * lane_index(); shift > label_logit && column < p.columns; column += kProductTileColumns) {
    store_scaled<kRanged>(gradients + column, relative(parts[column / kProductTileColumns].x),
                          load<kRanged>(gradients + column), false);
  }
  sync_warp();
  if (lane_index() != 0) return;
  gradients[p.loss.labels[row]] = static_cast<uint16_t>(pack<kRanged>(-others, 0));
  p.loss.totals[row] = others + relative(label_logit);
  p.loss.losses[row] = shift - label_logit + logf(p.loss.totals[row]);
}

}  // namespace

void exponential_product(const FusedProduct& product, const ExponentialLoss& loss, Stream stream) {
  const ExponentialEpilogue epilogue{{}, product.rows, product.columns, loss};
  hopper::launch_fused_product("exponential_product", product, epilogue, stream);
  launch("total_exponentials", total_exponentials_kernel, {product.rows, 32, 0}, stream, epilogue);
}

}  // namespace keel::kernels
