#include "kernels/fixture.hpp"
#include "ops/branch.hpp"
#include "ops/path_attention.hpp"

namespace keel::testing {
namespace {

using diagnostics::AttentionCase;

const std::vector<ops::HeadShape> kHeadSizes = {{2, 1, 32, 32}, {2, 2, 64, 64}, {3, 1, 128, 128}, {2, 1, 192, 128}};

class AttentionKernels : public Kernels {
 protected:
  void check_boundary_lengths(AttentionCase which) const {
    for (const int64_t length : sizes<int64_t>({1, 31, 32, 33, 63, 64, 65, 128}, {512, 1000, 1024, 2048, 8191})) {
      for (const int64_t group : {1, 3, 6, 16}) {
        const int64_t size = emulated() ? 32 : length % 2 == 0 ? 64 : 128;
        const int64_t count = emulated() || length > 2048 ? 1 : 2;
        expect_agreement(
            which,
            {{count * group, count, size, size}, {}, plain(count, length), group == 3 ? at::kHalf : at::kBFloat16});
      }
    }
  }
};
KEEL_ON_KERNELS(AttentionKernels);

TEST_P(AttentionKernels, WindowAtBoundaryLengths) { check_boundary_lengths(AttentionCase::window); }
TEST_P(AttentionKernels, CompressedAtBoundaryLengths) { check_boundary_lengths(AttentionCase::compressed); }
TEST_P(AttentionKernels, SelectedAtBoundaryLengths) { check_boundary_lengths(AttentionCase::selected); }
TEST_P(AttentionKernels, SparseAtBoundaryLengths) { check_boundary_lengths(AttentionCase::sparse); }

TEST_P(AttentionKernels, WindowOfAnyWidth) {
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const int64_t window : sizes<int64_t>({1, 2, 64, 65, 1000}, {31, 32, 33, 63, 127, 128, 129})) {
      for (const c10::ScalarType dtype : sizes<c10::ScalarType>({window % 2 == 0 ? at::kHalf : at::kBFloat16},
                                                                {window % 2 == 0 ? at::kBFloat16 : at::kHalf})) {
        expect_agreement(AttentionCase::window, {heads, {.window = window}, plain(2, emulated() ? 131 : 259), dtype});
      }
    }
  }
}

TEST_P(AttentionKernels, OneQueryWhoseKeysAreSplitOverThreadBlocks) {
  // On Hopper a cluster merges the parts of the shorter cache, and a second kernel those of the longer.
  for (const auto& [position, capacity] : {std::pair{0, 1504}, {5, 1504}, {1499, 1504}, {1499, 8256}}) {
    const ops::Documents documents =
        ops::Documents::cached(2, 1, at::full({}, position, at::dtype(at::kInt).device(device)), capacity);
    expect_agreement(AttentionCase::full, {{2, 1, 128, 128}, {}, documents, at::kBFloat16});
    expect_agreement(AttentionCase::sparse, {{2, 1, 64, 64}, {.window = 700}, documents, at::kHalf});
  }
}

TEST_P(AttentionKernels, HeadsOf256) {
  const at::TensorOptions integers = at::dtype(at::kInt).device(device);
  const int64_t length = emulated() ? 83 : 1100;
  for (const int64_t group : sizes<int64_t>({3}, {1, 2, 4, 16})) {
    const ops::HeadShape heads{2 * group, 2, 256, 256};
    for (const ops::Documents& documents :
         {plain(2, length),
          ops::Documents::packed(at::tensor({17, 18, static_cast<int>(length)}, integers).view({1, 3}), length),
          ops::Documents::cached(2, 1, at::full({}, 140, integers), 160),
          ops::Documents::cached(2, 9, at::full({}, 50, integers), 64)}) {
      expect_agreement(AttentionCase::window, {heads, {.window = length / 2}, documents, at::kHalf});
      expect_agreement(AttentionCase::full, {heads, {}, documents, at::kBFloat16});
    }
  }
}

TEST_P(AttentionKernels, EveryGroupSize) {
  for (int64_t group = 1; group <= 16; ++group) {
    expect_agreement(
        AttentionCase::sparse,
        {{group, 1, 32, 32}, {.selected = 3, .window = 40}, plain(1, emulated() ? 70 : 700), at::kBFloat16});
  }
  expect_agreement(AttentionCase::window, {{32, 1, 192, 128}, {.window = 9}, plain(1, 20), at::kBFloat16});
  expect_agreement(AttentionCase::sparse, {{13, 1, 128, 128},
                                           {.span = 2, .stride = 2, .selected = 4, .window = 9},
                                           plain(1, emulated() ? 150 : 900),
                                           at::kBFloat16});
}

TEST_P(AttentionKernels, SparseAtEveryHeadSize) {
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const c10::ScalarType dtype : sizes<c10::ScalarType>({at::kBFloat16}, {at::kHalf})) {
      expect_agreement(AttentionCase::sparse, {heads, {.selected = 4, .window = 50}, plain(1, 400), dtype});
    }
  }
}

// Long sequences with few blocks go by lists in the forward pass too; block 0 then has a list of several chunks.
// From a cache, they gather each token's blocks.
TEST_P(AttentionKernels, FewOfManyBlocks) {
  expect_agreement(AttentionCase::selected, {{16, 1, 32, 32}, {.selected = 4}, plain(1, 1601), at::kBFloat16});
  const ops::Documents prefill =
      ops::Documents::cached(1, 40, at::full({}, 1500, at::dtype(at::kInt).device(device)), 1600);
  expect_agreement(AttentionCase::selected, {{16, 1, 32, 32}, {.selected = 3}, prefill, at::kBFloat16});
  if (emulated()) return;
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const int64_t group : {6, 16}) {
      expect_agreement(AttentionCase::sparse,
                       {{2 * group, 2, heads.key_size, heads.value_size}, {.selected = 4}, plain(1, 4500), at::kHalf});
    }
  }
}

TEST_P(AttentionKernels, WideHeadsInPackedDocuments) {
  const at::Tensor ends = at::tensor({1, 1, 70, 400, 0, 333, 340, 400}, at::kLong).view({2, 4}).to(device);
  for (const ops::HeadShape& heads :
       sizes<ops::HeadShape>({{6, 1, 64, 64}, {4, 2, 128, 128}}, {{32, 2, 64, 64}, {11, 1, 128, 128}})) {
    expect_agreement(AttentionCase::sparse, {heads,
                                             {.span = 8, .stride = 2, .selected = 3, .window = 150},
                                             ops::Documents::packed(ends, 400),
                                             at::kBFloat16});
  }
}

// On Hopper, several thread blocks add to the gradient of one tile of queries, whose ends need not be those of the
// keys.
TEST_P(AttentionKernels, WideHeadsOverManyTilesOfKeys) {
  const int64_t length = emulated() ? 420 : 5000;
  for (const int64_t group : sizes<int64_t>({3}, {1, 2, 3, 7, 32})) {
    for (const int64_t window : {int64_t{140}, length}) {
      const int64_t size = group == 7 || (emulated() && window == length) ? 64 : 128;
      expect_agreement(AttentionCase::window,
                       {{group, 1, size, size}, {.window = window}, plain(group == 32 ? 1 : 5, length), at::kBFloat16});
    }
  }
}

TEST_P(AttentionKernels, SlabsMayEndAnywhereAndQueriesMayChooseNothing) {
  const at::Tensor ends = at::tensor({30, 500, 420, 500, 0, 500}, at::kLong).view({3, 2}).to(device);
  const diagnostics::AttentionProblem problem{
      {12, 2, 32, 32}, {.selected = 3}, ops::Documents::packed(ends, 500), at::kBFloat16};
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::selected, problem);
  const ops::Tensors compressed = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const at::Tensor blocks = ops::choose_blocks(x[0], {compressed[1], compressed[2]}, problem.sparse, problem.documents,
                                               ops::Backend::reference);
  blocks.slice(0, 0, 1500, 7).fill_(-1);
  const platform::NumericMode poisoned(false, true);
  for (const int64_t slab : {100, 777}) {
    const auto kernel = [&](const ops::Tensors& in) {
      return ops::Tensors{ops::kernel_attention(in[0], {{.keys = {in[1], in[2]}, .blocks = blocks, .slab = slab}}, {},
                                                problem.documents, true)};
    };
    const auto reference = [&](const ops::Tensors& in) {
      return ops::Tensors{
          diagnostics::run_attention(AttentionCase::selected, problem, in, blocks, ops::Backend::reference)};
    };
    const ops::Disagreement found = ops::compare(x, kernel, reference);
    EXPECT_LT(found.error, ops::kKernelTolerance) << found.where << " with slabs of " << slab;
  }
}

TEST_P(AttentionKernels, ScoresThatKeepGrowingAtEveryHeadSize) {
  for (const ops::HeadShape& heads : kHeadSizes) {
    const ops::Documents documents = plain(1, 260);
    ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::window, {heads, {}, documents, at::kHalf});
    x[0].select(2, 0).fill_(std::sqrt(heads.key_size));
    x[1].select(2, 0).copy_(at::arange(260, x[1].options()).unsqueeze(1) / 8);
    const auto attend = [&](ops::Backend backend) {
      return ops::window_attention(x[0], {x[1], x[2]}, 1000, documents, backend);
    };
    EXPECT_TRUE(close(attend(ops::Backend::cuda), attend(ops::Backend::reference), ops::kKernelTolerance))
        << heads.key_size;
  }
}

TEST_P(AttentionKernels, ShortSequencesWithoutGroups) {
  for (const int64_t size : {32, 64}) {
    for (const auto& [length, window] : {std::pair{7, 99}, {32, 5}, {33, 32}, {40, 9}, {64, 64}})
      expect_agreement(AttentionCase::window,
                       {{3, 3, size, size}, {.window = window}, plain(2, length), at::kBFloat16});
  }
}

TEST_P(AttentionKernels, OtherCompressionShapes) {
  for (const auto& [span, stride] : {std::pair{1, 1}, {8, 2}, {16, 16}, {96, 32}, {64, 64}}) {
    const ops::SparseShape shape{.span = span, .stride = stride, .selected = 4, .window = 8};
    expect_agreement(AttentionCase::sparse, {{3, 1, 32, 32}, shape, plain(1, emulated() ? 333 : 2500), at::kBFloat16});
  }
}

TEST_P(AttentionKernels, PackedDocuments) {
  const at::Tensor ends =
      at::tensor({1, 1, 34, 99, 450, 450, 0, 333, 340, 405, 449, 450}, at::kLong).view({2, 6}).to(device);
  for (const AttentionCase which : {AttentionCase::full, AttentionCase::sparse}) {
    expect_agreement(which,
                     {{6, 2, 32, 32}, {.selected = 4, .window = 70}, ops::Documents::packed(ends, 450), at::kBFloat16});
  }
}

TEST_P(AttentionKernels, PathsSeeTheirHistoryAndTheirOwnTokens) {
  const at::TensorOptions options = at::dtype(at::kBFloat16).device(device);
  for (const auto& [size, history, position, length] :
       std::vector<std::array<int64_t, 4>>{{8, 1, 0, 1}, {48, 70, 3, 2}, {64, 140, 4, 1}, {256, 33, 0, 5}}) {
    const at::Tensor index = at::arange(position, position + length, options.dtype(at::kLong));
    const ops::PathSlots slots{index, at::arange(5, index.options()) > index.unsqueeze(1)};
    const auto pair = [&](at::IntArrayRef shape) {
      return ops::KeyValue{at::randn(shape, options), at::randn(shape, options)};
    };
    const ops::PathKeys cache{pair({2, 2, history, size}), pair({2, 2, 3, 5, size})};
    const auto wide = [](const ops::KeyValue& x) { return ops::KeyValue{x.k.to(at::kFloat), x.v.to(at::kFloat)}; };
    const ops::PathKeys exact{wide(cache.history), wide(cache.own)};
    const ops::Tensors x = at::randn({6 * length, 6, size}, options).chunk(3, 1);
    EXPECT_TRUE(
        close(ops::path_attention(x[0], {x[1], x[2]}, cache, slots, ops::Backend::cuda),
              ops::path_attention(x[0].to(at::kFloat), wide({x[1], x[2]}), exact, slots, ops::Backend::reference),
              ops::kKernelTolerance))
        << size;
    EXPECT_TRUE(cache.own.k.to(at::kFloat).equal(exact.own.k) && cache.own.v.to(at::kFloat).equal(exact.own.v));
  }
}

TEST_P(AttentionKernels, DecodingAndPrefillFromACache) {
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const int64_t capacity : {96, 640}) {
      for (const auto& [position, length] :
           {std::pair<int64_t, int64_t>{0, 1}, {31, 1}, {64, 1}, {capacity - 1, 1}, {capacity - 50, 37}}) {
        const at::Tensor at_position = at::full({}, position, at::dtype(at::kInt).device(device));
        const ops::Documents documents = ops::Documents::cached(2, length, at_position, capacity);
        expect_agreement(AttentionCase::sparse, {heads, {.selected = 5, .window = 45}, documents, at::kBFloat16});
      }
    }
  }
}

TEST_P(AttentionKernels, FullAttention) {
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const int64_t length : sizes<int64_t>({1, 65}, {2, 1000})) {
      // Two tokens have a single attention weight to differentiate, so it takes many sequences to measure an error.
      expect_agreement(AttentionCase::full, {heads, {}, plain(length == 2 ? 64 : 2, length), at::kBFloat16});
    }
  }
}

TEST_P(AttentionKernels, RowsOfWhichTheLastFewTakeTurnsInTheBackwardPass) {
  for (const auto& [batch, length] : sizes<std::pair<int, int>>({{9, 256}, {8, 300}}, {{19, 2000}, {35, 1024}}))
    expect_agreement(AttentionCase::window, {{3, 1, 64, 64}, {.window = length}, plain(batch, length), at::kBFloat16});
}

TEST_P(AttentionKernels, ChoiceEqualsTheReferenceAndTiesGoToTheLowerBlock) {
  const diagnostics::AttentionProblem problem{{3, 1, 32, 32}, {.selected = 6}, plain(1, 2300), at::kBFloat16};
  ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
  const auto choose = [&](ops::Backend backend) {
    return ops::choose_blocks(x[0], {x[1], x[2]}, problem.sparse, problem.documents, backend);
  };
  EXPECT_GT((choose(ops::Backend::cuda) == choose(ops::Backend::reference)).to(at::kFloat).mean().item<double>(),
            0.995);
  const ops::Documents last =
      ops::Documents::cached(1, 1, at::full({}, 2299, at::dtype(at::kInt).device(device)), 2300);
  const auto decode = [&] {
    return ops::choose_blocks(x[0].slice(0, -1), {x[1], x[2]}, problem.sparse, last, ops::Backend::cuda)[0];
  };
  EXPECT_TRUE(decode().equal(choose(ops::Backend::reference)[-1]));
  x[0].zero_();
  EXPECT_TRUE(choose(ops::Backend::cuda)[-1][0].cpu().equal(at::tensor({0, 34, 35, 1, 2, 3}, at::kInt)));
  EXPECT_TRUE(decode()[0].cpu().equal(at::tensor({0, 34, 35, 1, 2, 3}, at::kInt)));
}

TEST_P(AttentionKernels, ChoiceByKeysInEveryLayoutAndHeadSize) {
  const ops::SparseShape shape{.selected = 4, .window = 20, .choice = ops::Choice::keys};
  const auto cached = [&](int64_t length) {
    return ops::Documents::cached(2, length, at::full({}, 590 - length, at::dtype(at::kInt).device(device)), 640);
  };
  for (const ops::HeadShape& heads : kHeadSizes) {
    for (const ops::Documents& documents : {cached(1), cached(70)})
      expect_agreement(AttentionCase::sparse, {heads, shape, documents, at::kHalf});
  }
  const at::Tensor ends = at::tensor({1, 1, 330, 777}, at::kLong).view({1, 4}).to(device);
  for (const int64_t size : {32, 64})
    expect_agreement(AttentionCase::sparse,
                     {{2, 1, size, size}, shape, ops::Documents::packed(ends, 777), at::kBFloat16});
  if (emulated()) return;
  for (const int64_t selected : {16, 17, 64})
    expect_agreement(
        AttentionCase::sparse,
        {{8, 2, 128, 128}, {.selected = selected, .choice = ops::Choice::keys}, plain(2, 9001), at::kBFloat16});
}

TEST_P(AttentionKernels, EachHeadChoosesItsOwnBlocksInEveryLayoutAndHeadSize) {
  const at::Tensor positions = at::tensor({555, 0, 301}).to(device);
  std::vector layouts{ops::Documents::packed(at::tensor({1, 1, 130, 600}, at::kLong).view({1, 4}).to(device), 600),
                      ops::Documents::cached(3, 1, positions, 650), ops::Documents::cached(3, 70, positions, 650)};
  if (!emulated()) layouts.push_back(plain(2, 9001));
  for (const ops::Documents& documents : layouts) {
    const int64_t size = documents.is_packed() ? 32 : emulated() ? 64 : 128;
    const ops::SparseShape shape{.selected = documents.length() > 1000 ? 24 : 4, .choice = ops::Choice::heads};
    const auto random = [&](int64_t rows, int64_t heads) {
      return at::randn({rows, heads, size}, device).to(at::kHalf);
    };
    const int64_t keys = documents.batch() * documents.capacity();
    const ops::Tensors inputs{random(documents.tokens(), 4), random(keys, 2), random(keys, 2)};
    const at::AutoGradMode gradients(!documents.is_cached());
    const at::Tensor blocks =
        ops::choose_blocks(inputs[0], {inputs[1], inputs[2]}, shape, documents, ops::Backend::checked);
    EXPECT_FALSE(blocks.select(1, 0).equal(blocks.select(1, 1)));
    const ops::Disagreement found = ops::compare(
        inputs,
        [&](const ops::Tensors& x) {
          return ops::Tensors{ops::selected_attention(x[0], {x[1], x[2]}, {}, shape, documents, ops::Backend::cuda)};
        },
        [&](const ops::Tensors& x) {
          const ops::KeyValue own{x[1].repeat_interleave(2, 1), x[2].repeat_interleave(2, 1)};
          return ops::Tensors{ops::selected_attention(x[0], own, blocks, {}, documents, ops::Backend::reference)};
        });
    EXPECT_LT(found.error, ops::kKernelTolerance) << found.where << " of " << documents.length() << " tokens";
  }
}

TEST_P(AttentionKernels, RaggedPromptsRunKeyMajorFromACache) {
  const ops::SparseShape shape{.selected = 3, .choice = ops::Choice::heads};
  const auto random = [&](int64_t rows, int64_t heads) { return at::randn({rows, heads, 32}, device).to(at::kHalf); };
  const auto documents = ops::Documents::cached({90, 0, 1}, at::tensor({333, 7, 449}).to(device), 450);
  const at::Tensor q = random(91, 2);
  const ops::KeyValue cache{random(3 * documents.capacity(), 1), random(3 * documents.capacity(), 1)};
  const ops::Tensors out = ops::selected_attention(q, cache, {}, shape, documents, ops::Backend::cuda).split(90);
  for (const int64_t i : {0, 1}) {
    const ops::KeyValue own{cache.k.chunk(3)[2 * i], cache.v.chunk(3)[2 * i]};
    EXPECT_TRUE(close(
        out[i],
        ops::selected_attention(q.split(90)[i], own, {}, shape, documents.sequence(2 * i), ops::Backend::reference),
        1e-2));
  }
}

TEST_P(AttentionKernels, ChoiceByKeysFindsTheKeysThatAnOpenHeadMatchesAndTiesGoToTheLowerBlock) {
  for (const int64_t length : {1, 130}) {
    for (const int64_t selected : {6, 20}) {
      const diagnostics::AttentionProblem problem{
          {2, 1, 32, 32},
          {.selected = selected, .choice = ops::Choice::keys},
          ops::Documents::cached(1, length, at::full({}, 2300 - length, at::dtype(at::kInt).device(device)), 2304),
          at::kBFloat16};
      const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::full, problem);
      const at::Tensor gate = at::tensor({0.0F, 1.0F}).to(device).repeat({length, 1});
      x[1].zero_();
      x[1][64 * 9 + 63][0].copy_(x[0][-1][1]);
      x[1][64 * 30][0].copy_(x[0][-1][1] * 2);
      x[1][64 * 20][0].copy_(x[0][-1][0] * 9 - x[0][-1][1] * 9);
      const at::Tensor blocks =
          ops::choose_blocks(x[0], {x[1], x[2]}, problem.sparse, problem.documents, ops::Backend::checked, gate);
      EXPECT_TRUE(blocks[-1][0].slice(0, 0, 6).cpu().equal(at::tensor({0, 34, 35, 30, 9, 1}, at::kInt))) << blocks[-1];
    }
  }
}

// Past 32 blocks, a warp ranks them in two rows, and a merge needs a second word of flags.
TEST_P(AttentionKernels, UpTo64Blocks) {
  for (const int64_t selected : {33, 64}) {
    const diagnostics::AttentionProblem problem{{2, 1, 32, 32}, {.selected = selected}, plain(1, 5000), at::kBFloat16};
    const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::compressed, problem);
    for (const int64_t length : {1, 200}) {
      const ops::Documents end =
          ops::Documents::cached(1, length, at::full({}, 5000 - length, at::dtype(at::kInt).device(device)), 5000);
      const auto choose = [&](ops::Backend backend) {
        return ops::choose_blocks(x[0].slice(0, -length), {x[1], x[2]}, problem.sparse, end, backend);
      };
      EXPECT_GT((choose(ops::Backend::cuda) == choose(ops::Backend::reference)).to(at::kFloat).mean().item<double>(),
                0.99);
      expect_agreement(AttentionCase::sparse, {problem.heads, problem.sparse, end, at::kBFloat16});
    }
  }
  expect_agreement(AttentionCase::selected, {{1, 1, 32, 32}, {.selected = 64}, plain(1, 2300), at::kBFloat16});
  if (emulated()) return;
  for (const ops::HeadShape& heads : {ops::HeadShape{9, 3, 64, 64}, {16, 1, 128, 128}})
    expect_agreement(AttentionCase::sparse, {heads, {.selected = 64}, plain(1, 9000), at::kBFloat16});
}

TEST_P(AttentionKernels, QueriesWithoutKeysAndClosedGatesGiveZeros) {
  const diagnostics::AttentionProblem problem{{2, 1, 32, 32}, {}, plain(1, 100), at::kBFloat16};
  ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::sparse, problem);
  x[7].slice(0, 1).zero_();
  x = ops::detached_leaves(x);
  const at::Tensor out = diagnostics::run_attention(AttentionCase::sparse, problem, x, {}, ops::Backend::cuda);
  EXPECT_FALSE(out.slice(0, 0, 31).any().item<bool>());
  EXPECT_TRUE(out[31].all().item<bool>());
  const ops::Tensors gradients = ops::gradients({out}, x, {at::randn_like(out)});
  for (const at::Tensor& gradient : gradients) EXPECT_TRUE(gradient.isfinite().all().item<bool>());
  for (const size_t closed : {3, 4, 5, 6}) EXPECT_FALSE(gradients[closed].any().item<bool>());
}

TEST_P(AttentionKernels, EveryRunGivesTheSameBits) {
  const int64_t size = emulated() ? 32 : 64;
  const diagnostics::AttentionProblem problem{
      {emulated() ? 1 : 12, 1, size, size}, {}, plain(1, emulated() ? 200 : 9000), at::kBFloat16};
  const ops::Tensors x = ops::detached_leaves(diagnostics::random_attention_inputs(AttentionCase::sparse, problem));
  const auto run = [&] {
    return ops::gradients({diagnostics::run_attention(AttentionCase::sparse, problem, x, {}, ops::Backend::cuda)}, x,
                          {x[0].detach()});
  };
  const ops::Tensors first = run();
  const ops::Tensors second = run();
  for (size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(first[i].equal(second[i])) << "input " << i;
}

TEST_P(AttentionKernels, BadIndicesAreReportedAndNotFollowed) {
  const diagnostics::AttentionProblem problem{{1, 1, 32, 32}, {.selected = 3}, plain(1, 70), at::kBFloat16};
  const ops::Tensors x = diagnostics::random_attention_inputs(AttentionCase::selected, problem);
  const auto attend = [&](const ops::Documents& documents, const at::Tensor& blocks, ops::Backend backend) {
    const at::Tensor q = x[0].slice(0, 0, documents.tokens());
    return error_of<DeviceError>([&] {
      ops::selected_attention(q, {x[1], x[2]}, blocks.slice(0, 0, q.size(0)), problem.sparse, documents, backend);
    });
  };
  const at::Tensor blocks = at::tensor({0, 1, -1}, at::kInt).to(device).expand({70, 1, 3});
  EXPECT_THAT(attend(problem.documents, blocks, ops::Backend::checked), HasSubstr("a selected block out of bounds"));
  const ops::Documents past_the_end = ops::Documents::cached(1, 1, at::full({}, 70, blocks.options()), 70);
  EXPECT_THAT(attend(past_the_end, blocks, ops::Backend::checked), HasSubstr("the cache's position out of bounds"));
}

TEST_P(AttentionKernels, OffsetsPast32Bits) {
  if (emulated() || platform::memory(device, true).capacity < int64_t{40} << 30)
    GTEST_SKIP() << "needs a GPU with 40 GiB";
  const int64_t length = 2048;
  const diagnostics::AttentionProblem all{{64, 4, 128, 128}, {}, plain(129, length), at::kBFloat16};
  const ops::Tensors x = ops::detached_leaves(diagnostics::random_attention_inputs(AttentionCase::sparse, all));
  ASSERT_GT(x[0].numel(), int64_t{1} << 31);
  const auto last_document = [&](const ops::Tensors& tensors) {
    ops::Tensors parts;
    for (const at::Tensor& t : tensors) parts.push_back(t.detach().chunk(129, t.size(0) == 3 ? 1 : 0).back());
    return parts;
  };
  const auto run = [](const diagnostics::AttentionProblem& problem, const ops::Tensors& inputs) {
    const at::Tensor out = diagnostics::run_attention(AttentionCase::sparse, problem, inputs, {}, ops::Backend::cuda);
    ops::Tensors results = ops::gradients({out}, inputs, {inputs[0].detach()});
    results.push_back(out);
    return results;
  };
  const ops::Tensors large = last_document(run(all, x));
  const ops::Tensors small = run({all.heads, {}, plain(1, length), all.dtype}, ops::detached_leaves(last_document(x)));
  for (size_t i = 0; i < small.size(); ++i) EXPECT_TRUE(large[i].equal(small[i])) << "result " << i;
}

}  // namespace
}  // namespace keel::testing
