#include "models/property/forest.hpp"

#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(Forest, EveryTreeReturnsItsTrainingRowsAndTheirMeanInterpolates) {
  nn::Parameters parameters(at::kCPU, 1);
  const models::Forest forest(parameters, "forest", 100);
  const at::Tensor x = at::linspace(0, 1, 11).unsqueeze(1);
  // Neighbouring floats, too: a threshold between them must keep them apart.
  const at::Tensor features = at::cat({at::ones_like(x), 4096 + at::arange(11).unsqueeze(1) / 2048.0, x}, 1);
  forest.fit(features, x.squeeze(1).square(), at::zeros({features.size(0)}), 0, 1);
  EXPECT_TRUE(close(forest(features), x.square().expand({-1, 100}), 1e-6));
  EXPECT_NEAR(forest((features.slice(0, 8, 9) + features.slice(0, 9, 10)) / 2).mean().item<double>(), 0.72, 0.06);

  nn::Parameters other(at::kCPU, 2);
  const models::Forest loaded(other, "forest", 100);
  nn::load_state_dict(other.state_dict(), parameters.state_dict(), "the first");
  EXPECT_TRUE(loaded(features).equal(forest(features)));
  other.state_dict().at("forest.nodes")[0][2].fill_(1e6);
  EXPECT_THAT(error_of([&] { std::ignore = loaded(features); }), HasSubstr("damaged"));
}

}  // namespace
}  // namespace keel::testing
