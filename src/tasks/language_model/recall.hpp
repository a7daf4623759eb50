#pragma once

#include "data/text/tokenizer.hpp"
#include "nn/batch.hpp"

// Ordinary text seldom rewards a model for looking far back, so data.recall_facts writes facts into it.
namespace keel::tasks::lm {

/// Room for one statement of a fact, under any tokenizer.
inline constexpr int64_t kStatementTokens = 64;

/// Overwrites parts of each row of text with `count` facts. A fact is a few words from that row of `donor`, and a
/// random number. It is stated twice, at random places, so only the first statement tells how the second ends.
void write_facts(nn::Batch& batch, const nn::Batch& donor, int64_t count, const text::Tokenizer& tokenizer,
                 uint64_t seed, int64_t first_row);

}  // namespace keel::tasks::lm
