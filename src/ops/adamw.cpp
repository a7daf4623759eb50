#include "ops/adamw.hpp"

#include <ATen/ATen.h>

#include "kernels/optimizer/optimizer.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

using Indices = std::vector<size_t>;

/// Those of the `copies` that are in FP8, or the others, as many at a time as a launch takes.
std::vector<Indices> launches_of(const std::vector<Operand>& copies, bool in_fp8) {
  std::vector<Indices> launches;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (copies[i].rows.defined() != in_fp8) continue;
    if (launches.empty() || launches.back().size() == kernels::kMaxAdamWTensors) launches.emplace_back();
    launches.back().push_back(i);
  }
  return launches;
}

float* weight_pointer(const at::Tensor& value) {
  require(value.scalar_type() == at::kFloat && value.is_contiguous() && is_aligned(value),
          "adamw: the kernel takes contiguous fp32 weights, found ", value.scalar_type(), " ", value.sizes());
  return pointer<float>(value);
}

/// `room` has two zeros for each of the `copies`.
kernels::Fp8Copies fp8_copies_of(const std::vector<Operand>& copies, const Tensors& values, const Indices& indices,
                                 const at::Tensor& room) {
  kernels::Fp8Copies all;
  for (size_t place = 0; const size_t i : indices) {
    kernels::Fp8Target target = target_of(copies[i], {.step = copies[i].step});
    target.amax = pointer<float>(room) + 2 * i;
    all.at[place++] = {weight_pointer(values[i]), as_int(values[i].size(0)), as_int(values[i].size(1)), target,
                       target.amax + 1};
  }
  return all;
}

void reference_adamw(const AdamWStep& s) {
  at::_fused_adamw_(s.values, s.gradients, s.first_moments, s.second_moments, {}, Tensors(s.values.size(), s.count),
                    s.lr, s.beta1, s.beta2, s.weight_decay, s.epsilon, /*amsgrad=*/false, /*maximize=*/false, s.divisor,
                    s.rejected);
  write_copies(s.copies, s.values);
}

/// `gradients` keeps the dense ones alive.
kernels::AdamWStep problem_of(const AdamWStep& s, const Indices& indices, c10::ScalarType of_gradients,
                              Tensors& gradients) {
  kernels::AdamWStep problem{.first_rate = static_cast<float>(1 - s.beta1),
                             .second_rate = static_cast<float>(1 - s.beta2),
                             .epsilon = static_cast<float>(s.epsilon),
                             .weight_decay = static_cast<float>(s.weight_decay),
                             .divisor = pointer<float>(s.divisor),
                             .lr = pointer<float>(s.lr),
                             .count = pointer<float>(s.count),
                             .rejected = pointer<float>(s.rejected)};
  for (size_t place = 0; const size_t i : indices) {
    const at::Tensor& value = s.values[i];
    require(s.gradients[i].scalar_type() == of_gradients, "adamw: expected a gradient in ", of_gradients, ", found ",
            s.gradients[i].scalar_type());
    if (s.copies[i].wide.defined()) problem.element = element_of(s.copies[i].wide.scalar_type());
    problem.tensors[place++] = {weight_pointer(value),
                                pointer<float>(gradients.emplace_back(dense(s.gradients[i]))),
                                pointer<float>(s.first_moments[i]),
                                pointer<float>(s.second_moments[i]),
                                bits_of(s.copies[i].wide),
                                value.numel()};
  }
  return problem;
}

void kernel_adamw(const AdamWStep& s) {
  for (const Indices& indices : launches_of(s.copies, false)) {
    Tensors gradients;
    kernels::adamw(problem_of(s, indices, at::kFloat, gradients), stream_of(s.lr));
  }
  for (const Indices& indices : launches_of(s.copies, true)) {
    Tensors gradients;
    const at::Tensor room = s.lr.new_zeros({2 * std::ssize(s.copies)});
    const bool is_narrow = s.gradients[indices[0]].dtype() == at::kBFloat16;
    kernels::adamw_with_fp8_copies(problem_of(s, indices, is_narrow ? at::kBFloat16 : at::kFloat, gradients),
                                   fp8_copies_of(s.copies, s.values, indices, room), is_narrow, stream_of(room));
  }
}

/// The values and both moments after that step, which is taken on clones.
Tensors results_of(void (*take)(const AdamWStep&), AdamWStep step) {
  for (Tensors* list : {&step.values, &step.gradients, &step.first_moments, &step.second_moments}) {
    for (at::Tensor& tensor : *list) tensor = tensor.clone();
  }
  step.copies.assign(step.values.size(), {});
  take(step);
  Tensors results = step.values;
  for (const Tensors* list : {&step.first_moments, &step.second_moments})
    results.insert(results.end(), list->begin(), list->end());
  return results;
}

}  // namespace

void write_copies(const std::vector<Operand>& copies, const Tensors& values) {
  Tensors narrow;
  Tensors originals;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!copies[i].wide.defined()) continue;
    narrow.push_back(copies[i].wide);
    originals.push_back(values[i].detach());
  }
  if (!narrow.empty()) at::_foreach_copy_(narrow, originals);
  for (const Indices& indices : launches_of(copies, true)) {
    const at::Tensor room = values[indices[0]].new_zeros({2 * std::ssize(copies)});
    kernels::write_fp8_copies(fp8_copies_of(copies, values, indices, room), stream_of(room));
  }
}

void adamw(const AdamWStep& step, Backend backend) {
  const at::NoGradGuard no_gradients;
  if (backend == Backend::reference) return reference_adamw(step);
  if (backend == Backend::checked) {
    dispatch(
        "adamw", backend, step.values, [&](const Tensors&) { return results_of(kernel_adamw, step); },
        [&](const Tensors&) { return results_of(reference_adamw, step); });
  }
  kernel_adamw(step);
}

}  // namespace keel::ops
