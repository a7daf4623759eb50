// Runs the branches' kernels in order, and binds them to autograd.

#include <ATen/ATen.h>

#include "ops/autograd.hpp"
#include "ops/block_lists.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

std::array<at::Tensor*, 5> tensors_of(Branch& branch) {
  return {&branch.keys.k, &branch.keys.v, &branch.blocks, &branch.out, &branch.lse};
}

void make_dense(std::vector<Branch>& branches) {
  for (Branch& branch : branches) {
    branch.keys = {dense_rows(branch.keys.k), dense_rows(branch.keys.v)};
    for (at::Tensor* tensor : {&branch.blocks, &branch.out, &branch.lse}) *tensor = dense(*tensor);
  }
}

const float* gate_of(const at::Tensor& gates, size_t index) {
  return gates.defined() ? pointer<float>(gates) + index * gates.stride(0) : nullptr;
}

/// In a short sequence most blocks are chosen, and it is faster to compute all of them and mask. From a cache, only a
/// group of heads makes it worth gathering each token's blocks.
bool runs_key_major(const Branch& branch, const Documents& documents) {
  const int64_t count = branch.blocks.defined() ? branch.blocks.size(2) : branch.choose;
  if (documents.is_cached() && (branch.choice != Choice::heads || documents.length() == 1)) return false;
  return count > 0 && documents.capacity() > 2 * count * kernels::kBlockTokens;
}

/// `stored_lists` gets the tensors of the BlockLists, if the pass needs any.
at::Tensor run_branches(const at::Tensor& q, std::vector<Branch>& branches, const at::Tensor& gates,
                        const Documents& documents, bool check_bounds, Tensors& stored_lists) {
  // A key-major branch runs last and forms the gated sum of all; otherwise each branch adds itself to that sum.
  const auto listed = static_cast<size_t>(
      std::ranges::find_if(branches, [&](const Branch& b) { return runs_key_major(b, documents); }) - branches.begin());
  const bool key_major = listed < branches.size();
  // A kernel that checks its bounds may write a fault at once, so it cannot follow in a chain.
  const bool chained = branches.size() > 1 && !check_bounds;
  const kernels::Chain follows = chained ? kernels::Chain::follows : kernels::Chain::none;
  std::vector<AttentionCall> calls;
  at::Tensor mixed;
  kernels::PartialOutputs partials;
  for (size_t i = 0, others = 0; i < branches.size(); ++i) {
    Branch& branch = branches[i];
    if (branch.choose > 0 && !branch.blocks.defined()) {
      AttentionCall scorer =
          branch.choice == Choice::compressed ? calls.front() : AttentionCall(q, branch, documents, check_bounds);
      scorer.problem.gate = gate_of(gates, i);
      scorer.problem.chain = follows;
      branch.blocks = scorer.choose(branch.choose, branch.choice);
      scorer.report_fault();
    }
    AttentionCall& call = calls.emplace_back(q, branch, documents, check_bounds);
    call.problem.chain = chained && i == 0 ? kernels::Chain::leads : follows;
    branch.out = call.out;
    branch.lse = call.lse;
    if (i == 0) mixed = gates.defined() ? at::empty_like(call.out) : call.out;
    if (key_major && i != listed) {
      partials.others[others++] = {bits_of(call.out), gate_of(gates, i)};
    } else {
      call.problem.gate = gate_of(gates, i);
      call.problem.accumulate = i > 0;
    }
    if (i != listed) call.forward(mixed);
  }
  if (key_major) {
    const BlockLists lists(calls[listed], branches[listed].slab);
    partials.result = bits_of(mixed);
    lists.forward(partials);
    stored_lists = lists.tensors();
  }
  for (const AttentionCall& call : calls) call.report_fault();
  return mixed;
}

KeyValue band_gradients(const AttentionCall& call, kernels::AttentionGradients gradients) {
  const kernels::Attention& a = call.problem;
  const bool compressed = a.band.stride > 1 || a.band.span > 1;
  const auto allocate = [&](int64_t size) {
    const at::Tensor gradient = at::empty({a.key_rows, a.kv_heads, size}, call.out.options());
    return compressed ? gradient.zero_() : gradient;
  };
  KeyValue result{allocate(a.key_size), allocate(a.value_size)};
  gradients.dk = bits_of(result.k);
  gradients.dv = bits_of(result.v);
  // Compressed keys are few, and each has up to a whole document of queries.
  const int step = kernels::query_tile_tokens(a.group);
  gradients.part_tokens =
      compressed ? std::max(256, a.layout.longest / std::min(32, 2 * a.band.stride)) / step * step : a.layout.longest;
  gradients.parts = (a.layout.longest - 1) / gradients.part_tokens + 1;

  const at::Tensor partial =
      at::empty({gradients.parts > 1 ? gradients.parts : 0, a.key_rows, a.kv_heads, a.key_size + a.value_size},
                call.lse.options());
  gradients.partial = pointer<float>(partial);
  const int64_t tiles = kernels::summed_query_tiles(a);
  const at::Tensor dq_sums = at::empty({tiles, kernels::kQueryTileRows, a.key_size}, call.lse.options());
  const at::Tensor turns = at::zeros({tiles > 0 ? 1 + tiles : 0}, call.lse.options().dtype(at::kInt));
  gradients.dq_sums = pointer<float>(dq_sums);
  gradients.turns = pointer<int32_t>(turns);
  kernels::attention_backward(a, gradients, stream_of(call.out));
  return result;
}

at::Tensor query_statistics(const std::vector<AttentionCall>& calls, const at::Tensor& gates, const at::Tensor& d_out) {
  at::Tensor statistics = at::empty({std::ssize(calls), d_out.size(0), d_out.size(1), 2}, calls[0].lse.options());
  kernels::Statistics problem{.element = element_of(d_out.scalar_type()),
                              .tokens = d_out.size(0),
                              .heads = as_int(d_out.size(1)),
                              .value_size = as_int(d_out.size(2)),
                              .d_out = rows_of(d_out),
                              .statistics = pointer<float>(statistics)};
  for (size_t i = 0; i < calls.size(); ++i)
    problem.branches[i] = {bits_of(calls[i].out), pointer<float>(calls[i].lse), gate_of(gates, i)};
  kernels::attention_statistics(problem, stream_of(d_out));
  return statistics;
}

Tensors attention_gradients(const at::Tensor& q, const std::vector<Branch>& branches, const at::Tensor& gates,
                            const Documents& documents, const at::Tensor& d_mixed, bool check_bounds,
                            const Tensors& stored_lists) {
  require(!documents.is_cached(), "attention over a key/value cache has no backward pass");
  std::vector<AttentionCall> calls;
  calls.reserve(branches.size());
  for (const Branch& branch : branches) calls.emplace_back(q, branch, documents, check_bounds);
  const at::Tensor d_out = dense_rows(d_mixed);
  const at::Tensor statistics = query_statistics(calls, gates, d_out);
  const auto gradients = [&](size_t i, const at::Tensor& dq) {
    return kernels::AttentionGradients{rows_of(d_out), pointer<float>(statistics) + i * statistics.stride(0),
                                       bits_of(dq)};
  };

  // Only a selected branch comes with others. It runs last, and adds their dq to its own.
  const auto is_selected = [&](size_t i) { return calls[i].problem.selection.blocks != nullptr; };
  std::vector<KeyValue> d_keys(calls.size());
  Tensors dq;
  kernels::PartialOutputs partials;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (is_selected(i)) continue;
    dq.push_back(at::empty(q.sizes(), q.options()));
    partials.others[dq.size() - 1].values = bits_of(dq.back());
    d_keys[i] = band_gradients(calls[i], gradients(i, dq.back()));
  }
  Tensors result{dq.empty() ? at::empty(q.sizes(), q.options()) : dq[0]};
  partials.result = bits_of(result[0]);
  for (size_t i = 0; i < calls.size(); ++i) {
    if (is_selected(i))
      d_keys[i] = BlockLists(calls[i], branches[i].slab, stored_lists).backward(partials, gradients(i, {}));
    calls[i].report_fault();
    result.insert(result.end(), {d_keys[i].k, d_keys[i].v});
  }
  if (gates.defined()) result.push_back(statistics.select(3, 1));
  return result;
}

}  // namespace

at::Tensor kernel_attention(const at::Tensor& q, std::vector<Branch> branches, const at::Tensor& gates,
                            const Documents& documents, bool check_bounds) {
  make_dense(branches);
  Tensors inputs{dense_rows(q)};
  for (const Branch& branch : branches) inputs.insert(inputs.end(), {branch.keys.k, branch.keys.v});
  const at::Tensor weights = dense(gates);
  if (weights.defined()) inputs.push_back(weights);
  std::vector<Branch> shapes = branches;
  for (Branch& shape : shapes) {
    for (at::Tensor* tensor : tensors_of(shape)) tensor->reset();
  }

  // Saved are q and the gates, then the tensors of each branch, then those of the BlockLists.
  const auto forward = [&](Tensors& saved) {
    Tensors lists;
    const at::Tensor mixed = run_branches(inputs[0], branches, weights, documents, check_bounds, lists);
    saved = {inputs[0], weights};
    for (Branch& branch : branches) {
      for (const at::Tensor* tensor : tensors_of(branch)) saved.push_back(*tensor);
    }
    saved.insert(saved.end(), lists.begin(), lists.end());
    return Tensors{mixed};
  };
  return differentiable(inputs, forward, [=](const Tensors& saved, const Tensors& d_outputs) {
    std::vector<Branch> restored = shapes;
    auto next = saved.begin() + 2;
    for (Branch& branch : restored) {
      for (at::Tensor* tensor : tensors_of(branch)) *tensor = *next++;
    }
    return attention_gradients(saved[0], restored, saved[1], documents, d_outputs[0], check_bounds,
                               {next, saved.end()});
  })[0];
}

at::Tensor kernel_forward(const at::Tensor& q, std::vector<Branch>& branches, const at::Tensor& gates,
                          const Documents& documents) {
  make_dense(branches);
  Tensors lists;
  return run_branches(dense_rows(q), branches, dense(gates), documents, false, lists);
}

// The lists are sorted again: their sizes are no simple function of the inputs', so a caller could not plan for them.
Tensors kernel_backward(const at::Tensor& q, std::vector<Branch> branches, const at::Tensor& gates,
                        const Documents& documents, const at::Tensor& d_mixed) {
  make_dense(branches);
  return attention_gradients(dense_rows(q), branches, dense(gates), documents, d_mixed, false, {});
}

at::Tensor kernel_choice(const at::Tensor& q, const Branch& scorer, const at::Tensor& gate, const Documents& documents,
                         bool check_bounds) {
  const at::NoGradGuard no_gradients;
  const at::Tensor queries = dense_rows(q);
  const at::Tensor weights = gate.defined() ? gate.contiguous() : gate;
  Branch branch = scorer;
  branch.keys = {dense_rows(branch.keys.k), dense_rows(branch.keys.v)};
  AttentionCall call(queries, branch, documents, check_bounds);
  if (scorer.choice != Choice::compressed) {
    call.problem.gate = pointer<float>(weights);
  } else {
    call.forward();
  }
  at::Tensor blocks = call.choose(scorer.choose, scorer.choice);
  call.report_fault();
  return blocks;
}

}  // namespace keel::ops
