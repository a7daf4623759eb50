#include "ops/forks.hpp"

#include "ops/autograd.hpp"
#include "support/tensors.hpp"

namespace keel::ops {
namespace {

TEST(Forks, EachBranchAttendsAsIfItAloneFollowedItsStem) {
  // Two documents, of which one has no stem, and an empty place; then one that fills its row.
  const auto places = [](const std::vector<int64_t>& values) { return at::tensor(values).view({2, 3}); };
  const Forks forks(places({3, 7, 12, 5, 12, 12}), places({5, 9, 12, 6, 12, 12}), places({7, 12, 12, 12, 12, 12}), 12);
  const std::vector<std::vector<int64_t>> paths{
      {0, 1, 2, 3, 4}, {0, 1, 2, 5, 6},          {7, 8},
      {9, 10, 11},     {12, 13, 14, 15, 16, 17}, {12, 13, 14, 15, 16, 18, 19, 20, 21, 22, 23}};
  const Tensors x = detached_leaves(at::randn({3, 24, 2, 4}, at::kDouble).unbind());
  const auto attend = [](const at::Tensor& q, const KeyValue& keys, const Documents& documents) {
    return window_attention(q, keys, 4, documents, Backend::reference);
  };
  const at::Tensor found =
      forks.merged(attend(x[0], {x[1], x[2]}, forks.first()), attend(x[0], forks.moved({x[1], x[2]}), forks.second()));
  at::Tensor expected = at::zeros_like(found);
  for (const std::vector<int64_t>& path : paths) {
    const at::Tensor tokens = at::tensor(path);
    const auto own = [&](const at::Tensor& all) { return all.index_select(0, tokens); };
    const Documents alone = Documents::plain(1, tokens.size(0), at::kCPU);
    expected = expected.index_copy(0, tokens, attend(own(x[0]), {own(x[1]), own(x[2])}, alone));
    EXPECT_TRUE(own(forks.positions()).equal(alone.positions()));
  }
  EXPECT_TRUE(found.allclose(expected));
  const at::Tensor d = at::randn_like(found);
  EXPECT_TRUE(at::stack(gradients({found}, x, {d})).allclose(at::stack(gradients({expected}, x, {d}))));
}

TEST(Forks, AnyEndsStayInBounds) {
  const at::Tensor k = at::zeros({24, 1, 2});
  for (int trial = 0; trial < 50; ++trial) {
    const at::Tensor ends = at::randint(-5, 20, {3, 2, 3}, at::kLong);
    const Forks forks(ends[0], ends[1], ends[2], 12);
    EXPECT_EQ(forks.moved({k, k}).k.sizes(), k.sizes());
    EXPECT_TRUE(forks.positions().clamp(0, 11).equal(forks.positions()));
  }
}

}  // namespace
}  // namespace keel::ops
