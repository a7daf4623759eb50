#include "runtime/profile.hpp"

#include <torch/csrc/autograd/profiler_kineto.h>

#include <map>

#include "core/error.hpp"
#include "core/json.hpp"
#include "platform/device.hpp"

namespace keel {

Profile::Profile(c10::Device device) : device_(device) {
  using torch::profiler::impl::ActivityType;
  const torch::profiler::impl::ProfilerConfig config(torch::profiler::impl::ProfilerState::KINETO);
  std::set activities{ActivityType::CPU};
  if (device.is_cuda()) activities.insert(ActivityType::CUDA);
  torch::autograd::profiler::prepareProfiler(config, activities);
  torch::autograd::profiler::enableProfiler(config, activities);
}

Profile::~Profile() {
  if (recording_) torch::autograd::profiler::disableProfiler();
}

void Profile::save(const fs::path& file) {
  platform::synchronize(device_);
  recording_ = false;
  StagedPath staged(file);
  torch::autograd::profiler::disableProfiler()->save(staged.path());
  if (!fs::exists(staged.path())) throw WriteError("cannot write ", file.string());
  staged.commit();
  if (device_.is_cuda()) write_file(file, without_overlaps(read_file(file)));
}

std::string without_overlaps(std::string_view trace) {
  constexpr double kGap = 0.004;  // In microseconds. The time stamps are rounded to about a quarter of it.
  Json json = parse_json(trace, "the profiler's trace");
  std::map<std::string, std::multimap<double, Json*>> streams;
  for (Json& event : json.at("traceEvents")) {
    const std::string kind = event.value("cat", "");
    if (kind == "kernel" || kind.starts_with("gpu_mem"))
      streams[concat(event.at("pid"), " ", event.at("tid"))].emplace(event.at("ts"), &event);
  }
  for (const auto& [stream, events] : streams) {
    for (auto own = events.begin(), next = std::next(own); next != events.end(); own = next++) {
      Json& duration = own->second->at("dur");
      duration = std::min(duration.get<double>(), std::max(next->first - own->first - kGap, 0.0));
    }
  }
  return json_text(json, -1);
}

}  // namespace keel
