#include "train/checkpointer.hpp"

#include "core/log.hpp"
#include "guards/non_finite.hpp"
#include "nn/pieces.hpp"
#include "train/recovery.hpp"

namespace keel::train {

void Checkpointer::restart(bool is_stored) {
  saved_step_ = is_stored ? s_.progress.step : -1;
  saved_best_step_ = s_.progress.best_step;
}

bool Checkpointer::save() {
  if (s_.run == nullptr) {
    if (s_.step.is_sharded()) take_order();
    return true;
  }
  if (is_saved()) {
    order_nothing(false);
    return true;
  }
  finish();
  s_.watchdog.enter(s_.progress.step, Stage::checkpoint);
  if (const std::string broken = guards::first_non_finite_weight(s_.training.task.parameters()); !broken.empty()) {
    log::warning("no checkpoint of step ", s_.progress.step, " is written, since ", broken);
    order_nothing(false);
    return false;
  }
  saving_ = s_.run->start_saving(state());
  saved_step_ = s_.progress.step;
  saved_best_step_ = s_.progress.best_step;  // Nothing is pruned until that checkpoint is whole.
  finish(/*only_if_ended=*/true);
  return true;
}

run::TrainState Checkpointer::state() {
  run::TrainState own = s_.step.state(s_.progress);
  own.order_other_shards = [&group = s_.group](const fs::path& folder) {
    group.all_gather({{"folder", absolute_folder(folder)}});
    return [&group] {
      std::string sums;
      const std::vector<distributed::Message> results = group.all_gather_of_writers({{"sums", ""}});
      for (int rank = 0; rank < group.world_size(); ++rank) {
        if (results[rank].contains("error"))
          throw WriteError("rank ", rank, ": ", results[rank]["error"].get<std::string>());
        sums += results[rank].at("sums").get<std::string>();
      }
      return sums;
    };
  };
  return own;
}

void Checkpointer::order_nothing(bool is_last) {
  if (s_.step.is_sharded()) s_.group.all_gather({{"is_last", is_last}});
}

bool Checkpointer::take_order() {
  finish();
  const distributed::Message order = s_.group.all_gather({})[0];
  if (!order.contains("folder")) return !order.at("is_last").get<bool>();
  s_.watchdog.enter(s_.progress.step, Stage::checkpoint);
  run::TrainState own = s_.step.state(s_.progress);
  for (nn::LazyTensors* tensors : {&own.model, &own.training})
    std::erase_if(*tensors, [](const auto& entry) { return !nn::is_piece(entry.first); });
  saving_.emplace(own, [&group = s_.group, folder = order["folder"].get<std::string>()](const run::TrainState& copy) {
    distributed::Message result;
    try {
      result["sums"] = run::write_shard(folder, copy);
    } catch (const WriteError& error) {
      result["error"] = error.what();
    }
    group.all_gather_of_writers(result);
  });
  return true;
}

void Checkpointer::end_together() {
  if (s_.run != nullptr) return order_nothing(true);
  while (s_.step.is_sharded() && take_order()) continue;
}

void Checkpointer::save_restore_point() {
  finish();
  const std::vector<int64_t> earlier = s_.progress.restore_points;
  if (s_.training.guards.rolls_back) add_restore_point(s_.progress);
  if (!save()) s_.progress.restore_points = earlier;
}

void Checkpointer::finish(bool only_if_ended) {
  if (!saving_ || (only_if_ended && !saving_->has_ended())) return;
  run::CheckpointWrite write = *std::exchange(saving_, std::nullopt);
  if (!write.has_ended()) s_.watchdog.enter(write.step(), Stage::checkpoint);
  if (s_.run == nullptr) return write.wait();
  const int64_t saved = std::exchange(saved_step_, -1);  // So it stays if the write has failed.
  try {
    write.wait();
  } catch (const WriteError&) {
    if (!s_.run->has_lost_its_place()) throw;
    return;  // The run is about to stop, and saves again if its folder still exists.
  }
  saved_step_ = saved;
  prune(s_.progress.healthy_step);
  s_.reporter.note_checkpoint(write.step(), s_.run->folder().checkpoint_folder(write.step()));
}

void Checkpointer::prune(int64_t healthy_step) {
  if (s_.run == nullptr || s_.training.is_replay || saving_) return;
  std::vector<int64_t> needed = s_.progress.restore_points;
  needed.insert(needed.end(), {s_.progress.best_step, saved_best_step_});
  s_.run->follow();
  const std::vector<int64_t> steps = s_.run->folder().checkpoint_steps();
  // If none is known to be healthy, the oldest is the likeliest.
  if (!steps.empty()) needed.push_back(last_up_to(steps, healthy_step).value_or(steps[0]));
  s_.run->prune(s_.training.train.keep_checkpoints, needed);
}

StartingPoint Checkpointer::go_back(const run::Rollback& rollback) {
  const run::Progress& now = s_.progress;
  s_.run->follow();
  const fs::path folder = s_.run->folder().checkpoint_folder(rollback.to_step);
  const run::TrainState state = run::read_checkpoint(folder, run::CheckpointParts::all);
  s_.step.restore(state, folder.string());
  StartingPoint point{.progress = state.progress, .checkpoint = folder};
  if (point.progress.loss_settings != now.loss_settings) point.progress.change_loss(now.loss_settings);
  point.progress.restore_points = now.restore_points;
  std::erase_if(point.progress.restore_points, [&](int64_t step) { return step > rollback.to_step; });
  point.progress.rollbacks = now.rollbacks;
  point.is_validated = s_.run->start_after(point.progress, s_.training.config_yaml, run::LaterSteps::set_aside);
  point.progress.rollbacks.push_back(rollback);
  s_.reporter.note_checkpoint(rollback.to_step, folder);
  return point;
}

}  // namespace keel::train
