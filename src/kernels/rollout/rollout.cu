// A step at a time, a rollout is thousands of tiny kernels. Here a cluster takes a few rows through all steps, in
// rounds of eight tokens, and its blocks exchange results through distributed shared memory. In every block, warp i has
// token i: its residual stream and attention in the block's heads. Values are rounded where the separate kernels would
// round them.

#include "kernels/attention/single_query.cuh"
#include "kernels/rollout/cluster.cuh"

namespace keel::kernels {
namespace hopper {

template <Element E>
class ResidualStream {
 public:
  KEEL_DEVICE explicit ResidualStream(const Rollout& r) : r_(r) {}

  KEEL_DEVICE void embed(int64_t token, int position) {
    const bool known = token >= 0 && token < r_.vocabulary;  // The pass that follows reports any other.
    for_parts([&](int i, int column) {
      x_[i] = load(r_.embedding + (known ? token : 0) * r_.width + column);
      add_scaled(x_[i], 1, load(r_.positions + (position * r_.width + column)));
    });
  }

  KEEL_DEVICE void add(Activations update) {
    for_parts(
        [&](int i, int column) { add_scaled(x_[i], 1, widen<E>(shared<uint4>(update.at(warp_index(), column)))); });
  }

  KEEL_DEVICE void load_norm(int index) {
    KEEL_UNROLLED (Vec8& part : weights_) part = {};  // So that they take no registers until now.
    for_parts([&](int i, int column) { weights_[i] = load(r_.norms + (index * r_.width + column)); });
  }

  /// With the weights of the last load_norm().
  KEEL_DEVICE void write_normed(Activations normed) {
    float squares = 0;
    for_parts([&](int i, int) { squares += dot(x_[i], x_[i]); });
    const float inverse = rsqrtf(fast_divide(lanes_sum<32>(squares), static_cast<float>(r_.width)) + r_.epsilon);
    for_parts([&](int i, int column) {
      KEEL_UNROLLED (int j = 0; j < 8; ++j) weights_[i].at[j] *= x_[i].at[j] * inverse;
      shared<uint4>(normed.at(warp_index(), column)) = narrow<E>(weights_[i]);
    });
  }

 private:
  static constexpr int kParts = kMaxRolloutWidth / 256;

  template <typename Visit>
  KEEL_DEVICE void for_parts(const Visit& visit) const {
    KEEL_UNROLLED (int i = 0; i < kParts; ++i) {
      if (const int column = 256 * i + 8 * lane_index(); column < r_.width) visit(i, column);
    }
  }

  const Rollout& r_;
  Vec8 x_[kParts] = {};
  Vec8 weights_[kParts] = {};
};

/// What a row attends to, in the block's 64 columns. Rows past the end have nothing.
struct RowKeys {
  /// Self-attention's last key is that of `position`, which is -1 for attention to the memory.
  KEEL_DEVICE RowKeys(const Rollout& r, int64_t row, int rank, int layer, int position)
      : count(row >= r.rows  ? 0
              : position < 0 ? r.memory_tokens
                             : min(position + 1, r.window)),
        keys(r.memory_keys[layer]),
        values(r.memory_values[layer]) {
    if (position < 0) {
      keys.data += row * count * keys.stride + ptrdiff_t{64} * rank;
      values.data += row * count * values.stride + ptrdiff_t{64} * rank;
    } else {
      keys = {
          r.cache + (((int64_t{layer} * r.rows + row) * (r.width / 64) + rank) * r.steps + position + 1 - count) * 128,
          128};
      values = {keys.data + 64, keys.stride};
    }
  }

  KEEL_DEVICE void prefetch_all() const {
    for (int key = lane_index(); key < count; key += 32) {
      prefetch(keys.data + key * keys.stride);
      prefetch(values.data + key * values.stride);
    }
  }

  int count;
  Rows keys;
  Rows values;
};

/// `projected` has the query and, if `appends`, the last key and value, which other warps of the block may need too.
template <typename H>
KEEL_DEVICE void attend(const RowKeys& row, OwnResult projected, bool appends, Activations out, int rank) {
  constexpr int kSize = H::kKeySize;
  using Query = SingleQuery<H>;
  if (const int at = 8 * lane_index(); appends && row.count > 0 && at < 128) {
    *reinterpret_cast<uint4*>(row.keys.data + (row.count - 1) * row.keys.stride + at) =
        shared<uint4>(projected.at(warp_index(), 64 + at));
  }
  if (appends) sync_first<32 * kRolloutSlots>();
  for (int head = 0; head < 64 / kSize; ++head) {
    Query query(&shared<uint16_t>(projected.at(warp_index(), head * kSize)), 1 / sqrtf(kSize));
    query.attend(
        row.count, 32, lane_index(), [&](int key) { return key < row.count ? key : -1; },
        [&](int key) { return head_address<kSize>(row.keys, key, head); },
        [&](int key) { return head_address<kSize>(row.values, key, head); });
    Vec8 mixed{};
    add_scaled(mixed, row.count > 0 ? fast_divide(1, query.total) : 0, query.out[0]);
    if (lane_index() < Query::kTeamLanes)
      shared<uint4>(out.at(warp_index(), 64 * rank + head * kSize + Query::column(0))) = narrow<H::kElement>(mixed);
  }
}

/// Of the warp's row; the first among equals.
template <Element E>
KEEL_DEVICE int best_token(OwnResult logits, int vocabulary) {
  const Vec8 own =
      8 * lane_index() < vocabulary ? widen<E>(shared<uint4>(logits.at(warp_index(), 8 * lane_index()))) : Vec8{};
  float top = -kInfinity;
  int best = 0;
  KEEL_UNROLLED (int i = 0; i < 8; ++i) {
    if (8 * lane_index() + i >= vocabulary || !(own.at[i] > top)) continue;
    top = own.at[i];
    best = 8 * lane_index() + i;
  }
  return shuffle(best, lowest_bit(ballot(top == lanes_max<32>(top))));
}

template <typename H, int Inputs>
KEEL_DEVICE void decode_rows(const Rollout& r, Cluster<H::kElement, Inputs>& cluster) {
  ResidualStream<H::kElement> stream(r);
  const auto normed = [&] {
    stream.write_normed(cluster.normed());
    cluster.sync_consumers();
    return cluster.normed();
  };
  const auto keys_of = [&](int slot, int layer, bool of_memory) {
    const auto [row, position] = cluster.schedule.slot(slot);
    return RowKeys(r, row < 0 ? r.rows : cluster.first_row + row, cluster.rank, layer, of_memory ? -1 : position);
  };
  while (cluster.schedule.next_round()) {
    const auto [row, position] = cluster.schedule.slot(warp_index());
    const int64_t at = int64_t{cluster.first_row + max(row, 0)} * (r.steps + 1) + position;
    const bool chooses = row >= 0 && r.replace[at + 1];
    stream.load_norm(0);
    stream.embed(position > 0 && r.replace[at] ? cluster.last_choice(row) : r.tokens[at], position);
    for (int layer = 0; layer < r.layers; ++layer) {
      for (int matrix = kProject; matrix < kDown; matrix += 2) {
        Activations x = normed();
        if (matrix == kUp) {
          x = cluster.multiply_together(kUp, x);
        } else {
          // The weights evict the keys from the L2 cache between two steps. The last four warps are free to prefetch.
          for (int i = 0; i < 4 && matrix == kProject && warp_index() >= 4; ++i)
            keys_of(warp_index() - 4 * (i % 2), layer, i >= 2).prefetch_all();
          const OwnResult projected = cluster.multiply_alone(matrix, x);
          attend<H>(keys_of(warp_index(), layer, matrix != kProject), projected, matrix == kProject,
                    cluster.inbox(kInner), cluster.rank);
          x = cluster.exchange(kInner, 1);
        }
        stream.load_norm(3 * layer + matrix / 2 + 1);
        stream.add(cluster.multiply_together(matrix + 1, x));
      }
    }
    const OwnResult logits = cluster.multiply_alone(kHead, normed());
    const int choice = best_token<H::kElement>(logits, r.vocabulary);
    if (chooses && lane_index() == 0) {
      cluster.last_choice(row) = choice;
      if (cluster.rank == 0) r.chosen[at + 1] = choice;
    }
    sync_first<32 * kRolloutSlots>();
  }
}

template <typename H, int Inputs>
KEEL_KERNEL(kRolloutThreads, Inputs < 256 ? 2 : 1)
rollout_kernel(KEEL_GRID_CONSTANT Rollout r, KEEL_GRID_CONSTANT TensorMap matrices, KEEL_GRID_CONSTANT TensorMap down,
               int rows) {
  if constexpr (kHopper) {
    Cluster<H::kElement, Inputs> cluster(r, rows);
    if (shuffle(warp_index(), 0) == kRolloutSlots) {
      cluster.produce(matrices, down);
    } else {
      decode_rows<H>(r, cluster);
    }
    sync_cluster();
  }
}

/// Fewer rows than slots finish in fewer rounds. But every cluster reads all weights, and the L2 cache cannot feed them
/// at full speed on more than about two thirds of the multiprocessors.
int cluster_rows(const Rollout& r) {
  const int clusters = std::max(2 * device_info().multiprocessors / 3 / (r.width / 64), 1);
  return static_cast<int>(std::min<int64_t>(divide_up(r.rows, clusters), kRolloutSlots));
}

/// Calls `action(kernel, grid)`. Wide slices cost fewer instructions; narrow ones leave room for two blocks on a
/// multiprocessor.
template <typename Action>
void with_rollout(const Rollout& r, const Action& action) {
  with_element(r.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    const auto with_slices = [&](auto inputs) {
      constexpr int kInputs = decltype(inputs)::value;
      action(
          r.head_size == 32 ? rollout_kernel<Heads<kE, 32, 32>, kInputs> : rollout_kernel<Heads<kE, 64, 64>, kInputs>,
          Grid{divide_up(r.rows, cluster_rows(r)) * (r.width / 64), kRolloutThreads,
               Cluster<kE, kInputs>::shared_bytes(r), r.width / 64});
    };
    if (r.width % 512 != 0) return with_slices(std::integral_constant<int, 128>{});
    with_slices(std::integral_constant<int, 256>{});
  });
}

}  // namespace hopper

bool takes_rollout(const Rollout& r) {
  if (r.steps == 0 || r.layers > kMaxRolloutLayers || r.width > hopper::kMaxRolloutWidth || r.width % 128 != 0 ||
      r.hidden % r.width != 0 || r.heads * r.head_size != r.width || (r.head_size != 32 && r.head_size != 64) ||
      r.vocabulary > kRolloutHeadRows || !device_info().hopper) {
    return false;
  }
  // Every cluster reads all weights. With more waves of them, the separate kernels are faster.
  constexpr int kMostWaves = 3;
  bool fits = false;
  hopper::with_rollout(r, [&](auto kernel, Grid grid) {
    fits = grid.shared_bytes <= hopper::kMaxSharedBytes &&
           grid.blocks / grid.cluster <= kMostWaves * resident_clusters("roll_out", kernel, grid);
  });
  return fits;
}

void roll_out(const Rollout& r, Stream stream) {
  const hopper::TensorMap matrices = hopper::make_tensor_map(
      {r.matrices, r.width}, r.layers * (6 * r.width + r.hidden) + kRolloutHeadRows, 1, r.width, 64, 1);
  const hopper::TensorMap down = hopper::make_tensor_map({r.down, r.hidden}, r.layers * r.width, 1, r.hidden, 64, 1);
  hopper::with_rollout(r, [&](auto kernel, Grid grid) {
    launch("roll_out", kernel, grid, stream, r, matrices, down, hopper::cluster_rows(r));
  });
}

}  // namespace keel::kernels
