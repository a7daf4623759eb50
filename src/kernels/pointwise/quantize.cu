// A thread takes 8 columns of 8 rows, and a warp 64 columns of 32. So both layouts are written in whole sectors,
// without shared memory.

#include "kernels/pointwise/gate_function.cuh"
#include "kernels/pointwise/packed_gates.cuh"

namespace keel::kernels {
namespace {

using Of = Quantize::Of;

constexpr int kQuantizeWarps = 4;
constexpr int kMeasuringBlocks = 1056;
constexpr Element kWide = Element::bf16;

/// Eight columns of what a kernel reads.
struct Inputs {
  uint4 bits[2];  ///< The input or its two halves, or else `d_out`.
  GateBlocks packed;
};

/// Calls `take(index, values)` for eight columns of each result: the target or its two halves, and then `again`.
template <Of What, typename Take>
KEEL_DEVICE void form(const Quantize& p, const GateFunction& function, const Inputs& inputs, const Take& take) {
  Vec8 first = widen<kWide>(inputs.bits[0]);
  if constexpr (What == Of::gated_gradient) {
    Vec8 gate = unpack_block(inputs.packed.gates, inputs.packed.exponents & 0xff);
    Vec8 value = unpack_block(inputs.packed.values, inputs.packed.exponents >> 8);
    function.differentiate(gate, value, first);
    take(0, rounded(gate));
    take(1, rounded(value));
    if (p.again.columns != nullptr || p.again.wide != nullptr) take(2, rounded(first));
  } else {
    take(0, What == Of::gated ? rounded(function.gated(first, widen<kWide>(inputs.bits[1]))) : first);
  }
}

template <Of What>
KEEL_DEVICE Inputs fetch_inputs(const Quantize& p, int64_t row, int64_t column) {
  if constexpr (What == Of::gated_gradient) {
    return {{load_bits(p.d_out + row * p.width + column)}, load_gates(p.packed, row, p.width, column)};
  } else {
    const uint16_t* first = p.input + row * (What == Of::gated ? 2 : 1) * p.width + column;
    return {{load_bits(first), What == Of::gated ? load_bits(first + p.width) : uint4{}}, {}};
  }
}

template <Of What>
KEEL_KERNEL(256, 1)
amax_kernel(Quantize p, GateFunction function) {
  if (has_limit(p.target)) return;
  float largest = 0;
  for (int64_t at = int64_t{8} * (block_index() * 256 + thread_index()); at < p.rows * p.width;
       at += int64_t{8} * 256 * block_count()) {
    const Inputs inputs =
        fetch_inputs<What>(p, What >= Of::gated ? at / p.width : 0, What >= Of::gated ? at % p.width : at);
    form<What>(p, function, inputs,
               [&](int index, const Vec8& x) { largest = index < 2 ? largest_magnitude(largest, x) : largest; });
  }
  note_amax(p.target, largest);
}

template <Of What>
struct QuantizeShape {
  static constexpr bool kE5m2 = What == Of::gradient || What == Of::gated_gradient;
  static constexpr int kResults = What == Of::gated_gradient ? 3 : 1;
  static constexpr int kRows = 8;
  static constexpr int kTileRows = 4 * kRows * kQuantizeWarps;  ///< A block's warps lie below each other.
};

template <Of What>
KEEL_KERNEL(32 * kQuantizeWarps, What >= Of::gated ? 4 : 6)
quantize_kernel(Quantize p, GateFunction function) {
  using S = QuantizeShape<What>;
  const int across = (p.width + 63) / 64;
  const int tile = block_index();
  const int64_t row =
      int64_t{S::kTileRows} * (tile / across) + int64_t{S::kRows} * (4 * warp_index() + lane_index() / 8);
  const int column = 64 * (tile % across) + 8 * (lane_index() % 8);
  const bool is_inside = row < p.rows && column < p.width;
  const bool is_first = block_index() == 0 && thread_index() == 0;
  const float factor = factor_of(p.target, S::kE5m2, is_first);
  const float factor_again = p.again.columns != nullptr ? factor_of(p.again, false, is_first) : 0;
  const auto target_of = [&](int index) -> const Fp8Target& { return index == 2 ? p.again : p.target; };

  if (What < Of::gated && p.has_rows && (p.input == nullptr || (has_limit(p.target) && factor != 0))) {
    if (p.target.columns == nullptr || !is_inside) return;
    uint2 bytes[2][4];
    KEEL_UNROLLED (int i = 0; i < S::kRows; ++i)
      bytes[i / 4][i % 4] = *reinterpret_cast<const uint2*>(p.target.rows + (row + i) * p.width + column);
    return write_columns(p.target.columns + column * p.rows + row, p.rows, bytes);
  }

  float largest = 0;
  if (is_inside) {
    uint2 bytes[S::kResults][S::kRows / 4][4] = {};
    Inputs inputs[S::kRows];
    KEEL_UNROLLED (int i = 0; i < S::kRows; ++i) inputs[i] = fetch_inputs<What>(p, row + i, column);
    KEEL_UNROLLED (int i = 0; i < S::kRows; ++i) {
      if (What == Of::gated && p.packed.bytes != nullptr)
        store_gates(p.packed, row + i, p.width, column, widen<kWide>(inputs[i].bits[0]),
                    widen<kWide>(inputs[i].bits[1]));
      form<What>(p, function, inputs[i], [&](int index, const Vec8& x) {
        const Fp8Target& target = target_of(index);
        const int halves = S::kResults == 3 && index < 2 ? 2 : 1;
        const int64_t at = ((row + i) * halves + index % 2) * p.width + column;
        if (index < 2) largest = largest_magnitude(largest, x);
        const uint2 own = bytes[index][i / 4][i % 4] =
            index < 2 ? to_fp8<S::kE5m2>(x, factor) : to_fp8<false>(x, factor_again);
        if (target.rows != nullptr) *reinterpret_cast<uint2*>(target.rows + at) = own;
        if (What >= Of::gated && target.wide != nullptr) store<kWide>(target.wide + at, x);
      });
    }
    KEEL_UNROLLED (int index = 0; index < S::kResults; ++index) {
      if (uint8_t* columns = target_of(index).columns)
        write_columns(columns + (index % 2 * p.width + column) * p.rows + row, p.rows, bytes[index]);
    }
  }
  if (has_limit(p.target)) note_amax(p.target, largest);  // Otherwise it is known, and other blocks still read it.
}

template <Of What>
void launch_quantize(const Quantize& p, Stream stream) {
  using S = QuantizeShape<What>;
  const GateFunction function(p.gelu);
  // Where there can be a limit, there nearly always is one, and a small grid ends sooner.
  const int most = kMeasuringBlocks / (p.target.limit != nullptr ? 8 : 1);
  const Grid measuring{std::min<int64_t>(divide_up(p.rows * p.width, 8 * 256), most), 256, 0};
  if (!p.is_measured) launch("amax", amax_kernel<What>, measuring, stream, p, function);
  const int64_t tiles = divide_up(p.rows, S::kTileRows) * divide_up(p.width, 64);
  launch("quantize", quantize_kernel<What>, {tiles, 32 * kQuantizeWarps, 0}, stream, p, function);
}

}  // namespace

void quantize(const Quantize& p, Stream stream) {
  if (p.of == Of::values) return launch_quantize<Of::values>(p, stream);
  if (p.of == Of::gradient) return launch_quantize<Of::gradient>(p, stream);
  if (p.of == Of::gated) return launch_quantize<Of::gated>(p, stream);
  launch_quantize<Of::gated_gradient>(p, stream);
}

}  // namespace keel::kernels
