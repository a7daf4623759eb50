// Attention in plain ATen: masked softmax over a slab of queries at a time. The backward pass computes each slab
// again, so no more than one slab's probabilities ever exist. Nothing here reads a value back from a GPU.

#include <ATen/ATen.h>

#include <cmath>

#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/branch.hpp"

namespace keel::ops {
namespace {

at::Tensor floor_divided(const at::Tensor& x, int64_t divisor) { return at::div(x, divisor, "floor"); }

/// Queries `begin` to `end` of every sequence, and the key rows that any of them might see.
struct Slab {
  Slab(const Documents& all, const kernels::Band& band, int64_t key_rows, int64_t first_query, double given_scale = 0)
      : documents(all), begin(first_query), end(std::min(begin + kSlabQueries, all.length())), scale(given_scale) {
    int64_t earliest = 0;
    int64_t latest = documents.capacity() - 1;
    if (const at::Tensor& position = documents.cache_position(); !position.defined() || position.is_cpu()) {
      const at::Tensor before = position.defined() ? position : at::zeros({1}, at::kInt);
      earliest = *before.min().const_data_ptr<int32_t>() + begin;
      latest = *before.max().const_data_ptr<int32_t>() + end - 1;
    }
    const int64_t first = band.stride == 1 ? std::max<int64_t>(earliest - band.window - band.span + 2, 0) : 0;
    const at::TensorOptions longs = documents.offsets().options().dtype(at::kLong);
    const at::Tensor starts = floor_divided(at::arange(documents.batch(), longs) * documents.capacity(), band.stride);
    const at::Tensor candidates =
        starts.unsqueeze(1) + at::arange(first, (latest + band.stride - 1) / band.stride + 1, longs);
    rows = candidates.clamp_max(key_rows - 1).flatten();
    key = candidates.unsqueeze(1) - floor_divided(queries_of(documents.key_starts()), band.stride).unsqueeze(2);
    position_of = queries_of(documents.positions()).unsqueeze(2);
    const at::Tensor last = floor_divided(position_of - (band.span - 1), band.stride);
    visible = ((key >= 0) & (key <= last) & (key > last - band.window)).unsqueeze(1);
  }

  /// [batch, queries, ...] of [tokens, ...]
  [[nodiscard]] at::Tensor queries_of(const at::Tensor& x) const {
    return x.unflatten(0, {documents.batch(), documents.length()}).slice(1, begin, end);
  }

  /// [batch, keys, ...] of [key rows, ...]
  [[nodiscard]] at::Tensor keys_of(const at::Tensor& x) const {
    return x.index_select(0, rows).unflatten(0, {documents.batch(), -1});
  }

  void keep_only(const at::Tensor& blocks, int64_t block_tokens) {
    const int64_t count = documents.capacity() / block_tokens + 1;
    const at::Tensor chosen = queries_of(blocks).transpose(1, 2).to(at::kLong) + 1;  // Column 0 takes the -1s.
    at::Tensor marks = at::zeros({chosen.size(0), chosen.size(1), chosen.size(2), count + 1}, visible.options());
    marks.scatter_(3, chosen, true);
    const at::Tensor block = floor_divided(key, block_tokens).clamp(0, count - 1) + 1;
    visible = visible & marks.gather(3, block.unsqueeze(1).expand({-1, chosen.size(1), -1, -1}));
  }

  /// A `mask` like `visible`, in line with logits() over so many key/value heads.
  static at::Tensor by_group(const at::Tensor& mask, int64_t kv_heads) {
    return mask.unflatten(1, {std::min(mask.size(1), kv_heads), -1});
  }

  /// [batch, kv heads, group, queries, keys]
  [[nodiscard]] at::Tensor logits(const at::Tensor& q, const at::Tensor& k) const {
    const at::Tensor grouped =
        upcast(q).transpose(1, 2).unflatten(1, {k.size(2), -1}) / (scale > 0 ? 1 / scale : std::sqrt(q.size(3)));
    return at::matmul(grouped.flatten(2, 3), upcast(k).permute({0, 2, 3, 1})).unflatten(2, {-1, q.size(1)});
  }

  [[nodiscard]] at::Tensor probabilities(const at::Tensor& q, const at::Tensor& k) const {
    // A softmax over nothing is NaN. So a query without keys keeps its scores, and its result is zeroed.
    const at::Tensor sees_any = visible.any(3, true);
    return logits(q, k).masked_fill(by_group(~visible & sees_any, k.size(2)), -INFINITY).softmax(4) *
           by_group(sees_any, k.size(2));
  }

  /// Of the slab's q, k and v: [batch, queries, heads, value size].
  [[nodiscard]] at::Tensor attend(const Tensors& x) const {
    const at::Tensor out = at::matmul(probabilities(x[0], x[1]).flatten(2, 3), upcast(x[2]).transpose(1, 2));
    return out.view({out.size(0), x[0].size(2), x[0].size(1), -1}).transpose(1, 2).to(x[0].scalar_type());
  }

  const Documents& documents;
  int64_t begin;
  int64_t end;
  double scale;            // As a Branch has it.
  at::Tensor rows;         // [batch * keys]
  at::Tensor key;          // [batch, queries, keys]: each key's number in the query's document.
  at::Tensor position_of;  // [batch, queries, 1]
  at::Tensor visible;      // [batch, 1 or the heads that choose, queries, keys]
};

/// [batch, the heads that choose, queries, keys]: the logits of a head's own query, or of its group's pooled one.
at::Tensor key_logits(const Slab& slab, const at::Tensor& q, const at::Tensor& k, const at::Tensor& gate,
                      Choice choice) {
  at::Tensor queries = upcast(slab.queries_of(q));
  if (gate.defined()) queries = queries * slab.queries_of(gate).unsqueeze(3);
  if (choice == Choice::keys) queries = queries.unflatten(2, {k.size(1), -1}).mean(3);
  return slab.logits(queries, slab.keys_of(k)).flatten(1, 2).masked_fill_(~slab.visible, -INFINITY);
}

/// [batch, queries, the heads that choose, blocks]
at::Tensor slab_block_scores(const Slab& slab, const at::Tensor& q, const at::Tensor& k, const at::Tensor& gate,
                             const SparseShape& shape) {
  const int64_t blocks = (slab.documents.capacity() + shape.block - 1) / shape.block;
  // Lines the keys up by their number in the document, as so many `columns`.
  const auto lined_up = [&](const at::Tensor& x, int64_t columns, double absent) {
    if (!slab.documents.is_packed()) return at::constant_pad_nd(x, {0, columns - x.size(3)}, absent);
    const at::Tensor column = at::arange(columns, slab.key.options()) - slab.key.slice(2, 0, 1);
    const at::Tensor index = column.clamp_max(x.size(3)).unsqueeze(1).expand({-1, x.size(1), -1, -1});
    return at::constant_pad_nd(x, {0, 1}, absent).gather(3, index);
  };
  if (shape.choice != Choice::compressed) {  // The score rises with the greatest logit, and is 0 without any.
    const at::Tensor logits = key_logits(slab, q, k, gate, shape.choice);
    const int64_t reached = (logits.size(3) + shape.block - 1) / shape.block;
    const at::Tensor top = lined_up(logits, reached * shape.block, -HUGE_VAL).unflatten(3, {reached, -1}).amax(4);
    return at::constant_pad_nd(at::where(top >= 0, 1 + top, (1 - top).reciprocal()), {0, blocks - reached})
        .transpose(1, 2);
  }
  // Each compressed key adds to the strides that it spans.
  const int64_t block_strides = shape.block / shape.stride;
  const int64_t span_strides = shape.span / shape.stride;
  const at::Tensor by_key =
      lined_up(slab.probabilities(slab.queries_of(q), slab.keys_of(k)).sum(2), blocks * block_strides, 0);
  const at::Tensor by_stride = at::constant_pad_nd(by_key, {span_strides - 1, 0}).unfold(3, span_strides, 1).sum(4);
  return by_stride.unflatten(3, {blocks, block_strides}).sum(4).transpose(1, 2);
}

template <typename PerSlab>
at::Tensor over_slabs(const Documents& documents, const PerSlab& compute, int64_t first_query = 0) {
  Tensors parts;
  for (int64_t begin = first_query; begin < documents.length(); begin += kSlabQueries) parts.push_back(compute(begin));
  return at::cat(parts, 1).flatten(0, 1);
}

Slab slab_of(const Branch& branch, const Documents& documents, int64_t begin) {
  Slab slab(documents, branch.band, branch.keys.k.size(0), begin, branch.scale);
  if (branch.blocks.defined()) slab.keep_only(branch.blocks, branch.block);
  return slab;
}

Tensors parts_of(const Slab& slab, const at::Tensor& q, const KeyValue& keys) {
  return {slab.queries_of(q), upcast(slab.keys_of(keys.k)), upcast(slab.keys_of(keys.v))};
}

}  // namespace

at::Tensor reference_attention(const at::Tensor& q, const Branch& branch, const Documents& documents) {
  const Autocast exact = Autocast::off(q.device());
  const auto attend_all = [&] {
    return over_slabs(documents, [&](int64_t begin) {
      const Slab slab = slab_of(branch, documents, begin);
      return slab.attend(parts_of(slab, q, branch.keys));
    });
  };
  if (documents.length() <= kSlabQueries) return attend_all();

  const Tensors inputs{q, branch.keys.k, branch.keys.v};
  const auto forward = [&](Tensors& saved) {
    saved = inputs;
    return Tensors{attend_all()};
  };
  Branch without_keys = branch;
  without_keys.keys = {};
  return differentiable(inputs, forward, [=](const Tensors& x, const Tensors& d_outputs) {
    Branch restored = without_keys;
    restored.keys = {x[1], x[2]};
    return reference_gradients(x[0], restored, documents, d_outputs[0]);
  })[0];
}

Tensors reference_gradients(const at::Tensor& q, const Branch& branch, const Documents& documents,
                            const at::Tensor& d_out) {
  const auto& [k, v] = branch.keys;
  Tensors sums{at::empty(q.sizes(), q.options()), at::zeros_like(upcast(k)), at::zeros_like(upcast(v))};
  for (int64_t begin = 0; begin < documents.length(); begin += kSlabQueries) {
    const Slab slab = slab_of(branch, documents, begin);
    const Tensors leaves = detached_leaves(parts_of(slab, q, branch.keys));
    const at::Tensor out = (at::AutoGradMode(true), slab.attend(leaves));
    const Tensors parts = gradients({out}, leaves, {slab.queries_of(d_out)});
    slab.queries_of(sums[0]).copy_(parts[0]);
    for (const size_t i : {1, 2}) sums[i].index_add_(0, slab.rows, parts[i].flatten(0, 1));
  }
  return {sums[0], sums[1].to(k.scalar_type()), sums[2].to(v.scalar_type())};
}

at::Tensor reference_forward(const at::Tensor& q, std::vector<Branch>& branches, const at::Tensor& gates,
                             const SparseShape& shape, const Documents& documents) {
  at::Tensor mixed;
  int64_t index = 0;
  for (Branch& branch : branches) {
    if (branch.choose > 0 && !branch.blocks.defined())
      branch.blocks = gates.defined() ? reference_choice(q, branches[shape.scorer()].keys.k, gates[kSelected], shape,
                                                         documents, branch.scale)
                                      : reference_choice(q, branch.keys.k, {}, shape, documents, branch.scale);
    branch.out = reference_attention(q, branch, documents);
    const at::Tensor out = gates.defined() ? branch.out * gates[index++].unsqueeze(2) : branch.out;
    mixed = mixed.defined() ? mixed + out : out;
  }
  return mixed.to(q.scalar_type());
}

Tensors reference_backward(const at::Tensor& q, const std::vector<Branch>& branches, const at::Tensor& gates,
                           const Documents& documents, const at::Tensor& d_mixed) {
  if (!gates.defined()) return reference_gradients(q, branches[0], documents, d_mixed);
  Tensors result{at::zeros_like(upcast(q))};
  Tensors d_gates;
  for (const Branch& branch : branches) {
    const Tensors own =
        reference_gradients(upcast(q), branch, documents, d_mixed * gates[std::ssize(d_gates)].unsqueeze(2));
    result[0] += own[0];
    result.insert(result.end(), {own[1], own[2]});
    d_gates.push_back((upcast(d_mixed) * branch.out).sum(2));
  }
  result[0] = result[0].to(q.scalar_type());
  result.push_back(at::stack(d_gates));
  return result;
}

at::Tensor block_scores(const at::Tensor& q, const at::Tensor& k, const SparseShape& shape, const Documents& documents,
                        const at::Tensor& gate) {
  const at::NoGradGuard no_gradients;
  const Autocast exact = Autocast::off(q.device());
  return over_slabs(documents, [&](int64_t begin) {
    return slab_block_scores(Slab(documents, shape.scorer_band(), k.size(0), begin), q, k, gate, shape);
  });
}

at::Tensor selected_mass(const at::Tensor& q, const at::Tensor& k, const at::Tensor& blocks, const SparseShape& shape,
                         const Documents& documents) {
  constexpr int64_t kQueries = 512;
  const at::NoGradGuard no_gradients;
  const Autocast exact = Autocast::off(q.device());
  const auto mass_of = [&](int64_t begin) {
    Slab slab(documents, {}, k.size(0), begin);
    const at::Tensor dense = slab.probabilities(slab.queries_of(q), slab.keys_of(k));
    slab.keep_only(blocks, shape.block);
    return (dense * Slab::by_group(slab.visible, k.size(1))).sum(4).flatten(1, 2).transpose(1, 2);
  };
  return over_slabs(documents, mass_of, std::max<int64_t>(documents.length() - kQueries, 0));
}

at::Tensor reference_choice(const at::Tensor& q, const at::Tensor& k, const at::Tensor& gate, const SparseShape& shape,
                            const Documents& documents, double scale) {
  const at::NoGradGuard no_gradients;
  const Autocast exact = Autocast::off(q.device());
  return over_slabs(documents, [&](int64_t begin) {
    const Slab slab(documents, shape.scorer_band(), k.size(0), begin, scale);
    at::Tensor scores = slab_block_scores(slab, q, k, gate, shape);
    scores = at::constant_pad_nd(scores, {0, std::max<int64_t>(shape.selected - scores.size(3), 0)});
    const at::Tensor block = at::arange(scores.size(3), slab.key.options());
    const at::Tensor current = floor_divided(slab.position_of, shape.block).unsqueeze(3);
    scores = scores.masked_fill((block == 0) | (block >= current - 1), INFINITY).masked_fill(block > current, -1);
    const auto [ranked, order] = scores.sort(/*stable=*/true, 3, /*descending=*/true);
    return order.masked_fill(ranked < 0, -1).slice(3, 0, shape.selected).to(at::kInt);
  });
}

}  // namespace keel::ops
