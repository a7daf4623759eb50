#pragma once

#include "properties/trained_predictor.hpp"
#include "tasks/formula_vae/inference.hpp"
#include "tasks/formula_vae/spec.hpp"
#include "tasks/formula_vae/task.hpp"

namespace keel::tasks::vae {

/// A trained VAE together with the table that it learned from.
struct TrainedVae : properties::TrainedPredictor {
  /// Throws an InputError if `trained` is no VAE, or its table cannot be had.
  explicit TrainedVae(const commands::TrainedModel& trained)
      : TrainedVae(trained, trained.task_as<VaeTask>(formula_vae_spec())) {}
  TrainedVae(const commands::TrainedModel& trained, const VaeTask& own)
      : TrainedPredictor(trained), config(own.config()), model(own.model(), config.model, runtime) {}

  const VaeConfig& config;
  const Inference model;
};

inline Formulas formulas_of(const chem::Rows& rows) {
  Formulas formulas(rows.size());
  std::ranges::transform(rows, formulas.begin(), &chem::Row::formula);
  return formulas;
}

}  // namespace keel::tasks::vae
