#pragma once

#include "properties/commands.hpp"

namespace keel::tasks::vae {

/// Turns a table of formulas into a CSV with the same rows, in the same order.
struct EncodeCommand {
  commands::ModelChoice model;
  fs::path table;
};
int execute(const EncodeCommand& command, const RuntimeOptions& options);

/// The flags of `keel generate` that steer a VAE.
struct CandidateOptions {
  std::optional<std::string> near;
  Strings between;  ///< None or two.
  std::optional<double> target_tc;
  Strings required;
  Strings forbidden;
  bool only_new = false;
  std::optional<double> spread;
  std::optional<double> varied_share;
  double min_distance = 0;
  bool charge_neutral = false;
  bool mixed_valence = false;

  fs::path predictor;                 ///< The run that `target` and `direction` speak of, if not the VAE itself.
  std::optional<std::string> target;  ///< NAME=VALUE
  properties::Direction direction;
  Strings conditions;  ///< Each NAME=VALUE.
};

/// The flags of `keel eval` that only a VAE takes.
struct RediscoveryOptions {
  fs::path file;
  int64_t count = 100'000;
};
void evaluate_rediscovery(const commands::EvalCommand& command, const RediscoveryOptions& own,
                          const RuntimeOptions& options);

/// Prints candidates as CSV.
void generate_formulas(const commands::GenerateCommand& command, const CandidateOptions& own,
                       const RuntimeOptions& options);

}  // namespace keel::tasks::vae
