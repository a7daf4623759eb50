#pragma once

#include "kernels/attention/documents.cuh"

namespace keel::kernels {

/// Waits until the kernel may read its inputs, and lets the next one start. It must still await_previous_kernel()
/// before it writes or reads a result of its Chain, and in at least one thread before it ends.
template <typename Meanwhile>
KEEL_DEVICE void await_inputs(const Attention& a, const Meanwhile& meanwhile) {
  if (a.chain != Chain::leads) let_next_kernel_start();
  if (a.chain == Chain::follows) return acquire_awaited();
  meanwhile();
  await_previous_kernel();
  let_next_kernel_start();
}

KEEL_DEVICE void await_inputs(const Attention& a) {
  await_inputs(a, [] {});
}

/// Single-query decode for one head. One query cannot fill the rows of an MMA, and memory latency is the bound. So
/// teams of a few lanes each run an online softmax over their own keys, several at once.
template <typename H>
class SingleQuery {
 public:
  static constexpr int kTeamLanes = H::kKeySize == 32 ? 4 : H::kKeySize == 256 ? 16 : 8;
  static constexpr int kKeyParts = H::kKeySize / (8 * kTeamLanes);
  static constexpr int kValueParts = H::kValueSize / (8 * kTeamLanes);

  /// The first of the lane's eight columns in each part of a head.
  static KEEL_DEVICE int column(int part) { return 8 * (part * kTeamLanes + lane_index() % kTeamLanes); }

  /// `query_at(column)` gives eight columns of the query.
  template <typename QueryAt>
  KEEL_DEVICE SingleQuery(float scale, const QueryAt& query_at) : scale_(scale * kLog2e) {
    KEEL_UNROLLED (int part = 0; part < kKeyParts; ++part) query_[part] = query_at(column(part));
  }

  KEEL_DEVICE SingleQuery(const uint16_t* query, float scale)
      : SingleQuery(scale, [query](int first) { return load<H::kElement>(query + first); }) {}

  /// In base 2. All of a warp's lanes take part, each team with a key of its own.
  [[nodiscard]] KEEL_DEVICE float score(const uint4 (&key)[kKeyParts]) const {
    float sum = 0;
    KEEL_UNROLLED (int part = 0; part < kKeyParts; ++part) sum += dot(query_[part], widen<H::kElement>(key[part]));
    return lanes_sum<kTeamLanes>(sum) * scale_;
  }

  template <int Parts>
  static KEEL_DEVICE void fetch(uint4 (&bits)[Parts], const uint16_t* head, bool valid) {
    KEEL_UNROLLED (int part = 0; part < Parts; ++part) bits[part] = valid ? load_bits(head + column(part)) : uint4{};
  }

  /// `threads` share the candidates. `key_of(candidate)` is a key, or -1 for none and past the end. Afterwards each
  /// team has its warp's result.
  template <typename KeyOf, typename Keys, typename Values>
  KEEL_DEVICE void attend(int candidates, int threads, int thread, const KeyOf& key_of, const Keys& key_address,
                          const Values& value_address) {
    const int teams = threads / kTeamLanes;
    for (int round = 0; round < candidates; round += teams * kAtOnce) {
      int key[kAtOnce];
      uint4 keys[kAtOnce][kKeyParts];
      uint4 values[kAtOnce][kValueParts];
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) key[i] = key_of(round + i * teams + thread / kTeamLanes);
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        fetch(keys[i], key_address(key[i]), key[i] >= 0);
        fetch(values[i], value_address(key[i]), key[i] >= 0);
      }
      float scores[kAtOnce];
      float top = row_max;
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        const float own = score(keys[i]);
        scores[i] = key[i] < 0 ? -kInfinity : own;
        top = fmaxf(top, scores[i]);
      }
      update_max(top);
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        const float weight = key[i] < 0 ? 0 : fast_exp2(scores[i] - row_max);
        total += weight;
        KEEL_UNROLLED (int part = 0; part < kValueParts; ++part)
          add_scaled(out[part], weight, widen<H::kElement>(values[i][part]));
      }
    }
    KEEL_UNROLLED (int bit = kTeamLanes; bit < 32; bit *= 2) {
      update_max(fmaxf(row_max, shuffle_xor(row_max, bit)));
      total += shuffle_xor(total, bit);
      KEEL_UNROLLED (int i = 0; i < 8 * kValueParts; ++i)
        out[i / 8].at[i % 8] += shuffle_xor(out[i / 8].at[i % 8], bit);
    }
  }

  Vec8 out[kValueParts] = {};  ///< Not yet divided by `total`.
  float row_max = -kInfinity;
  float total = 0;

 private:
  static constexpr int kAtOnce = 4;

  KEEL_DEVICE void update_max(float top) {
    const float correction = top == -kInfinity ? 0 : fast_exp2(row_max - top);
    row_max = top;
    total *= correction;
    KEEL_UNROLLED (int i = 0; i < 8 * kValueParts; ++i) out[i / 8].at[i % 8] *= correction;
  }

  float scale_;
  Vec8 query_[kKeyParts];
};

}  // namespace keel::kernels
