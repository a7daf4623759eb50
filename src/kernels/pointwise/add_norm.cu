// A thread block takes one row at a time, and each thread holds eight of its values. So a row is read once.

#include "kernels/pointwise/fp8.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kNormSharedBytes = 2 * 32 * 4;

KEEL_DEVICE Vec8 ones() { return {{1, 1, 1, 1, 1, 1, 1, 1}}; }

/// As norm_differentiates_its_output() says.
template <Element E, bool Centered>
constexpr bool kFromOutput = E == Element::bf16 && !Centered;

/// A weight of 0 would leave no trace of its input in the output, so one that is too small to matter stands in for it.
template <bool FromOutput>
KEEL_DEVICE Vec8 load_norm_weight(const float* source) {
  Vec8 weight = load(source);
  if constexpr (FromOutput) {
    KEEL_UNROLLED (float& value : weight.at) value = fabsf(value) < 1e-20F ? 1e-20F : value;
  }
  return weight;
}

/// A thread's eight columns. Past the row's end it repeats the first ones, since all take part in the means.
class RowPart {
 public:
  KEEL_DEVICE explicit RowPart(int width)
      : exists(8 * thread_index() < width), column(exists ? 8 * thread_index() : 0), width_(width) {}

  /// Over the row, of each thread's `sum`. Calls take turns on two buffers, and so need one barrier each.
  KEEL_DEVICE float mean(float sum) {
    sum = lanes_sum<32>(exists ? sum : 0);
    buffer_ ^= kNormSharedBytes / 2;
    if (lane_index() == 0) shared<float>(buffer_ + 4 * warp_index()) = sum;
    sync_block();
    sum = 256 * lane_index() < width_ ? shared<float>(buffer_ + 4 * lane_index()) : 0;
    return lanes_sum<32>(sum) / static_cast<float>(width_);
  }

  bool exists;
  int column;

 private:
  int width_;
  int buffer_ = 0;
};

template <Element E, bool Centered>
KEEL_KERNEL(kMaxNormWidth / 8, 2)
add_norm_kernel(KEEL_GRID_CONSTANT AddNorm p) {
  let_next_kernel_start();
  await_previous_kernel();
  RowPart part(p.width);
  const int64_t at = int64_t{block_index()} * p.width + part.column;
  Vec8 x = p.residual != nullptr ? load(p.residual + at) : Vec8{};
  EarlyRows<E, false> normed(p.early_rows);
  if (p.update != nullptr) {
    add_scaled(x, 1, load<E>(p.update + at));
    if (part.exists && p.sum != nullptr) store(p.sum + at, x);
  }
  const Vec8 weight = load_norm_weight<kFromOutput<E, Centered>>(p.weight + part.column);
  if constexpr (Centered) {
    const float mean = part.mean(dot(x, ones()));
    if (thread_index() == 0) p.mean[block_index()] = mean;
    add_scaled(x, -mean, ones());
  }
  const float inverse_rms = 1 / sqrtf(part.mean(dot(x, x)) + p.epsilon);
  if (thread_index() == 0) p.inverse_rms[block_index()] = inverse_rms;
  KEEL_UNROLLED (int i = 0; i < 8; ++i) x.at[i] *= inverse_rms * weight.at[i];
  if constexpr (Centered) add_scaled(x, 1, load(p.bias + part.column));
  if (part.exists) normed.write(p.normed, at, narrow<E>(x));
  normed.finish();
}

/// Each thread sums the weight's gradient over the block's rows.
template <Element E, bool Centered>
KEEL_KERNEL(1024, 1)
add_norm_backward_kernel(AddNorm p, KEEL_GRID_CONSTANT AddNormGradients g) {
  let_next_kernel_start();
  await_previous_kernel();
  RowPart part(p.width);
  const Vec8 weight = load_norm_weight<kFromOutput<E, Centered>>(p.weight + part.column);
  Vec8 d_weight{};
  EarlyRows<E, true> d_update(g.early_rows);
  for (int64_t row = block_index(); row < p.rows; row += block_count()) {
    const int64_t at = row * p.width + part.column;
    Vec8 gradient = g.d_sum != nullptr ? load(g.d_sum + at) : Vec8{};
    Vec8 d_unit = load<E>(g.d_normed.data + row * g.d_normed.stride + part.column);
    Vec8 unit = kFromOutput<E, Centered> ? load<E>(p.normed + at) : load(p.sum + at);
    const float inverse_rms = p.inverse_rms[row];
    if constexpr (Centered) add_scaled(unit, -p.mean[row], ones());
    KEEL_UNROLLED (int i = 0; i < 8; ++i) {
      unit.at[i] = kFromOutput<E, Centered> ? fast_divide(unit.at[i], weight.at[i]) : unit.at[i] * inverse_rms;
      d_weight.at[i] += d_unit.at[i] * unit.at[i];
      d_unit.at[i] *= weight.at[i];
    }
    const float along = part.mean(dot(d_unit, unit));
    if constexpr (Centered) add_scaled(d_unit, -part.mean(dot(d_unit, ones())), ones());
    add_scaled(d_unit, -along, unit);
    add_scaled(gradient, inverse_rms, d_unit);
    if (part.exists && g.d_residual != nullptr) store(g.d_residual + at, gradient);
    if (part.exists && g.d_update != nullptr) d_update.write(g.d_update, at, narrow<E>(gradient));
  }
  d_update.finish();
  if (part.exists) store(g.d_weight_parts + int64_t{block_index()} * p.width + part.column, d_weight);
}

Grid grid_of(const AddNorm& norm, int64_t blocks) {
  return {.blocks = blocks,
          .threads = 32 * static_cast<int>(divide_up(norm.width, 256)),
          .shared_bytes = kNormSharedBytes,
          .starts_early = true};
}

}  // namespace

void add_norm_forward(const AddNorm& norm, Stream stream) {
  with_element(norm.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    launch("add_norm", norm.mean != nullptr ? add_norm_kernel<kE, true> : add_norm_kernel<kE, false>,
           grid_of(norm, norm.rows), stream, norm);
  });
}

void add_norm_backward(const AddNorm& norm, const AddNormGradients& gradients, Stream stream) {
  with_element(norm.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    launch("add_norm_backward",
           norm.mean != nullptr ? add_norm_backward_kernel<kE, true> : add_norm_backward_kernel<kE, false>,
           grid_of(norm, gradients.parts), stream, norm, gradients);
  });
}

}  // namespace keel::kernels
