#include "tasks/forecaster/sampler.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/random.hpp"
#include "errors/diagnose.hpp"

namespace keel::tasks::forecast {
namespace {

// Sequences in a batch of several origins: enough to fill the device.
constexpr int64_t kSequencesOnCpu = 1 << 10;
constexpr int64_t kSequencesOnGpu = 1 << 14;
constexpr int64_t kMostOrigins = 256;
constexpr int64_t kMostSampledValues = int64_t{1} << 28;  // At one origin, for the quantiles.

}  // namespace

at::Tensor decile_levels() { return at::arange(1, 10, at::kDouble) / 10; }

Sampler::Sampler(const forecasting::Model& model, const Runtime& runtime, const SampleOptions& options)
    : model_(model),
      runtime_(runtime),
      options_(options),
      origins_at_once_(kMostOrigins),
      autocast_(runtime.autocast()) {
  if (options.deterministic_path) options_.paths = 1;
  paths_at_once_ = std::min(options_.paths, kSequencesOnGpu);
}

at::Tensor Sampler::uniform(const at::Tensor& origins, int64_t first_path, int64_t paths, int64_t series) const {
  const int64_t draws = model_.draws(series, options_.horizon);
  at::Tensor numbers = at::empty({origins.size(0), paths, draws});
  const auto origin = origins.accessor<int64_t, 1>();
  float* next = numbers.data_ptr<float>();
  for (int64_t i = 0; i < origins.size(0); ++i) {
    for (int64_t path = first_path; path < first_path + paths; ++path) {
      Random random{options_.seed, static_cast<uint64_t>(origin[i]), static_cast<uint64_t>(path)};
      next = std::generate_n(next, draws, [&] { return random.uniform(); });
    }
  }
  return numbers;
}

Forecasts Sampler::forecast_together(const Dataset& data, const at::Tensor& origins, int64_t rows) {
  const c10::Device device = runtime_.device();
  const int64_t series = data.values.size(0);
  const forecasting::History history = data.history(origins, rows, options_.horizon);
  const forecasting::History on_device{history.values.to(device), history.observed.to(device),
                                       history.stamps.defined() ? history.stamps.to(device) : at::Tensor()};
  ops::Tensors parts;
  for (int64_t first = 0; first < options_.paths; first += paths_at_once_) {
    const forecasting::RolloutPlan plan{origins.size(0),
                                        series,
                                        rows,
                                        options_.horizon,
                                        std::min(paths_at_once_, options_.paths - first),
                                        options_.deterministic_path,
                                        !options_.no_cache};
    if (!rollout_ || plan != plan_) {
      rollout_.reset();
      rollout_ = model_.rollout(plan_ = plan, runtime_);
    }
    parts.push_back((*rollout_)(on_device, uniform(origins, first, plan.paths, series).to(device)).transpose(2, 3));
  }
  const at::Tensor paths = at::cat(parts, 3);
  parts.clear();
  const at::Tensor mean = paths.mean(3).cpu();
  if (!mean.isfinite().all().item<bool>())
    throw GuardError("the model's forecast is not finite; --no-amp, or an earlier --checkpoint, may show why");
  const at::Tensor is_blind = ~history.observed.any(2, true);
  return {origins, mean.masked_fill(is_blind, NAN),
          paths.quantile(decile_levels().to(device), 3).cpu().masked_fill(is_blind, NAN)};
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

void Sampler::forecast(const Dataset& data, const at::Tensor& origins,
                       const std::function<void(const Forecasts&)>& take) {
  const at::NoGradGuard no_gradients;
  const int64_t sequences = data.values.size(0) * options_.paths;
  require(sequences <= kMostSampledValues / options_.horizon, "series × paths × horizon is ",
          with_commas(sequences * options_.horizon), ", and the limit is ", with_commas(kMostSampledValues),
          "; lower --paths or --horizon, or choose fewer --targets");
  const int64_t filling = (runtime_.device().is_cuda() ? kSequencesOnGpu : kSequencesOnCpu) / sequences;
  origins_at_once_ = std::clamp<int64_t>(filling, 1, origins_at_once_);
  const auto rows_at = [&](int64_t i) { return model_.history_rows(origins[i].item<int64_t>(), options_.horizon); };
  for (int64_t first = 0; first < origins.size(0);) {
    const int64_t rows = rows_at(first);
    int64_t count = 1;
    while (count < origins_at_once_ && first + count < origins.size(0) && rows_at(first + count) == rows) ++count;
    std::optional<Forecasts> done;
    try {
      done = forecast_together(data, origins.narrow(0, first, count), rows);
    } catch (const c10::Error& error) {
      if (!errors::is_out_of_memory(error)) throw;
      shrink(count);
      continue;
    }
    take(*done);
    first += count;
  }
}

Forecasts Sampler::forecast(const Dataset& data, int64_t origin) {
  Forecasts result;
  forecast(data, at::tensor({origin}, at::kLong), [&](const Forecasts& only) { result = only; });
  return result;
}

}  // namespace keel::tasks::forecast
