#pragma once

#include "chem/charge.hpp"
#include "tasks/formula_vae/steering.hpp"

namespace keel::tasks::vae {

struct CandidateRequest {
  int64_t count = 1;
  Formulas anchors;  ///< None: draw from the prior. One: near it. Two: along the line between them.
  bool only_new = false;
  double min_distance = 0;                           ///< From every known row and from each other.
  std::optional<chem::ChargeBalance> worst_balance;  ///< That is let through.
  double spread = 1;
  /// Of the draws without anchors, the share that start at a variation of a training formula with a new element set.
  double varied_share = 0;
  Formulas parents;                            ///< If there are any, those draws vary only these.
  const chem::KnownFormulas* known = nullptr;  ///< What is not new, in place of the runs' whole tables.
  Decoding decoding;
  uint64_t seed = 1;
};

/// The share of such draws that `keel generate` makes.
inline constexpr double kUsualVariedShare = 0.5;

/// `count` draws as they come. With a filter or a goal they are chosen from more draws and are distinct, and there are
/// fewer, with a warning, if the draws do not hold that many.
Formulas draw_candidates(const TrainedVae& run, const Steering& steering, const CandidateRequest& request);

}  // namespace keel::tasks::vae
