#include "engine/agreement.hpp"

#include <ATen/ATen.h>

namespace keel::engine {
namespace {

using ranks::Message;

/// A verdict, and the ranks that have come to it.
struct Voiced {
  guards::Verdict verdict;
  std::vector<int> ranks;
};

/// Keeps each rank's order, in which the cause comes before its effects.
std::vector<Voiced> merged_verdicts(const std::vector<Message>& messages) {
  std::vector<Voiced> merged;
  for (int rank = 0; rank < std::ssize(messages); ++rank) {
    auto next = merged.begin();
    for (const Message& said : messages[rank].at("verdicts")) {
      guards::Verdict verdict{said.at("guard"), said.at("action"), said.at("message")};
      if (said.contains("row")) verdict.place = guards::Place{said.at("row").get<int64_t>()};
      auto known = std::ranges::find_if(merged, [&](const Voiced& other) {
        return other.verdict.guard == verdict.guard && other.verdict.message == verdict.message;
      });
      if (known == merged.end()) known = merged.insert(next, {verdict, {}});
      known->ranks.push_back(rank);
      next = known + 1;
    }
  }
  return merged;
}

/// These judge sums over the ranks, so all ranks see what one of them has caused.
bool judges_sums(const std::string& guard) {
  return guard == "non_finite_loss" || guard == "non_finite_gradient" || guard == "fp16_overflow" ||
         guard == "loss_scale_floor";
}

}  // namespace

StartingPoint share_start(ranks::Group& group, const nn::Weights& weights, Step& step, const StartingPoint& point) {
  nn::TensorMap state = step.state();
  Message shapes = Message::object();
  for (const auto& [name, tensor] : state) shapes[name] = tensor.sizes().vec();
  const Progress& own = point.progress;
  const Message first = group.exchange(
      group.is_first() ? Message{{"progress", {own.step, own.skipped_steps, own.best_step, own.best_loss}},
                                 {"is_validated", point.is_validated},
                                 {"profile_step", point.profile_step.value_or(0)},
                                 {"shapes", shapes}}
                       : Message())[0];

  // The guards have no state before the first step, unless it came from a checkpoint.
  for (const auto& shape : first.at("shapes").items()) {
    if (!state.contains(shape.key()))
      state[shape.key()] = at::empty(shape.value().get<std::vector<int64_t>>(), weights.device());
  }
  for (const nn::TensorMap& tensors : {weights.by_name(), state}) {
    for (const auto& entry : tensors) group.broadcast(entry.second);
  }
  step.restore(state, "the state of rank 0");

  const Message& progress = first.at("progress");
  const int64_t profile_step = first.at("profile_step");
  return {{progress[0], progress[1], progress[2], progress[3], own.data_fingerprint},
          first.at("is_validated"),
          profile_step > 0 ? std::optional(profile_step) : std::nullopt};
}

std::vector<guards::Verdict> Agreement::settle(StepResult result) {
  std::ranges::move(std::exchange(posted_, {}), std::back_inserter(result.verdicts));
  Message own = {{"verdicts", Message::array()}, {"is_finite", result.own_part_is_finite}};
  for (const guards::Verdict& verdict : result.verdicts) {
    own["verdicts"].push_back({{"guard", verdict.guard}, {"action", verdict.action}, {"message", verdict.message}});
    if (verdict.place) own["verdicts"].back()["row"] = verdict.place->row;
  }
  if (own_request_) own["request"] = {own_request_->cause, own_request_->exit_code};
  const std::vector<Message> all = group_.exchange(own);

  std::vector<int> not_finite;
  for (int rank = 0; rank < group_.size(); ++rank) {
    if (!all[rank].at("is_finite").get<bool>()) not_finite.push_back(rank);
    if (!request_ && all[rank].contains("request")) request_ = {all[rank]["request"][0], all[rank]["request"][1]};
  }
  std::vector<guards::Verdict> verdicts;
  for (auto& [verdict, ranks] : merged_verdicts(all)) {
    const std::vector<int>& suspects = judges_sums(verdict.guard) ? not_finite : ranks;
    if (!suspects.empty() && std::ssize(suspects) < group_.size()) {
      verdict.rank = suspects[0];
      if (suspects.size() > 1) verdict.message += concat(" (and on ", suspects.size() - 1, " more of the ranks)");
    } else if (verdict.place) {
      verdict.rank = group_.owner_of(verdict.place->row, rows_);
    }
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace keel::engine
