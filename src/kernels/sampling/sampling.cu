// A thread block takes a row. Its warps read the logits once, and leave the largest and the weight of each part. Then
// one warp draws from those, and reads again only the parts that it chooses.

#include <cfloat>

#include "kernels/common/values.cuh"
#include "kernels/sampling/sampling.hpp"

namespace keel::kernels {
namespace {

constexpr int kDrawThreads = 1024;
constexpr int kPartTokens = 256;

struct Candidate {
  KEEL_DEVICE void consider(Candidate other) {
    if (other.logit > logit || (other.logit == logit && other.index < index)) *this = other;
  }
  KEEL_DEVICE void consider_lanes() {
    KEEL_UNROLLED (int bit = 1; bit < 32; bit *= 2) consider({shuffle_xor(logit, bit), shuffle_xor(index, bit)});
  }

  float logit = -kInfinity;
  int index = 0;
};

template <Element E>
class LogitRow {
 public:
  static constexpr int kMostParts = kMaxDrawnVocabulary / kPartTokens;
  static constexpr int kSharedBytes = 4 * (2 * kMostParts + kMaxTopK);

  KEEL_DEVICE explicit LogitRow(const TokenDraw& p) : p_(p), parts_((p.vocabulary - 1) / kPartTokens + 1) {}

  KEEL_DEVICE void summarize_parts() const {
    for (int part = warp_index(); part < parts_; part += kDrawThreads / 32) {
      const Vec8 x = logits_of(part);
      float top = -FLT_MAX;
      KEEL_UNROLLED (const float logit : x.at) top = fmaxf(top, logit);
      top = lanes_max<32>(top);
      float sum = 0;
      KEEL_UNROLLED (const float logit : x.at) sum += weight_of(logit, top);
      sum = lanes_sum<32>(sum);
      if (lane_index() == 0) tops(part) = top, weights(part) = sum;
    }
  }

  /// Gives the parts' weights one unit, and returns their sum. That is NaN or 0 if the largest logit is not finite.
  [[nodiscard]] KEEL_DEVICE float weigh_parts() const {
    const float top = likeliest_part().logit;
    float sum = 0;
    for (int part = lane_index(); part < parts_; part += 32) sum += weights(part) *= weight_of(tops(part), top);
    return lanes_sum<32>(sum);
  }

  [[nodiscard]] KEEL_DEVICE int draw_from_all(float share) const {
    const int part = reach(parts_, share);
    const Vec8 x = logits_of(part);
    KEEL_UNROLLED (int i = 0; i < 8; ++i) weights(32 * i + lane_index()) = weight_of(x.at[i], tops(part));
    return kPartTokens * part + reach(kPartTokens, share);
  }

  /// Takes the tokens out in falling order, and the lower id first among equals.
  [[nodiscard]] KEEL_DEVICE int draw_from_likeliest(float share) const {
    const float top = likeliest_part().logit;
    Candidate last{kInfinity};
    float sum = 0;
    for (int rank = 0; rank < p_.top_k; ++rank) {
      const int part = likeliest_part().index;
      const Vec8 x = logits_of(part);
      const auto next_after = [&](Candidate taken) {
        Candidate next;
        KEEL_UNROLLED (int i = 0; i < 8; ++i) {
          const int id = kPartTokens * part + 32 * i + lane_index();
          if (x.at[i] < taken.logit || (x.at[i] == taken.logit && id > taken.index)) next.consider({x.at[i], id});
        }
        next.consider_lanes();
        return next;
      };
      last = next_after(last);
      const float left = next_after(last).logit;
      const float weight = weight_of(last.logit, top);
      sum += weight;
      sync_warp();
      if (lane_index() == 0) tops(part) = left, weights(rank) = weight, ids(rank) = last.index;
      sync_warp();
    }
    int kept = 1;
    for (float before = weights(0); kept < p_.top_k && before < p_.top_p * sum; ++kept) before += weights(kept);
    return ids(reach(kept, share));
  }

 private:
  static KEEL_DEVICE float& tops(int part) { return shared<float>(4 * part); }
  static KEEL_DEVICE float& weights(int index) { return shared<float>(4 * (kMostParts + index)); }
  static KEEL_DEVICE int& ids(int rank) { return shared<int>(4 * (2 * kMostParts + rank)); }

  /// The last of the weights above 0 that starts within `share` of their sum. That becomes the share of this weight.
  static KEEL_DEVICE int reach(int count, float& share) {
    sync_warp();
    float target = 0;
    for (int i = 0; i < count; ++i) target += weights(i);
    target *= share;
    int found = 0;
    float start = 0;
    float sum = 0;
    for (int i = 0; i < count; sum += weights(i++)) {
      if (weights(i) > 0 && sum <= target) found = i, start = sum;
    }
    share = (target - start) / weights(found);
    sync_warp();
    return found;
  }

  /// A lane has every 32nd, since a row need not be aligned.
  [[nodiscard]] KEEL_DEVICE Vec8 logits_of(int part) const {
    const int first = kPartTokens * part + lane_index();
    const auto gather = [&](const auto& read) {
      Vec8 x;
      KEEL_UNROLLED (int i = 0; i < 8; ++i)
        x.at[i] = read(p_.stride * block_index() + min(first + 32 * i, p_.vocabulary - 1));
      KEEL_UNROLLED (int i = 0; i < 8; ++i) x.at[i] = first + 32 * i < p_.vocabulary ? x.at[i] : -kInfinity;
      return x;
    };
    return p_.wide_logits != nullptr ? gather([&](int64_t at) { return p_.wide_logits[at]; })
                                     : gather([&](int64_t at) { return unpack<E>(p_.narrow_logits[at]).x; });
  }

  [[nodiscard]] KEEL_DEVICE float weight_of(float logit, float top) const {
    return fast_exp2((logit - top) * (p_.inverse_temperature * kLog2e));
  }

  [[nodiscard]] KEEL_DEVICE Candidate likeliest_part() const {
    Candidate best;
    for (int part = lane_index(); part < parts_; part += 32) best.consider({tops(part), part});
    best.consider_lanes();
    return best;
  }

  const TokenDraw& p_;
  int parts_;
};

template <Element E>
KEEL_KERNEL(kDrawThreads, 1)
draw_kernel(KEEL_GRID_CONSTANT TokenDraw p) {
  const LogitRow<E> row(p);
  row.summarize_parts();
  sync_block();
  if (warp_index() > 0) return;
  const bool is_finite = row.weigh_parts() > 0;
  const float share = p.uniform != nullptr ? p.uniform[block_index()] : 0;
  const int token = !is_finite ? 0 : p.top_k > 0 ? row.draw_from_likeliest(share) : row.draw_from_all(share);
  if (lane_index() == 0) p.tokens[block_index()] = token, p.is_finite[block_index()] = is_finite;
}

}  // namespace

void draw_tokens(const TokenDraw& problem, Stream stream) {
  with_element(problem.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    launch("draw_tokens", draw_kernel<kE>, {problem.rows, kDrawThreads, LogitRow<kE>::kSharedBytes}, stream, problem);
  });
}

}  // namespace keel::kernels
