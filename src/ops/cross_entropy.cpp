#include "ops/cross_entropy.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "kernels/pointwise/pointwise.hpp"
#include "ops/autograd.hpp"
#include "ops/fused_products.hpp"
#include "ops/kernel_arguments.hpp"
#include "ops/linear.hpp"

namespace keel::ops {
namespace {

at::Tensor kernel_cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary) {
  // The kernel reads rows in runs of 8.
  const int64_t missing = -logits.size(1) & 7;
  const at::Tensor padded = dense(missing == 0 ? logits : at::constant_pad_nd(logits, {0, missing}));
  const auto problem_of = [vocabulary](const at::Tensor& values) {
    return kernels::Logits{element_of(values.scalar_type()), values.size(0), as_int(values.size(1)), as_int(vocabulary),
                           bits_of(values)};
  };
  const auto forward = [&](Tensors& saved) {
    saved = {padded, labels.contiguous()};
    const at::Tensor lse = at::empty(labels.sizes(), logits.options().dtype(at::kFloat));
    kernels::Logits problem = problem_of(padded);
    problem.lse = pointer<float>(lse);
    kernels::cross_entropy(problem, stream_of(lse));
    return Tensors{lse - padded.slice(1, 0, vocabulary).gather(1, labels.unsqueeze(1)).squeeze(1)};
  };
  return differentiable({padded}, forward, [problem_of](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor d_losses = d_outputs[0].contiguous();
    const at::Tensor d_logits = at::empty_like(saved[0]);
    kernels::Logits problem = problem_of(saved[0]);
    problem.labels = pointer<int64_t>(saved[1]);
    problem.d_losses = pointer<float>(d_losses);
    problem.d_values = bits_of(d_logits);
    kernels::cross_entropy(problem, stream_of(d_logits));
    return Tensors{d_logits};
  })[0];
}

/// In the type of `x`, but computed in that of the `factors`: a loss scale may lie outside the range of fp16.
at::Tensor scaled(const at::Tensor& x, const at::Tensor& factors) {
  at::Tensor product = at::empty_like(x);
  return at::mul_out(product, x, factors);
}

/// Writes the `losses` of the logits x * table^T, and their `gradients` with each row times its share.
void differentiate_logits(const at::Tensor& x, const at::Tensor& table, const at::Tensor& labels, int64_t vocabulary,
                          const at::Tensor& shares, at::Tensor gradients, const at::Tensor& losses) {
  const at::Tensor& logits = at::mm_out(gradients, x, table.t());
  const at::Tensor of_labels = logits.slice(1, 0, vocabulary).gather(1, labels.unsqueeze(1)).squeeze(1);
  kernels::cross_entropy(
      {element_of(x.scalar_type()), logits.size(0), as_int(logits.size(1)), as_int(vocabulary), bits_of(logits),
       pointer<float>(losses), pointer<int64_t>(labels), pointer<float>(shares), bits_of(gradients)},
      stream_of(x));
  losses.sub_(of_labels);
}

/// With `ids`, `weight` holds only those rows of `narrow`.
at::Tensor kernel_summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& narrow,
                                       const at::Tensor& labels, const at::Tensor& counted, int64_t vocabulary,
                                       int64_t chunk_values, const at::Tensor& ids, int64_t most_counted,
                                       const at::Tensor& expected_slope) {
  // A small card cannot spare a gigabyte.
  if (x.is_cuda()) chunk_values = std::min(chunk_values, gpu::memory_limit(x.device()) / 64);
  const auto forward = [&](Tensors& saved) {
    at::Tensor table = (narrow.defined() ? narrow : weight).to(x.scalar_type());
    // Chunks of equal size, in whole tiles of the matrix product.
    const int64_t chunks = (x.size(0) * table.size(0) - 1) / chunk_values + 1;
    const int64_t rows = ((x.size(0) - 1) / chunks / 128 + 1) * 128;
    const int64_t missing = -table.size(0) & 7;  // The kernel reads rows of logits in runs of 8.
    if (missing > 0) table = at::constant_pad_nd(table, {0, 0, 0, missing});
    const int64_t taken = std::min(x.size(0), most_counted);
    const at::Tensor order =
        taken < x.size(0) ? counted.to(at::kByte).argsort(/*stable=*/true, 0, /*descending=*/true) : at::Tensor();
    const auto ordered = [&](const at::Tensor& all) {
      return order.defined() ? all.index_select(0, order.slice(0, 0, taken)) : all.contiguous();
    };
    const at::Tensor states = ordered(x);
    const at::Tensor targets = ordered(labels);
    const at::Tensor shares = ordered(counted).to(at::kFloat);
    const at::Tensor losses = at::empty_like(shares);
    const at::Tensor d_x = order.defined() ? at::zeros(x.sizes(), x.options()) : at::empty(x.sizes(), x.options());
    at::Tensor d_weight =
        weight.requires_grad() ? at::empty_like(ids.defined() ? weight : table, at::kFloat) : at::Tensor();
    // Its size does not depend on `taken`, so that graphs which differ in that can share it.
    const at::Tensor room = at::empty({std::min(rows, x.size(0)), table.size(0)}, x.options());
    const bool is_fused = x.scalar_type() == at::kBFloat16 && fuses_product(room.size(0), table.size(0), x.size(1));
    const at::Tensor factors = shares.new_ones({x.size(0), 1});  // Those that the rows of d_x still lack.
    const at::Tensor included = is_fused && expected_slope.defined() ? expected_slope : shares.new_ones({});
    for (int64_t first = 0; first < taken; first += rows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, std::min(first + rows, taken)); };
      const at::Tensor d_logits = room.slice(0, 0, taken - first);
      at::Tensor own_states = part(states);
      if (is_fused) {
        const at::Tensor totals =
            exponential_product(own_states, table, part(targets), vocabulary, d_logits, part(losses));
        part(factors).copy_((part(shares) / totals).unsqueeze(1));
        if (d_weight.defined()) own_states = scaled(own_states, part(factors) * included);
      } else {
        differentiate_logits(own_states, table, part(targets), vocabulary, part(shares), d_logits, part(losses));
      }
      at::Tensor own_d_x = part(d_x);
      at::mm_out(own_d_x, d_logits, table);
      if (d_weight.defined())
        multiply_into({d_weight, first > 0}, (ids.defined() ? d_logits.index_select(1, ids) : d_logits).t(),
                      own_states);
    }
    const at::Tensor places = order.defined() ? order.argsort() : order;
    const auto in_place = [&](const at::Tensor& all) { return places.defined() ? all.index_select(0, places) : all; };
    saved = {in_place(d_x), d_weight.defined() ? d_weight.slice(0, 0, weight.size(0)) : d_weight, in_place(factors),
             included};
    return Tensors{at::where(shares > 0, losses, 0).sum()};
  };
  return differentiable({x, weight}, forward, [](const Tensors& saved, const Tensors& d_outputs) {
    if (saved[1].defined()) {
      const at::Tensor rest = d_outputs[0] / saved[3];
      kernels::scale_unless_by_one(pointer<float>(saved[1]), saved[1].numel(), pointer<float>(rest), stream_of(rest));
    }
    return Tensors{scaled(saved[0], saved[2] * d_outputs[0]), saved[1]};
  })[0];
}

}  // namespace

at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                const at::Tensor& counted, int64_t vocabulary, Backend backend,
                                const at::Tensor& narrow, int64_t chunk_values, const at::Tensor& ids,
                                int64_t most_counted, const at::Tensor& expected_slope) {
  const auto by_rows = [&](const Tensors& inputs, Backend on) {
    const at::Tensor whole = ids.defined() ? narrow.to(inputs[1].dtype()).index_copy(0, ids, inputs[1]) : inputs[1];
    const at::Tensor losses = linear_cross_entropy(inputs[0], whole, labels, vocabulary, kLogitsAtOnce, on);
    return Tensors{at::where(counted, losses, 0).sum()};
  };
  if (!at::GradMode::is_enabled()) return by_rows({x, weight}, backend)[0];
  return dispatch(
      "summed_cross_entropy", backend, {x, weight},
      [&](const Tensors& in) {
        return Tensors{kernel_summed_cross_entropy(in[0], in[1], narrow, labels, counted, vocabulary, chunk_values, ids,
                                                   most_counted, expected_slope)};
      },
      [&](const Tensors& in) { return by_rows(in, Backend::reference); })[0];
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary, Backend backend) {
  require(logits.dim() == 2 && vocabulary <= logits.size(1) && labels.sizes() == logits.sizes().slice(0, 1) &&
              labels.scalar_type() == at::kLong,
          "cross_entropy: expected logits [rows, at least ", vocabulary, "] and int64 labels [rows], found ",
          logits.sizes(), " and ", labels.sizes());
  return dispatch(
      "cross_entropy", backend, {logits},
      [&](const Tensors& x) { return Tensors{kernel_cross_entropy(x[0], labels, vocabulary)}; },
      [&](const Tensors& x) { return Tensors{cross_entropy(x[0].slice(1, 0, vocabulary), labels)}; })[0];
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor log_probabilities =
      logits.log_softmax(1, logits.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  return at::nll_loss(log_probabilities, labels, {}, at::Reduction::None);
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                int64_t vocabulary, int64_t chunk_values, Backend backend) {
  require(x.dim() == 2 && weight.dim() == 2 && x.size(1) == weight.size(1) && labels.sizes() == x.sizes().slice(0, 1) &&
              vocabulary <= weight.size(0),
          "linear_cross_entropy: expected x [rows, width], weight [at least ", vocabulary,
          ", width] and labels [rows], found ", x.sizes(), ", ", weight.sizes(), " and ", labels.sizes());
  const int64_t rows = std::max<int64_t>(chunk_values / weight.size(0) / 8 * 8, 1);
  const auto losses = [vocabulary, backend](const at::Tensor& part, const at::Tensor& table,
                                            const at::Tensor& targets) {
    return cross_entropy(at::linear(part, table), targets, vocabulary, backend);
  };
  // Cast once. The weight's gradient is still summed over the chunks in the weight's own type.
  const auto forward = [&](Tensors& saved) {
    saved = {x, weight.to(x.scalar_type()), labels};
    Tensors parts;
    for (int64_t first = 0; first < x.size(0); first += rows) {
      parts.push_back(losses(x.slice(0, first, first + rows), saved[1], labels.slice(0, first, first + rows)));
    }
    return Tensors{at::cat(parts)};
  };
  const auto backward = [=, weight_type = weight.scalar_type(), is_frozen = !weight.requires_grad()](
                            const Tensors& saved, const Tensors& d_outputs) {
    Tensors d_x;
    at::Tensor d_weight = is_frozen ? at::Tensor() : at::zeros_like(saved[1], weight_type);
    for (int64_t first = 0; first < saved[0].size(0); first += rows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + rows); };
      const Tensors leaves = detached_leaves({part(saved[0]), saved[1]});
      leaves[1].requires_grad_(!is_frozen);
      const at::Tensor loss = (at::AutoGradMode(true), losses(leaves[0], leaves[1], part(saved[2])));
      const Tensors parts = gradients({loss}, leaves, {part(d_outputs[0])});
      d_x.push_back(parts[0]);
      if (!is_frozen) d_weight += parts[1];
    }
    return Tensors{at::cat(d_x), d_weight};
  };
  return differentiable({x, weight}, forward, backward)[0];
}

}  // namespace keel::ops
