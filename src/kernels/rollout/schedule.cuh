#pragma once

// Which tokens a cluster takes in each round. A token that is not replaced is known from the start, so it can go
// through the model in the same round as the one before it. The rows with the most tokens left come first.

#include "kernels/common/values.cuh"
#include "kernels/rollout/rollout.hpp"

namespace keel::kernels::hopper {

inline constexpr int kRolloutSlots = 8;  ///< Tokens in a round.

/// It depends on Rollout::replace alone, so every warp works it out for itself. Lane i follows row i % 8.
class RolloutSchedule {
 public:
  struct Slot {
    int row;  ///< Within the cluster; -1 if the slot is idle.
    int position;
  };

  KEEL_DEVICE RolloutSchedule(const Rollout& r, int first_row, int rows)
      : replace_(r.replace + int64_t{min(first_row + own_row(), r.rows - 1)} * (r.steps + 1)) {
    if (own_row() >= min(rows, r.rows - first_row)) return;
    for (int i = 1; i <= r.steps; ++i) end_ = replace_[i] ? i : end_;
  }

  /// False if there is no token left.
  KEEL_DEVICE bool next_round() {
    int known = 0;
    KEEL_UNROLLED (int i = 0; i < kRolloutSlots; ++i) {
      const bool waits = replace_[min(next_ + i, end_)] && i > 0;
      known += known == i && next_ + i < end_ && !waits ? 1 : 0;
    }
    KEEL_UNROLLED (int index = 0; index < kRolloutSlots; ++index) {
      int best = known > 0 ? (end_ - next_) * kRolloutSlots + own_row() : -1;
      KEEL_UNROLLED (int bit = 1; bit < kRolloutSlots; bit *= 2) best = max(best, shuffle_xor(best, bit));
      const int row = best < 0 ? -1 : best % kRolloutSlots;
      const int position = shuffle(next_, max(row, 0));
      if (lane_index() == index) held_ = {row, row < 0 ? 0 : position};
      if (row == own_row()) {
        ++next_;
        --known;
      }
    }
    return slot(0).row >= 0;
  }

  [[nodiscard]] KEEL_DEVICE Slot slot(int index) const {
    return {shuffle(held_.row, index), shuffle(held_.position, index)};
  }

 private:
  static KEEL_DEVICE int own_row() { return lane_index() % kRolloutSlots; }

  const bool* replace_;
  int next_ = 0;
  int end_ = 0;  // The last token that the row replaces.
  Slot held_{};  // Lane i has slot i.
};

}  // namespace keel::kernels::hopper
