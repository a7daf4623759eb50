#include "kernels/pointwise/fp8.cuh"
#include "kernels/pointwise/pointwise.hpp"
#include "kernels/pointwise/rope.cuh"

namespace keel::kernels {
namespace {

constexpr int kRopeThreads = 256;

/// A thread's share of the work. Past the last head it repeats that one, since all lanes take part in the sums.
struct HeadPart {
  KEEL_DEVICE HeadPart(const Rope& p, unsigned number) : lanes(p.size / 16), apart(p.size / 2) {
    const auto heads = static_cast<unsigned>(p.heads);
    const unsigned all_heads = p.rows * heads;
    exists = number / lanes < all_heads;
    const unsigned index = exists ? number / lanes : all_heads - 1;
    row = index / heads;
    head = static_cast<int>(index % heads);
    column = static_cast<int>(8 * (number % lanes));
    is_key = head >= p.query_heads;
  }

  template <Element E>
  [[nodiscard]] KEEL_DEVICE Pairs load_head(const Rows& rows, int of_head) const {
    const uint16_t* first = rows.data + row * rows.stride + (2 * apart * of_head + column);
    return {{load<E>(first), load<E>(first + apart)}};
  }

  /// For the row that is `ahead` of this one.
  KEEL_DEVICE void prefetch_head(const Rows& rows, int of_head, int ahead) const {
    prefetch(rows.data + (row + ahead) * rows.stride + (2 * apart * of_head + 2 * column));
  }

  [[nodiscard]] KEEL_DEVICE Pairs angles(const Rope& p) const {
    return load_pairs(p.angles + row * p.size + column, p.size);
  }
  [[nodiscard]] KEEL_DEVICE Pairs norm_weight(const Rope& p) const {
    return load_pairs((is_key ? p.norms[1] : p.norms[0]) + column, p.size);
  }

  /// Of a `half` of the head, in rows of that `width`.
  [[nodiscard]] KEEL_DEVICE int64_t place(int64_t width, int half) const {
    return row * width + ((2 * head + half) * apart + column);
  }

  unsigned lanes;
  int apart;
  bool exists;
  bool is_key;
  int64_t row;
  int head;
  int column;
};

template <Element E>
KEEL_KERNEL(kRopeThreads, 4)
rope_kernel(Rope p, uint16_t* output, CacheWrite cache) {
  let_next_kernel_start();
  await_previous_kernel();
  const HeadPart part(p, block_index() * kRopeThreads + thread_index());
  Pairs x = part.load_head<E>(p.projection, part.head);
  const Pairs angles = part.angles(p);
  if (p.norms[0] != nullptr) x = normed_head(x, part.norm_weight(p), p.size, p.epsilon);
  x = rotated(x, angles, 1);
  KEEL_UNROLLED (int i = 0; i < 2; ++i) {
    if (part.exists) store<E>(output + part.place(int64_t{p.heads} * p.size, i), x.half[i]);
  }
  if (cache.rows == nullptr || !part.is_key || !part.exists) return;

  const int64_t row = cache.rows[part.row];
  if (row < 0 || row >= cache.size) return;
  const int head = part.head - p.query_heads;
  KEEL_UNROLLED (int i = 0; i < 2; ++i)
    store<E>(cache.keys.data + row * cache.keys.stride + (head * p.size + i * part.apart + part.column), x.half[i]);
  const uint16_t* values = p.projection.data + part.row * p.projection.stride + int64_t{p.heads} * p.size;
  for (int column = head * part.apart + part.column; column < cache.values.stride;
       column += (p.heads - p.query_heads) * part.apart)
    *reinterpret_cast<uint4*>(cache.values.data + row * cache.values.stride + column) = load_bits(values + column);
}

/// A thread keeps its head and columns from row to row, and with norms sums the weight's gradient for them.
template <Element E>
KEEL_KERNEL(kRopeThreads, 2)
rope_backward_kernel(Rope p, KEEL_GRID_CONSTANT RopeGradients g) {
  const int64_t width = int64_t{p.heads} * p.size + g.value_width;
  const int row_threads = p.heads * (p.size / 16);
  const int rows_at_once = block_count() * kRopeThreads / row_threads;
  const int number = block_index() * kRopeThreads + thread_index();
  HeadPart part(p, number % row_threads);
  const Rows d_heads = part.is_key ? g.d_keys : g.d_queries;
  const int own_head = part.head - (part.is_key ? p.query_heads : 0);
  const int value_column = 8 * (number % row_threads);
  Pairs weight = p.norms[0] != nullptr ? part.norm_weight(p) : Pairs{};
  Pairs d_weight{};
  EarlyRows<E, true> result(g.early_rows);
  for (int first = 0; first < p.rows; first += rows_at_once) {
    const int row = first + number / row_threads;
    part.exists = row < min(first + rows_at_once, p.rows);
    part.row = min(row, p.rows - 1);
    if (row + rows_at_once < p.rows) {
      part.prefetch_head(d_heads, own_head, rows_at_once);
      if (p.norms[0] != nullptr) part.prefetch_head(p.projection, part.head, rows_at_once);
      const int64_t next = row + rows_at_once;
      if (value_column < g.value_width) prefetch(g.d_values.data + next * g.d_values.stride + value_column);
      if (value_column < p.size) prefetch(p.angles + next * p.size + value_column);
    }
    // All loads are under way before any is used.
    const uint16_t* d_values = g.d_values.data + part.row * g.d_values.stride;
    const uint4 value_bits = value_column < g.value_width ? load_bits(d_values + value_column) : uint4{};
    Pairs x = p.norms[0] != nullptr ? part.load_head<E>(p.projection, part.head) : Pairs{};
    Pairs d = rotated(part.load_head<E>(d_heads, own_head), part.angles(p), -1);
    if (p.norms[0] != nullptr) {
      const float inverse_rms = 1 / sqrtf(mean_product(x, x, p.size) + p.epsilon);
      KEEL_UNROLLED (int i = 0; i < 16; ++i) {
        value_of(x, i) *= inverse_rms;
        value_of(d_weight, i) += part.exists ? value_of(d, i) * value_of(x, i) : 0;
        value_of(d, i) *= value_of(weight, i);
      }
      const float along = mean_product(d, x, p.size);
      KEEL_UNROLLED (int i = 0; i < 16; ++i) value_of(d, i) = inverse_rms * (value_of(d, i) - value_of(x, i) * along);
    }
    if (!part.exists) continue;
    KEEL_UNROLLED (int i = 0; i < 2; ++i) result.write(g.d_projection, part.place(width, i), narrow<E>(d.half[i]));
    for (int column = value_column; column < g.value_width; column += 8 * row_threads) {
      result.write(g.d_projection, (part.row + 1) * width - g.value_width + column,
                   column == value_column ? value_bits : load_bits(d_values + column));
    }
  }
  result.finish();

  if (p.norms[0] == nullptr) return;
  const int lanes = p.size / 16;
  const auto sums = [&](int team, int column) { return &shared<float>(4 * (2 * p.size * team + column)); };
  KEEL_UNROLLED (int i = 0; i < 4; ++i)
    store(sums(thread_index() / lanes, i * p.size / 2 + 8 * (thread_index() % lanes)),
          part.is_key == (i >= 2) ? d_weight.half[i % 2] : Vec8{});
  sync_block();
  for (int column = thread_index(); column < 2 * p.size; column += kRopeThreads) {
    float sum = 0;
    for (int team = 0; team < kRopeThreads / lanes; ++team) sum += *sums(team, column);
    g.d_norm_parts[2 * p.size * block_index() + column] = sum;
  }
}

}  // namespace

void rope_forward(const Rope& rope, uint16_t* output, const CacheWrite& cache, Stream stream) {
  with_element(rope.element, [&](auto element) {
    const Grid grid{.blocks = divide_up(int64_t{rope.rows} * rope.heads * rope.size / 16, kRopeThreads),
                    .threads = kRopeThreads,
                    .shared_bytes = 0,
                    .starts_early = rope.rows <= kFewRows};
    launch("rope", rope_kernel<decltype(element)::value>, grid, stream, rope, output, cache);
  });
}

int most_rope_parts() { return 2 * device_info().multiprocessors; }

void rope_backward(const Rope& rope, const RopeGradients& gradients, Stream stream) {
  with_element(rope.element, [&](auto element) {
    const Grid grid{gradients.parts, kRopeThreads, rope.norms[0] != nullptr ? 4 * 32 * kRopeThreads : 0};
    launch("rope_backward", rope_backward_kernel<decltype(element)::value>, grid, stream, rope, gradients);
  });
}

}  // namespace keel::kernels
