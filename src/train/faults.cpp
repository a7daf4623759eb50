#include "train/faults.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include <thread>

#include "platform/device.hpp"

namespace keel::train {
namespace {

/// The same loss, with its gradient multiplied.
at::Tensor steeper(const at::Tensor& loss, double factor) { return loss + (loss - loss.detach()) * factor; }

}  // namespace

ops::Tensors FaultContext::all(nn::Kind kind) const {
  ops::Tensors found;
  for (const nn::Parameter& parameter : parameters.trainable()) {
    if (parameter.kind == kind) found.push_back(parameter.value);
  }
  return found;
}

at::Tensor FaultContext::victim() const {
  const ops::Tensors matrices = all(nn::Kind::matrix);
  return matrices.at(matrices.size() / 2);
}

std::vector<Fault> common_faults() {
  using Loss = const at::Tensor&;
  using Rows = const nn::Batch&;
  using Context = FaultContext&;
  const auto in_parameters = [](const char* name, void (*plant)(Context)) { return Fault{name, {}, plant}; };
  const auto in_forward = [](const char* name, at::Tensor (*plant)(Loss, Rows, Context)) {
    return Fault{name, {}, {}, plant};
  };
  return {
      in_parameters("nan-weight", [](Context c) { c.victim().detach()[0][0].fill_(NAN); }),
      in_parameters("huge-weight", [](Context c) { c.victim().detach().sign_().mul_(3e4); }),
      in_parameters("half-weight", [](Context c) { c.victim().set_data(c.victim().detach().to(at::kBFloat16)); }),
      in_parameters("detached-weight",
                    [](Context c) {
                      c.undo.emplace_back([weight = c.victim().requires_grad_(false)] { weight.requires_grad_(true); });
                    }),
      {.name = "loss-spike",
       .in_parameters =
           [](Context c) {
             const at::Tensor last_norm = c.all(nn::Kind::norm).back().detach();
             c.undo.emplace_back([last_norm, before = last_norm.clone()] { last_norm.copy_(before); });
             last_norm.fill_(-100);
           },
       .needs = nn::Kind::norm,
       .if_lacking = "this model has no norm"},
      {.name = "memory-leak",
       .in_parameters = [](Context c) { c.leaked.push_back(at::empty({1 << 16}, c.parameters.device())); },
       .always_lasts = true},
      // The square root of 0 is 0, but its slope is infinite.
      in_forward("nan-grad", [](Loss loss, Rows, Context c) { return loss + (c.victim().sum() * 0).sqrt(); }),
      in_forward("fp16-overflow", [](Loss loss, Rows, Context) { return steeper(loss, 1e10); }),
      in_forward("gradient-spike", [](Loss loss, Rows, Context) { return steeper(loss, 200); }),
      in_forward("stale-cast",
                 [](Loss loss, Rows, Context c) {
                   at::autocast::increment_nesting();
                   ++c.open_autocast_scopes;
                   return loss;
                 }),
      in_forward("autocast-switch",
                 [](Loss loss, Rows, Context) {
                   const c10::DeviceType device = loss.device().type();
                   at::autocast::set_autocast_enabled(device, !at::autocast::is_autocast_enabled(device));
                   return loss;
                 }),
      in_forward("inplace-edit", [](Loss loss, Rows, Context) { return loss + (loss * 0).exp().sub_(1); }),
      in_forward("host-sync", [](Loss loss, Rows, Context) { return loss + 0 * loss.item<double>(); }),
      // An activation that grows with the micro-batch, and is half as large again as the memory.
      in_forward("oom",
                 [](Loss loss, Rows batch, Context c) {
                   const int64_t per_row = platform::memory(loss.device(), true).capacity / c.batch_size * 3 / 2;
                   std::ignore = loss.storage().allocator()->allocate(per_row * batch.rows);
                   return loss;
                 }),
      in_forward("device-assert",
                 [](Loss loss, Rows batch, Context c) {
                   const at::Tensor outside =
                       at::full({batch.rows}, c.victim().size(0), loss.options().dtype(at::kLong));
                   return loss + 0 * at::embedding(c.victim().flatten(1), outside).sum();
                 }),
      in_forward("stall",
                 [](Loss loss, Rows, Context) {
                   std::this_thread::sleep_for(std::chrono::hours(24));
                   return loss;
                 }),
  };
}

}  // namespace keel::train
