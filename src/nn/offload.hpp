#pragma once

#include "ops/autograd.hpp"
#include "platform/side_stream.hpp"

namespace keel::nn {

/// The inputs of a stack's recomputed blocks, in host memory. Each travels while a neighbouring block computes.
class Offload {
 public:
  explicit Offload(size_t blocks) : inputs_(blocks) {}

  ops::Stash stash(size_t block, gpu::SideStream& beside);

 private:
  struct Input {
    at::Tensor room;  // It only grows, since a graph holds on to it.
    at::Tensor on_host;
    at::Tensor fetched;

    void store(const at::Tensor& x, gpu::SideStream& beside);
    void fetch(gpu::SideStream& beside);
  };

  std::vector<Input> inputs_;
};

}  // namespace keel::nn
