// Workloads for compute-sanitizer: every kernel on its edge cases, without the slow reference, and without the poison
// that would hide an unwritten value from initcheck. They call no cuBLAS, whose kernels the tools cannot follow.

#include "kernels/fixture.hpp"
#include "kernels/products/fused_product.hpp"
#include "ops/adamw.hpp"
#include "ops/adapter.hpp"
#include "ops/checks.hpp"
#include "ops/compression.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/fused_products.hpp"
#include "ops/kernel_arguments.hpp"
#include "ops/pointwise.hpp"
#include "ops/rollout.hpp"
#include "ops/rope.hpp"
#include "ops/sampling.hpp"
#include "ops/short_attention.hpp"

namespace keel::testing {
namespace {

class Sanitizer : public Kernels {
 protected:
  void SetUp() override {
    if (emulated()) GTEST_SKIP() << "needs a GPU";
    Kernels::SetUp();
  }

  static void expect_finite(const at::Tensor& out, const ops::Tensors& inputs) {
    ops::Tensors results = out.requires_grad() ? ops::gradients({out}, inputs, {out.detach()}) : ops::Tensors{};
    results.push_back(out);
    for (const at::Tensor& result : results) EXPECT_TRUE(result.isfinite().all().item<bool>());
  }

  static void attend(const diagnostics::AttentionProblem& problem) {
    const at::AutoGradMode gradients(!problem.documents.is_cached());
    const ops::Tensors x =
        ops::detached_leaves(diagnostics::random_attention_inputs(diagnostics::AttentionCase::sparse, problem));
    expect_finite(diagnostics::run_attention(diagnostics::AttentionCase::sparse, problem, x, {}, ops::Backend::cuda),
                  x);
  }

  static std::vector<ops::HeadShape> head_sizes(int64_t group) {
    return {{group, 1, 32, 32}, {group, 1, 64, 64}, {group, 1, 128, 128}, {group, 1, 192, 128}};
  }
};
KEEL_ON_KERNELS(Sanitizer);

TEST_P(Sanitizer, ShortLengths) {
  for (const int64_t length : {1, 31, 32, 33, 63, 64, 65, 128}) {
    for (const int64_t group : {1, 3, 6, 16}) {
      attend({head_sizes(group)[(length + group) % 4],
              {.window = 40},
              plain(2, length),
              group == 3 ? at::kHalf : at::kBFloat16});
    }
  }
}

TEST_P(Sanitizer, LongLengths) {
  for (const auto& [length, group] : {std::pair{512, 16}, {1000, 6}, {1024, 3}, {2048, 1}}) {
    attend({head_sizes(group)[1 + group % 2], {}, plain(1, length), at::kBFloat16});
  }
}

TEST_P(Sanitizer, LongestLength) { attend({{16, 1, 64, 64}, {}, plain(1, 8191), at::kBFloat16}); }

TEST_P(Sanitizer, FewOfManyBlocks) {
  for (const ops::HeadShape& heads : head_sizes(16)) {
    attend({heads, {.selected = 3, .window = 1}, plain(1, 1153), at::kHalf});
    attend({heads,
            {.selected = 3},
            ops::Documents::cached(1, 20, at::full({}, 1200, at::dtype(at::kInt).device(device)), 1280),
            at::kHalf});
  }
}

TEST_P(Sanitizer, ChoiceByKeys) {
  const at::Tensor position = at::full({}, 400, at::dtype(at::kInt).device(device));
  for (const ops::HeadShape& heads : head_sizes(3)) {
    for (const ops::Documents& documents : {plain(1, 401), ops::Documents::cached(2, 1, position, 448)})
      attend({heads, {.selected = 4, .choice = ops::Choice::keys}, documents, at::kHalf});
  }
}

TEST_P(Sanitizer, KeysSplitOverThreadBlocks) {
  const at::Tensor position = at::full({}, 1100, at::dtype(at::kInt).device(device));
  for (const ops::HeadShape& heads : head_sizes(3)) {
    for (const int64_t capacity : {1152, 8256})
      attend({heads, {.window = capacity}, ops::Documents::cached(2, 1, position, capacity), at::kHalf});
  }
}

TEST_P(Sanitizer, PackedAndCached) {
  const at::Tensor ends = at::tensor({1, 1, 34, 99, 200}, at::kLong).view({1, 5}).to(device);
  const at::Tensor position = at::full({}, 55, at::dtype(at::kInt).device(device));
  for (const ops::HeadShape& heads : head_sizes(3)) {
    for (const ops::Documents& documents :
         {ops::Documents::packed(ends, 200), ops::Documents::cached(2, 41, position, 96),
          ops::Documents::cached(2, 1, position, 64), ops::Documents::cached(2, 1, position, 640)}) {
      attend({heads, {.selected = 3, .window = 20}, documents, at::kHalf});
    }
  }
}

TEST_P(Sanitizer, CrossEntropy) {
  for (const int64_t width : {40, 3000}) {
    const ops::Tensors x = ops::detached_leaves({at::randn({5, width}, at::dtype(at::kHalf).device(device))});
    const at::Tensor labels = at::arange(5, at::dtype(at::kLong).device(device));
    expect_finite(ops::cross_entropy(x[0], labels, width - 3, ops::Backend::cuda), x);
  }
}

TEST_P(Sanitizer, Sampling) {
  const at::Tensor logits = at::randn({3, 4097}, at::dtype(at::kHalf).device(device));
  for (const int64_t top_k : {0, 256})
    EXPECT_LT(ops::draw(logits, at::rand({3}, device), {1, top_k}, ops::Backend::cuda).tokens.max().item<int>(), 4097);
}

TEST_P(Sanitizer, Bidirectional) {
  const at::TensorOptions halves = at::dtype(at::kHalf).device(device);
  for (const int64_t size : {32, 64}) {
    const ops::Tensors x =
        ops::detached_leaves({at::randn({2 * 41, 3, size}, halves), at::randn({2 * 7, 3, size}, halves)});
    expect_finite(ops::bidirectional_attention(x[0], {x[1], x[1]}, 2, at::arange(14, device) != 3, ops::Backend::cuda),
                  x);
  }
}

TEST_P(Sanitizer, AdamW) {
  const auto random = [&] {
    return ops::Tensors{at::rand({2051}, device), at::rand({1}, device), at::rand({48, 272}, device)};
  };
  const ops::Tensors values = random();
  const std::vector<ops::Operand> copies{{at::empty({2051}, at::dtype(at::kHalf).device(device))},
                                         {},
                                         ops::allocate_operand(values[2], 272, {.rows = true, .columns = true})};
  ops::write_copies(copies, values);
  const at::Tensor one = at::ones({}, device);
  ops::adamw({values, random(), random(), random(), copies, one, 9 * one, one, 0 * one, 0.9, 0.99, 1e-8, 0.1},
             ops::Backend::cuda);
  const ops::Tensors results{ops::upcast(copies[0].wide), copies[2].rows.to(at::kFloat),
                             copies[2].columns.to(at::kFloat)};
  EXPECT_TRUE(ops::norms(results, ops::Backend::cuda).isfinite().all().item<bool>());
}

TEST_P(Sanitizer, Rollout) {
  const auto matrix = [&](int64_t outputs, int64_t inputs) { return at::randn({outputs, inputs}, device) / 16; };
  const at::Tensor memory = at::randn({19 * 5, 4, 64}, at::dtype(at::kHalf).device(device));
  const ops::RolloutBlocks blocks{
      {matrix(768, 256), matrix(256, 256), matrix(256, 256), matrix(256, 256), matrix(512, 256), matrix(256, 512)},
      ops::Tensors(4, at::ones({256}, device)),
      {{memory, memory}},
      3,
      1e-5};
  const at::Tensor tokens = at::full({19, 6}, 99, at::dtype(at::kLong).device(device));
  tokens.slice(0, 0, 8).zero_();  // These rows need no step, and the next eight stop early.
  tokens.slice(0, 8, 16).slice(1, 3).zero_();
  const std::optional<at::Tensor> chosen =
      ops::roll_out({blocks, matrix(100, 256), matrix(5, 256), matrix(100, 256), 90}, tokens, tokens > 0);
  if (!chosen) GTEST_SKIP() << "needs Hopper";
  EXPECT_LT(chosen->slice(1, 1).max().item<int64_t>(), 90);
}

TEST_P(Sanitizer, EpiloguesOfRopeAndOfAHeadInFp8) {
  if (!kernels::fuses_product(1, 1, 0)) GTEST_SKIP() << "needs Hopper";
  const at::Tensor x = at::randn({144, 72}, at::dtype(at::kBFloat16).device(device));
  const at::Tensor matrix = at::randn({304, 72}, x.options()) / 8;
  ops::Rotation rotation{
      {3, 1, 64, 48}, at::randn({143, 64}, device), {at::randn({64}, device), at::randn({64}, device), 1e-5}};
  expect_finite(ops::rope_product({x.slice(0, 1)}, {matrix}, {}, rotation, true), {});
  expect_finite(rotation.result, {});

  const at::Tensor labels = at::randint(301, {144}, x.options().dtype(at::kLong));
  const at::Tensor label_logits = at::zeros({144}, device);
  const at::Tensor parts = at::empty({144, 2, 2}, device);
  const at::Tensor totals = at::empty_like(label_logits);
  const at::Tensor losses = at::empty_like(label_logits);
  const ops::Operand gradients =
      ops::allocate_operand(x, 304, {.rows = true, .columns = true, .range = {totals}, .is_gradient = true});
  kernels::exponential_product(
      {kernels::Element::bf16, 144, 304, {{ops::rows_of(x), ops::rows_of(matrix), 72}}},
      {301, ops::pointer<int64_t>(labels), ops::pointer<float>(label_logits), nullptr, ops::pointer<float>(parts),
       ops::pointer<float>(totals), ops::pointer<float>(losses), ops::target_of(gradients, {})},
      ops::stream_of(x));
  EXPECT_TRUE(gradients.rows.to(at::kFloat).t().equal(gradients.columns.to(at::kFloat)));
  expect_finite(totals * losses, {});
}

TEST_P(Sanitizer, AnAdaptersGradients) {
  const ops::LowRank adapter{{}, at::randn({664, 8}, device), 1, {{0, 520}, {528, 136}}};
  const at::Tensor d_y = at::randn({259, 664}, at::dtype(at::kHalf).device(device));
  const auto [d_thin, d_b] =
      ops::thin_gradients(adapter, {}, at::randn({259, 16}, d_y.options()), d_y, ops::Backend::cuda);
  expect_finite(d_thin, {});
  expect_finite(d_b, {});
}

TEST_P(Sanitizer, PackedGates) {
  const at::Tensor x = at::randn({48, 160}, at::dtype(at::kBFloat16).device(device));
  const at::Tensor packed = ops::allocate_packed(x, 160);
  const ops::Fp8Range range{{}, at::zeros({}, device)};
  ops::operand(x, ops::Gating::swiglu, {.rows = true, .range = range}, ops::Backend::cuda, packed);
  const auto [gradient, activation] =
      ops::gated_operands(packed, ops::Gating::swiglu, at::ones({48, 80}, x.options()),
                          {false, true, false, range, true}, {false, false, true, range});
  expect_finite(ops::completed(gradient, {false, true, true, range, true}).columns.to(at::kFloat), {});
  expect_finite(activation.columns.to(at::kFloat), {});
}

TEST_P(Sanitizer, SlicesOfOneProjection) {
  const at::TensorOptions halves = at::dtype(at::kHalf).device(device);
  const at::TensorOptions floats = halves.dtype(at::kFloat);
  const ops::Tensors x =
      ops::detached_leaves({at::randn({140, 512}, floats), at::randn({140, 512}, halves), at::randn({512}, floats)});
  const at::Tensor normed = ops::add_norm(x[0], x[1], x[2], 1e-5, at::kHalf, ops::Backend::cuda).normed;
  const ops::Documents documents = plain(2, 70);
  const ops::Tensors pooled = ops::detached_leaves({normed.view({140, 16, 32}).slice(1, 3, 5)});
  expect_finite(ops::CompressionPlan(documents, {.span = 4, .stride = 2}).means(pooled[0], ops::Backend::cuda), pooled);
  const at::Tensor angles = ops::rope_cos_sin(documents.positions(), ops::Rope{1e4}.frequencies(32).to(device));
  const ops::Qkv heads = ops::split_heads(ops::gated(normed, ops::Gating::swiglu, ops::Backend::cuda),
                                          {{4, 2, 32, 32}, angles, {x[2].slice(0, 0, 32), x[2].slice(0, 32, 64), 1e-5}},
                                          ops::Backend::cuda);
  expect_finite(ops::window_attention(heads.q, heads.keys, 20, documents, ops::Backend::cuda), x);
}

}  // namespace
}  // namespace keel::testing
