#include <set>

#include "diagnostics/kernel_cases.hpp"
#include "ops/compression.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

using diagnostics::AttentionCase;

constexpr ops::Backend kReference = ops::Backend::reference;
constexpr ops::SparseShape kSmallBlocks{.span = 8, .stride = 4, .block = 16, .selected = 5, .window = 11};

diagnostics::AttentionProblem problem_of(int64_t length, const ops::SparseShape& shape = kSmallBlocks,
                                         int64_t batch = 1) {
  return {{4, 2, 6, 5}, shape, ops::Documents::plain(batch, length, at::kCPU), at::kDouble};
}

/// The probabilities of one query over the listed keys: [heads of the group, keys].
at::Tensor naive_softmax(const at::Tensor& q, const at::Tensor& k, const at::Tensor& keys) {
  return (at::matmul(q, k.index_select(0, keys).t()) / std::sqrt(q.size(1))).softmax(1);
}

/// A query at a time, over the keys that `sees(t, kv head, key)` admits.
at::Tensor naive_attention(const ops::Tensors& x, const std::function<bool(int64_t, int64_t, int64_t)>& sees) {
  at::Tensor out = at::zeros({x[0].size(0), 2, 2, 5}, at::kDouble);
  for (int64_t t = 0; t < x[0].size(0); ++t) {
    for (int64_t head = 0; head < 2; ++head) {
      std::vector<int64_t> keys;
      for (int64_t key = 0; key < x[1].size(0); ++key) {
        if (sees(t, head, key)) keys.push_back(key);
      }
      const at::Tensor list = at::tensor(keys);
      out[t][head].copy_(at::matmul(naive_softmax(x[0][t].chunk(2)[head], x[1].select(1, head), list),
                                    x[2].select(1, head).index_select(0, list)));
    }
  }
  return out.flatten(1, 2);
}

TEST(AttentionReference, WindowEqualsANaiveLoop) {
  const auto problem = problem_of(150);
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::window, problem);
  const at::Tensor expected =
      naive_attention(x, [](int64_t t, int64_t, int64_t key) { return t - 11 < key && key <= t; });
  EXPECT_TRUE(close(diagnostics::run_attention(AttentionCase::window, problem, x, {}, kReference), expected, 1e-12));
}

TEST(AttentionReference, CompressedEqualsANaiveLoop) {
  const auto problem = problem_of(150);
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const at::Tensor out = diagnostics::run_attention(AttentionCase::compressed, problem, x, {}, kReference);
  EXPECT_TRUE(close(out, naive_attention(x, [](int64_t t, int64_t, int64_t key) { return 4 * key + 7 <= t; }), 1e-12));
  EXPECT_FALSE(out.slice(0, 0, 7).any().item<bool>());
}

TEST(AttentionReference, ScoresChoiceAndSelectionEqualANaiveLoop) {
  const auto problem = problem_of(150);
  const ops::Tensors c = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const at::Tensor scores = ops::block_scores(c[0], c[1], kSmallBlocks, problem.documents);
  const at::Tensor blocks = ops::choose_blocks(c[0], {c[1], c[2]}, kSmallBlocks, problem.documents, kReference);
  std::map<std::pair<int64_t, int64_t>, std::set<int64_t>> chosen;
  for (int64_t t = 0; t < 150; ++t) {
    for (int64_t head = 0; head < 2; ++head) {
      const at::Tensor summed =
          naive_softmax(c[0][t].chunk(2)[head], c[1].select(1, head), at::arange(t < 7 ? 0 : (t - 7) / 4 + 1)).sum(0);
      const auto p = [&](int64_t i) { return i >= 0 && i < summed.size(0) ? summed[i].item<double>() : 0; };
      std::vector<std::pair<double, int64_t>> ranking;
      for (int64_t j = 0; j <= t / 16; ++j) {
        const double score = p(4 * j - 1) + 2 * p(4 * j) + 2 * p(4 * j + 1) + 2 * p(4 * j + 2) + p(4 * j + 3);
        ASSERT_NEAR(scores[t][head][j].item<double>(), score, 1e-12);
        ranking.emplace_back(j == 0 || j >= t / 16 - 1 ? -1e9 : -score, j);
      }
      std::ranges::sort(ranking);
      ranking.resize(5, {0, -1});
      for (int64_t i = 0; i < 5; ++i) {
        ASSERT_EQ(blocks[t][head][i].item<int64_t>(), ranking[i].second);
        chosen[{t, head}].insert(ranking[i].second);
      }
    }
  }
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::selected, problem);
  const at::Tensor expected = naive_attention(
      x, [&](int64_t t, int64_t head, int64_t key) { return key <= t && chosen[{t, head}].contains(key / 16); });
  EXPECT_TRUE(
      close(diagnostics::run_attention(AttentionCase::selected, problem, x, blocks, kReference), expected, 1e-12));
}

TEST(AttentionReference, ChoiceByKeysEqualsANaiveLoop) {
  ops::SparseShape shape = kSmallBlocks;
  shape.choice = ops::Choice::keys;
  const auto problem = problem_of(150, shape);
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::sparse, problem);
  const at::Tensor blocks = at::empty({150, 2, 5}, at::kInt);
  for (int64_t t = 0; t < 150; ++t) {
    for (int64_t head = 0; head < 2; ++head) {
      const at::Tensor pooled = (x[0][t] * x[7][ops::kSelected][t].unsqueeze(1)).chunk(2)[head].sum(0);
      const ops::Tensors logits = x[3].select(1, head).mv(pooled).split(16);
      std::vector<std::pair<double, int64_t>> ranking;
      for (int64_t j = 0; j <= t / 16; ++j)
        ranking.emplace_back(j == 0 || j >= t / 16 - 1 ? -1e9 : -logits[j].max().item<double>(), j);
      std::ranges::sort(ranking);
      ranking.resize(5, {0, -1});
      for (int64_t i = 0; i < 5; ++i) blocks[t][head][i].fill_(ranking[i].second);
    }
  }
  EXPECT_TRUE(
      ops::choose_blocks(x[0], {x[3], x[4]}, shape, problem.documents, kReference, x[7][ops::kSelected]).equal(blocks));
  const auto attend = [&](const at::Tensor& given) {
    return diagnostics::run_attention(AttentionCase::sparse, problem, x, given, kReference);
  };
  EXPECT_TRUE(attend({}).equal(attend(blocks)));
}

TEST(AttentionReference, SelectedMassIsTheDenseProbabilityOfTheChosenKeys) {
  const auto problem = problem_of(600);
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::selected, problem);
  const at::Tensor blocks = at::tensor({0, 3, -1, 1, 2, 4}, at::kInt).view({1, 2, 3}).expand({600, 2, 3});
  const at::Tensor mass = ops::selected_mass(x[0], x[1], blocks, problem.sparse, problem.documents);
  ASSERT_EQ(mass.sizes(), (at::IntArrayRef{512, 4}));
  for (const int64_t t : {88, 599}) {
    const auto dense = [&](int64_t head) {
      return naive_softmax(x[0][t].chunk(2)[head], x[1].select(1, head), at::arange(t + 1));
    };
    const auto keys = [&](int64_t head, int64_t begin, int64_t end) { return dense(head).slice(1, begin, end).sum(1); };
    EXPECT_TRUE(
        close(mass[t - 88], at::cat({keys(0, 0, 16) + keys(0, 48, 64), keys(1, 16, 48) + keys(1, 64, 80)}), 1e-12));
  }
}

TEST(AttentionReference, TiesGoToTheLowerBlock) {
  const auto problem = problem_of(150);
  const ops::Tensors c = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const at::Tensor blocks = ops::choose_blocks(c[0] * 0, {c[1], c[2]}, kSmallBlocks, problem.documents, kReference);
  EXPECT_TRUE(blocks[-1][0].equal(at::tensor({0, 8, 9, 1, 2}, at::kInt)));
}

TEST(AttentionReference, WideWindowAndEarlySelectionEqualDenseAttention) {
  const auto problem = problem_of(140, {.span = 8, .stride = 4, .block = 16, .selected = 5, .window = 140});
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::window, problem);
  const auto heads_first = [](const at::Tensor& t) { return t.transpose(0, 1).unsqueeze(0); };
  const at::Tensor dense = at::scaled_dot_product_attention(heads_first(x[0]), heads_first(x[1]), heads_first(x[2]), {},
                                                            0, true, {}, true)[0]
                               .transpose(0, 1);
  EXPECT_TRUE(close(diagnostics::run_attention(AttentionCase::window, problem, x, {}, kReference), dense, 1e-12));
  const ops::Tensors c = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const at::Tensor blocks = ops::choose_blocks(x[0], {c[1], c[2]}, problem.sparse, problem.documents, kReference);
  const at::Tensor selected = diagnostics::run_attention(AttentionCase::selected, problem, x, blocks, kReference);
  EXPECT_TRUE(close(selected.slice(0, 0, 80), dense.slice(0, 0, 80), 1e-12));
  EXPECT_FALSE(close(selected[80], dense[80], 1e-3));
}

TEST(AttentionReference, GradientsMatchFiniteDifferences) {
  for (const int64_t length : {20, 140}) {
    const auto problem = problem_of(length, kSmallBlocks, 2);
    const ops::Tensors x = ops::detached_leaves(diagnostics::random_attention_inputs(AttentionCase::sparse, problem));
    const at::Tensor blocks = ops::choose_blocks(x[0], {x[1], x[2]}, kSmallBlocks, problem.documents, kReference);
    expect_gradients_match_differences(
        x, [&] { return diagnostics::run_attention(AttentionCase::sparse, problem, x, blocks, kReference); });
  }
}

TEST(AttentionReference, CompressionTakesEachDocumentsOwnSpans) {
  const ops::Documents documents = ops::Documents::packed(at::tensor({3, 14, 30}, at::kLong).view({1, 3}), 30);
  const at::Tensor x = random_doubles({30, 2, 3});
  const ops::CompressionPlan plan(documents, kSmallBlocks);
  for (const auto& [row, first_token] : {std::pair{0, 3}, {3, 14}, {4, 18}, {5, 22}}) {
    EXPECT_TRUE(plan.spans(x)[row].equal(x.narrow(0, first_token, 8).transpose(0, 1)));
  }
  EXPECT_TRUE(close(plan.means(x), plan.spans(x).mean(2), 1e-12));
}

TEST(AttentionReference, CompressionOfWholeStridesNeedsNoGathering) {
  const at::Tensor x = random_doubles({24, 2, 3});
  const ops::CompressionPlan plan(ops::Documents::plain(2, 12, at::kCPU), kSmallBlocks);
  ASSERT_EQ(plan.spans(x).size(0), 6);
  for (const int64_t row : {0, 1, 3, 4}) EXPECT_TRUE(plan.spans(x)[row].equal(x.narrow(0, 4 * row, 8).transpose(0, 1)));
  EXPECT_TRUE(close(plan.means(x), plan.spans(x).mean(2), 1e-12));
}

TEST(AttentionReference, MemoryGrowsLinearlyWithTheLength) {
  const c10::Device cpu = platform::open_device("cpu");
  const auto peak = [&](int64_t length) {
    const auto problem = problem_of(length);
    const int64_t before = platform::memory(cpu).allocated;
    platform::reset_peak_memory(cpu);
    const ops::Tensors x = ops::detached_leaves(diagnostics::random_attention_inputs(AttentionCase::window, problem));
    const at::Tensor out = diagnostics::run_attention(AttentionCase::window, problem, x, {}, kReference);
    ops::gradients({out}, x, {at::ones_like(out)});
    return platform::memory(cpu).peak - before;
  };
  const int64_t small = peak(1000);
  EXPECT_GT(small, 0);
  EXPECT_LE(peak(10'000), 10 * small);
}

TEST(AttentionContract, BadBlocksAreRefused) {
  const ops::Documents documents = ops::Documents::plain(1, 2, at::kCPU);
  const auto validate = [&](int second) {
    ops::validate_blocks(at::tensor({0, -1, -1, 0, second, -1}, at::kInt).view({2, 1, 3}), kSmallBlocks, documents);
  };
  EXPECT_NO_THROW(validate(-1));
  for (const int bad : {0, 1, -2})
    EXPECT_THAT(error_of([&] { validate(bad); }), HasSubstr(concat("token 1, key/value head 0: block ", bad)));
}

TEST(AttentionContract, BrokenDocumentEndsNeverBecomeOffsets) {
  const at::Tensor ends = at::tensor({2, 5, 8, 5, 3, 8, -1, 4, 8, 2, 99, 8, 2, 5, 7}, at::kLong).view({5, 3});
  EXPECT_TRUE(ops::Documents::broken_ends(ends, 8).any(1).equal(at::arange(5) > 0));
  EXPECT_TRUE(ops::Documents::packed(ends, 8).offsets().equal(
      at::tensor({0, 2, 5, 8, 16, 16, 16, 24, 24, 24, 32, 32, 32, 40, 40, 40}, at::kInt)));
}

TEST(AttentionContract, UnsupportedShapesAreRefusedWithTheSupportedOnes) {
  EXPECT_THAT(error_of([] { ops::require_kernel_support({4, 4, 48, 48}, {}); }), HasSubstr("32, 64, 128 and 256"));
  EXPECT_THAT(error_of([] { ops::require_kernel_support({17, 1, 64, 64}, ops::SparseShape{}); }), HasSubstr("1 to 16"));
  EXPECT_THAT(error_of([] { ops::require_kernel_support({4, 1, 64, 64}, kSmallBlocks); }), HasSubstr("blocks of 64"));
  EXPECT_THAT(error_of([] { ops::Documents::plain(1 << 16, 1 << 16, at::kCPU); }), HasSubstr("tokens at a time"));
  const at::Tensor x = at::zeros({4, 1, 32}, at::kBFloat16);
  const auto attend = [&](int64_t length, ops::Backend backend) {
    ops::window_attention(x, {x, x}, 2, ops::Documents::plain(1, length, at::kCPU), backend);
  };
  EXPECT_THAT(error_of([&] { attend(5, kReference); }), HasSubstr("expected q [5"));
  EXPECT_THAT(error_of([&] { attend(4, ops::Backend::cuda); }), HasSubstr("GPU"));
}

}  // namespace
}  // namespace keel::testing
