#include "tasks/formula_vae/loss.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "ops/vae_loss.hpp"

namespace keel::tasks::vae {
namespace {

constexpr double kActiveVariance = 0.01;  // Of a unit's mean over the rows (Burda et al., 2016).

ops::VaeTargets targets_of(const models::VaeModel& model, const nn::Batch& batch, const models::Posterior& posterior) {
  return {batch.at("labels"),
          batch.at("counted"),
          batch.at("has_tc"),
          model.tc_scaling.standardized(batch.at("tc")),
          model.magpie_scaling.standardized(batch.at("magpie")),
          batch.at("composition"),
          posterior.saturated};
}

/// The loss, and what training and evaluation both count.
train::LossOutput scored(const models::VaeModel& model, const LossConfig& weight, const at::Tensor& kl_weight,
                         const nn::Batch& batch, const models::Posterior& posterior, const at::Tensor& latent,
                         const at::Tensor& logits, const nn::Pass& pass) {
  const ops::VaeTargets targets = targets_of(model, batch, posterior);
  const at::Tensor tc = model.predict_tc(latent, pass);
  auto [loss, sums] = ops::vae_loss({logits, model.magpie_head(latent, pass), model.stoichiometry_head(latent, pass),
                                     tc, posterior.mean, posterior.log_variance},
                                    targets,
                                    {weight.formula, weight.tc, weight.magpie, weight.stoichiometry, weight.free_bits,
                                     kl_weight, batch.at("rows"), batch.at("rows_with_tc")},
                                    pass.backend);
  if (!model.tc_ensemble && !model.tc_predictor) return {loss, sums};
  const at::Tensor ensemble =
      model.tc_predictor
          ? model.tc_predictor->loss(batch, pass).sum()
          : ops::tc_loss((*model.tc_ensemble)(model.ensemble_features(batch), pass).squeeze(2), targets).mean();
  sums.emplace_back("tc_ensemble", ensemble);
  return {loss + weight.tc_ensemble * ensemble / batch.at("rows_with_tc"), sums};
}

int64_t count_active_units(const run::Totals& totals) {
  const std::vector<double>& sums = totals.all("latent_sum");
  int64_t active = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double mean = sums[i] / totals["rows"];
    active += totals.all("latent_squares")[i] / totals["rows"] - mean * mean > kActiveVariance ? 1 : 0;
  }
  return active;
}

}  // namespace

// A chosen token carries no gradient. So choosing all of them first, and then one parallel pass over the result, gives
// the loss and gradients of rerunning every prefix.
at::Tensor mixed_inputs(const models::FormulaDecoder& decoder, SamplingMode mode, const nn::Batch& batch,
                        const at::Tensor& replace, const nn::Memory& memory, const nn::Pass& pass) {
  const at::Tensor& inputs = batch.at("inputs");
  if (mode == SamplingMode::exact) return decoder.roll_out(inputs, replace, memory, pass);
  const at::NoGradGuard no_gradients;
  return at::where(
      replace, decoder.logits(inputs, batch.at("positions"), memory, pass.inference()).argmax(2).roll(1, 1), inputs);
}

train::LossOutput training_loss(const models::VaeModel& model, const VaeConfig& config, const nn::Batch& batch,
                                const nn::Pass& pass) {
  const models::Posterior posterior = model.encode(batch, pass);
  const at::Tensor& latent = posterior.sample;
  const nn::Memory memory = model.decoder.project_memory(latent, pass);

  const at::Tensor& truth = batch.at("inputs");
  const at::Tensor one = at::ones_like(batch.at("kl_weight"));
  at::Tensor inputs = truth;
  const at::Tensor none = at::zeros_like(one);
  ops::Tensors counts{one, none, none};  // Only their shares are reported.
  if (config.sampling.mode != SamplingMode::off && batch.contains(kSamplingDraws)) {
    const at::Tensor eligible = batch.at("counted") & (at::arange(truth.size(1), truth.options()) > 0);
    const at::Tensor replace = eligible & (batch.at(kSamplingDraws) >= batch.at("forcing_ratio"));
    inputs = mixed_inputs(model.decoder, config.sampling.mode, batch, replace, memory, pass);
    counts = at::stack({eligible, replace, inputs != truth}).sum({1, 2}).unbind();
  }

  // Dropout aside, a row is all right on the mixed input exactly if it is under teacher forcing: up to its first
  // mistake, the model's tokens are the true ones. So the forced exact match needs no pass of its own.
  train::LossOutput output = scored(model, config.loss, batch.at("kl_weight"), batch, posterior, latent,
                                    model.decoder.logits(inputs, batch.at("positions"), memory, pass), pass);
  output.sums.insert(output.sums.end(), {{"eligible", counts[0]},
                                         {"replaced", counts[1]},
                                         {"changed", counts[2]},
                                         {"passes", one},
                                         {"forcing_ratio", batch.at("forcing_ratio")},
                                         {"kl_weight", batch.at("kl_weight")}});
  return output;
}

train::Sums evaluation_sums(const models::VaeModel& model, const VaeConfig& config, const nn::Batch& batch,
                            const nn::Pass& pass) {
  const models::Posterior posterior = model.encode(batch, pass);
  const at::Tensor& latent = posterior.mean;
  const auto logits_from = [&](const at::Tensor& z) {
    return model.decoder.logits(batch.at("inputs"), batch.at("positions"), model.decoder.project_memory(z, pass), pass);
  };
  train::Sums sums =
      scored(model, config.loss, latent.new_zeros({}), batch, posterior, latent, logits_from(latent), pass).sums;
  const ops::VaeTargets targets = targets_of(model, batch, posterior);
  const bool can_shuffle = latent.size(0) > 1;
  const at::Tensor tc_error =
      at::where(batch.at("has_tc"), model.tc_with_uncertainty(batch, pass).select(1, 0) - batch.at("tc"), 0)
          .to(at::kDouble);
  sums.insert(sums.end(),
              {{"exact", ops::exact_rows(model.decoder.greedy_decode(latent, pass), targets)},
               {"tc_absolute", tc_error.abs().sum()},
               {"tc_squares", tc_error.square().sum()},
               {"latent_sum", latent.to(at::kDouble).sum(0)},
               {"latent_squares", latent.to(at::kDouble).square().sum(0)},
               {"shuffled", ops::formula_loss(logits_from(latent.roll(latent.size(0) / 2, 0)), targets) * can_shuffle},
               {"shuffled_rows", batch.at("rows") * can_shuffle}});
  return sums;
}

run::Metrics summarize_totals(const VaeConfig& config, const run::Totals& totals, bool evaluation) {
  const auto per_row = [&](const char* name) { return totals.mean(name, "rows"); };
  const auto count = [&](const char* name) { return static_cast<int64_t>(totals[name]); };
  const double tc_loss = totals.mean("tc", "rows_with_tc");
  const double ensemble_loss = totals.has("tc_ensemble") ? totals.mean("tc_ensemble", "rows_with_tc") : 0;
  run::Metrics metrics;
  if (evaluation) {
    const LossConfig& weight = config.loss;
    metrics
        .set("loss", weight.formula * per_row("formula") + weight.magpie * per_row("magpie") +
                         weight.stoichiometry * per_row("stoichiometry") + weight.kl * per_row("kl_loss") +
                         (count("rows_with_tc") > 0 ? weight.tc * tc_loss + weight.tc_ensemble * ensemble_loss : 0))
        .set("exact_match", per_row("exact"));
  }
  metrics.set("exact_match_forced", per_row("exact_forced"))
      .set("token_accuracy", totals.mean("right_tokens", "tokens"));
  if (evaluation) {
    metrics.set("tc_mae", totals.mean("tc_absolute", "rows_with_tc"))
        .set("tc_rmse", std::sqrt(totals.mean("tc_squares", "rows_with_tc")))
        .set("active_units", count_active_units(totals))
        .set("shuffled_formula_loss", totals.mean("shuffled", "shuffled_rows"));
  } else {
    metrics.set("forcing_ratio", totals.mean("forcing_ratio", "passes"))
        .set("replaced_share", totals.mean("replaced", "eligible"))
        .set("changed_share", totals.mean("changed", "eligible"))
        .set("kl_weight", totals.mean("kl_weight", "passes"));
  }
  if (totals.has("tc_ensemble")) metrics.set("tc_ensemble_loss", ensemble_loss);
  return metrics.set("kl", per_row("kl"))
      .set("formula_loss", per_row("formula"))
      .set("tc_loss", tc_loss)
      .set("magpie_loss", per_row("magpie"))
      .set("stoichiometry_loss", per_row("stoichiometry"))
      .set("kl_loss", per_row("kl_loss"))
      .set("saturated_log_variances", count("saturated"))
      .set("rows", count("rows"))
      .set("rows_with_tc", count("rows_with_tc"))
      .set("tokens", count("tokens"));
}

}  // namespace keel::tasks::vae
