#include "ops/autograd.hpp"

#include <ATen/ATen.h>
#include <c10/core/AutogradState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/autocast.hpp"

namespace keel::ops {

/// Outside the anonymous namespace, since anomaly detection prints its name.
struct KeelOperation : torch::autograd::Function<KeelOperation> {
  struct Derivative : torch::CustomClassHolder {
    explicit Derivative(Backward function) : compute(std::move(function)) {}
    Backward compute;
  };

  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/, const Forward* compute,
                         Backward* derivative) {
    Tensors saved;
    Tensors outputs = (*compute)(saved);
    context->save_for_backward(saved);
    context->set_materialize_grads(false);
    context->saved_data["derivative"] =
        c10::IValue::make_capsule(c10::make_intrusive<Derivative>(std::move(*derivative)));
    return outputs;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& d_outputs) {
    const auto holder = context->saved_data["derivative"].toCapsule();
    Tensors d_inputs = static_cast<Derivative&>(*holder).compute(context->get_saved_variables(), d_outputs);
    d_inputs.resize(d_inputs.size() + 2);  // For the two functions.
    return d_inputs;
  }
};

Tensors differentiable(const Tensors& inputs, const Forward& forward, Backward backward) {
  if (!at::GradMode::is_enabled()) {
    Tensors unused;
    return forward(unused);
  }
  return KeelOperation::apply(at::TensorList(inputs), &forward, &backward);
}

Tensors gradients(const Tensors& outputs, const Tensors& inputs, const Tensors& d_outputs, bool create_graph) {
  // On this thread, the backward pass shares our stream, our modes and our exceptions.
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool was_threaded = state.get_multithreading_enabled();
  state.set_multithreading_enabled(false);
  const auto restore = c10::make_scope_exit([&] { state.set_multithreading_enabled(was_threaded); });

  Tensors tracked;
  std::ranges::copy_if(inputs, std::back_inserter(tracked),
                       [](const at::Tensor& input) { return input.requires_grad(); });
  const Tensors found = torch::autograd::grad(outputs, tracked, d_outputs, /*retain_graph=*/create_graph, create_graph,
                                              /*allow_unused=*/true);
  Tensors result;
  auto next = found.begin();
  for (const at::Tensor& input : inputs) result.push_back(input.requires_grad() ? *next++ : at::Tensor());
  return result;
}

Tensors detached_leaves(const Tensors& tensors) {
  Tensors leaves;
  for (const at::Tensor& tensor : tensors) leaves.push_back(tensor.detach().requires_grad_());
  return leaves;
}

Tensors checkpoint(const Operation& operation, const Tensors& inputs, const Tensors& parameters, const Stash& stash) {
  const auto with_parameters = [parameters](Tensors tensors) {
    tensors.insert(tensors.end(), parameters.begin(), parameters.end());
    return tensors;
  };
  const AutocastState autocast = AutocastState::current(inputs[0].device().type());
  return differentiable(
      with_parameters(inputs),
      [&](Tensors& saved) {
        if (stash.put) {
          stash.put(inputs);
        } else {
          saved = inputs;
        }
        return operation(inputs);
      },
      [=](const Tensors& saved, const Tensors& d_outputs) {
        const Tensors leaves = detached_leaves(stash.take ? stash.take() : saved);
        const at::AutoGradMode with_gradients(true);
        Tensors outputs;
        {
          const Autocast scope(autocast);
          outputs = operation(leaves);
        }
        return gradients(outputs, with_parameters(leaves), d_outputs);
      });
}

AnomalyDetection::AnomalyDetection(bool enabled) : was_enabled_(torch::autograd::AnomalyMode::is_enabled()) {
  torch::autograd::AnomalyMode::set_enabled(enabled);
}

AnomalyDetection::~AnomalyDetection() { torch::autograd::AnomalyMode::set_enabled(was_enabled_); }

}  // namespace keel::ops
