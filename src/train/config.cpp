#include "train/config.hpp"

namespace keel::train {

TrainConfig TrainConfig::read(Config& config) {
  TrainConfig c;
  c.steps = config.integer("train.steps", c.steps, 1);
  c.epochs = config.number("train.epochs", c.epochs, {.low = 0, .high = 1e6});
  if (config.is_overridden("train.steps") && c.epochs > 0) {
    config.check(!config.is_overridden("train.epochs"), "train.epochs", "give this or train.steps, not both");
    c.epochs = 0;
    config.resolve_as("train.epochs", {"0"});
  }
  c.max_epochs = config.integer("train.max_epochs", 0, 0, 1'000'000);
  if (config.is_overridden("train.steps") && !config.is_overridden("train.max_epochs")) {
    c.max_epochs = 0;
    config.resolve_as("train.max_epochs", {"0"});
  }
  c.batch_size = config.integer("train.batch_size", c.batch_size, 1, 1 << 20);
  c.accumulation = config.integer("train.accumulation", c.accumulation, 1, 1 << 10);
  c.seed = config.integer("train.seed", 1, 0, std::numeric_limits<int64_t>::max());
  c.precision = config.choice("train.precision", c.precision,
                              {{"auto", std::nullopt},
                               {"fp32", c10::kFloat},
                               {"bf16", c10::kBFloat16},
                               {"fp16", c10::kHalf},
                               {"fp8", c10::kFloat8_e4m3fn}});
  c.fp8 = c.precision == c10::kFloat8_e4m3fn;
  if (c.fp8) c.precision = c10::kBFloat16;

  optim::Schedule& schedule = c.schedule;
  using Shape = optim::Schedule::Shape;
  schedule.shape = config.choice("train.schedule", schedule.shape, {{"cosine", Shape::cosine}, {"wsd", Shape::wsd}});
  schedule.peak = config.number("train.lr", schedule.peak, kPositive);
  schedule.warmup_steps = config.integer("train.warmup_steps", schedule.warmup_steps, 0);
  schedule.decay_steps = config.integer("train.decay_steps", 0, 0);
  if (schedule.decay_steps == 0) schedule.decay_steps = c.steps;
  schedule.final_share = config.number("train.final_lr_share", schedule.final_share, kUnitInterval);
  schedule.cooldown_share = config.number("train.cooldown_share", schedule.cooldown_share, {0, 1, true});
  optim::OptimizerConfig& optimizer = c.optimizer;
  optimizer.algorithm = config.choice("train.optimizer", optimizer.algorithm,
                                      {{"adamw", optim::Algorithm::adamw}, {"muon", optim::Algorithm::muon}});
  optimizer.beta1 = config.number("train.beta1", optimizer.beta1, kBelowOne);
  optimizer.beta2 = config.number("train.beta2", optimizer.beta2, kBelowOne);
  optimizer.epsilon = config.number("train.epsilon", optimizer.epsilon, kPositive);
  optimizer.weight_decay = config.number("train.weight_decay", optimizer.weight_decay, kNonNegative);
  optimizer.clip = config.number("train.clip", optimizer.clip, kNonNegative);
  optimizer.momentum = config.number("train.muon.momentum", optimizer.momentum, kBelowOne);
  optimizer.adamw_lr_factor = config.number("train.muon.adamw_lr_factor", optimizer.adamw_lr_factor, kPositive);
  c.loss_scale = precision::LossScaleConfig::read(config);

  c.log_every = config.integer("train.log_every", c.log_every, 1);
  c.eval_every = config.integer("train.eval_every", c.eval_every, 0);
  c.patience = config.integer("train.patience", c.patience, 0);
  c.eval_batch_size = config.integer("train.eval_batch_size", c.batch_size, 1, 1 << 20);
  c.checkpoint_every = config.integer("train.checkpoint_every", c.checkpoint_every, 0);
  c.keep_checkpoints = config.integer("train.keep_checkpoints", c.keep_checkpoints, 1);
  c.init_from = config.text("train.init_from", "");
  if (!c.init_from.empty()) {
    c.init_from = std::filesystem::absolute(c.init_from).lexically_normal();
    config.resolve_as("train.init_from", {c.init_from});
  }
  c.rank_timeout_seconds = config.number("ranks.timeout_seconds", c.rank_timeout_seconds, {.low = 1, .high = 86'400});
  c.bucket_mib = config.number("ranks.bucket_mib", c.bucket_mib, {.low = 0, .high = 1 << 20});
  c.shards = config.word("ranks.shard", "auto", {"auto", "off"}) == "auto";
  return c;
}

}  // namespace keel::train
