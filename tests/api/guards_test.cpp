#include "keel/api/guards.hpp"

#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(InstalledGuards, StopALossThatRisesAndStaysUp) {
  const at::Tensor weight = at::ones({4, 4}).requires_grad_();
  api::Guards watch({{"weight", weight}});
  const auto step = [&](double loss) {
    weight.mutable_grad() = at::ones_like(weight);
    return watch.judge(at::scalar_tensor(loss));
  };
  for (int i = 0; i < 30; ++i) ASSERT_TRUE(step(2).objections.empty());
  api::Judgement judgement;
  for (int i = 0; i < 30 && !judgement.stop; ++i) judgement = step(5);
  ASSERT_TRUE(judgement.stop);
  EXPECT_EQ(judgement.objections.back().guard, "divergence");
}

}  // namespace
}  // namespace keel::testing
