#include "tasks/forecaster/sampler.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/random.hpp"
#include "errors/diagnose.hpp"
#include "models/forecasting/quantiles.hpp"

namespace keel::tasks::forecast {
namespace {

// Enough to fill the device: the paths of a batch, or the rows that a model of quantiles reads and predicts in one.
constexpr int64_t kSequencesOnCpu = 1 << 10;
constexpr int64_t kSequencesOnGpu = 1 << 14;
constexpr int64_t kRowsOnCpu = 1 << 14;
constexpr int64_t kRowsOnGpu = 1 << 19;
constexpr int64_t kMostOrigins = 256;
constexpr int64_t kMostSampledValues = int64_t{1} << 28;  // At one origin, for the quantiles.

}  // namespace

Sampler::Sampler(const forecasting::Model& model, const Runtime& runtime, const SampleOptions& options)
    : model_(model),
      runtime_(runtime),
      options_(options),
      own_levels_(model.levels()),
      origins_at_once_(kMostOrigins),
      autocast_(runtime.autocast()) {
  if (options.deterministic_path || !own_levels_.empty()) options_.paths = 1;
  paths_at_once_ = std::min(options_.paths, kSequencesOnGpu);
  options_.levels = forecasting::decile_levels();
  options_.levels.insert(options_.levels.end(), options.levels.begin(), options.levels.end());
}

at::Tensor Sampler::uniform(const Dataset& data, std::span<const Origin> origins, int64_t first_path,
                            int64_t paths) const {
  const int64_t draws = model_.draws(std::ssize(data.groups[origins[0].group].series), options_.horizon);
  at::Tensor numbers = at::empty({std::ssize(origins), paths, draws});
  float* next = numbers.data_ptr<float>();
  for (const auto [group, row] : origins) {
    for (int64_t path = first_path; path < first_path + paths; ++path) {
      Random random{options_.seed, static_cast<uint64_t>(row - data.groups[group].first), static_cast<uint64_t>(path)};
      next = std::generate_n(next, draws, [&] { return random.uniform(); });
    }
  }
  return numbers;
}

at::Tensor Sampler::roll_out(const Dataset& data, const forecasting::History& history,
                             std::span<const Origin> origins) {
  const c10::Device device = runtime_.device();
  forecasting::History on_device = history;
  for (at::Tensor* field : {&on_device.values, &on_device.observed, &on_device.stamps, &on_device.future}) {
    if (field->defined()) *field = field->to(device);
  }
  ops::Tensors parts;
  for (int64_t first = 0; first < options_.paths; first += paths_at_once_) {
    const forecasting::RolloutPlan plan{history.values.size(0),
                                        history.values.size(1),
                                        history.values.size(2),
                                        options_.horizon,
                                        std::min(paths_at_once_, options_.paths - first),
                                        options_.deterministic_path,
                                        !options_.no_cache};
    if (!rollout_ || plan != plan_) {
      rollout_.reset();
      rollout_ = model_.rollout(plan_ = plan, runtime_);
    }
    parts.push_back((*rollout_)(on_device, uniform(data, origins, first, plan.paths).to(device)).transpose(2, 3));
  }
  return at::cat(parts, 3);
}

at::Tensor Sampler::forecast_together(const Dataset& data, const Effects& effects, std::span<const Origin> origins,
                                      int64_t rows) {
  const c10::Device device = runtime_.device();
  const int64_t horizon = options_.horizon;
  forecasting::History history = data.history(origins, rows, horizon);
  const auto [starts, series] = data.places_of(origins);
  at::Tensor found;
  if (own_levels_.empty()) {
    history.values -= effects.of(starts, series, rows);
    const at::Tensor paths = roll_out(data, history, origins);
    found = at::cat({paths.mean(3).unsqueeze(0), paths.quantile(at::tensor(options_.levels).to(device), 3)}).cpu() +
            effects.of(starts + horizon, series, horizon);
  } else {
    const at::Tensor map = at::cat(
        {forecasting::masses(own_levels_).unsqueeze(1), forecasting::interpolation(own_levels_, options_.levels)}, 1);
    found = at::matmul(roll_out(data, history, origins).cpu(), map).permute({3, 0, 1, 2});
  }
  if (!found[0].isfinite().all().item<bool>())
    throw GuardError("the model's forecast is not finite; --no-amp, or an earlier --checkpoint, may show why");
  return found.masked_fill(~history.observed.any(2, true), NAN);
}

void Sampler::shrink(int64_t failed_origins) {
  const c10::Device device = runtime_.device();
  rollout_.reset();
  if (device.is_cuda()) gpu::release_cached_memory();
  if (failed_origins == 1 && paths_at_once_ == 1) {
    throw DeviceError("out_of_memory: the model, its history and one path at a time do not fit into the ",
                      bytes_text(platform::memory(device, true).capacity), " that ", platform::describe(device),
                      " has for this process. Free some memory, or lower --paths, --horizon or model.context, or "
                      "choose fewer --targets");
  }
  origins_at_once_ = (failed_origins + 1) / 2;
  if (failed_origins == 1) paths_at_once_ = (paths_at_once_ + 1) / 2;
  log::info("memory is short, so keel takes ",
            failed_origins > 1 ? concat(origins_at_once_, " origins") : concat(paths_at_once_, " paths"), " at a time");
}

std::pair<size_t, int64_t> Sampler::batch_of(const Dataset& data, std::span<const Origin> origins) const {
  const auto series_at = [&](size_t i) { return std::ssize(data.groups[origins[i].group].series); };
  const auto rows_at = [&](size_t i) {
    return model_.history_rows(origins[i].row - data.groups[origins[i].group].first, options_.horizon);
  };
  const int64_t sequences = series_at(0) * options_.paths;
  require(sequences <= kMostSampledValues / options_.horizon, "series × paths × horizon is ",
          with_commas(sequences * options_.horizon), ", and the limit is ", with_commas(kMostSampledValues),
          "; lower --paths or --horizon, or choose fewer --targets");
  const bool on_gpu = runtime_.device().is_cuda();
  int64_t rows = rows_at(0);
  const int64_t filling = own_levels_.empty()
                              ? (on_gpu ? kSequencesOnGpu : kSequencesOnCpu) / sequences
                              : (on_gpu ? kRowsOnGpu : kRowsOnCpu) / (sequences * (rows + options_.horizon));
  const int64_t padding = own_levels_.empty() ? 0 : rows / (on_gpu ? 4 : 16);
  size_t count = 1;
  for (; std::cmp_less(count, std::min(filling, origins_at_once_)) && count < origins.size() &&
         series_at(count) == series_at(0) && std::abs(rows_at(count) - rows_at(0)) <= padding;
       ++count)
    rows = std::max(rows, rows_at(count));
  return {count, rows};
}

void Sampler::forecast(const Dataset& data, const Effects& effects, std::span<const Origin> origins,
                       const TakeForecasts& take) {
  const at::NoGradGuard no_gradients;
  while (!origins.empty()) {
    const auto [count, rows] = batch_of(data, origins);
    const std::span<const Origin> batch = origins.first(count);
    at::Tensor found;
    try {
      found = forecast_together(data, effects, batch, rows);
    } catch (const c10::Error& error) {
      if (!errors::is_out_of_memory(error)) throw;
      shrink(std::ssize(batch));
      continue;
    }
    for (int64_t first = 0; first < std::ssize(batch);) {
      const int64_t index = batch[first].group;
      const Group& group = data.groups[index];
      std::vector<int64_t> starts;
      for (size_t i = first; i < count && batch[i].group == index; ++i) starts.push_back(batch[i].row);
      std::vector<int64_t> places;
      places.reserve(group.targets.size());
      for (const int64_t target : group.targets)
        places.push_back(std::ranges::find(group.series, target) - group.series.begin());
      const at::Tensor own = found.narrow(1, first, std::ssize(starts)).index_select(2, at::tensor(places));
      take({index, at::tensor(starts), own[0], own.slice(0, 1)});
      first += std::ssize(starts);
    }
    origins = origins.subspan(count);
  }
}

}  // namespace keel::tasks::forecast
