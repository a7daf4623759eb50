#include <ATen/ATen.h>

#include "bench/bench.hpp"
#include "core/error.hpp"
#include "diagnostics/kernel_cases.hpp"
#include "ops/compression.hpp"

namespace keel::bench {
namespace {

using diagnostics::AttentionCase;
using diagnostics::AttentionProblem;

constexpr int64_t kCheckedTokens = 1280;  // More than 16 blocks, so that the choice matters.

struct NamedShape {
  std::string name;
  int64_t batch;
  int64_t tokens;
  ops::HeadShape heads;
};

std::vector<NamedShape> shapes(const Bench& bench) {
  if (!bench.on_gpu()) return {{"cpu-2k", 1, 2048, {2, 1, 32, 32}}, {"cpu-20k", 1, 20480, {2, 1, 32, 32}}};
  return {{"small-2k", 8, 2048, {12, 2, 64, 64}},
          {"paper-16k", 1, 16384, {64, 4, 128, 128}},
          {"paper-64k", 1, 65536, {64, 4, 128, 128}}};
}

/// A benchmark's inputs have a row per token, so that NSA's time includes the mean pooling.
ops::Tensors pooled(const AttentionProblem& problem, ops::Tensors inputs, ops::Backend backend) {
  const ops::CompressionPlan plan(problem.documents, problem.sparse);
  for (const size_t i : {1, 2}) inputs[i] = plan.means(inputs[i], backend);
  return inputs;
}

at::Tensor attend(AttentionCase which, const AttentionProblem& problem, const ops::Tensors& inputs,
                  const at::Tensor& blocks, ops::Backend backend) {
  return run_attention(which, problem, which == AttentionCase::sparse ? pooled(problem, inputs, backend) : inputs,
                       blocks.defined() ? blocks.slice(0, 0, inputs[0].size(0)) : blocks, backend);
}

/// Each query's own sample of the blocks that it has reached, none of them fixed.
at::Tensor uniform_blocks(const AttentionProblem& problem) {
  const ops::Documents& documents = problem.documents;
  const at::Tensor starts = at::arange(0, documents.length(), problem.sparse.block, documents.positions().options());
  const at::Tensor scores =
      at::rand({documents.tokens(), problem.heads.kv_heads, starts.size(0)}, starts.options().dtype(at::kFloat));
  const auto [best, blocks] =
      scores.masked_fill_(starts > documents.positions().view({-1, 1, 1}), -1).topk(problem.sparse.selected);
  return blocks.masked_fill_(best < 0, -1).to(at::kInt);
}

/// The first tokens' results and gradients depend on no later token, so the reference needs only those.
void check_beginning(AttentionCase which, const AttentionProblem& problem, const ops::Tensors& inputs,
                     const at::Tensor& blocks, ops::Backend backend) {
  const auto token_axis = [](size_t input) { return input == 7 ? 1 : 0; };
  const auto beginning = [&](const ops::Tensors& all) {
    ops::Tensors parts;
    for (size_t i = 0; i < all.size(); ++i) parts.push_back(all[i].slice(token_axis(i), 0, kCheckedTokens));
    return parts;
  };
  AttentionProblem shorter = problem;
  shorter.documents = ops::Documents::plain(1, kCheckedTokens, inputs[0].device());
  const auto whole = [&](const ops::Tensors& first) {
    ops::Tensors joined;
    for (size_t i = 0; i < first.size(); ++i)
      joined.push_back(at::cat({first[i], inputs[i].detach().slice(token_axis(i), kCheckedTokens)}, token_axis(i)));
    return beginning({attend(which, problem, joined, blocks, backend)});
  };
  at::Tensor reference_blocks = blocks;
  if (which == AttentionCase::sparse && !blocks.defined()) {
    const at::NoGradGuard no_gradients;
    reference_blocks = chosen_blocks(shorter, pooled(shorter, beginning(inputs), backend), backend);
  }
  const ops::Disagreement found = ops::compare(beginning(inputs), whole, [&](const ops::Tensors& x) {
    return ops::Tensors{attend(which, shorter, x, reference_blocks, ops::Backend::reference)};
  });
  if (found.error > ops::kKernelTolerance)
    throw CheckError("not timed: ", found.where, " differs from the reference by a relative ", found.error);
}

void attention_suite(Bench& bench, const char* name, AttentionCase which, const std::vector<NamedShape>& all,
                     bool uniform = false, const ops::SparseShape& sparse = {}) {
  const Runtime& runtime = bench.runtime();
  for (const NamedShape& shape : all) {
    if (!bench.begin(concat(name, " ", shape.name))) continue;
    const AttentionProblem problem{
        shape.heads, sparse, ops::Documents::plain(shape.batch, shape.tokens, runtime.device()), runtime.precision()};
    ops::Tensors random = random_attention_inputs(which, problem);
    if (which == AttentionCase::sparse) {
      for (const size_t i : {1, 2}) random[i] = at::randn_like(random[i + 2]);
    }
    const ops::Tensors inputs = ops::detached_leaves(random);
    const at::Tensor d_out = at::randn_like(inputs[0]);
    const at::Tensor blocks = uniform ? uniform_blocks(problem) : at::Tensor();
    check_beginning(which, problem, inputs, blocks, runtime.backend());

    platform::reset_peak_memory(runtime.device());
    const auto forward = [&] { return attend(which, problem, inputs, blocks, runtime.backend()); };
    const auto both = [&] { ops::gradients({forward()}, inputs, {d_out}); };
    run::Metrics line;
    line.set("bench", name)
        .set("shape", shape.name)
        .set("fwd_ms", bench.kernel_ms(forward))
        .set("fwd_bwd_ms", bench.kernel_ms(both));
    bench.report(line.set("peak_gib", bench.peak_gib()));
    bench.profile(both);
  }
}

}  // namespace

void window(Bench& bench) { attention_suite(bench, "window", AttentionCase::window, shapes(bench)); }
void nsa(Bench& bench) { attention_suite(bench, "nsa", AttentionCase::sparse, shapes(bench)); }
void nsa_keys(Bench& bench) {
  std::vector<NamedShape> all = shapes(bench);
  if (bench.on_gpu()) all.push_back({"qwen3-64k", 1, 65536, {16, 8, 128, 128}});
  attention_suite(bench, "nsa-keys", AttentionCase::sparse, all, false, {.choice = ops::Choice::keys});
}
void nsa_uniform(Bench& bench) { attention_suite(bench, "nsa-uniform", AttentionCase::sparse, shapes(bench), true); }

void nsa_lengths(Bench& bench) {
  std::vector<NamedShape> all;
  for (int64_t thousands = 2; thousands <= (bench.on_gpu() ? 64 : 4); thousands *= 2)
    all.push_back(
        {concat(bench.on_gpu() ? "paper-" : "cpu-", thousands, "k"), 1, 1024 * thousands, shapes(bench).back().heads});
  attention_suite(bench, "nsa", AttentionCase::sparse, all);
  attention_suite(bench, "full", AttentionCase::full, all);
}

}  // namespace keel::bench
