#include "tasks/language_model/preferences.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/sha256.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

constexpr Format kReferenceFormat{"keel-reference", 1};
constexpr int64_t kMeasuredTokens = 4096;  // At once. It depends on nothing else, so neither does the rounding.

/// This rank's share of the margins, with zeros for the others'.
at::Tensor measured_margins(const LmTask& task, const PackedConversations& pairs, const train::Start& start) {
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(start.runtime.autocast());
  const c10::Device device = start.runtime.device();
  const at::Tensor margins = at::zeros_like(pairs.reference);
  const int64_t at_once = std::max<int64_t>(kMeasuredTokens / task.config().data.sequence_length, 1);
  for (int64_t first = start.group->rank() * at_once; first < pairs.rows();
       first += start.group->world_size() * at_once) {
    start.on_batch();
    std::vector<int64_t> rows(std::min(at_once, pairs.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    nn::Batch batch = pairs.batch(rows, task.config().data, task.tokenizer());
    nn::Pass pass = start.runtime.pass(false);
    pass.counted_rows = task.counted_rows(batch);
    batch = batch.to(device);
    nn::TensorMap no_state;
    guards::Checks checks(device, no_state);
    task.prepare(batch, checks, {});
    margins.narrow(0, first, batch.rows).copy_(Preferences(task.model(), batch, 1, pass).margins);
  }
  return margins;
}

/// A list for each row, without its empty places.
Json listed_margins(const at::Tensor& margins) {
  Json rows = Json::array();
  for (const at::Tensor& row : margins.unbind()) {
    std::vector<float> values(row.const_data_ptr<float>(), row.const_data_ptr<float>() + row.numel());
    while (!values.empty() && values.back() == 0) values.pop_back();
    rows.push_back(values);
  }
  return rows;
}

void read_margins(const Json& listed, const at::Tensor& margins, const fs::path& file) {
  const auto rows = reading_fields(file, [&] { return listed.get<std::vector<std::vector<float>>>(); });
  const auto fits = [&](const std::vector<float>& row) { return std::ssize(row) <= margins.size(1); };
  require(std::ssize(rows) == margins.size(0) && std::ranges::all_of(rows, fits), file.string(),
          " is damaged: its margins are not those of the data's rows");
  for (int64_t i = 0; i < margins.size(0); ++i) std::ranges::copy(rows[i], margins[i].data_ptr<float>());
}

}  // namespace

at::Tensor places_of_pairs(const nn::Batch& batch) { return batch.at("chosen_ends") < batch.at("document_ends"); }

Preferences::Preferences(const models::CausalLm& model, const nn::Batch& batch, double beta, const nn::Pass& pass) {
  const at::Tensor& inputs = batch.at("inputs");
  const auto& [stem_ends, chosen_ends, ends] =
      std::tie(batch.at("stem_ends"), batch.at("chosen_ends"), batch.at("document_ends"));
  const ops::Forks forks(stem_ends, chosen_ends, ends, inputs.size(1));
  token_losses = model.counted_losses(model.states(inputs, forks, pass), batch.at("labels"), batch.at("counted"), pass);

  const at::Tensor column = at::arange(inputs.size(1), inputs.options());
  const auto summed = [&](const at::Tensor& from, const at::Tensor& to) {
    const at::Tensor is_within = (column >= from.unsqueeze(2)) & (column < to.unsqueeze(2));
    return at::where(is_within, token_losses.unsqueeze(1), 0).sum(2, false, at::kDouble);
  };
  const at::Tensor chosen_nats = summed(stem_ends, chosen_ends);
  const at::Tensor rejected_nats = summed(chosen_ends, ends);
  margins = (rejected_nats - chosen_nats).to(at::kFloat);
  const at::Tensor is_pair = places_of_pairs(batch);
  const at::Tensor rewards = at::where(is_pair, beta * (margins - batch.at("reference")), 0);
  losses = at::where(is_pair, at::softplus(-rewards), 0);
  sums = {{"pairs", is_pair.sum()},           {"pair_losses", losses.sum()},
          {"preferred", (rewards > 0).sum()}, {"reward_margins", rewards.sum()},
          {"chosen_nats", chosen_nats.sum()}, {"rejected_nats", rejected_nats.sum()}};
}

run::Metrics preference_metrics(const run::Totals& totals) {
  return run::Metrics()
      .set("preference_accuracy", totals.mean("preferred", "pairs"))
      .set("reward_margin", totals.mean("reward_margins", "pairs"))
      .set("chosen_logprob", -totals.mean("chosen_nats", "pairs"))
      .set("rejected_logprob", -totals.mean("rejected_nats", "pairs"))
      .set("pairs", static_cast<int64_t>(totals["pairs"]));
}

void set_reference(const LmTask& task, Mixture& train, Mixture& held_out, const train::Start& start) {
  distributed::ProcessGroup& group = *start.group;
  const fs::path file = start.folder / kReferenceFile;
  const bool reads = group.is_first() && !start.is_now && fs::exists(file);
  Json stored = reads ? kReferenceFormat.parse(read_file(file), file) : kReferenceFormat.header();
  std::map<std::string, PackedConversations*> all;
  for (Mixture* data : {&train, &held_out}) {
    if (data == &train && !start.trains) continue;
    for (Mixture::Part& part : data->parts) {
      auto& pairs = std::get<PackedConversations>(part.rows);
      all[sha256_hex(join({data == &train ? "train" : "val", part.name, pairs.fingerprint(), concat(pairs.size()),
                           concat(pairs.reference.sizes()), concat(task.config().data.sequence_length)},
                          " "))] = &pairs;
    }
  }

  const bool is_stored = std::ranges::all_of(all, [&](const auto& named) { return stored.contains(named.first); });
  if (!group.all_gather(is_stored)[0].get<bool>()) {
    start.with_its_weights([&] {
      log::info("scoring the preference pairs with the starting weights");
      for (const auto& [key, pairs] : all) pairs->reference = measured_margins(task, *pairs, start);
    });
  }
  for (const auto& [key, pairs] : all) {
    if (is_stored) read_margins(stored[key], pairs->reference, file);
    if (group.is_launched()) {
      const at::Tensor sum = pairs->reference.to(start.runtime.device());
      group.all_reduce(sum);
      pairs->reference = sum.cpu();
    }
    if (!pairs->reference.isfinite().all().item<bool>())
      throw GuardError("the starting weights give a preference pair no finite log-probability; --no-amp may show why");
    if (start.is_now) stored[key] = listed_margins(pairs->reference);
  }
  if (start.is_now && group.is_first()) write_file(file, json_text(stored, -1));
}

}  // namespace keel::tasks::lm
