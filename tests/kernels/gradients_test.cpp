#include "distributed/gradients.hpp"

#include "kernels/fixture.hpp"
#include "kernels/products/grouped_products.hpp"
#include "nn/layers.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"

namespace keel::testing {
namespace {

class GradientKernels : public Kernels {
 protected:
  using Loss = std::function<at::Tensor(const at::Tensor& rows, const nn::Pass& pass)>;

  /// Over three micro-batches of `x`, however the buckets are cut and the gradients computed.
  void expect_exact_gradients(const nn::Parameters& parameters, const at::Tensor& x, const Loss& loss) const {
    const auto loss_of = [&](const at::Tensor& rows, const nn::Pass& pass) {
      const ops::Autocast autocast({device.type(), pass.dtype, true});
      return loss(rows, pass);
    };
    const at::Tensor scale = at::full({}, 0.25, device);
    const ops::Tensors expected = ops::gradients({loss_of(x, {})}, parameters.trainable_under(""), {scale});
    const platform::NumericMode poisoned(false, true);
    for (const auto& [bucket_bytes, defers] : {std::pair{512, false}, {1 << 20, false}, {512, true}, {1 << 20, true}}) {
      distributed::Gradients gradients(distributed::ProcessGroup::alone(), parameters.trainable(),
                                       {parameters.trainable(), bucket_bytes}, defers);
      for (int i = 0; i < 3; ++i) {
        const at::Tensor own = loss_of(x.chunk(3)[i], {ops::Backend::cuda, at::kHalf, true});
        for (const at::Tensor& found : gradients.backward(own, scale, i == 0, i == 2)) EXPECT_TRUE(found.defined());
      }
      const auto [actual, own_are_finite, for_norms] = gradients.finish();
      for (size_t i = 0; i < expected.size(); ++i) {
        SCOPED_TRACE(concat(parameters.trainable()[i].name, " ", defers));
        EXPECT_TRUE(close(actual[i], expected[i], 3e-3));
        EXPECT_TRUE(close(for_norms[i].norm(), actual[i].norm(), 1e-5));
      }
    }
  }
};
KEEL_ON_KERNELS(GradientKernels);

TEST_P(GradientKernels, ProductsWriteIntoTheBucketsOverMicroBatchesHoweverOftenAWeightIsUsed) {
  nn::Parameters parameters(device, 1);
  const nn::Norm norm(parameters, "norm", 16, 1e-5);
  const nn::Mlp once(parameters, "once", {16, 264, 136, 20, 16});
  const nn::Linear twice(parameters, "twice", 16, 16, {.bias = true});
  const nn::Linear tied(parameters, "tied", 16, 16);
  expect_exact_gradients(parameters, at::randn({3 * 70, 16}, device), [&](const at::Tensor& x, const nn::Pass& pass) {
    nn::Residual stream{x.mm(tied.weight().stored()).to(at::kFloat), {}};
    return ops::upcast(tied(twice(twice(once(norm(stream, pass), pass), pass), pass), pass)).square().sum();
  });
}

TEST_P(GradientKernels, ARecomputedPartGivesItsGradientsOnce) {
  nn::Parameters parameters(device, 1);
  const nn::Mlp inner(parameters, "inner", {16, 24, 16});
  const nn::Linear outer(parameters, "outer", 16, 8);
  expect_exact_gradients(parameters, at::randn({30, 16}, device), [&](const at::Tensor& x, const nn::Pass& pass) {
    const auto part = [&inner, pass](const ops::Tensors& own) { return ops::Tensors{inner(own[0], pass)}; };
    return ops::upcast(outer(ops::checkpoint(part, {x}, parameters.trainable_under("inner"))[0], pass)).square().sum();
  });
}

TEST_P(GradientKernels, ASmallEmbeddingSumsTheRowsOfEachId) {
  nn::Parameters parameters(device, 1);
  const at::Tensor table = parameters.add("table", {13, 24}, {.std = 1}, nn::Kind::embedding);
  expect_exact_gradients(parameters, at::randint(12, {6, 40}, at::dtype(at::kLong).device(device)),
                         [&](const at::Tensor& ids, const nn::Pass& pass) {
                           return ops::small_embedding(table, ids, pass.backend).sin().sum();
                         });
}

TEST_P(GradientKernels, MoreSmallGradientsThanOneLaunchTakes) {
  nn::Parameters parameters(device, 1);
  std::vector<nn::Linear> maps;
  maps.reserve(kernels::kMaxGroupedProducts + 1);
  for (int i = 0; i <= kernels::kMaxGroupedProducts; ++i)
    maps.emplace_back(parameters, concat("map", i), 8, 8, nn::LinearOptions{.bias = true});
  expect_exact_gradients(parameters, at::randn({6, 8}, device), [&](const at::Tensor& x, const nn::Pass& pass) {
    ops::Tensors outputs;
    std::ranges::transform(maps, std::back_inserter(outputs), [&](const nn::Linear& map) { return map(x, pass); });
    return ops::upcast(at::stack(outputs)).square().sum();
  });
}

}  // namespace
}  // namespace keel::testing
