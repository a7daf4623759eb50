#include "ops/block_lists.hpp"

#include <ATen/ATen.h>

#include <bit>

#include "ops/kernel_arguments.hpp"
#include "platform/gpu.hpp"

namespace keel::ops {
namespace {

/// A longer slab has longer lists, but its partial outputs need room, and one head's queries should stay in L2.
int64_t usual_slab(const kernels::Attention& a, c10::Device device) {
  constexpr int64_t kPartialBytes = int64_t{1} << 30;
  const int64_t room = device.is_cuda() ? std::min(kPartialBytes, gpu::memory_limit(device) / 16) : kPartialBytes;
  constexpr int64_t kQueryBytes = int64_t{32} << 20;
  const int64_t token_bytes = int64_t{2} * a.group * a.key_size;
  const int64_t tokens = std::min(room / (token_bytes * a.kv_heads * a.selection.count), kQueryBytes / token_bytes);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(tokens, 1024)));
}

/// The most that a slab of so many `tokens` has.
int64_t reached_blocks(const kernels::Layout& layout, int64_t tokens) {
  if (layout.position != nullptr) return int64_t{layout.count} * kernels::scored_blocks(layout);
  const int64_t sequence_documents = layout.count / (layout.tokens / layout.longest);
  return std::min<int64_t>(
      (tokens + layout.longest) / kernels::kBlockTokens + 1 + sequence_documents * (tokens / layout.longest + 2),
      layout.tokens / kernels::kBlockTokens + layout.count);
}

kernels::BlockLists list_sizes(const kernels::Attention& a, int64_t slab) {
  const kernels::Layout& layout = a.layout;
  const int64_t tokens = std::min<int64_t>(slab, layout.tokens);
  const int64_t slabs = (layout.tokens - 1) / tokens + 1;
  const int64_t blocks = reached_blocks(layout, tokens);
  require(slabs * a.kv_heads * blocks < INT32_MAX, "the selected blocks of ", layout.tokens,
          " tokens need more than 2^31 lists; use a smaller batch");
  // Short sequences have few lists, and need smaller chunks to spread evenly over the GPU.
  const int rows = layout.longest <= 4096 ? kernels::kMaxChunkRows / 2 : kernels::kMaxChunkRows;
  const int chunk = std::min(rows / a.group, kernels::kMaxChunkEntries);
  return {.slab_tokens = as_int(tokens),
          .slabs = as_int(slabs),
          .slab_blocks = as_int(blocks),
          .lists = as_int(slabs * a.kv_heads * blocks),
          .chunk_entries = chunk,
          .slab_chunks = as_int(a.kv_heads * blocks + tokens * a.kv_heads * a.selection.count / chunk)};
}

}  // namespace

BlockLists::BlockLists(const AttentionCall& call, int64_t slab, Tensors stored)
    : call_(call),
      lists_(list_sizes(call.problem, slab > 0 ? slab : usual_slab(call.problem, call.out.device()))),
      tensors_(std::move(stored)) {
  const kernels::Attention& a = call.problem;
  at::Tensor sorted;
  if (tensors_.empty()) {
    const at::TensorOptions ints = call.out.options().dtype(at::kInt);
    tensors_ = {at::empty({int64_t{a.layout.tokens} * a.kv_heads * a.selection.count}, ints),
                {},
                at::zeros({lists_.slabs, lists_.slab_chunks, sizeof(kernels::Chunk) / sizeof(int32_t)}, ints)};
    lists_.numbers = pointer<int32_t>(tensors_[0]);
    kernels::number_entries(a, lists_, stream_of(call.out));
    std::tie(sorted, tensors_[1]) = tensors_[0].sort(/*stable=*/true, 0, false);
  }
  lists_.numbers = pointer<int32_t>(tensors_[0]);
  lists_.entries = pointer<int64_t>(tensors_[1]);
  lists_.chunks = pointer<kernels::Chunk>(tensors_[2]);
  if (sorted.defined()) kernels::plan_chunks(a, lists_, pointer<int32_t>(sorted), stream_of(call.out));
}

int64_t BlockLists::slab_entries() const {
  return int64_t{lists_.slab_tokens} * call_.problem.kv_heads * call_.problem.selection.count;
}

void BlockLists::forward(kernels::PartialOutputs partials) const {
  const kernels::Attention& a = call_.problem;
  const at::Tensor values = at::empty({slab_entries(), a.group, a.value_size}, call_.out.options());
  const at::Tensor lse = at::empty({slab_entries(), a.group}, call_.lse.options());
  partials.values = bits_of(values);
  partials.lse = pointer<float>(lse);
  kernels::selected_forward(a, lists_, partials, stream_of(values));
}

KeyValue BlockLists::backward(kernels::PartialOutputs partials, const kernels::AttentionGradients& gradients) const {
  const kernels::Attention& a = call_.problem;
  const int64_t width = a.key_size + a.value_size;
  const at::Tensor values = at::empty({slab_entries(), a.group, a.key_size}, call_.out.options());
  const at::Tensor sums = at::zeros({a.key_rows, a.kv_heads, width}, call_.lse.options());
  const at::Tensor spare =
      at::empty({slab_entries() / lists_.chunk_entries, kernels::kBlockTokens, width}, sums.options());
  partials.values = bits_of(values);
  KeyValue result{at::empty({a.key_rows, a.kv_heads, a.key_size}, values.options()),
                  at::empty({a.key_rows, a.kv_heads, a.value_size}, values.options())};
  kernels::selected_backward(a, lists_, partials,
                             {gradients.d_out, gradients.statistics, bits_of(result.k), bits_of(result.v),
                              pointer<float>(sums), pointer<float>(spare)},
                             stream_of(values));
  if (a.sharing == 1) return result;
  const auto summed = [&](const at::Tensor& of_heads) { return of_heads.unflatten(1, {-1, a.sharing}).sum(2); };
  return {summed(result.k), summed(result.v)};
}

}  // namespace keel::ops
