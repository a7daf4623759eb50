#pragma once

#include "tasks/language_model/mixture.hpp"

// Direct preference optimization (Rafailov et al., 2023). A pair's margin is the log-probability of its chosen answer
// less that of the rejected one. The margins of the starting weights are measured once, so no second model is held.
namespace keel::tasks::lm {

class LmTask;

inline constexpr const char* kReferenceFile = "reference.json";

/// Whether a batch has preference pairs, and where in each row: bool [rows, places].
inline bool holds_pairs(const nn::Batch& batch) { return batch.contains("reference"); }
at::Tensor places_of_pairs(const nn::Batch& batch);

struct Preferences {
  /// Of a batch that LmTask::prepare() has seen.
  Preferences(const models::CausalLm& model, const nn::Batch& batch, double beta, const nn::Pass& pass);

  at::Tensor token_losses;  ///< [rows, length], of both answers.
  at::Tensor margins;       ///< [rows, places]
  at::Tensor losses;        ///< The same, and 0 where there is no pair.
  train::Sums sums;
};

/// From the totals of those sums.
run::Metrics preference_metrics(const run::Totals& totals);

/// Sets PackedConversations::reference, from the run's file or else by measuring, and stores it at a run's start.
void set_reference(const LmTask& task, Mixture& train, Mixture& held_out, const train::Start& start);

}  // namespace keel::tasks::lm
