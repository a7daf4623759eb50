#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

template <Element E>
KEEL_KERNEL(128, 1)
span_means_kernel(SpanMeans p, int64_t rows) {
  const int64_t at = 8 * (static_cast<int64_t>(block_index()) * 128 + thread_index());
  const auto row = static_cast<int>(at / p.width);
  if (row >= rows) return;
  const int first = p.backward ? max(row / p.stride - p.span / p.stride + 1, 0) : row * p.stride;
  const int end = p.backward ? row / p.stride + 1 : min(first + p.span, p.tokens);
  const uint16_t* column = p.input.data + (at - static_cast<int64_t>(row) * p.width);
  Vec8 sum{};
  for (int i = first; i < end; ++i) add_scaled(sum, 1, load<E>(column + i * p.input.stride));
  store_scaled<E>(p.output + at, 1 / static_cast<float>(p.span), sum, false);
}

/// A warp takes eight columns of one mean, and each lane a token.
template <Element E>
KEEL_KERNEL(128, 1)
cached_means_kernel(CachedMeans p, int means, int runs) {
  let_next_kernel_start();
  await_previous_kernel();
  const int64_t number = int64_t{4} * block_index() + warp_index();
  const auto mean = static_cast<int>(number / runs);
  if (mean >= p.sequences * means) return;
  const int64_t run = 8 * (number % runs);
  const bool is_key = run < p.mean_keys.stride;
  const int64_t column = is_key ? run : run - p.mean_keys.stride;
  const Rows from = is_key ? p.keys : p.values;
  const Rows to = is_key ? p.mean_keys : p.mean_values;
  const int sequence = mean / means;
  const int position = p.position[sequence * p.position_stride];
  const int end = position + p.offsets[sequence + 1] - p.offsets[sequence];
  const int index = max((end - p.span) / p.stride - (means - 1), 0) + mean % means;
  const int last_token = index * p.stride + p.span - 1;
  if (last_token < position || last_token >= min(end, p.capacity)) return;
  const int64_t start = int64_t{sequence} * p.capacity;
  Vec8 sum{};
  for (int i = lane_index(); i < p.span; i += 32)
    add_scaled(sum, 1, load<E>(from.data + (start + (index * p.stride + i)) * from.stride + column));
  KEEL_UNROLLED (float& value : sum.at) value = lanes_sum<32>(value);
  if (lane_index() == 0)
    store_scaled<E>(to.data + (start / p.stride + index) * to.stride + column, 1 / static_cast<float>(p.span), sum,
                    false);
}

}  // namespace

void cached_means(const CachedMeans& problem, Stream stream) {
  const auto runs = static_cast<int>((problem.mean_keys.stride + problem.mean_values.stride) / 8);
  const auto means = static_cast<int>(divide_up(problem.length, problem.stride));
  const Grid grid{.blocks = divide_up(int64_t{problem.sequences} * means * runs, 4),
                  .threads = 128,
                  .shared_bytes = 0,
                  .starts_early = true};
  with_element(problem.element, [&](auto element) {
    launch("cached_means", cached_means_kernel<decltype(element)::value>, grid, stream, problem, means, runs);
  });
}

void span_means(const SpanMeans& problem, Stream stream) {
  const int64_t rows = problem.backward ? problem.tokens : problem.tokens / problem.stride;
  with_element(problem.element, [&](auto element) {
    launch("span_means", span_means_kernel<decltype(element)::value>,
           {divide_up(rows * problem.width / 8, 128), 128, 0}, stream, problem, rows);
  });
}

}  // namespace keel::kernels
