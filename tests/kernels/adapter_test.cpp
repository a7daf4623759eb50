#include "ops/adapter.hpp"

#include "kernels/fixture.hpp"
#include "nn/layers.hpp"
#include "ops/autocast.hpp"

namespace keel::testing {
namespace {

class AdapterKernels : public Kernels {};
KEEL_ON_KERNELS(AdapterKernels);

TEST_P(AdapterKernels, BothThinGradientsEqualTheirProductsForAnyPartsAndRank) {
  struct Case {
    int64_t rows;
    int64_t outputs;
    ops::LowRank::Parts parts;
  };
  const platform::NumericMode poisoned(false, true);
  for (const auto& [rows, outputs, parts] : sizes<Case>(
           {{1, 8, {{0, 8}}}, {531, 536, {{0, 536}}}, {130, 776, {{0, 520}, {640, 136}}}, {9, 36, {{0, 20}, {20, 16}}}},
           {{16'400, 4096, {{0, 2048}, {2048, 1024}, {3072, 1024}}},
            {4100, 24'576, {{0, 12'288}, {12'288, 12'288}}}})) {
    for (const auto& [rank, dtype] :
         {std::pair{8, at::kHalf}, {16, at::kBFloat16}, {24, at::kBFloat16}, {128, at::kBFloat16}}) {
      const ops::LowRank adapter{{}, at::randn({outputs, rank}, device), 1.5, parts};
      const at::Tensor thin = at::randn({rows, rank * std::ssize(parts)}, device).to(dtype);
      const at::Tensor d_y = at::randn({rows, outputs}, device).to(dtype);
      const at::Tensor b = adapter.block_diagonal().to(dtype);
      const auto [d_thin, d_b] = ops::thin_gradients(adapter, b, thin, d_y, ops::Backend::cuda);
      const at::Tensor by_part = ops::upcast(d_y).t().mm(ops::upcast(thin)).view({outputs, -1, rank});
      EXPECT_TRUE(close(d_thin, ops::upcast(d_y).mm(ops::upcast(b)), 4e-3)) << rows << " " << rank;
      EXPECT_TRUE(close(d_b, by_part.mul(adapter.scales.unsqueeze(2)).sum(1), 4e-3)) << rows << " " << rank;
    }
  }
}

TEST_P(AdapterKernels, AFeedForwardEqualsTheReferenceAtAnyRankOnFewRowsAndOnMany) {
  for (const auto& [rank, rows] : {std::pair{3, 40}, {3, 400}, {20, 400}, {32, 40}, {32, 200}, {72, 200}}) {
    nn::Parameters parameters(device, 1);
    parameters.use_lora({.rank = rank, .alpha = 16}, at::kFloat);
    const nn::Norm norm(parameters, "norm", 32, 1e-5);
    const nn::FeedForward layers(parameters, "f", {1, 32, 48, {nn::Activation::swiglu}});
    ops::Tensors leaves = parameters.trainable_under("");
    for (const at::Tensor& weight : leaves) weight.detach().normal_(0, 0.1);
    const at::Tensor x = leaves.emplace_back(at::randn({rows, 32}, device).requires_grad_());
    const at::Tensor d_y = at::randn_like(x);
    const auto results = [&](const nn::Pass& pass) {
      const ops::Autocast autocast({device.type(), pass.dtype, true});
      nn::Residual stream{x, {}};
      const at::Tensor y = ops::upcast(layers(norm, stream, pass));
      ops::Tensors all = ops::gradients({y}, leaves, {d_y});
      all.push_back(y);
      return all;
    };
    const ops::Tensors expected = results({});
    const platform::NumericMode poisoned(false, true);
    const ops::Tensors actual = results({ops::Backend::cuda, at::kBFloat16, true});
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(close(actual[i], expected[i], 1e-2)) << rank << " " << rows << " " << i;
  }
}

}  // namespace
}  // namespace keel::testing
