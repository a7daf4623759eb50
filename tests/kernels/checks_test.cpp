#include "ops/checks.hpp"

#include "kernels/fixture.hpp"

namespace keel::testing {
namespace {

class GuardKernels : public Kernels {};
KEEL_ON_KERNELS(GuardKernels);

TEST_P(GuardKernels, FindTheFirstDifferenceAndCountAll) {
  for (const ops::Backend backend : {ops::Backend::cuda, ops::Backend::reference}) {
    for (const c10::ScalarType type : {at::kShort, at::kInt, at::kLong}) {
      const at::Tensor expected = at::arange(5, 5005, at::dtype(type).device(device)).view({50, 100});
      const at::Tensor values = expected.clone();
      const auto holds = [&](const std::vector<int64_t>& details) {
        const ops::Difference found = ops::first_difference(values, expected, backend);
        return found.exists.item<bool>() == (details[2] > 0) && found.details.cpu().equal(at::tensor(details));
      };
      EXPECT_TRUE(holds({0, 5, 0}));
      values[49][99] = -7;
      EXPECT_TRUE(holds({4999, -7, 1}));
      values.select(1, 23).slice(0, 10).fill_(9);
      EXPECT_TRUE(holds({1023, 9, 41}));
    }
  }
}

TEST_P(GuardKernels, FindSpikesAsTheReferenceDoes) {
  const auto scalar = [&](double value) { return at::full({}, value, device); };
  int spikes = 0;
  for (const double value : {-9.0, 0.0, 1.5, 5.9, 6.0, 50.0, double{INFINITY}, double{NAN}}) {
    for (const double peak : {0, 2}) {
      for (const at::Tensor& floor : {at::Tensor(), scalar(-4)}) {
        const ops::Spike own = ops::find_spike(scalar(value), scalar(peak), floor, 3, ops::Backend::cuda);
        const ops::Spike exact = ops::find_spike(scalar(value), scalar(peak), floor, 3, ops::Backend::reference);
        EXPECT_TRUE(own.exists.equal(exact.exists)) << value << " " << peak;
        EXPECT_TRUE(
            at::stack({own.spread, own.peak, own.floor}).allclose(at::stack({exact.spread, exact.peak, exact.floor})))
            << value << " " << peak;
        spikes += own.exists.item<int>();
      }
    }
  }
  EXPECT_EQ(spikes, 4);  // 50 wherever there is a spread, and 6 above a peak of 2 that has faded.
}

TEST_P(GuardKernels, NormsAreThoseOfEachTensorAndKeepWhatIsNotFinite) {
  ops::Tensors tensors{at::randn({(emulated() ? 3 : 2100) * 8192 + 5}, device).slice(0, 1),
                       at::randn({9, 7}, device).t()};
  for (int size = 0; size < 130; ++size) tensors.push_back(at::randn({size}, device));
  for (const int size : {7, 40002}) tensors.push_back(at::randn({size}, device).to(at::kBFloat16));
  tensors[20][3] = NAN;
  tensors[131][128] = -INFINITY;
  ops::Tensors exact;
  for (const at::Tensor& tensor : tensors) exact.push_back(tensor.to(at::kDouble).norm().to(at::kFloat));
  EXPECT_TRUE(ops::norms(tensors, ops::Backend::cuda).allclose(at::stack(exact), 1e-6, 0, /*equal_nan=*/true));
}

}  // namespace
}  // namespace keel::testing
