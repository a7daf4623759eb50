#pragma once

#include "core/non_copyable.hpp"
#include "ops/backend.hpp"

// The few things that keel needs of autograd, behind a header that is cheap to include.
namespace keel::ops {

/// Computes the outputs, and appends to `saved` what the backward pass needs.
using Forward = std::function<Tensors(Tensors& saved)>;
/// One gradient per input. The gradient of an unused output is undefined.
using Backward = std::function<Tensors(const Tensors& saved, const Tensors& d_outputs)>;

/// Runs `forward` without recording it, and makes `backward` the derivative of its outputs.
/// `backward` lives as long as the outputs do, so it should capture no large tensor.
Tensors differentiable(const Tensors& inputs, const Forward& forward, Backward backward);

/// The gradients of `outputs`, weighted by `d_outputs`. An input that they do not depend on gets an undefined one.
/// With `create_graph` they can be differentiated in turn.
Tensors gradients(const Tensors& outputs, const Tensors& inputs, const Tensors& d_outputs, bool create_graph = false);

/// Copies that share the data but start a new history.
Tensors detached_leaves(const Tensors& tensors);

/// Keeps an operation's inputs in some other place than autograd would.
struct Stash {
  std::function<void(const Tensors&)> put;
  std::function<Tensors()> take;
};

/// `operation(inputs)`, keeping only the inputs and running it again for the backward pass. `parameters` are all
/// other tensors whose gradient it affects. It must draw no random numbers.
Tensors checkpoint(const Operation& operation, const Tensors& inputs, const Tensors& parameters,
                   const Stash& stash = {});

/// While it lives, the backward pass names the operation that first returns NaN.
class AnomalyDetection : NonCopyable {
 public:
  explicit AnomalyDetection(bool enabled);
  ~AnomalyDetection();

 private:
  bool was_enabled_;
};

}  // namespace keel::ops
