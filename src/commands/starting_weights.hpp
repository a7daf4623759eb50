#pragma once

#include "commands/job.hpp"
#include "train/trainer.hpp"

namespace keel::commands {

inline constexpr const char* kTrainedTokens = "lora.tokens";

/// The checkpoints that a run starts from. Both are empty for a new model.
struct StartingWeights {
  fs::path whole;     ///< All weights but LoRA's adapters.
  fs::path adapters;  ///< Of a LoRA run that this one goes on from.
};

/// The run that a value of train.init_from is, or has a checkpoint of; empty if there is none.
fs::path run_of_weights(const fs::path& init_from);

/// Readies a model for step 1, once its data is loaded: it takes the weights that train.init_from names, or else fits
/// its statistics to the data. If those are no longer the ones that `earlier_run` has kept, it takes the latter.
StartingWeights set_starting_weights(const Job& job, const fs::path& earlier_run = {});

/// Links them into `run`, which then does not depend on train.init_from.
void keep_starting_weights(const Job& job, const StartingWeights& weights, const fs::path& run);

/// Under LoRA, has all ranks train the tokens that rank 0 finds untrained at a new start, and notes them in the config.
void add_trained_tokens(Job& job, train::Training& training);

/// Gives the model of `run` the weights that it started from, if it has kept any.
void load_kept_weights(const nn::Parameters& parameters, const fs::path& run);

}  // namespace keel::commands
