#include "tasks/sequence_faults.hpp"

#include <ATen/ATen.h>

namespace keel::tasks {
namespace {

at::Tensor last_row(const nn::Batch& batch, const char* field) { return batch.at(field).select(0, -1); }

/// `plant` gets the first layer's gate: weight and bias of its first linear map, then of its second.
train::Fault in_gate(const char* name, void (*plant)(const ops::Tensors& gate)) {
  const auto in_parameters = [plant](train::FaultContext& context) {
    ops::Tensors gate = context.all(nn::Kind::gate);
    gate.resize(4);
    for (at::Tensor& tensor : gate) tensor = tensor.detach();
    plant(gate);
  };
  return {
      name, {}, in_parameters, {}, nn::Kind::gate, "this model has no learned gates; add --set model.attention=nsa"};
}

}  // namespace

std::vector<train::Fault> sequence_faults(int64_t vocabulary) {
  using Gate = const ops::Tensors&;
  return {
      {"bad-token", [=](nn::Batch& batch) { last_row(batch, "inputs").select(0, 1).fill_(vocabulary); }},
      {"bad-label", [](nn::Batch& batch) { last_row(batch, "labels").select(0, 1).fill_(-1); }},
      {"empty-row", [](nn::Batch& batch) { last_row(batch, "lengths").zero_(); }},
      {"empty-batch", [](nn::Batch& batch) { batch.at("lengths").zero_(); }},
      {"bad-offsets",
       [](nn::Batch& batch) {
         const at::Tensor end = batch.contains("document_ends") ? last_row(batch, "document_ends").select(0, 0)
                                                                : last_row(batch, "lengths");
         end.fill_(batch.at("inputs").size(1) + 7);
       }},
      in_gate("zero-gate", [](Gate gate) { std::ranges::for_each(gate, &at::Tensor::zero_); }),
      in_gate("saturated-gate", [](Gate gate) { gate[3].fill_(-40).chunk(3)[2].fill_(40); }),
      in_gate("dead-gate", [](Gate gate) { gate[3].chunk(3)[0].fill_(-40); }),
      in_gate("nan-gate", [](Gate gate) { gate[2][0][0].fill_(NAN); }),
  };
}

}  // namespace keel::tasks
