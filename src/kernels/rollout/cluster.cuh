#pragma once

// A cluster's products with a Rollout's matrices. It has a block for each 64 columns of the width. The weights are the
// 64 rows of a wgmma, and the eight tokens of a round its columns. Weights depend on no result, so a ninth
// warp, the producer, streams them in by TMA while the others wait for each other.

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/pointwise/gate_function.cuh"
#include "kernels/rollout/schedule.cuh"

namespace keel::kernels::hopper {

inline constexpr int kRolloutThreads = 32 * (kRolloutSlots + 1);
inline constexpr int kMaxRolloutWidth = 512;

/// A block's part of a matrix: tiles of 64 outputs.
struct Part {
  int tiles;
  int inputs;
  int first_row = 0;
  int row_step = 64;
};

enum MatrixIndex { kProject, kOut, kQuery, kMemoryOut, kUp, kDown, kHead };

/// Its rows are those of Rollout::down or Rollout::matrices.
KEEL_DEVICE Part part_of(const Rollout& r, int matrix, int layer, int rank) {
  const int first = layer * (6 * r.width + r.hidden);
  if (matrix == kProject) return {3, r.width, first + 64 * rank, r.width};
  if (matrix == kUp) return {r.hidden / r.width, r.width, first + 6 * r.width + 64 * rank * (r.hidden / r.width)};
  if (matrix == kDown) return {1, r.hidden, layer * r.width + 64 * rank};
  if (matrix == kHead) return {(r.vocabulary + 63) / 64, r.width, first};
  return {1, r.width, first + (2 + matrix) * r.width + 64 * rank};
}

/// Eight rows in shared memory, as swizzled panels of 64 columns; so a tile's result is one piece to copy.
struct Activations {
  int start;

  [[nodiscard]] KEEL_DEVICE int at(int row, int column) const {
    return start + (column >> 6) * 1024 + 128 * row + 16 * (((column >> 3) ^ row) & 7) + 2 * (column & 7);
  }
};

/// Where a result that stays in its block lies: the projections of the block's heads, or the logits.
struct OwnResult {
  static constexpr int kRowBytes = 2 * kRolloutHeadRows + 16;

  int start;

  [[nodiscard]] KEEL_DEVICE int at(int row, int column) const { return start + row * kRowBytes + 2 * column; }
};

/// The blocks send each other their parts of these two results, in turn. A block helps with one only after it has read
/// the other, so nothing is overwritten too soon.
enum Inbox { kUpdate, kInner };

/// Weights come in slices of 64 outputs by `Inputs`.
template <Element E, int Inputs>
class Cluster {
 public:
  using Slice = Panels<64, Inputs>;
  static constexpr int kDepth = 5;

  /// Shared memory: the slices, the own result, the barriers, each row's last choice; then the normed stream and the
  /// inboxes.
  static constexpr int kOwn = kDepth * Slice::kBytes;
  static constexpr int kBarriers = kOwn + kRolloutSlots * OwnResult::kRowBytes;
  static constexpr int kInboxBarriers = kBarriers + Pipeline<kDepth>::kBytes;
  static constexpr int kChoices = kInboxBarriers + 2 * 8;
  static constexpr int kNormed = kOwn + 5 * 1024;
  static_assert(kChoices + 4 * kRolloutSlots <= kNormed);

  static int shared_bytes(const Rollout& r) { return kNormed + 2 * kRolloutSlots * (2 * r.width + r.hidden); }

  KEEL_DEVICE Cluster(const Rollout& r, int rows)
      : size(r.width / 64),
        rank(block_index() % size),
        first_row(block_index() / size * rows),
        schedule(r, first_row, rows),
        r_(r) {
    if (thread_index() == 0) {
      slices().init(4);
      mbarrier_init(barrier(kUpdate), 1);
      mbarrier_init(barrier(kInner), 1);
    }
    fence_proxy_async();
    sync_cluster();
  }

  /// The producer's whole job.
  KEEL_DEVICE void produce(const TensorMap& matrices, const TensorMap& down) {
    const auto load = [&](const TensorMap& map, const Part& part) {
      for (int tile = 0; tile < part.tiles; ++tile) {
        for (int column = 0; column < part.inputs; column += Inputs, ++used_) {
          slices().wait_empty(used_);
          slices().fill(used_, Slice::kBytes, [&](int filled) {
            KEEL_UNROLLED (int i = 0; i < Inputs / 64; ++i)
              tma_load(slice().at(0, 8 * i), map, part.first_row + tile * part.row_step, 0, column + 64 * i, filled);
          });
        }
      }
    };
    while (schedule.next_round()) {
      for (int layer = 0; layer < r_.layers; ++layer) {
        for (int matrix = kProject; matrix <= kDown; ++matrix)
          load(matrix == kDown ? down : matrices, part_of(r_, matrix, layer, rank));
      }
      load(matrices, part_of(r_, kHead, r_.layers, rank));
    }
  }

  static KEEL_DEVICE int& last_choice(int row) { return shared<int>(kChoices + 4 * row); }
  static KEEL_DEVICE Activations normed() { return {kNormed}; }
  [[nodiscard]] KEEL_DEVICE Activations inbox(Inbox which) const {
    return {kNormed + 2 * kRolloutSlots * r_.width * (1 + which)};
  }

  /// The eight consumer warps wait for each other, and for what they wrote.
  static KEEL_DEVICE void sync_consumers() {
    fence_proxy_async();
    sync_first<32 * kRolloutSlots>();
  }

  /// `matrix` must be the next in the stream.
  KEEL_DEVICE OwnResult multiply_alone(int matrix, Activations x) {
    multiply_tiles(part_of(r_, matrix, 0, rank), x,
                   [](int row, int column, float value) { put(OwnResult{kOwn}.at(row, column), value); });
    sync_first<32 * kRolloutSlots>();
    return {kOwn};
  }

  KEEL_DEVICE Activations multiply_together(int matrix, Activations x) {
    const Part part = part_of(r_, matrix, 0, rank);
    const Inbox which = matrix == kUp ? kInner : kUpdate;
    multiply_tiles(part, x, [&](int row, int column, float value) {
      put(inbox(which).at(row, 64 * part.tiles * rank + column),
          matrix == kUp ? exact_gelu(unpack<E>(pack<E>(value, 0)).x) : value);
    });
    return exchange(which, part.tiles);
  }

  /// Sends the block's own `panels` of an inbox to the others, and waits for theirs.
  KEEL_DEVICE Activations exchange(Inbox which, int panels) {
    sync_consumers();
    const int bytes = 1024 * panels;
    if (thread_index() == rank) {
      mbarrier_expect(barrier(which), (size - 1) * bytes);
    } else if (thread_index() < size) {
      copy_to_peer(thread_index(), inbox(which).start + rank * bytes, bytes, barrier(which));
    }
    mbarrier_wait(barrier(which), (phases_ >> which) & 1);
    phases_ ^= 1U << which;
    return inbox(which);
  }

  int size;
  int rank;
  int first_row;
  RolloutSchedule schedule;

 private:
  static KEEL_DEVICE Pipeline<kDepth> slices() { return {kBarriers}; }
  static KEEL_DEVICE int barrier(Inbox which) { return kInboxBarriers + 8 * which; }
  static KEEL_DEVICE void put(int offset, float value) {
    shared<uint16_t>(offset) = static_cast<uint16_t>(pack<E>(value, 0));
  }
  [[nodiscard]] KEEL_DEVICE Slice slice() const { return {Slice::kBytes * Pipeline<kDepth>::slot(used_)}; }

  /// By the first four warps; `write(row, column, value)` gets the results. Neighbouring instructions add to different
  /// sums, so that none waits for the one before.
  template <typename Write>
  KEEL_DEVICE void multiply_tiles(const Part& part, Activations x, const Write& write) {
    if (shuffle(warp_index(), 0) >= 4) return;
    for (int tile = 0; tile < part.tiles; ++tile) {
      float sums[1][4][4] = {};
      fence_operand(sums);
      for (int column = 0; column < part.inputs; column += Inputs, ++used_) {
        // Taken from one lane, the addresses go to uniform registers, where wgmma wants them.
        const Slice left{shuffle(slice().start, 0)};
        const Panels<kRolloutSlots, Inputs> right{shuffle(x.start + 16 * column, 0)};
        slices().wait_full(used_);
        wgmma_fence();
        KEEL_UNROLLED (int k = 0; k < Inputs; k += 16)
          wgmma<E, 1, true, false>(sums[0] + k / 16 % 4, left.operand(0, k), right.operand(0, k));
        wgmma_commit();
        wgmma_wait<1>();
        if (column > 0) slices().release(used_ - 1);
      }
      wgmma_wait<0>();
      fence_operand(sums);
      slices().release(used_ - 1);
      KEEL_UNROLLED (int i = 0; i < 4; ++i) {
        write(first_held_column() + i % 2, 64 * tile + held_row<4>(i / 2),
              (sums[0][0][i] + sums[0][1][i]) + (sums[0][2][i] + sums[0][3][i]));
      }
    }
  }

  const Rollout& r_;
  unsigned used_ = 0;
  unsigned phases_ = 0;
};

}  // namespace keel::kernels::hopper
