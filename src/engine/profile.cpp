#include "keel/engine/profile.hpp"

#include <torch/csrc/autograd/profiler_kineto.h>

#include "keel/core/error.hpp"
#include "keel/ops/device.hpp"

namespace keel::engine {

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
  ops::synchronize(device_);
  recording_ = false;
  StagedPath staged(file);
  torch::autograd::profiler::disableProfiler()->save(staged.path());
  if (!fs::exists(staged.path())) throw WriteError("cannot write ", file.string());
  staged.commit();
}

}  // namespace keel::engine
