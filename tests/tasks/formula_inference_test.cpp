#include "support/jobs.hpp"
#include "tasks/formula_vae/prior.hpp"
#include "tasks/formula_vae/task.hpp"

namespace keel::testing {
namespace {

namespace vae = tasks::vae;

TEST(LatentPrior, StepsFollowTheNeighboursAndHaveTheTypicalLength) {
  const at::Tensor along = at::linspace(-1, 1, 64).unsqueeze(1);
  const at::Tensor direction = at::tensor({0.6F, 0.8F, 0.0F});
  const at::Tensor wide = along * direction.flip(0);
  const vae::LatentPrior prior(at::cat({0.1 * along * direction, wide + 20, wide - 20}));
  Random random({1});
  const at::Tensor centres = at::full({1000, 3}, 0.5);
  const at::Tensor steps = prior.around(centres, 2, random) - centres;
  const at::Tensor signs = steps.slice(1, 0, 1).sign();
  EXPECT_TRUE(close(steps, signs * direction * 2 * vae::LatentPrior::kStep * along.std(false), 1e-4));
  EXPECT_NEAR(signs.mean().item<double>(), 0, 0.1);
  EXPECT_TRUE(prior.around(centres, 0, random).equal(centres));
  EXPECT_TRUE(vae::LatentPrior(wide.slice(0, 0, 1)).around(centres, 1, random).equal(centres));
}

TEST(RareFormulas, ReachTheModelsLimitsAndStayWithinThem) {
  const models::VaeModelConfig model{.max_elements = 6, .max_digits = 7, .max_tokens = 24};
  const chem::Rows rows{{chem::parse_formula("MgB2").formula.value()}};
  Random random({1});
  chem::Rows drawn;
  for (int i = 0; i < 500; ++i) {
    drawn.push_back({vae::rare_formula(rows, model, random)});
    EXPECT_EQ(chem::parse_formula(chem::to_string(drawn.back().formula)).formula, drawn.back().formula);
  }
  const nn::Batch batch = vae::to_batch(drawn, model);  // It refuses a formula that does not fit.
  EXPECT_EQ(batch.at("lengths").max().item<int64_t>(), 25);
  EXPECT_TRUE(batch.at("elements").select(1, -1).any().item<bool>());
  EXPECT_TRUE(batch.at("digits").select(2, -1).any().item<bool>());
}

}  // namespace
}  // namespace keel::testing
