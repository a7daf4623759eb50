#include "ops/checks.hpp"

#include <ATen/ATen.h>

#include "kernels/checks/checks.hpp"
#include "kernels/optimizer/optimizer.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {

Difference first_difference(const at::Tensor& values, const at::Tensor& expected, Backend backend) {
  const c10::ScalarType type = values.scalar_type() == at::kShort ? at::kShort : at::kLong;
  const at::Tensor own = values.flatten().to(type).contiguous();
  const at::Tensor other = expected.flatten().to(type).contiguous();
  if (backend != Backend::cuda) {
    const at::Tensor differs = own != other;
    const auto [exists, first] = differs.max(0);
    return {exists, at::stack({first, own.take(first).to(at::kLong), differs.sum()})};
  }
  Difference found{own.new_empty({}, at::kBool), own.new_empty({3}, at::kLong)};
  kernels::first_difference({own.const_data_ptr(), other.const_data_ptr(), as_int(own.element_size()), own.numel(),
                             pointer<bool>(found.exists), pointer<int64_t>(found.details)},
                            stream_of(own));
  return found;
}

Spike find_spike(const at::Tensor& value, const at::Tensor& peak, const at::Tensor& floor, double factor,
                 Backend backend) {
  using kernels::kPeakFade;
  const at::Tensor own = value.to(at::kFloat);
  if (backend != Backend::cuda) {
    const at::Tensor low = floor.defined() ? floor : at::zeros_like(peak);
    const at::Tensor spread =
        (peak - low) * at::rsub(low.sign(), 1 - kPeakFade, kPeakFade - kernels::kPeakFadeBelowZero);
    return {((own - low) / spread).nan_to_num(0, 0, 0) > factor, spread, at::fmax(low + spread, own),
            at::fmin(low.add(spread, kPeakFade), own).clamp_max(0)};
  }
  const at::Tensor exists = peak.new_empty({}, at::kBool);
  const at::Tensor next = peak.new_empty({3});
  kernels::find_spike({pointer<float>(own), pointer<float>(peak), pointer<float>(floor), static_cast<float>(factor),
                       pointer<bool>(exists), pointer<float>(next)},
                      stream_of(peak));
  return {exists, next[0], next[1], next[2]};
}

at::Tensor norms(const Tensors& tensors, Backend backend) {
  if (backend != Backend::cuda) return at::stack(at::_foreach_norm(tensors)).to(at::kFloat);
  at::Tensor results = tensors[0].new_empty({std::ssize(tensors)}, at::kFloat);
  for (size_t first = 0; first < tensors.size(); first += kernels::kMaxNormedTensors) {
    kernels::Norms problem{.results = pointer<float>(results) + first};
    Tensors kept;
    int64_t parts = 0;
    for (size_t i = first; i < std::min(first + kernels::kMaxNormedTensors, tensors.size()); ++i) {
      const bool holds_pairs = tensors[i].dtype() == at::kBFloat16 && tensors[i].numel() % 2 == 0;
      const at::Tensor& own = kept.emplace_back(dense(holds_pairs ? tensors[i] : tensors[i].to(at::kFloat)));
      const int64_t size = own.numel() / (holds_pairs ? 2 : 1);
      problem.tensors[problem.count++] = {pointer<float>(own), size, holds_pairs};
      parts += size / kernels::kValuesOfNormPart + 1;
    }
    problem.parts = pointer<float>(kept.emplace_back(results.new_empty({parts})));
    kernels::norms(problem, stream_of(results));
  }
  return results;
}

}  // namespace keel::ops
