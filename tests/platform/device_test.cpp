#include "platform/repeated_work.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(NumericMode, PoisonFillsNewTensors) {
  const platform::NumericMode poisoned(false, true);
  EXPECT_TRUE(at::empty({100}).isnan().all().item<bool>());
}

class RepeatedWork : public OnEachDevice {};
KEEL_ON_EACH_DEVICE(RepeatedWork);

TEST_P(RepeatedWork, HasTheSameEffectAtEveryCallAndIsIssuedTwiceAsAGraph) {
  const at::Tensor sum = at::zeros({}, platform::open_device(GetParam()));
  gpu::RepeatedWork work(on_gpu());
  int issued = 0;
  const auto add = [&] {
    sum.add_(1);
    ++issued;
  };
  for (int call = 0; call < 4; ++call) work.run(add, [&] { sum.mul_(2); });
  EXPECT_EQ(sum.item<int>(), 15);
  EXPECT_EQ(issued, on_gpu() ? 2 : 4);
  work.reset();
  EXPECT_FALSE(work.is_graph());
}

}  // namespace
}  // namespace keel::testing
