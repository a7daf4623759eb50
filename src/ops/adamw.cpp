#include "ops/adamw.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

void reference_adamw(const AdamWStep& s) {
  at::_fused_adamw_(s.values, s.gradients, s.first_moments, s.second_moments, {}, Tensors(s.values.size(), s.count),
                    s.lr, s.beta1, s.beta2, s.weight_decay, s.epsilon, /*amsgrad=*/false, /*maximize=*/false, s.divisor,
                    s.rejected);
  for (size_t i = 0; i < s.copies.size(); ++i) {
    if (s.copies[i].defined()) s.copies[i].copy_(s.values[i]);
  }
}

void kernel_adamw(const AdamWStep& s) {
  for (size_t first = 0; first < s.values.size(); first += kernels::kMaxAdamWTensors) {
    kernels::AdamWStep problem{.first_rate = static_cast<float>(1 - s.beta1),
                               .second_rate = static_cast<float>(1 - s.beta2),
                               .epsilon = static_cast<float>(s.epsilon),
                               .weight_decay = static_cast<float>(s.weight_decay),
                               .divisor = pointer<float>(s.divisor),
                               .lr = pointer<float>(s.lr),
                               .count = pointer<float>(s.count),
                               .rejected = pointer<float>(s.rejected)};
    Tensors gradients;
    for (size_t i = first; i < std::min(first + kernels::kMaxAdamWTensors, s.values.size()); ++i) {
      const at::Tensor& value = s.values[i];
      require(value.scalar_type() == at::kFloat && s.gradients[i].scalar_type() == at::kFloat &&
                  value.is_contiguous() && is_aligned(value),
              "adamw: the kernel takes contiguous fp32 weights, found ", value.scalar_type(), " ", value.sizes());
      if (s.copies[i].defined()) problem.element = element_of(s.copies[i].scalar_type());
      problem.tensors[i - first] = {pointer<float>(value),
                                    pointer<float>(gradients.emplace_back(dense(s.gradients[i]))),
                                    pointer<float>(s.first_moments[i]),
                                    pointer<float>(s.second_moments[i]),
                                    bits_of(s.copies[i]),
                                    value.numel()};
    }
    kernels::adamw(problem, stream_of(s.lr));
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
