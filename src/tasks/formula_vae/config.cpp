#include "tasks/formula_vae/config.hpp"

#include <cmath>

namespace keel::tasks::vae {
namespace {

LossConfig read_loss(Config& config) {
  LossConfig loss;
  loss.formula = config.number("loss.formula", loss.formula, kNonNegative);
  loss.tc = config.number("loss.tc", loss.tc, kNonNegative);
  loss.tc_ensemble = config.number("loss.tc_ensemble", loss.tc_ensemble, kNonNegative);
  loss.magpie = config.number("loss.magpie", loss.magpie, kNonNegative);
  loss.stoichiometry = config.number("loss.stoichiometry", loss.stoichiometry, kNonNegative);
  loss.kl = config.number("loss.kl", loss.kl, kNonNegative);
  loss.kl_warmup_steps = config.integer("loss.kl_warmup_steps", loss.kl_warmup_steps, 0);
  loss.free_bits = config.number("loss.free_bits", loss.free_bits, kNonNegative);
  return loss;
}

ScheduledSampling read_sampling(Config& config) {
  ScheduledSampling s;
  s.mode =
      config.choice("scheduled_sampling.mode", s.mode,
                    {{"exact", SamplingMode::exact}, {"two_pass", SamplingMode::two_pass}, {"off", SamplingMode::off}});
  s.schedule = config.choice("scheduled_sampling.schedule", s.schedule,
                             {{"constant", Schedule::constant},
                              {"linear", Schedule::linear},
                              {"exponential", Schedule::exponential},
                              {"inverse_sigmoid", Schedule::inverse_sigmoid}});
  s.initial_ratio = config.number("scheduled_sampling.initial_ratio", s.initial_ratio, kUnitInterval);
  s.final_ratio = config.number("scheduled_sampling.final_ratio", s.final_ratio, kUnitInterval);
  s.delay_steps = config.integer("scheduled_sampling.delay_steps", s.delay_steps, 0);
  s.steps = config.integer("scheduled_sampling.steps", s.steps, 1);
  return s;
}

DataConfig read_data(Config& config, const VaeModelConfig& model) {
  DataConfig data{properties::TableSource::read(config, chem::TableOptions::read(config))};
  data.random_share = config.number("data.random_share", data.random_share, kBelowOne);
  data.rare_share = config.number("data.rare_share", data.rare_share, kUnitInterval);
  data.table.max_elements = static_cast<int>(model.max_elements);
  data.table.max_digits = static_cast<int>(model.max_digits);
  data.table.max_tokens = static_cast<int>(model.max_tokens);
  return data;
}

/// Falls from 1 to 0, once scaled, as `done` goes from 0 to 1.
double decay(Schedule schedule, double done) {
  if (schedule == Schedule::exponential) return std::exp(-5 * done);
  if (schedule == Schedule::inverse_sigmoid) return 1 / (1 + std::exp(10 * (done - 0.5)));
  return -done;
}

}  // namespace

VaeConfig VaeConfig::read(Config& config) {
  const VaeModelConfig model = VaeModelConfig::read(config);
  return {model, read_loss(config), read_sampling(config), read_data(config, model)};
}

double LossConfig::kl_weight(int64_t step) const {
  return step >= kl_warmup_steps ? kl : kl * static_cast<double>(step) / static_cast<double>(kl_warmup_steps);
}

double ScheduledSampling::forcing_ratio(int64_t step) const {
  if (mode == SamplingMode::off || step <= delay_steps) return 1;
  if (schedule == Schedule::constant) return final_ratio;
  const double done = std::min(static_cast<double>(step - delay_steps) / static_cast<double>(steps), 1.0);
  return std::lerp(final_ratio, initial_ratio,
                   (decay(schedule, done) - decay(schedule, 1)) / (decay(schedule, 0) - decay(schedule, 1)));
}

}  // namespace keel::tasks::vae
