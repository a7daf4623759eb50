#include "ops/attention_call.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// Enough thread blocks to fill a large GPU, unless the keys are so few that merging would cost more than it saves.
int decode_parts(const kernels::Attention& a) {
  const int keys = a.selection.blocks != nullptr ? a.selection.count * kernels::kBlockTokens
                                                 : std::min(a.layout.capacity / a.band.stride, a.band.window);
  if (a.layout.longest > 1 || a.layout.capacity <= 128 || keys <= 512 * 64 / a.key_size) return 1;
  // More parts than a cluster holds need a second kernel, which pays only for many keys.
  const int most = keys <= 8192 ? kernels::kMaxCluster : 2 * kernels::kMaxCluster;
  return std::clamp(128 / (a.layout.count * a.kv_heads * a.group) * 2, 1, most);
}

}  // namespace

AttentionCall::AttentionCall(const at::Tensor& q, const Branch& branch, const Documents& documents, bool check_bounds)
    : out(branch.out.defined() ? branch.out : at::empty({q.size(0), q.size(1), branch.keys.v.size(2)}, q.options())),
      lse(branch.lse.defined() ? branch.lse : at::empty({q.size(0), q.size(1)}, q.options().dtype(at::kFloat))),
      fault_(check_bounds ? at::zeros({}, q.options().dtype(at::kInt)) : at::Tensor()) {
  const at::Tensor& k = branch.keys.k;
  const int64_t heads = choosing_heads(branch.choice, q, k);
  problem = {
      .element = element_of(q.scalar_type()),
      .kv_heads = as_int(heads),
      .group = as_int(q.size(1) / heads),
      .sharing = as_int(heads / k.size(1)),
      .key_size = as_int(k.size(2)),
      .value_size = as_int(branch.keys.v.size(2)),
      .key_rows = as_int(k.size(0)),
      .scale = branch.scale > 0 ? static_cast<float>(branch.scale) : 1 / std::sqrt(static_cast<float>(k.size(2))),
      .layout = {pointer<int32_t>(documents.offsets()), as_int(documents.offsets().size(0) - 1),
                 as_int(documents.tokens()), as_int(documents.length()), pointer<int32_t>(documents.cache_position()),
                 as_int(documents.capacity()), documents.is_cached() ? documents.cache_position().stride(0) : 0},
      .band = branch.band,
      .selection = {pointer<int32_t>(branch.blocks), branch.blocks.defined() ? as_int(branch.blocks.size(2)) : 0},
      .q = rows_of(q),
      .k = rows_of(k),
      .v = rows_of(branch.keys.v),
      .out = bits_of(out),
      .lse = pointer<float>(lse),
      .fault = pointer<kernels::BoundsFault>(fault_),
  };
  problem.decode_parts = decode_parts(problem);
  if (problem.decode_parts == 1) return;
  decode_partial_ =
      at::empty({problem.layout.count, q.size(1), problem.decode_parts, problem.value_size + kernels::kDecodePartExtra},
                lse.options());
  problem.decode_partial = pointer<float>(decode_partial_);
}

void AttentionCall::forward(const at::Tensor& mixed) const {
  const at::Tensor counter = kernels::draws_runs(problem) ? at::zeros({}, lse.options().dtype(at::kInt)) : at::Tensor();
  kernels::Attention own = problem;
  own.drawn_runs = pointer<int32_t>(counter);
  kernels::attention_forward(own, bits_of(mixed), stream_of(out));
}

at::Tensor AttentionCall::choose(int64_t count, Choice choice) const {
  at::Tensor blocks = at::empty({out.size(0), problem.kv_heads, count}, out.options().dtype(at::kInt));
  const kernels::Selection selection{pointer<int32_t>(blocks), as_int(count)};
  const bool by_keys = choice != Choice::compressed;
  if (problem.layout.longest == 1) {
    const at::Tensor scores =
        at::empty({problem.layout.count, problem.kv_heads, kernels::scored_blocks(problem.layout)}, lse.options());
    (by_keys ? kernels::score_decoded_keys : kernels::score_decoded_blocks)(problem, pointer<float>(scores),
                                                                            stream_of(out));
    kernels::rank_decoded_blocks(problem, pointer<float>(scores), selection, stream_of(out));
  } else {
    (by_keys ? kernels::choose_blocks_by_keys : kernels::choose_blocks)(problem, selection, stream_of(out));
  }
  return blocks;
}

void AttentionCall::report_fault() const {
  constexpr std::array kWhat = {"",
                                "a document's offsets",
                                "the cache's position",
                                "a document's key rows",
                                "a selected block",
                                "an entry of a block's list"};
  const int fault = fault_.defined() ? fault_.item<int>() : 0;
  if (fault != 0)
    throw DeviceError("kernel check: attention found ", kWhat.at(fault), " out of bounds, and did not follow it");
}

}  // namespace keel::ops
