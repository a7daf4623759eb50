#include "ops/checks.hpp"

#include <ATen/ATen.h>

#include "kernels/checks/checks.hpp"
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

}  // namespace keel::ops
