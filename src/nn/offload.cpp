#include "nn/offload.hpp"

#include <ATen/ATen.h>

#include "platform/gpu.hpp"

namespace keel::nn {

void Offload::Input::store(const at::Tensor& x, gpu::SideStream& beside) {
  beside.join();  // That lets go of the input before this one.
  fetched.reset();
  if (!room.defined() || room.size(0) < x.size(0)) room = gpu::in_host_memory(x.detach());
  on_host = room.narrow(0, 0, x.size(0));
  beside.run([&] { on_host.copy_(x.detach()); }, {x});
}

void Offload::Input::fetch(gpu::SideStream& beside) {
  if (fetched.defined()) return;
  fetched = at::empty_like(on_host);
  beside.run([&] { fetched.copy_(on_host); }, {fetched});
}

ops::Stash Offload::stash(size_t block, gpu::SideStream& beside) {
  return {[this, block, &beside](const ops::Tensors& inputs) { inputs_[block].store(inputs[0], beside); },
          [this, block, &beside] {
            inputs_[block].fetch(beside);
            beside.join();
            if (block > 0) inputs_[block - 1].fetch(beside);
            return ops::Tensors{std::exchange(inputs_[block].fetched, {})};
          }};
}

}  // namespace keel::nn
