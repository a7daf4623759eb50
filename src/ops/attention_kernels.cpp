// Binds the attention kernels to tensors and autograd.

#include <ATen/ATen.h>

#include <cmath>

#include "keel/ops/autograd.hpp"
#include "ops/branch.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// One branch's launch arguments, with the tensors that it writes.
class Call {
 public:
  /// `out` and `lse` are allocated unless given.
  Call(const at::Tensor& q, const Branch& branch, const Documents& documents, bool check_bounds,
       const at::Tensor& given_out = {}, const at::Tensor& given_lse = {})
      : out(given_out.defined() ? given_out : at::empty({q.size(0), q.size(1), branch.keys.v.size(2)}, q.options())),
        lse(given_lse.defined() ? given_lse : at::empty({q.size(0), q.size(1)}, q.options().dtype(at::kFloat))),
        fault_(check_bounds ? at::zeros({}, q.options().dtype(at::kInt)) : at::Tensor()) {
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const at::Tensor& k = branch.keys.k;
    problem = {
        .element = element_of(q.scalar_type()),
        .kv_heads = narrow(k.size(1)),
        .group = narrow(q.size(1) / k.size(1)),
        .key_size = narrow(k.size(2)),
        .value_size = narrow(branch.keys.v.size(2)),
        .key_rows = narrow(k.size(0)),
        .scale = 1 / std::sqrt(static_cast<float>(k.size(2))),
        .layout = {pointer<int32_t>(documents.offsets()), narrow(documents.offsets().size(0) - 1),
                   narrow(documents.tokens()), narrow(documents.length()), pointer<int32_t>(documents.cache_position()),
                   narrow(documents.capacity())},
        .band = branch.band,
        .selection = {pointer<int32_t>(branch.blocks), branch.blocks.defined() ? narrow(branch.blocks.size(2)) : 0},
        .q = rows_of(q),
        .k = rows_of(k),
        .v = rows_of(branch.keys.v),
        .out = bits_of(out),
        .lse = pointer<float>(lse),
        .fault = pointer<kernels::BoundsFault>(fault_),
    };
  }

  void gate_by(const at::Tensor& gates, int64_t index) {
    if (gates.defined()) problem.gate = pointer<float>(gates) + index * gates.stride(0);
    problem.accumulate = index > 0;
  }

  /// After the forward pass of a compressed branch.
  [[nodiscard]] at::Tensor choose(int64_t count) const {
    at::Tensor blocks = at::empty({out.size(0), problem.kv_heads, count}, out.options().dtype(at::kInt));
    kernels::choose_blocks(problem, {pointer<int32_t>(blocks), static_cast<int>(count)}, stream_of(out));
    return blocks;
  }

  void report_fault() const {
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

  at::Tensor out;
  at::Tensor lse;
  kernels::Attention problem;

 private:
  at::Tensor fault_;
};

/// The offsets and queries of kernels::BlockLists. The sort is stable, so each list ascends.
std::pair<at::Tensor, at::Tensor> block_lists(const at::Tensor& blocks, const Documents& documents, int64_t slots) {
  const int64_t lists = slots * blocks.size(1);
  const at::Tensor first_slot = at::div(documents.key_starts(), kernels::kBlockTokens, "floor") + documents.numbers();
  const at::Tensor first_list =
      first_slot.to(at::kInt).view({-1, 1, 1}) + at::arange(0, lists, slots, blocks.options()).view({1, -1, 1});
  const auto [sorted, order] =
      (blocks + first_list).masked_fill_(blocks < 0, lists).flatten().sort(/*stable=*/true, 0, false);
  return {at::searchsorted(sorted, at::arange(lists + 1, blocks.options()), /*out_int32=*/true),
          at::div(order, blocks.size(1) * blocks.size(2), "floor").to(at::kInt)};
}

KeyValue key_gradients(const Call& call, const Branch& branch, const Documents& documents,
                       kernels::AttentionGradients gradients) {
  const kernels::Attention& problem = call.problem;
  const at::TensorOptions floats = call.lse.options();
  const int64_t width = problem.key_size + problem.value_size;
  if (branch.band.stride > 1 || branch.band.span > 1) {
    // Compressed keys are few, and each has up to a whole document of queries.
    gradients.parts = static_cast<int>(std::clamp<int64_t>(documents.length() / 256, 2, 16));
    const at::Tensor partial = at::zeros({gradients.parts, problem.key_rows, problem.kv_heads, width}, floats);
    gradients.partial = pointer<float>(partial);
    kernels::attention_backward_keys(problem, gradients, stream_of(partial));
    const at::Tensor sums = partial.sum(0).to(call.out.scalar_type());
    return {sums.slice(2, 0, problem.key_size), sums.slice(2, problem.key_size)};
  }

  KeyValue result{at::empty(branch.keys.k.sizes(), call.out.options()),
                  at::empty(branch.keys.v.sizes(), call.out.options())};
  gradients.dk = bits_of(result.k);
  gradients.dv = bits_of(result.v);
  at::Tensor offsets;
  at::Tensor queries;
  at::Tensor partial;
  if (branch.blocks.defined()) {
    std::tie(offsets, queries) = block_lists(branch.blocks, documents, kernels::block_slots(problem.layout));
    partial = at::empty({kernels::list_chunks(problem), kernels::kBlockTokens, width}, floats);
    gradients.lists = {pointer<int32_t>(offsets), pointer<int32_t>(queries)};
    gradients.partial = pointer<float>(partial);
  }
  kernels::attention_backward_keys(problem, gradients, stream_of(call.out));
  return result;
}

// Saved for the backward pass: q and the gates, then these of each branch.
enum Saved { kSavedK, kSavedV, kSavedBlocks, kSavedOut, kSavedLse, kSavedPerBranch };

Tensors attention_gradients(const Tensors& saved, const at::Tensor& d_mixed, const std::vector<kernels::Band>& bands,
                            const Documents& documents, bool check_bounds) {
  require(!documents.is_cached(), "attention over a key/value cache has no backward pass");
  const at::Tensor& q = saved[0];
  const at::Tensor& gates = saved[1];
  const at::Tensor d_out = dense_rows(d_mixed);
  const at::Tensor statistics = at::empty({std::ssize(bands), q.size(0), q.size(1), 2}, q.options().dtype(at::kFloat));
  Tensors result{at::empty(q.sizes(), q.options())};
  for (int64_t i = 0; i < std::ssize(bands); ++i) {
    const at::Tensor* own = &saved[2 + i * kSavedPerBranch];
    const Branch branch{{own[kSavedK], own[kSavedV]}, bands[i], own[kSavedBlocks]};
    Call call(q, branch, documents, check_bounds, own[kSavedOut], own[kSavedLse]);
    call.gate_by(gates, i);
    const kernels::AttentionGradients gradients{
        .d_out = rows_of(d_out), .dq = bits_of(result[0]), .statistics = pointer<float>(statistics[i])};
    kernels::attention_backward_queries(call.problem, gradients, stream_of(q));
    const KeyValue d_keys = key_gradients(call, branch, documents, gradients);
    call.report_fault();
    result.insert(result.end(), {d_keys.k, d_keys.v});
  }
  if (gates.defined()) result.push_back(statistics.select(3, 1));
  return result;
}

}  // namespace

at::Tensor kernel_attention(const at::Tensor& q, std::vector<Branch> branches, const at::Tensor& gates,
                            const Documents& documents, bool check_bounds) {
  Tensors inputs{dense_rows(q)};
  std::vector<kernels::Band> bands;
  for (Branch& branch : branches) {
    branch.keys = {dense_rows(branch.keys.k), dense_rows(branch.keys.v)};
    branch.blocks = dense(branch.blocks);
    inputs.insert(inputs.end(), {branch.keys.k, branch.keys.v});
    bands.push_back(branch.band);
  }
  const at::Tensor weights = dense(gates);
  if (weights.defined()) inputs.push_back(weights);

  const auto forward = [&](Tensors& saved) {
    saved = {inputs[0], weights};
    std::vector<Call> calls;
    at::Tensor mixed;
    for (Branch& branch : branches) {
      if (branch.choose > 0 && !branch.blocks.defined()) branch.blocks = calls.front().choose(branch.choose);
      Call& call = calls.emplace_back(inputs[0], branch, documents, check_bounds);
      call.gate_by(weights, std::ssize(calls) - 1);
      if (!mixed.defined()) mixed = weights.defined() ? at::empty_like(call.out) : call.out;
      kernels::attention_forward(call.problem, bits_of(mixed), stream_of(q));
      saved.insert(saved.end(), {branch.keys.k, branch.keys.v, branch.blocks, call.out, call.lse});
    }
    for (const Call& call : calls) call.report_fault();
    return Tensors{mixed};
  };
  return differentiable(inputs, forward, [=](const Tensors& saved, const Tensors& d_outputs) {
    return attention_gradients(saved, d_outputs[0], bands, documents, check_bounds);
  })[0];
}

at::Tensor kernel_choice(const at::Tensor& q, const Branch& compressed, int64_t count, const Documents& documents,
                         bool check_bounds) {
  const at::NoGradGuard no_gradients;
  const at::Tensor queries = dense_rows(q);
  const Branch branch{{dense_rows(compressed.keys.k), dense_rows(compressed.keys.v)}, compressed.band};
  const Call call(queries, branch, documents, check_bounds);
  kernels::attention_forward(call.problem, nullptr, stream_of(q));
  at::Tensor blocks = call.choose(count);
  call.report_fault();
  return blocks;
}

}  // namespace keel::ops
