#include "train/step.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "core/log.hpp"
#include "core/random.hpp"
#include "guards/amp.hpp"
#include "guards/host_sync.hpp"
#include "guards/non_finite.hpp"
#include "guards/size_probe.hpp"
#include "nn/pieces.hpp"
#include "ops/checks.hpp"
#include "platform/phase.hpp"
#include "precision/fp8_scales.hpp"
#include "train/recovery.hpp"

namespace keel::train {
namespace {

constexpr std::string_view kGuardPrefix = "guards.";
constexpr uint64_t kDropoutStream = 0xd0;
constexpr int64_t kLeastFp8Width = 768;

/// Each name once, since ranks may differ in their number of micro-batches.
Sums added_by_name(const Sums& sums) {
  Sums totals;
  for (const auto& [name, sum] : sums) {
    const auto known = std::ranges::find(totals, name, &Sums::value_type::first);
    if (known == totals.end()) {
      totals.emplace_back(name, sum.to(at::kDouble));
    } else {
      known->second = known->second + sum;
    }
  }
  return totals;
}

void require_fp8_support(const nn::Parameters& parameters, const Runtime& runtime) {
  const bool is_simulated = runtime.backend() == ops::Backend::reference;
  require(is_simulated || gpu::properties(runtime.device()).capability >= 89,
          "train.precision=fp8 needs compute capability 8.9, "
          "and this run has ",
          platform::describe(runtime.device()), "; use bf16");
  const bool is_wide = std::ranges::any_of(parameters.all(), [](const nn::Parameter& weight) {
    return weight.kind == nn::Kind::matrix && std::ranges::min(weight.value.sizes()) >= kLeastFp8Width;
  });
  if (is_simulated) {
    log::warning("the reference backend only simulates fp8, which is slower than bf16");
  } else if (!is_wide) {
    log::warning("below a width of ", kLeastFp8Width, ", fp8 saves little time or none, so bf16 is the better choice");
  }
}

/// Muon gives a gradient's weak directions the weight of its strong ones, and with them its rounding errors.
bool takes_fp8_gradients(const TrainConfig& config) { return config.optimizer.algorithm != optim::Algorithm::muon; }

int64_t bucket_bytes(const TrainConfig& config) { return static_cast<int64_t>(config.bucket_mib * 0x1p20); }

std::unique_ptr<distributed::Shards> shards_of(const Task& task, const Runtime& runtime, const TrainConfig& config,
                                               distributed::ProcessGroup& group) {
  if (!config.shards || group.world_size() == 1) return nullptr;
  // A checked kernel is compared with what the fp32 weights give.
  const bool is_narrow =
      config.shards_masters && runtime.precision() != at::kFloat && runtime.backend() != ops::Backend::checked;
  const distributed::Shards::Rules rules{bucket_bytes(config),
                                         std::bind_front(&optim::OptimizerConfig::takes_muon, config.optimizer),
                                         is_narrow ? std::optional(runtime.precision()) : std::nullopt};
  return std::make_unique<distributed::Shards>(group, task.parameters().trainable(), rules);
}

}  // namespace

/// What a step has computed on the device, over all its micro-batches.
struct Step::Output {
  ops::Tensors gradients;  // Of what the optimizer has, times `scale`.
  ops::Tensors for_norms;
  at::Tensor scale;
  at::Tensor loss;
  Sums sums;
  nn::NamedTensors monitored;
  std::vector<nn::LogitReading> logits;
  std::function<guards::Sizes(const guards::Record&, guards::Record::Values)> read_sizes;
  double forward_flops = 0;
  std::unique_ptr<precision::Fp8Scales> fp8;

  // With several ranks.
  at::Tensor own_part_is_finite;
  at::Tensor control_flag;
};

Step::Step(Task& task, const Runtime& runtime, const TrainConfig& config, const guards::GuardConfig& guards,
           distributed::ProcessGroup& group)
    : micro_batch_rows(config.batch_size),
      task_(task),
      runtime_(runtime),
      config_(config),
      group_(group),
      weights_(nn::weights_of(task.parameters().trainable())),
      shards_(shards_of(task, runtime, config, group)),
      beside_(runtime.device()),
      optimizer_(shards_ ? shards_->own() : task.parameters().trainable(), config.optimizer, runtime.device(),
                 runtime.backend()),
      loss_scale_(runtime.precision() == at::kHalf ? std::optional(config.loss_scale) : std::nullopt),
      guards_(task.parameters().trainable(), guards, task.monitors(), precision::overflow_check(loss_scale_)),
      gradients_(
          group, task.parameters().trainable(),
          shards_ ? shards_->buckets() : distributed::Buckets(task.parameters().trainable(), bucket_bytes(config)),
          runtime.backend() == ops::Backend::cuda && !runtime.options().detect_anomaly) {
  if (shards_) std::ranges::copy(nn::weights_of(shards_->own()), std::back_inserter(weights_));
  config_.fp8 &= !runtime.options().no_amp;
  if (!config_.fp8) return;
  require_fp8_support(task.parameters(), runtime);
  if (!takes_fp8_gradients(config) || runtime.backend() == ops::Backend::reference) return;
  for (nn::Weight* weight : weights_) {
    if (weight->allows_fp8 && !weight->is_copy_only()) weight->copy_in_fp8(optimizer_.count());
  }
}

nn::Batch Step::host_batch(int64_t step, const run::Rollbacks& rollbacks) const {
  const int64_t rows = config_.rows_per_step();
  nn::Batch batch = task_.train_batch(config_.seed, step, (batch_number(rollbacks, step) - 1) * rows, rows);
  batch["lr"] = at::scalar_tensor(learning_rate(config_.schedule, rollbacks, step));
  if (group_.is_launched()) batch[kControlFlag] = at::scalar_tensor(false, at::kBool);
  return batch;
}

void Step::seed(int64_t step) const {
  const uint64_t stream = kDropoutStream + (static_cast<uint64_t>(group_.rank()) << 32);
  platform::seed(runtime_.device(), Random({config_.seed, stream, static_cast<uint64_t>(step)}).next());
}

int64_t Step::counted_rows(const nn::Batch& host_batch) const {
  if (runtime_.backend() == ops::Backend::reference) return INT64_MAX;
  const distributed::Shard shard = group_.shard(host_batch.rows);
  const nn::Batch own = host_batch.slice(shard.first, shard.count);
  int64_t most = 0;
  for (int64_t row = 0; row < own.rows; row += micro_batch_rows)
    most = std::max(most, task_.counted_rows(own.slice(row, micro_batch_rows)));
  return most;
}

IssuedStep Step::issue(const nn::Batch& batch, int64_t counted_rows, bool first_of_its_kind) {
  const bool watch_waits =
      !runtime_.synchronises() &&
      (runtime_.options().sync_debug || (first_of_its_kind && guards_.config().host_sync != guards::Action::off));
  std::optional<guards::HostSyncWatch> watch;
  if (watch_waits && runtime_.device().is_cuda()) watch.emplace(runtime_.device());

  // Some writes raise no version, such as the broadcast of the first weights. Those come before a step of a new kind.
  if (first_of_its_kind || !runtime_.autocast().cache) {
    for (nn::Weight* weight : weights_) weight->invalidate_copy();
  }
  const auto checks = std::make_shared<guards::Checks>(guards_.begin_step(runtime_.backend()));
  Output output = forward_and_backward(batch, *checks, watch_waits, counted_rows);
  if (group_.is_launched()) all_reduce(output, batch.rows);
  const guards::Decision decision = platform::in_phase("guards", [&] {
    if (output.fp8)
      output.fp8->check(*checks, guards_.config(), [&](const at::Tensor& x) {
        if (group_.is_launched()) group_.all_reduce(x);
      });
    const at::Tensor norms =
        shards_ ? shards_->norms(output.gradients) : ops::norms(output.for_norms, runtime_.backend());
    return guards_.end_step(*checks, output.loss, norms, output.scale, [&] {
      if (group_.is_launched()) output.control_flag = all_reduce_flags(*checks, batch);
    });
  });
  if (guards_.config().divergence != guards::Action::off)
    output.read_sizes =
        guards::probe_sizes(checks->record(), guards_.parameters(), decision.gradient_norms, output.logits);
  platform::in_phase("optimizer", [&] {
    optimizer_.step(output.gradients, output.scale, decision.gradient_norm, batch.at("lr"), decision.rejected);
    if (shards_) shards_->gather();
  });
  return record(checks, batch, output, decision);
}

nn::Batch Step::own_shard(nn::Batch batch, guards::Checks& checks) const {
  platform::in_phase("batch guards", [&] { task_.prepare(batch, checks, guards_.config()); });
  const distributed::Shard shard = group_.shard(batch.rows);
  return batch.slice(shard.first, shard.count);
}

// The guards on autocast and the monitors look at the first micro-batch only.
Step::Output Step::forward_and_backward(const nn::Batch& batch, guards::Checks& checks, bool watch_waits,
                                        int64_t counted_rows) {
  const guards::GuardConfig& policies = guards_.config();
  const c10::Device device = runtime_.device();
  guards::check_master_weights(policies, guards_.parameters());
  guards::check_autocast(checks, policies, {device.type(), at::kFloat, true}, "at the start of the step");
  const nn::Batch shard = own_shard(batch, checks);

  Output total{.scale = precision::loss_scale(checks, loss_scale_, device)};
  quantize_base();
  const bool forward_only = !takes_fp8_gradients(config_);
  if (config_.fp8)
    total.fp8 =
        std::make_unique<precision::Fp8Scales>(checks, task_.parameters().all(), optimizer_.count(), forward_only);
  const auto release = c10::make_scope_exit([&] {
    try {
      beside_.join();              // A capture that has failed could not be ended otherwise.
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the error that led here says more.
    }
    gradients_.clear();
  });
  for (int64_t row = 0; row < shard.rows; row += micro_batch_rows) {
    const bool is_first = row == 0;
    const nn::Batch micro_batch = shard.slice(row, micro_batch_rows);
    nn::Pass pass = runtime_.pass(true);
    pass.flops = &total.forward_flops;
    pass.activations = activations;
    pass.beside = &beside_;
    pass.counted_rows = counted_rows;
    if (config_.fp8 && !forward_only) pass.fp8_head_step = optimizer_.count();
    if (is_first) guards_.attach_monitors(pass);
    if (is_first && policies.divergence != guards::Action::off) pass.logits = &total.logits;

    std::optional<guards::CastProbe> cast_probe;
    LossOutput forward;
    {
      const platform::Phase phase("forward");
      const ops::Autocast autocast(runtime_.autocast());
      if (is_first) cast_probe.emplace(checks, policies, guards_.parameters(), runtime_.autocast());
      std::optional<guards::HostSyncWatch> watch;
      if (watch_waits && device.is_cpu()) watch.emplace(device);
      forward = task_.forward(micro_batch, pass);
      if (loss_hook) forward.loss = loss_hook(forward.loss, micro_batch);
      if (watch) watch->check();
      if (is_first) guards::check_autocast(checks, policies, runtime_.autocast(), "at the end of the forward pass");
    }
    if (is_first) {
      guards::check_copies(checks, policies, guards_.parameters());
      if (shards_) guards::check_copies(checks, policies, shards_->own());
      total.monitored = guards_.check_monitors(checks);
      guards::measure_logits(total.logits);
    }

    ops::Tensors gradients = platform::in_phase("backward", [&] {
      return gradients_.backward(forward.loss, total.scale, is_first, row + micro_batch_rows >= shard.rows);
    });
    guards::check_gradients_exist(checks, is_first ? policies : guards::GuardConfig::none(), guards_.parameters(),
                                  gradients);

    total.loss = is_first ? forward.loss.detach() : total.loss + forward.loss.detach();
    for (const auto& [name, sum] : forward.sums) total.sums.emplace_back(name, sum.detach());
    forward = {};  // With it go the last references to this pass's casts, other than the cache's.
    if (is_first) cast_probe->check_cleared(checks);
  }
  const auto passes = [&](int64_t rows) { return (rows - 1) / micro_batch_rows + 1; };
  if (shards_ && passes(shard.rows) < passes((batch.rows - 1) / group_.world_size() + 1)) gradients_.send_zeros();
  auto [gradients, own_are_finite, for_norms] =
      platform::in_phase("summing over ranks", [&] { return gradients_.finish(); });
  total.gradients = shards_ ? shards_->own_gradients(gradients) : gradients;
  total.for_norms = std::move(for_norms);
  if (group_.is_launched()) total.own_part_is_finite = own_are_finite & total.loss.isfinite();
  return total;
}

void Step::all_reduce(Output& output, int64_t rows) {
  const platform::Phase phase("summing over ranks");
  output.sums = added_by_name(output.sums);
  std::vector figures{&output.loss};
  for (auto& [name, sum] : output.sums) figures.push_back(&sum);
  for (auto& [name, mean] : output.monitored) {
    mean = mean * (static_cast<double>(group_.shard(rows).count) / static_cast<double>(rows));
    figures.push_back(&mean);
  }
  ops::Tensors flat;
  for (const at::Tensor* figure : figures) flat.push_back(figure->flatten().to(at::kDouble));
  const at::Tensor all = at::cat(flat);
  group_.all_reduce(all);
  int64_t offset = 0;
  for (at::Tensor* figure : figures) {
    const int64_t size = figure->numel();
    *figure = all.narrow(0, std::exchange(offset, offset + size), size).view(figure->sizes()).to(figure->dtype());
  }
}

at::Tensor Step::all_reduce_flags(guards::Checks& checks, const nn::Batch& batch) {
  using enum guards::Action;
  const at::Tensor counts =
      at::stack({checks.any(warn) | batch.at(kControlFlag), checks.any(skip), checks.any(stop)}).to(at::kFloat);
  group_.all_reduce(counts);
  const at::Tensor anywhere = counts > 0;
  checks.adopt(skip, anywhere[1]);
  checks.adopt(stop, anywhere[2]);
  return anywhere[0];
}

IssuedStep Step::record(const std::shared_ptr<guards::Checks>& checks, const nn::Batch& batch, const Output& output,
                        const guards::Decision& decision) const {
  const platform::Phase phase("record");
  nn::NamedTensors scalars{{"loss", output.loss}, {"lr", batch.at("lr")}, {"gradient_norm", decision.gradient_norm}};
  if (runtime_.precision() == at::kHalf) scalars.emplace_back("loss_scale", output.scale);
  nn::NamedTensors flags{{"rejected", decision.rejected}};
  if (group_.is_launched())
    flags.insert(flags.end(), {{"control", output.control_flag}, {"finite", output.own_part_is_finite}});

  guards::Record& record = checks->record();
  auto read = [&task = task_, checks, flags = record.add(flags), scalars = record.add(scalars),
               sums = record.add(output.sums), lists = record.add(output.monitored), read_sizes = output.read_sizes,
               flops = output.forward_flops](guards::Record::Values packed) {
    const auto values = [&](const guards::Record::Slots& slots) { return checks->record().read(slots, packed); };
    const auto flag = [set = values(flags)](size_t i, bool alone) {
      return i < set.size() ? set[i].second[0] != 0 : alone;
    };
    StepResult result{.applied = !flag(0, false),
                      .events = checks->events(packed),
                      .flops = 3 * flops,  // The backward pass has two products for each.
                      .control_flag = flag(1, false),
                      .own_part_is_finite = flag(2, true)};
    for (const auto& [name, value] : values(scalars)) result.metrics.set(name, value[0]);
    if (read_sizes) result.sizes = read_sizes(checks->record(), packed);
    run::Totals totals;
    for (const auto& [name, sum] : values(sums)) totals.add(name, sum);
    result.metrics.merge(task.summarize(totals, false));
    for (const auto& [name, list] : values(lists)) result.metrics.set(name, list);
    return result;
  };
  return {record.pack(), std::move(read)};
}

void Step::dry_run(const nn::Batch& batch) {
  nn::TensorMap scratch_state;
  guards::Checks checks(runtime_.device(), scratch_state);
  forward_and_backward(batch, checks, false);
}

std::string Step::trace_non_finite(int64_t step, const nn::Batch& host_batch) {
  nn::TensorMap scratch_state;
  guards::Checks checks(runtime_.device(), scratch_state);
  const nn::Batch shard = own_shard(host_batch.to(runtime_.device()), checks);
  seed(step);
  return guards::trace_non_finite(task_.parameters(), runtime_.pass(true), [&](const nn::Pass& pass) {
    const at::NoGradGuard no_gradients;
    const ops::Autocast autocast(runtime_.autocast());
    for (int64_t row = 0; row < shard.rows; row += micro_batch_rows)
      std::ignore = task_.forward(shard.slice(row, micro_batch_rows), pass);
  });
}

run::TrainState Step::state(const run::Progress& progress) const {
  run::TrainState state{progress, task_.parameters().state_dict(), optimizer_.state_dict()};
  for (const auto& [name, tensor] : guards_.state_dict())
    state.training[concat(kGuardPrefix, name)] = nn::LazyTensor::of(tensor);
  if (!shards_) return state;
  for (const nn::Parameter& whole : guards_.parameters()) state.model.erase(whole.name);
  for (const nn::Parameter& piece : shards_->own()) state.model[piece.name] = nn::LazyTensor::of(piece.value);
  state.shard = group_.rank();
  state.shards = group_.world_size();
  return state;
}

nn::TensorMap Step::base() const {
  nn::TensorMap base = task_.parameters().base();
  for (const nn::Parameter& parameter : task_.parameters().all()) {
    if (parameter.weight && parameter.weight->is_stored_in_fp8()) base.erase(parameter.name);
  }
  return base;
}

void Step::quantize_base() {
  if (!config_.fp8) return;
  require(!task_.parameters().lora().base_in_nf4,
          "a base in NF4 multiplies in 16 bits, so it takes no train.precision: fp8");
  for (const nn::Parameter& parameter : task_.parameters().all()) {
    if (parameter.in_base && parameter.weight && parameter.weight->allows_fp8)
      parameter.weight->store_in_fp8(runtime_.backend());
  }
}

void Step::restore(const run::TrainState& state, const std::string& source) {
  nn::load_state_dict(task_.parameters().state_dict(), state.model, source);
  restore_guards(state.training);
  nn::LazyTensors of_optimizer = state.training;
  std::erase_if(of_optimizer, [](const auto& entry) { return entry.first.starts_with(kGuardPrefix); });
  if (!shards_) return nn::load_state_dict(optimizer_.state_dict(), of_optimizer, source);
  nn::load_pieces(optimizer_.state_dict(), of_optimizer, source);
  for (const nn::Parameter& piece : shards_->own()) nn::load_pieces({{piece.name, piece.value}}, state.model, source);
}

void Step::restore_guards(const nn::LazyTensors& training) {
  for (const auto& [name, tensor] : training) {
    if (name.starts_with(kGuardPrefix)) guards_.load_state(name.substr(kGuardPrefix.size()), tensor.read());
  }
}

}  // namespace keel::train
