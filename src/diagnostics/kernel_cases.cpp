#include "diagnostics/kernel_cases.hpp"

#include <ATen/ATen.h>

#include "ops/adamw.hpp"
#include "ops/autograd.hpp"
#include "ops/compression.hpp"
#include "ops/linear.hpp"
#include "ops/matvec.hpp"
#include "ops/rope.hpp"
#include "ops/short_attention.hpp"
#include "ops/summed_cross_entropy.hpp"
#include "platform/device.hpp"

namespace keel::diagnostics {

ops::Tensors random_attention_inputs(AttentionCase which, const AttentionProblem& problem) {
  const ops::HeadShape& heads = problem.heads;
  const ops::Documents& documents = problem.documents;
  const at::TensorOptions options = documents.offsets().options().dtype(problem.dtype);
  ops::Tensors inputs{at::randn({documents.tokens(), heads.heads, heads.key_size}, options)};
  const auto add_branch = [&](int64_t stride) {
    const int64_t rows = std::max<int64_t>(documents.batch() * documents.capacity() / stride, 1);
    for (const int64_t size : {heads.key_size, heads.value_size})
      inputs.push_back(at::randn({rows, heads.kv_heads, size}, options));
  };
  add_branch(which == AttentionCase::compressed || which == AttentionCase::sparse ? problem.sparse.stride : 1);
  if (which != AttentionCase::sparse) return inputs;
  add_branch(1);
  add_branch(1);
  inputs.push_back(ops::upcast(at::rand({3, documents.tokens(), heads.heads}, options)));
  return inputs;
}

at::Tensor run_attention(AttentionCase which, const AttentionProblem& problem, const ops::Tensors& inputs,
                         const at::Tensor& blocks, ops::Backend backend) {
  const auto& [heads, sparse, documents, dtype] = problem;
  const at::Tensor& q = inputs[0];
  const ops::KeyValue keys{inputs[1], inputs[2]};
  switch (which) {
    case AttentionCase::window:
      return ops::window_attention(q, keys, sparse.window, documents, backend);
    case AttentionCase::full:
      return ops::full_attention(q, keys, documents, backend);
    case AttentionCase::compressed:
      return ops::compressed_attention(q, keys, sparse, documents, backend);
    case AttentionCase::selected:
      return ops::selected_attention(q, keys, blocks, sparse, documents, backend);
    case AttentionCase::sparse:
      break;
  }
  return ops::sparse_attention(q, {keys, {inputs[3], inputs[4]}, {inputs[5], inputs[6]}}, inputs[7], sparse, documents,
                               backend, blocks);
}

at::Tensor chosen_blocks(const AttentionProblem& problem, const ops::Tensors& inputs, ops::Backend backend) {
  const size_t k = 1 + 2 * problem.sparse.scorer();
  return ops::choose_blocks(inputs[0], {inputs[k], inputs[k + 1]}, problem.sparse, problem.documents,
                            backend == ops::Backend::cuda ? ops::Backend::checked : backend, inputs[7][ops::kSelected]);
}

ops::Disagreement compare_attention(AttentionCase which, const AttentionProblem& problem) {
  // Poison implies deterministic mode, in which full attention would not be cuDNN.
  const platform::NumericMode poisoned(false, which != AttentionCase::full);
  const ops::Tensors inputs = random_attention_inputs(which, problem);
  at::Tensor blocks;
  if (which == AttentionCase::sparse) {
    blocks = chosen_blocks(problem, inputs, ops::Backend::cuda);
  } else if (which == AttentionCase::selected) {
    const ops::Tensors x = random_attention_inputs(AttentionCase::compressed, problem);
    blocks = ops::choose_blocks(inputs[0], {x[1], x[2]}, problem.sparse, problem.documents, ops::Backend::checked);
  }
  // The fused operation chooses for itself, and must arrive at the same blocks.
  const at::Tensor kernel_blocks = which == AttentionCase::sparse ? at::Tensor() : blocks;
  const auto on = [&](ops::Backend backend, const at::Tensor& given) {
    return [&, backend, given](const ops::Tensors& x) {
      return ops::Tensors{run_attention(which, problem, x, given, backend)};
    };
  };
  const at::AutoGradMode gradients(!problem.documents.is_cached());
  return ops::compare(inputs, on(ops::Backend::cuda, kernel_blocks), on(ops::Backend::reference, blocks));
}

void check_pointwise(int64_t rows, int64_t width, const at::TensorOptions& options) {
  const platform::NumericMode poisoned(false, true);
  constexpr ops::Backend kChecked = ops::Backend::checked;
  const at::Tensor residual = at::randn({rows, width}, options.dtype(at::kFloat));
  const at::Tensor weight = at::randn({width}, residual.options());
  const c10::ScalarType dtype = options.dtype().toScalarType();
  ops::add_norm(residual, at::randn({rows, width}, options), weight, 1e-5, dtype, kChecked);
  ops::add_norm(residual, {}, weight.relu(), 1e-5, dtype, kChecked);
  ops::add_norm(residual.to(dtype), {}, weight, 1e-5, dtype, kChecked);
  ops::add_norm(residual + 3, at::randn({rows, width}, options), weight, 1e-5, dtype, kChecked, weight.flip(0));
  ops::gated(at::randn({rows, 2 * width}, options) * 3, ops::Gating::swiglu, kChecked);
  ops::gated(at::randn({rows, 2 * width}, options) * 3, ops::Gating::geglu, kChecked);
  const at::Tensor matrix = at::randn({2 * rows + 10, width}, options) / std::sqrt(width);
  const int64_t outputs = matrix.size(0);
  const ops::LowRank adapter{
      matrix.slice(0, 0, 6), at::randn({outputs, 3}, residual.options()) / 8, 0.75, {{0, rows}, {rows + 2, rows + 8}}};
  for (const ops::LowRank& own : {ops::LowRank(), adapter}) {
    for (const ops::Epilogue epilogue : {ops::Epilogue::none, ops::Epilogue::gelu, ops::Epilogue::sigmoid})
      ops::matvec(matrix.slice(0, 0, 1), {matrix, at::randn({outputs}, residual.options()) / width, own}, epilogue,
                  kChecked);
    for (const ops::Gating gating : {ops::Gating::none, ops::Gating::swiglu, ops::Gating::geglu}) {
      const at::Tensor update = gating == ops::Gating::swiglu ? at::Tensor() : at::randn({1, width}, options);
      ops::normed_matvec(residual.slice(0, 0, 1), update, weight, 1e-5, {matrix, {}, own}, gating, kChecked);
    }
  }
  const at::Tensor narrow = matrix.slice(0, 0, 12);
  const at::Tensor wide = ops::upcast(narrow);
  ops::linear(at::randn({rows, width}, options),
              {wide, wide.select(1, 0), {}, ops::mixed_products(narrow.scalar_type(), [own = narrow] { return own; })},
              kChecked);
  ops::linear(at::randn({rows, width}, options),
              {matrix,
               {},
               adapter.with(ops::upcast(adapter.a)),
               ops::mixed_products(matrix.scalar_type(), [own = matrix] { return own; })},
              kChecked);
  const auto random = [&] { return ops::Tensors{at::rand_like(residual), at::rand({width - 1}, residual.options())}; };
  const auto scalar = [&](double value) { return at::full({}, value, residual.options()); };
  const std::vector<ops::Operand> no_copies(2);
  ops::adamw({random(), random(), random(), random(), no_copies, scalar(3), scalar(0.5), scalar(2), scalar(0), 0.9,
              0.99, 1e-8, 0.1},
             kChecked);
  for (const int64_t logits : {3 * width, width + 1}) {
    ops::cross_entropy(at::randn({rows, logits}, options) * 5, at::randint(width - 3, {rows}, options.dtype(at::kLong)),
                       width - 3, kChecked);
    ops::summed_cross_entropy(
        at::randn({rows, 16}, options), at::randn({logits, 16}, residual.options()) / 4,
        at::randint(width - 3, {rows}, options.dtype(at::kLong)), at::arange(rows, residual.options()) % 3 != 1,
        width - 3, kChecked,
        {.most_counted = logits % 8 == 0 ? rows : rows - (rows + 1) / 3, .chunk_values = rows * logits / 3 + 1});
  }
  for (const auto& [queries, keys, size] : {std::tuple{64, 32, 64}, {9, 5, 32}, {17, 35, 64}}) {
    const ops::Tensors halves = at::randn({int64_t{2} * keys, 6, size}, options).chunk(2, 1);
    const at::Tensor mask = keys % 5 == 0 ? at::arange(2 * keys, residual.options()) % 3 != 1 : at::Tensor();
    ops::bidirectional_attention(at::randn({int64_t{2} * queries, 3, size}, options), {halves[0], halves[1]}, 2, mask,
                                 kChecked);
  }
  const ops::CompressionPlan plan(ops::Documents::plain(rows, 4, options.device()), {.span = 6, .stride = 2});
  std::ignore = plan.means(at::randn({4 * rows, 3, width}, options).slice(1, 1), kChecked);
  const auto check_rope = [&](int64_t size, const ops::HeadNorms& norms) {
    const at::Tensor angles = ops::rope_cos_sin(at::randint(65536, {rows}, options.dtype(at::kLong)),
                                                ops::Rope{1e4}.frequencies(size).to(options.device()));
    ops::split_heads(at::randn({rows, 3 * size + 24}, options), {{2, 1, size, 24}, angles, norms}, kChecked);
  };
  check_rope(2 * width, {});
  for (const int64_t size : {32, 256})
    check_rope(size, {at::randn({size}, residual.options()), at::randn({size}, residual.options()), 1e-2});
}

}  // namespace keel::diagnostics
