#pragma once

#include "properties/improvement.hpp"
#include "tasks/formula_vae/commands.hpp"
#include "tasks/formula_vae/trained_vae.hpp"

namespace keel::tasks::vae {

/// What candidates are ranked by: a value to come near to, or the expected improvement, under the VAE's own Tc or under
/// the targets of another run.
class Steering : NonCopyable {
 public:
  Steering(const TrainedVae& vae, const CandidateOptions& options, const chem::FormulaRules& rules,
           const RuntimeOptions& runtime);

  [[nodiscard]] const properties::TrainedPredictor& predictor() const { return other_ ? *other_ : vae_; }
  [[nodiscard]] bool has_goal() const { return wanted_ || improvement_; }
  [[nodiscard]] bool seeks_improvement() const { return improvement_.has_value(); }

  /// The lower, the better. Under an improvement, a measured formula is the worst.
  [[nodiscard]] std::vector<double> costs(const Formulas& formulas, bool as_unmeasured = false) const;
  /// Says how near the chosen candidates come, given their least and greatest cost.
  void log_result(double least, double greatest) const;

  /// What it adds to the candidates' CSV, and for each formula those cells, each after a comma.
  [[nodiscard]] Strings columns() const;
  [[nodiscard]] Strings cells(const Formulas& formulas) const;

 private:
  void read_conditions(const Strings& settings);
  void aim_at(const std::string& name, double value, const char* flag);
  [[nodiscard]] chem::Rows under_conditions(const Formulas& formulas) const;

  const properties::TrainedPredictor& vae_;
  std::optional<commands::TrainedModel> other_model_;
  std::optional<properties::TrainedPredictor> other_;
  std::vector<double> conditions_;
  size_t target_ = 0;
  std::optional<double> wanted_;
  std::optional<properties::Improvement> improvement_;
};

}  // namespace keel::tasks::vae
