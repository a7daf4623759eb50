#include "train/step_queue.hpp"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cmath>
#include <cstring>
#include <deque>

#include "platform/repeated_work.hpp"

namespace keel::train {
namespace {

constexpr int64_t kFieldAlignment = 256;

/// Views of `block` with the names, shapes and types of `batch`. Without a block it only counts the bytes.
std::pair<nn::Batch, int64_t> lay_out(const nn::Batch& batch, const at::Tensor& block) {
  nn::Batch views{batch.rows};
  int64_t offset = 0;
  for (const auto& [name, tensor] : batch.fields) {
    const auto bytes = static_cast<int64_t>(tensor.nbytes());
    if (block.defined()) views[name] = block.narrow(0, offset, bytes).view(tensor.scalar_type()).view(tensor.sizes());
    offset += (bytes + kFieldAlignment - 1) / kFieldAlignment * kFieldAlignment;
  }
  return {views, offset};
}

bool same_layout(const nn::Batch& a, const nn::Batch& b) {
  return std::ranges::equal(a.fields, b.fields, [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.sizes() == y.second.sizes() && x.second.dtype() == y.second.dtype();
  });
}

}  // namespace

/// A step's buffers on the host; pinned for a GPU.
struct HostBuffers {
  explicit HostBuffers(c10::DeviceType device) : done(device) {}

  void fit(at::Tensor& buffer, int64_t size, c10::ScalarType type) const {
    if (!buffer.defined() || buffer.numel() != size)
      buffer = at::empty({size}, at::dtype(type).pinned_memory(done.device_type() == at::kCUDA));
  }

  [[nodiscard]] std::span<double> values() const {
    return {record.data_ptr<double>(), static_cast<size_t>(record.numel())};
  }

  [[nodiscard]] StepResult result() const {
    StepResult found = read(values());
    found.step = step;
    return found;
  }

  int64_t step = 0;
  at::Tensor batch;
  at::Tensor record;
  c10::Event done;
  std::function<StepResult(guards::Record::Values)> read;
};

struct StepQueue::State {
  Step& step;
  c10::Device device;
  gpu::RepeatedWork work;
  std::deque<HostBuffers> pending;
  std::vector<HostBuffers> spare;

  at::Tensor block;
  nn::Batch inputs;
  std::map<int64_t, IssuedStep> issued;  // By its counted rows.
  int64_t replays = 0;
  bool lost = false;
};

StepQueue::StepQueue(Step& step)
    : state_(new State{step, step.runtime().device(), gpu::RepeatedWork(step.runtime().uses_graphs())}) {}

StepQueue::~StepQueue() {
  if (state_->lost) std::ignore = state_.release();
}

bool StepQueue::is_full() const { return state_->pending.size() >= (state_->device.is_cuda() ? 2 : 1); }
bool StepQueue::is_empty() const { return state_->pending.empty(); }
int64_t StepQueue::graph_replays() const { return state_->replays; }
bool StepQueue::wants_graph() const { return state_->work.wants_graph(); }
void StepQueue::stop_using_graphs() { state_->work = gpu::RepeatedWork(false); }

void StepQueue::reset() {
  platform::synchronize(state_->device);
  state_->issued = {};
  state_->work.reset();
  state_->inputs = {};
}

void StepQueue::submit(int64_t step, const nn::Batch& host_batch) {
  State& s = *state_;
  const bool first_of_its_kind = !same_layout(host_batch, s.inputs);
  if (first_of_its_kind) {
    reset();
    s.block = at::empty({lay_out(host_batch, {}).second}, at::dtype(at::kByte).device(s.device));
    s.inputs = lay_out(host_batch, s.block).first;
  }

  if (s.spare.empty()) s.spare.emplace_back(s.device.type());
  HostBuffers& buffers = s.spare.back();
  buffers.fit(buffers.batch, s.block.numel(), at::kByte);
  for (const auto& [name, view] : s.inputs.fields) {
    std::memcpy(buffers.batch.data_ptr<uint8_t>() + view.storage_offset() * view.element_size(),
                host_batch.at(name).contiguous().const_data_ptr(), view.nbytes());
  }
  s.block.copy_(buffers.batch, /*non_blocking=*/true);

  s.step.refresh_copies();
  const int64_t counted_rows = s.step.counted_rows(host_batch);
  IssuedStep& issued = s.issued[counted_rows];
  s.work.run([&] { issued = s.step.issue(s.inputs, counted_rows, first_of_its_kind); }, [&] { s.step.seed(step); },
             counted_rows);
  s.replays += s.work.is_graph() ? 1 : 0;

  buffers.step = step;
  buffers.read = issued.read;
  buffers.fit(buffers.record, issued.record.numel(), at::kDouble);
  buffers.values().back() = NAN;  // A record ends with flags, so a NaN there shows that it has not arrived.
  buffers.record.copy_(issued.record, /*non_blocking=*/true);
  if (s.device.is_cuda()) buffers.done.record(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(s.device));
  s.pending.push_back(std::move(buffers));
  s.spare.pop_back();
}

StepResult StepQueue::take() {
  State& s = *state_;
  if (s.device.is_cuda()) s.pending.front().done.synchronize();
  s.spare.push_back(std::move(s.pending.front()));
  s.pending.pop_front();
  return s.spare.back().result();
}

std::vector<StepResult> StepQueue::salvage() {
  state_->lost = true;
  std::vector<StepResult> arrived;
  for (const HostBuffers& buffers : state_->pending) {
    if (std::isnan(buffers.values().back())) break;
    arrived.push_back(buffers.result());
  }
  return arrived;
}

}  // namespace keel::train
