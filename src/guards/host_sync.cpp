#include "guards/host_sync.hpp"

#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "guards/event.hpp"
#include "platform/gpu.hpp"

namespace keel::guards {
namespace {

// LibTorch's callbacks are plain function pointers, so what they find has to be kept here.
thread_local int operation_depth = 0;
thread_local std::string first_read;

/// What CPU operations call internally does not count: their CUDA versions need not.
std::unique_ptr<at::ObserverContext> enter_operation(const at::RecordFunction& operation) {
  constexpr std::array<std::string_view, 6> kReads = {"aten::item",    "aten::_local_scalar_dense", "aten::is_nonzero",
                                                      "aten::nonzero", "aten::masked_select",       "aten::equal"};
  if (operation_depth++ == 0 && first_read.empty() && std::ranges::count(kReads, operation.name()) > 0)
    first_read = operation.name();
  return nullptr;
}

void leave_operation(const at::RecordFunction&, at::ObserverContext*) { --operation_depth; }

}  // namespace

HostSyncWatch::HostSyncWatch(c10::Device device) : device_(device) {
  first_read.clear();
  if (device.is_cuda()) {
    gpu::forbid_synchronisation(true);
  } else {
    callback_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback(enter_operation, leave_operation).scopes({at::RecordScope::FUNCTION}));
  }
}

HostSyncWatch::~HostSyncWatch() {
  device_.is_cuda() ? gpu::forbid_synchronisation(false) : at::removeCallback(callback_);
}

void HostSyncWatch::check() const {
  if (first_read.empty()) return;
  throw TrainingError({"host_sync", concat("the step reads a tensor on the host (", first_read,
                                           "). On a GPU that waits for the device, and cannot be part of a graph")});
}

}  // namespace keel::guards
