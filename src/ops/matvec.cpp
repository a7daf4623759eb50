#include "ops/matvec.hpp"

#include <ATen/ATen.h>

#include "ops/autocast.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// `problem` has its input.
at::Tensor run_matvec(kernels::Matvec problem, const at::Tensor& x, const TokenMap& map) {
  const auto& [weight, bias, adapter] = map;
  require(x.sizes() == at::IntArrayRef{1, weight.size(1)} && x.dtype() == weight.dtype() && weight.is_contiguous() &&
              is_aligned(weight) && (!bias.defined() || (bias.scalar_type() == at::kFloat && bias.is_contiguous())),
          "matvec: expected one row, of the width and type of the weight ", weight.sizes(), ", found ", x.sizes());
  require_kernel_width("matvec", weight.size(1), problem.input == nullptr);
  at::Tensor thin;
  if (adapter) {
    thin = run_matvec({.input = problem.input, .norm = problem.norm}, x, {adapter.a});
    problem.adapter = {bits_of(thin), pointer<float>(adapter.b), pointer<float>(adapter.scales),
                       as_int(adapter.scales.size(1)), as_int(adapter.b.size(1))};
  }
  problem.element = element_of(weight.scalar_type());
  problem.inputs = as_int(weight.size(1));
  problem.outputs = as_int(weight.size(0) / (problem.gated ? 2 : 1));
  problem.weight = bits_of(weight);
  problem.bias = pointer<float>(bias);
  at::Tensor output =
      at::empty({1, problem.outputs},
                weight.options().dtype(problem.epilogue == Epilogue::sigmoid ? at::kFloat : weight.scalar_type()));
  problem.output = bits_of(output);
  problem.sigmoids = pointer<float>(output);
  kernels::matvec(problem, stream_of(weight));
  return output;
}

at::Tensor exact_linear(const at::Tensor& x, const TokenMap& map) {
  const Autocast exact = Autocast::off(x.device());
  const auto& [weight, bias, adapter] = map;
  return linear(upcast(x), {upcast(weight), bias, adapter ? adapter.with(upcast(adapter.a)) : adapter},
                Backend::reference);
}

}  // namespace

at::Tensor apply(Epilogue epilogue, const at::Tensor& x) {
  return epilogue == Epilogue::gelu ? at::gelu(x) : epilogue == Epilogue::sigmoid ? upcast(x).sigmoid() : x;
}

at::Tensor matvec(const at::Tensor& x, const TokenMap& map, Epilogue epilogue, Backend backend) {
  const auto kernel = [&](const Tensors& in) {
    const at::Tensor input = dense(in[0]);
    return Tensors{run_matvec({.input = bits_of(input), .epilogue = epilogue}, input, map)};
  };
  const auto reference = [&](const Tensors& in) {
    return Tensors{apply(epilogue, exact_linear(in[0], map).to(in[0].dtype()))};
  };
  const at::NoGradGuard no_gradients;
  return dispatch("matvec", backend, {x, map.weight}, kernel, reference)[0];
}

NormedProduct normed_matvec(const at::Tensor& residual, const at::Tensor& update, const at::Tensor& norm_weight,
                            double epsilon, const TokenMap& map, Gating gating, Backend backend) {
  const at::Tensor& weight = map.weight;
  require(residual.scalar_type() == at::kFloat && norm_weight.scalar_type() == at::kFloat &&
              norm_weight.numel() == residual.numel() &&
              (!update.defined() || (update.sizes() == residual.sizes() && update.dtype() == weight.dtype())),
          "normed_matvec: expected one row of fp32, with an update of the weight's type");
  const auto kernel = [&](const Tensors& /*inputs*/) {
    const Tensors in{dense(residual), dense(update), dense(norm_weight)};
    const at::Tensor sum = at::empty_like(in[0]);
    const at::Tensor normed = at::empty_like(in[0], weight.scalar_type());
    const kernels::AddNorm norm{.width = as_int(residual.size(1)),
                                .epsilon = static_cast<float>(epsilon),
                                .residual = pointer<float>(in[0]),
                                .update = bits_of(in[1]),
                                .weight = pointer<float>(in[2]),
                                .sum = pointer<float>(sum),
                                .normed = bits_of(normed)};
    return Tensors{
        sum, normed,
        run_matvec({.norm = norm, .gated = gating != Gating::none, .gelu = gating == Gating::geglu}, normed, map)};
  };
  const auto reference = [&](const Tensors& /*inputs*/) {
    const auto [sum, normed] =
        add_norm(residual, update, norm_weight, epsilon, weight.scalar_type(), Backend::reference);
    const at::Tensor output = gated(exact_linear(normed, map), gating, Backend::reference);
    return Tensors{sum, normed, output.to(weight.dtype())};
  };
  const at::NoGradGuard no_gradients;
  const Tensors outputs =
      dispatch("normed_matvec", backend, {residual, update.defined() ? update : residual, weight}, kernel, reference);
  return {{outputs[0], outputs[1]}, outputs[2]};
}

}  // namespace keel::ops
