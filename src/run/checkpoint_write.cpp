#include "run/checkpoint_write.hpp"

#include <ATen/ATen.h>

#include "platform/device.hpp"

namespace keel::run {
namespace {

constexpr int64_t kLeastCopied = int64_t{64} << 20;
constexpr int64_t kMostCopied = int64_t{16} << 30;
constexpr int64_t kPinnedBytes = int64_t{64} << 20;

int64_t bytes_of(const nn::LazyTensors& tensors) {
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors)
    bytes += c10::multiply_integers(tensor.shape) * c10::elementSize(tensor.dtype);
  return static_cast<int64_t>(bytes);
}

/// The driver would fill pageable memory, and take its page faults, on one core. This way all cores share that work.
void copy_through_pinned_memory(const at::Tensor& target, const at::Tensor& source) {
  const at::Tensor pinned =
      at::empty({kPinnedBytes}, at::dtype(at::kByte).pinned_memory(true)).view(source.scalar_type());
  for (int64_t first = 0; first < source.numel(); first += pinned.numel()) {
    const int64_t count = std::min(pinned.numel(), source.numel() - first);
    target.narrow(0, first, count).copy_(pinned.narrow(0, 0, count).copy_(source.narrow(0, first, count)));
  }
}

/// The copies bypass LibTorch's allocator, so that the guards on memory do not take them for the step's.
nn::LazyTensors host_copies(const nn::LazyTensors& tensors) {
  nn::LazyTensors copies;
  for (const auto& [name, tensor] : tensors) {
    const at::Tensor source = tensor.read().detach();
    const at::Tensor copy = at::from_blob(
        ::operator new(source.nbytes()), source.sizes(), [](void* bytes) { ::operator delete(bytes); }, source.dtype());
    if (source.is_cuda()) {
      copy_through_pinned_memory(copy.view(-1), source.flatten());
    } else {
      copy.copy_(source);
    }
    copies[name] = nn::LazyTensor::of(copy);
  }
  return copies;
}

}  // namespace

CheckpointWrite::CheckpointWrite(const fs::path& folder, const TrainState& state)
    : CheckpointWrite(state,
                      std::bind_front(&StagedCheckpoint::write, std::make_shared<StagedCheckpoint>(folder, state))) {}

// All shards may be on this machine.
CheckpointWrite::CheckpointWrite(const TrainState& state, const std::function<void(const TrainState&)>& write)
    : step_(state.progress.step) {
  const int64_t bytes = bytes_of(state.model) + bytes_of(state.training);
  if (bytes < kLeastCopied ||
      bytes > std::min(kMostCopied, platform::memory(c10::kCPU, true).capacity / 2 / state.shards)) {
    write(state);
    return;
  }
  // Nothing outlives the thread's work, neither the copies nor a staged folder.
  const auto run = [](std::function<void(const TrainState&)>&& own, TrainState&& copy) {
    std::exchange(own, {})(TrainState(std::move(copy)));
  };
  writing_ = std::async(
      std::launch::async, run, write,
      TrainState{state.progress, host_copies(state.model), host_copies(state.training), state.shard, state.shards});
}

bool CheckpointWrite::has_ended() const {
  return !writing_.valid() || writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void CheckpointWrite::wait() {
  if (writing_.valid()) writing_.get();
}

}  // namespace keel::run
