#include "platform/side_stream.hpp"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace keel::gpu {
namespace {

c10::Stream current_stream(c10::Device device) { return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device); }

void make_wait(const c10::Stream& waiting, const c10::Stream& awaited) {
  c10::Event reached(at::kCUDA);
  reached.record(awaited);
  reached.block(waiting);
}

}  // namespace

SideStream::SideStream(c10::Device device) {
  if (device.is_cuda()) stream_ = c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(device, true);
}

SideStream& SideStream::none() {
  static SideStream absent(c10::kCPU);
  return absent;
}

void SideStream::run(const std::function<void()>& work, const std::vector<at::Tensor>& used) {
  if (!stream_) return work();
  make_wait(*stream_, current_stream(stream_->device()));
  is_busy_ = true;
  for (const at::Tensor& tensor : used) kept_.push_back(tensor.detach());
  const c10::StreamGuard beside(*stream_);
  work();
}

void SideStream::join() {
  if (!stream_ || !std::exchange(is_busy_, false)) return;
  make_wait(current_stream(stream_->device()), *stream_);
  kept_.clear();
}

}  // namespace keel::gpu
