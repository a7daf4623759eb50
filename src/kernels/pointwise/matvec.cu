// A warp takes one output. Decoding is a chain of such small kernels, so each starts while the one before it runs, and
// spends that time on bringing its weights into the cache.

#include "kernels/common/values.cuh"
#include "kernels/pointwise/gate_function.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kMatvecWarps = 8;
constexpr int kMatvecThreads = 32 * kMatvecWarps;
constexpr int kNormedOffset = 4 * kMatvecWarps;  // In shared memory, after each warp's sum of squares.

/// Every thread block forms the norm for itself, in shared memory. The first also stores it.
template <Element E>
KEEL_DEVICE void form_norm(const AddNorm& p) {
  const auto sum_at = [&](int column) {
    Vec8 sum = load(p.residual + column);
    if (p.update != nullptr) add_scaled(sum, 1, load<E>(p.update + column));
    return sum;
  };
  const int own = 8 * thread_index();
  Vec8 sum = own < p.width ? sum_at(own) : Vec8{};
  Vec8 weight = own < p.width ? load(p.weight + own) : Vec8{};
  float squares = dot(sum, sum);
  for (int column = own + 8 * kMatvecThreads; column < p.width; column += 8 * kMatvecThreads) {
    const Vec8 more = sum_at(column);
    squares += dot(more, more);
  }
  squares = lanes_sum<32>(squares);
  if (lane_index() == 0) shared<float>(4 * warp_index()) = squares;
  sync_block();
  squares = lanes_sum<kMatvecWarps>(shared<float>(4 * (lane_index() % kMatvecWarps)));
  const float inverse_rms = 1 / sqrtf(squares / static_cast<float>(p.width) + p.epsilon);
  for (int column = own; column < p.width; column += 8 * kMatvecThreads) {
    if (column > own) {
      sum = sum_at(column);
      weight = load(p.weight + column);
    }
    if (block_index() == 0) store(p.sum + column, sum);
    KEEL_UNROLLED (int i = 0; i < 8; ++i) sum.at[i] *= inverse_rms * weight.at[i];
    shared<uint4>(kNormedOffset + 2 * column) = narrow<E>(sum);
    if (block_index() == 0) store<E>(p.normed + column, sum);
  }
  sync_block();
}

/// A gated output has two rows of the weight. `Runs` of 256 columns are loaded at once.
template <Element E, bool Normed, int Rows, int Runs, bool Adapted>
KEEL_KERNEL(kMatvecThreads, 3)
matvec_kernel(Matvec p, GateFunction gate) {
  const int output = block_index() * kMatvecWarps + warp_index();
  const auto row_number = [&](int r) { return min(output, p.outputs - 1) + r * p.outputs; };
  const auto row = [&](int r) { return p.weight + static_cast<int64_t>(row_number(r)) * p.inputs; };
  let_next_kernel_start();
  for (int column = 32 * lane_index(); column < p.inputs; column += 32 * 32) {
    KEEL_UNROLLED (int r = 0; r < Rows; ++r) prefetch(row(r) + column);
  }
  await_previous_kernel();

  float sums[Rows] = {};
  for (int first = 0; first < p.inputs; first += 256 * Runs) {
    const auto column = [&](int run) { return first + 256 * run + 8 * lane_index(); };
    uint4 weights[Runs][Rows];
    KEEL_UNROLLED (int i = 0; i < Runs * Rows; ++i)
      weights[i / Rows][i % Rows] = column(i / Rows) < p.inputs ? load_bits(row(i % Rows) + column(i / Rows)) : uint4{};
    if (Normed && first == 0) form_norm<E>(p.norm);
    KEEL_UNROLLED (int run = 0; run < Runs; ++run) {
      const Vec8 x = widen<E>(column(run) >= p.inputs ? uint4{}
                              : Normed                ? shared<uint4>(kNormedOffset + 2 * column(run))
                                                      : load_bits(p.input + column(run)));
      KEEL_UNROLLED (int r = 0; r < Rows; ++r) sums[r] += dot(x, widen<E>(weights[run][r]));
    }
  }
  const Matvec::Adapter& lora = p.adapter;
  for (int i = lane_index(); Adapted && i < lora.parts * lora.rank; i += 32) {
    const float thin = widen<E>(uint4{lora.thin[i]}).at[0];
    KEEL_UNROLLED (int r = 0; r < Rows; ++r)
      sums[r] += thin * lora.b[row_number(r) * lora.rank + i % lora.rank] *
                 lora.scales[row_number(r) * lora.parts + i / lora.rank];
  }
  KEEL_UNROLLED (int r = 0; r < Rows; ++r)
    sums[r] = lanes_sum<32>(sums[r]) + (p.bias != nullptr ? p.bias[row_number(r)] : 0);
  const float result = Rows == 1 ? sums[0] : sums[0] * gate.sigmoid(sums[0]) * sums[Rows - 1];
  if (lane_index() != 0 || output >= p.outputs) return;
  if (p.epilogue == Epilogue::sigmoid) {
    p.sigmoids[output] = 1 / (1 + expf(-result));
  } else {
    p.output[output] = static_cast<uint16_t>(pack<E>(p.epilogue == Epilogue::gelu ? exact_gelu(result) : result, 0));
  }
}

template <Element E, bool Adapted>
auto matvec_for(const Matvec& p) {
  return p.gated              ? matvec_kernel<E, true, 2, 4, Adapted>
         : p.input == nullptr ? matvec_kernel<E, true, 1, 4, Adapted>
         : p.inputs > 1024    ? matvec_kernel<E, false, 1, 8, Adapted>
                              : matvec_kernel<E, false, 1, 4, Adapted>;
}

}  // namespace

void matvec(const Matvec& problem, Stream stream) {
  const bool normed = problem.input == nullptr;
  const Grid grid{.blocks = divide_up(problem.outputs, kMatvecWarps),
                  .threads = kMatvecThreads,
                  .shared_bytes = normed ? kNormedOffset + 2 * problem.inputs : 0,
                  .starts_early = true};
  with_element(problem.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    launch("matvec", problem.adapter.thin != nullptr ? matvec_for<kE, true>(problem) : matvec_for<kE, false>(problem),
           grid, stream, problem, GateFunction(problem.gelu));
  });
}

}  // namespace keel::kernels
