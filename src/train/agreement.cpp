#include "train/agreement.hpp"

#include <ATen/ATen.h>
#include <unistd.h>

#include "nn/pieces.hpp"

namespace keel::train {
namespace {

using distributed::Message;

/// An event, and the ranks that have come to it.
struct SharedEvent {
  guards::Event event;
  std::vector<int> ranks;
};

/// Keeps each rank's order, in which the cause comes before its effects.
std::vector<SharedEvent> merged_events(const std::vector<Message>& messages) {
  std::vector<SharedEvent> merged;
  for (int rank = 0; rank < std::ssize(messages); ++rank) {
    auto next = merged.begin();
    for (const Message& said : messages[rank].at("events")) {
      guards::Event event{said.at("guard"), said.at("action"), said.at("message")};
      if (said.contains("row")) event.location = guards::Location{said.at("row").get<int64_t>()};
      auto known = std::ranges::find_if(merged, [&](const SharedEvent& other) {
        return other.event.guard == event.guard && other.event.message == event.message;
      });
      if (known == merged.end()) known = merged.insert(next, {event, {}});
      known->ranks.push_back(rank);
      next = known + 1;
    }
  }
  return merged;
}

}  // namespace

bool all_can_write(distributed::ProcessGroup& group, const run::RunWriter* run) {
  std::optional<StagedPath> probe;  // Its name is this machine's and this process's alone.
  if (run != nullptr) make_folders(probe.emplace(absolute_folder(run->folder().path()) / "probe").path());
  const std::string folder = group.all_gather(probe ? probe->path().string() : "")[0];
  return std::ranges::count(group.all_gather(::access(folder.c_str(), W_OK) == 0), Message(false)) == 0;
}

StartingPoint broadcast_start(distributed::ProcessGroup& group, Step& step, const StartingPoint& point) {
  if (step.is_sharded()) {  // Each rank reads its own pieces.
    const std::string folder =
        group.all_gather(point.checkpoint.empty() ? "" : absolute_folder(point.checkpoint).string())[0];
    if (!group.is_first() && !folder.empty())
      step.restore(run::unchecked_checkpoint(folder, run::CheckpointParts::all), folder);
  }
  run::TrainState state = step.state();
  for (nn::LazyTensors* tensors : {&state.model, &state.training})
    std::erase_if(*tensors, [](const auto& entry) { return nn::is_piece(entry.first); });
  Message shapes = Message::object();
  for (const auto& [name, tensor] : state.training) shapes[name] = tensor.shape;
  Message model_shapes = Message::object();
  for (const auto& [name, tensor] : state.model) model_shapes[name] = tensor.shape;
  const Message first =
      group.all_gather(group.is_first() ? Message{{"progress", json_text(run::to_json(point.progress))},
                                                  {"is_validated", point.is_validated},
                                                  {"profile_step", point.profile_step.value_or(0)},
                                                  {"shapes", shapes},
                                                  {"model_shapes", model_shapes}}
                                        : Message())[0];

  // The guards have no state before the first step, unless it came from a checkpoint.
  for (const auto& shape : first.at("shapes").items()) {
    if (!state.training.contains(shape.key()))
      state.training[shape.key()] =
          nn::LazyTensor::of(at::empty(shape.value().get<std::vector<int64_t>>(), step.runtime().device()));
  }
  for (auto& [name, tensor] : state.model) {  // Buffers whose size follows from the data.
    const std::vector<int64_t> shape = first.at("model_shapes").at(name);
    if (shape != tensor.shape) tensor = nn::LazyTensor::of(tensor.read().resize_(shape));
  }
  for (const nn::TensorMap& tensors : {state.model.read_all(), state.training.read_all(), step.base()}) {
    for (const auto& entry : tensors) group.broadcast(entry.second);
  }
  constexpr const char* kSource = "the state of rank 0";
  step.restore_guards(state.training);

  const int64_t profile_step = first.at("profile_step");
  return {run::progress_from_json(parse_json(first.at("progress").get<std::string>(), kSource), kSource),
          first.at("is_validated"), profile_step > 0 ? std::optional(profile_step) : std::nullopt};
}

std::vector<guards::Event> Agreement::gather_events(StepResult result) {
  std::ranges::move(std::exchange(posted_, {}), std::back_inserter(result.events));
  Message own = {{"events", Message::array()}, {"is_finite", result.own_part_is_finite}};
  for (const guards::Event& event : result.events) {
    own["events"].push_back({{"guard", event.guard}, {"action", event.action}, {"message", event.message}});
    if (event.location) own["events"].back()["row"] = event.location->row;
  }
  if (own_request_) own["request"] = {own_request_->cause, own_request_->exit_code};
  const std::vector<Message> all = group_.all_gather(own);

  std::vector<int> not_finite;
  for (int rank = 0; rank < group_.world_size(); ++rank) {
    if (!all[rank].at("is_finite").get<bool>()) not_finite.push_back(rank);
    if (!request_ && all[rank].contains("request")) request_ = {all[rank]["request"][0], all[rank]["request"][1]};
  }
  std::vector<guards::Event> events;
  for (auto& [event, ranks] : merged_events(all)) {
    const Cause cause = cause_of(event.guard);  // These two check sums, so all ranks see what one of them has caused.
    const std::vector<int>& suspects =
        cause == Cause::non_finite_loss || cause == Cause::non_finite_gradient ? not_finite : ranks;
    if (!suspects.empty() && std::ssize(suspects) < group_.world_size()) {
      event.rank = suspects[0];
      if (suspects.size() > 1) event.message += concat(" (and on ", suspects.size() - 1, " more of the ranks)");
    } else if (event.location) {
      event.rank = group_.owner_of(event.location->row, rows_);
    }
    events.push_back(std::move(event));
  }
  return events;
}

}  // namespace keel::train
