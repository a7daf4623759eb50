#include "ops/rollout.hpp"

#include <ATen/ATen.h>

#include "kernels/rollout/rollout.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// Every sixth matrix, which is a layer's `down`, comes first.
at::Tensor joined_matrices(const RolloutModel& model, const at::TensorOptions& options) {
  Tensors sources;
  std::vector<int64_t> sizes;
  for (const bool down : {true, false}) {
    for (size_t i = 0; i < model.blocks.matrices.size(); ++i) {
      if ((i % 6 == 5) == down) sources.push_back(model.blocks.matrices[i].flatten());
    }
  }
  sources.push_back(
      at::constant_pad_nd(model.head, {0, 0, 0, kernels::kRolloutHeadRows - model.head.size(0)}).flatten());
  for (const at::Tensor& source : sources) sizes.push_back(source.numel());
  at::Tensor joined = at::empty({c10::sum_integers(sizes)}, options);
  at::_foreach_copy_(joined.split_with_sizes(sizes), sources);
  return joined;
}

}  // namespace

std::optional<at::Tensor> roll_out(const RolloutModel& model, const at::Tensor& tokens, const at::Tensor& replace) {
  const RolloutBlocks& blocks = model.blocks;
  const at::Tensor& like = blocks.memory.at(0).k;
  require(tokens.dim() == 2 && tokens.sizes() == replace.sizes() && tokens.size(1) <= model.positions.size(0) + 1 &&
              tokens.size(0) > 0 && tokens.scalar_type() == at::kLong && replace.scalar_type() == at::kBool &&
              like.size(0) % tokens.size(0) == 0,
          "roll_out: expected int64 tokens and bool flags of [the memory's rows, up to ", model.positions.size(0) + 1,
          "], found ", tokens.sizes(), " and ", replace.sizes());
  kernels::Rollout problem{.element = element_of(like.scalar_type()),
                           .rows = as_int(tokens.size(0)),
                           .steps = as_int(tokens.size(1) - 1),
                           .layers = as_int(std::ssize(blocks.memory)),
                           .width = as_int(model.embedding.size(1)),
                           .heads = as_int(like.size(1)),
                           .head_size = as_int(like.size(2)),
                           .hidden = as_int(blocks.matrices.back().size(1)),
                           .window = as_int(std::min(blocks.window, tokens.size(1))),
                           .memory_tokens = as_int(like.size(0) / tokens.size(0)),
                           .vocabulary = as_int(model.vocabulary),
                           .epsilon = static_cast<float>(blocks.epsilon)};
  if (!kernels::takes_rollout(problem)) return std::nullopt;

  Tensors alive;
  const auto keep = [&](const at::Tensor& x) { return alive.emplace_back(x); };
  for (int layer = 0; layer < problem.layers; ++layer) {
    problem.memory_keys[layer] = rows_of(keep(dense_rows(blocks.memory[layer].k)));
    problem.memory_values[layer] = rows_of(keep(dense_rows(blocks.memory[layer].v)));
  }
  at::Tensor chosen = tokens.clone(at::MemoryFormat::Contiguous);
  problem.down = bits_of(keep(joined_matrices(model, like.options())));
  problem.matrices = problem.down + problem.layers * blocks.matrices.back().numel();
  problem.norms = pointer<float>(keep(at::cat(blocks.norms)));
  problem.embedding = pointer<float>(keep(dense(model.embedding)));
  problem.positions = pointer<float>(keep(dense(model.positions)));
  problem.replace = pointer<bool>(keep(replace.contiguous()));
  problem.tokens = pointer<int64_t>(keep(tokens.contiguous()));
  problem.chosen = pointer<int64_t>(chosen);
  problem.cache =
      bits_of(keep(at::empty({problem.layers, problem.rows, problem.steps, 2, problem.width}, like.options())));
  kernels::roll_out(problem, stream_of(like));
  return chosen;
}

void check_rollout(const at::Tensor& chosen, const at::Tensor& tokens, const at::Tensor& replace,
                   const at::Tensor& logits) {
  if (!logits.isfinite().all().item<bool>()) return;
  at::Tensor own = replace.clone();
  own.select(1, 0).zero_();
  if (((chosen != tokens) & ~own).any().item<bool>())
    throw DeviceError("kernel check: roll_out changed a token that it was to keep");
  // Two logits that are each within the tolerance may change places.
  const at::Tensor wide = upcast(logits);
  const at::Tensor picked = (chosen * own).slice(1, 1).unsqueeze(2);
  const at::Tensor behind = (wide.amax(2) - wide.gather(2, picked).squeeze(2)) / wide.abs().amax(2).clamp_min(1e-6);
  const auto worst = (behind * own.slice(1, 1)).max().item<double>();
  if (worst > 2 * kKernelTolerance)
    throw DeviceError("kernel check: roll_out misses the best logit by a relative ", worst);
}

}  // namespace keel::ops
