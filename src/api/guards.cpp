#include "keel/api/guards.hpp"

#include "api/loop_guards.hpp"

namespace keel::api {

struct Guards::State : operators::LoopGuards {
  using LoopGuards::LoopGuards;
};

Guards::Guards(const std::vector<std::pair<std::string, at::Tensor>>& parameters,
               const std::vector<std::string>& settings)
    : state_(std::make_unique<State>(parameters, operators::LoopGuards::read(settings), false)) {}

Guards::Guards(Guards&&) noexcept = default;
Guards& Guards::operator=(Guards&&) noexcept = default;
Guards::~Guards() = default;

at::Tensor Guards::tokens(const at::Tensor& ids, int64_t vocabulary) { return state_->tokens(ids, vocabulary); }

void Guards::gates(const std::string& layer, const at::Tensor& gates, const at::Tensor& input) {
  state_->gates(layer, gates, input);
}

Judgement Guards::judge(const at::Tensor& loss) {
  Judgement judgement;
  for (const guards::Event& event : state_->judge(loss)) {
    judgement.apply = judgement.apply && event.action < guards::Action::skip;
    judgement.stop = judgement.stop || event.action == guards::Action::stop;
    judgement.objections.push_back({event.guard, guards::action_name(event.action), event.message});
  }
  return judgement;
}

}  // namespace keel::api
