#include "ops/adapter.hpp"

#include "kernels/fixture.hpp"

namespace keel::testing {
namespace {

class AdapterKernels : public Kernels {};
KEEL_ON_KERNELS(AdapterKernels);

TEST_P(AdapterKernels, BothThinGradientsEqualTheirProductsForAnyPartsAndRank) {
  struct Case {
    int64_t rows;
    int64_t outputs;
    std::vector<std::pair<int64_t, int64_t>> parts;
  };
  const platform::NumericMode poisoned(false, true);
  for (const auto& [rows, outputs, parts] : sizes<Case>(
           {{1, 8, {{0, 8}}}, {531, 536, {{0, 536}}}, {130, 776, {{0, 520}, {640, 136}}}, {9, 36, {{0, 20}, {20, 16}}}},
           {{16'400, 4096, {{0, 2048}, {2048, 1024}, {3072, 1024}}},
            {4100, 24'576, {{0, 12'288}, {12'288, 12'288}}}})) {
    for (const auto& [rank, dtype] : {std::pair{8, at::kHalf}, {16, at::kBFloat16}, {24, at::kBFloat16}}) {
      const ops::LowRank adapter{
          {}, at::randn({outputs, rank}, device), at::zeros({outputs, std::ssize(parts)}, device), 1.5, parts};
      for (int64_t i = 0; i < std::ssize(parts); ++i)
        adapter.scales.select(1, i).narrow(0, parts[i].first, parts[i].second).fill_(adapter.scale);
      const at::Tensor thin = at::randn({rows, rank * std::ssize(parts)}, device).to(dtype);
      const at::Tensor d_y = at::randn({rows, outputs}, device).to(dtype);
      const at::Tensor b = adapter.block_diagonal().to(dtype);
      const auto [d_thin, d_b] = ops::thin_gradients(adapter, b, thin, d_y, ops::Backend::cuda);
      const ops::ThinGradients exact = ops::thin_gradients(adapter, b.to(at::kFloat), thin.to(at::kFloat),
                                                           d_y.to(at::kFloat), ops::Backend::reference);
      EXPECT_TRUE(close(d_thin, exact.d_thin, 4e-3)) << rows << " " << rank;
      EXPECT_TRUE(close(d_b, exact.d_b, 4e-3)) << rows << " " << rank;
    }
  }
}

}  // namespace
}  // namespace keel::testing
