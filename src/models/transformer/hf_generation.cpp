#include "models/transformer/hf_generation.hpp"

namespace keel::models {
namespace {

constexpr std::array kSamplingKeys = {"do_sample", "temperature", "top_k", "top_p", "repetition_penalty"};
constexpr int64_t kTransformersTopK = 50;

void check_sampling(const HfJson& file) {
  std::ignore = file.flag("do_sample", false);
  std::ignore = file.number("repetition_penalty", 1);
  if (file.at("temperature") != 0) std::ignore = file.number("temperature", 1);
  if (file.at("top_k") != 0 && file.at("top_k") != -1) std::ignore = file.size("top_k", 1);
  require(file.number("top_p", 1) <= 1, file.name(), ": top_p must be at most 1, but is ", file.at("top_p"));
}

}  // namespace

Json read_generation_config(const HfJson& file, bool is_own_file) {
  check_sampling(file);
  static const Strings kLeftOut{"bos_token_id", "eos_token_id", "pad_token_id", "transformers_version",
                                "_from_model_config"};
  Json settings = Json::object();
  for (const auto& item : file.root().items()) {
    const bool is_kept =
        is_own_file ? std::ranges::count(kLeftOut, item.key()) == 0 : std::ranges::count(kSamplingKeys, item.key()) > 0;
    if (is_kept && !item.value().is_null()) settings[item.key()] = item.value();
  }
  return settings;
}

ops::SamplingOptions default_sampling(const Json& generation, bool samples) {
  const bool is_sampled = generation.value("do_sample", false);
  return {.temperature = is_sampled || samples ? generation.value("temperature", 1.0) : 0,
          .top_k = std::max<int64_t>(generation.value("top_k", is_sampled ? kTransformersTopK : 0), 0),
          .top_p = generation.value("top_p", 1.0),
          .repetition_penalty = generation.value("repetition_penalty", 1.0)};
}

Strings unapplied_generation_keys(const Json& generation) {
  const Json neutral = {{"num_beams", 1},         {"min_p", 0},
                        {"typical_p", 1},         {"epsilon_cutoff", 0},
                        {"eta_cutoff", 0},        {"no_repeat_ngram_size", 0},
                        {"min_new_tokens", 0},    {"bad_words_ids", nullptr},
                        {"stop_strings", nullptr}};
  Strings keys;
  for (const auto& item : neutral.items()) {
    if (generation.value(item.key(), item.value()) != item.value()) keys.push_back(item.key());
  }
  return keys;
}

}  // namespace keel::models
