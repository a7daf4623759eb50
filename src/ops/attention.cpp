#include "ops/attention.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "core/error.hpp"
#include "ops/branch.hpp"
#include "ops/short_attention.hpp"
#include "platform/device.hpp"

namespace keel::ops {
namespace {

HeadShape head_shape(const at::Tensor& q, const KeyValue& keys) {
  return {q.size(1), keys.k.size(1), q.size(2), keys.v.size(2)};
}

void require_contract(const char* name, const at::Tensor& q, const Branch& branch, const Documents& documents) {
  const auto& [k, v] = branch.keys;
  const int64_t rows = std::max<int64_t>(documents.batch() * documents.capacity() / branch.band.stride, 1);
  require(q.dim() == 3 && k.dim() == 3 && v.dim() == 3 && q.size(0) == documents.tokens() && k.size(0) == rows &&
              v.size(0) == rows && k.size(1) == v.size(1) && k.size(1) > 0 && q.size(1) % k.size(1) == 0 &&
              k.size(2) == q.size(2),
          name, ": expected q [", documents.tokens(), ", heads, size] and k, v [", rows,
          ", a divisor of heads, size], found ", q.sizes(), ", ", k.sizes(), " and ", v.sizes());
  require(k.dtype() == q.dtype() && v.dtype() == q.dtype() && k.device() == q.device() && v.device() == q.device() &&
              documents.offsets().device() == q.device(),
          name, ": q, k, v and the documents must share one type and device");
  const at::Tensor& blocks = branch.blocks;
  const int64_t choosers = choosing_heads(branch.choice, q, k);
  require(!blocks.defined() || (blocks.scalar_type() == at::kInt && blocks.dim() == 3 && blocks.size(0) == q.size(0) &&
                                blocks.size(1) == choosers && blocks.device() == q.device()),
          name, ": expected int32 blocks [", q.size(0), ", ", choosers, ", n] on ", q.device());
}

void require_sparse_shape(const SparseShape& shape) {
  require(shape.stride > 0 && shape.span >= shape.stride && shape.block >= shape.stride &&
              shape.span % shape.stride == 0 && shape.block % shape.stride == 0 && shape.selected >= 3,
          "sparse attention needs a stride that divides span and block, and at least 3 selected blocks");
}

/// The gated sum of `branches`, or the only one.
at::Tensor attend(const char* name, const at::Tensor& q, const std::vector<Branch>& branches, const at::Tensor& gates,
                  const std::optional<SparseShape>& shape, const Documents& documents, Backend backend) {
  require_branches(name, q, branches, shape, documents, backend);
  Tensors inputs{q};
  for (const Branch& branch : branches) inputs.insert(inputs.end(), {branch.keys.k, branch.keys.v});
  if (gates.defined()) inputs.push_back(gates);

  const auto with_keys = [&](const Tensors& x) {
    std::vector<Branch> result = branches;
    for (size_t i = 0; i < result.size(); ++i) result[i].keys = {x[1 + 2 * i], x[2 + 2 * i]};
    return result;
  };
  const auto kernel = [&](const Tensors& x) {
    if (!shape && !documents.is_packed() && !documents.is_cached() && is_short(q, branches[0].keys, documents.batch()))
      return Tensors{short_attention(x[0], {x[1], x[2]}, documents.batch(), branches[0].band.window, {})};
    return Tensors{kernel_attention(x[0], with_keys(x), gates.defined() ? x.back() : gates, documents,
                                    backend == Backend::checked)};
  };
  const auto reference = [&](const Tensors& x) {
    std::vector<Branch> own = with_keys(x);
    return Tensors{
        reference_forward(x[0], own, gates.defined() ? x.back() : gates, shape.value_or(SparseShape{}), documents)};
  };
  return dispatch(name, backend, inputs, kernel, reference)[0];
}

at::Tensor heads_first(const at::Tensor& x, int64_t batch) { return x.unflatten(0, {batch, -1}).transpose(1, 2); }

/// What cuDNN takes depends on the GPU, on its own version and on LibTorch's, so LibTorch is asked.
const char* cudnn_obstacle(const at::Tensor& q, const KeyValue& keys, int64_t batch, bool packed_or_cached) {
  if (packed_or_cached || platform::NumericMode::deterministic())
    return "cuDNN has no packed documents and no deterministic mode";
  if (!gpu::cudnn_takes_attention(heads_first(q, batch), heads_first(keys.k, batch), heads_first(keys.v, batch)))
    return "this LibTorch does not give cuDNN such heads on this GPU";
  return nullptr;
}

at::Tensor cudnn_attention(const at::Tensor& q, const KeyValue& keys, const Documents& documents) {
  at::Context& context = at::globalContext();
  const auto allow_others = [&](bool flash, bool efficient, bool math) {
    context.setSDPUseFlash(flash);
    context.setSDPUseMemEfficient(efficient);
    context.setSDPUseMath(math);
  };
  const auto restore =
      c10::make_scope_exit([&, flash = context.userEnabledFlashSDP(), efficient = context.userEnabledMemEfficientSDP(),
                            math = context.userEnabledMathSDP()] { allow_others(flash, efficient, math); });
  allow_others(false, false, false);
  const int64_t batch = documents.batch();
  return at::scaled_dot_product_attention(heads_first(q, batch), heads_first(keys.k, batch), heads_first(keys.v, batch),
                                          {}, 0,
                                          /*is_causal=*/true, {},
                                          /*enable_gqa=*/true)
      .transpose(1, 2)
      .flatten(0, 1);
}

/// Near-ties may fall either way, so a choice is judged by the score that it gathers.
void check_choice(const at::Tensor& blocks, const at::Tensor& q, const at::Tensor& k, const at::Tensor& gate,
                  const SparseShape& shape, const Documents& documents) {
  if (!q.isfinite().all().item<bool>() || !k.isfinite().all().item<bool>()) return;
  validate_blocks(blocks, shape, documents);
  const at::Tensor scores = at::constant_pad_nd(block_scores(q, k, shape, documents, gate), {1, 0});
  const auto gathered = [&](const at::Tensor& choice) { return scores.gather(2, choice.to(at::kLong) + 1).sum(2); };
  const at::Tensor best = gathered(reference_choice(q, k, gate, shape, documents));
  const auto worst = ((gathered(blocks) - best).abs() / best.clamp_min(1e-6)).max().item<double>();
  if (!(worst <= kKernelTolerance))
    throw DeviceError("kernel check: choose_blocks misses the best score by a relative ", worst);
}

}  // namespace

kernels::Band window_band(int64_t window) {
  require(window > 0, "the attention window must be at least 1, found ", window);
  return {.window = static_cast<int>(std::min<int64_t>(window, kernels::kAllKeys))};
}

Branch selected_branch(const KeyValue& keys, const SparseShape& shape, const at::Tensor& blocks) {
  return {keys, {}, blocks, shape.block, shape.selected, shape.choice};
}

std::vector<Branch> sparse_branches(const std::array<KeyValue, 3>& keys, const SparseShape& shape,
                                    const at::Tensor& blocks) {
  return {{keys[kCompressed], shape.compressed_band()},
          selected_branch(keys[kSelected], shape, blocks),
          {keys[kWindow], window_band(shape.window)}};
}

void require_branches(const char* name, const at::Tensor& q, const std::vector<Branch>& branches,
                      const std::optional<SparseShape>& shape, const Documents& documents, Backend backend) {
  if (shape) require_sparse_shape(*shape);
  for (const Branch& branch : branches) require_contract(name, q, branch, documents);
  if (backend == Backend::reference) return;
  require_kernel_support(head_shape(q, branches[0].keys), shape);
  require(!shape || (documents.capacity() <= kernels::kMaxSelectionLength &&
                     documents.tokens() * choosing_heads(shape->choice, q, branches[0].keys.k) * shape->selected <=
                         INT32_MAX),
          name, ": the kernels take sequences of up to ", kernels::kMaxSelectionLength,
          " tokens, and 2^31 selected blocks in a batch");
}

void require_kernel_support(const HeadShape& heads, const std::optional<SparseShape>& sparse) {
  const auto& [query_heads, kv_heads, key_size, value_size] = heads;
  require_of_shape(
      (key_size == value_size && (key_size == 32 || key_size == 64 || key_size == 128 || key_size == 256)) ||
          (key_size == 192 && value_size == 128),
      "the attention kernels take head sizes 32, 64, 128 and 256, or keys of 192 with values of 128; found keys of ",
      key_size, " and values of ", value_size);
  const int most = sparse            ? kernels::kMaxSelectionGroup
                   : key_size == 256 ? kernels::kMaxGroupOf256
                                     : kernels::kMaxGroup;
  require_of_shape(query_heads / kv_heads <= most || (sparse && sparse->choice == Choice::heads),
                   "the attention kernels take 1 to ", most, " query heads per key/value head, found ",
                   query_heads / kv_heads);
  if (!sparse) return;
  require_of_shape(key_size < 256, "the sparse attention kernels take no heads of 256");
  require_of_shape(sparse->block == kernels::kBlockTokens && sparse->selected <= kernels::kMaxSelected &&
                       sparse->span <= kernels::kMaxSpanStrides * sparse->stride,
                   "the sparse attention kernels take 3 to ", kernels::kMaxSelected, " selected blocks of ",
                   kernels::kBlockTokens, " tokens and a span of up to ", kernels::kMaxSpanStrides, " strides; found ",
                   sparse->selected, " blocks of ", sparse->block, " and a span of ", sparse->span / sparse->stride,
                   " strides");
}

at::Tensor window_attention(const at::Tensor& q, const KeyValue& keys, int64_t window, const Documents& documents,
                            Backend backend) {
  return attend("window_attention", q, {{keys, window_band(window)}}, {}, std::nullopt, documents, backend);
}

const char* cudnn_obstacle(const HeadShape& heads, bool packed) {
  const auto sample = [](int64_t count, int64_t size) {
    return at::empty({128, count, size}, at::dtype(at::kBFloat16).device(at::kCUDA)).requires_grad_();
  };
  return cudnn_obstacle(sample(heads.heads, heads.key_size),
                        {sample(heads.kv_heads, heads.key_size), sample(heads.kv_heads, heads.value_size)}, 1, packed);
}

// cuDNN's backward pass has three more passes over memory, which matter less the longer the rows and the larger the
// groups are. Without groups, its forward pass wastes less on the diagonal.
bool outruns_cudnn(const HeadShape& heads, int64_t batch, int64_t length) {
  const int64_t group = heads.heads / heads.kv_heads;
  return length >= 512 && length <= (group <= 4 ? 8192 : 4096) && heads.key_size == heads.value_size && group > 1 &&
         group <= kernels::kMaxGroup &&
         kernels::outruns_cudnn(static_cast<int>(heads.key_size), batch * length * heads.kv_heads);
}

at::Tensor full_attention(const at::Tensor& q, const KeyValue& keys, const Documents& documents, Backend backend) {
  if (q.is_cuda() && backend != Backend::reference) {
    require_contract("full_attention", q, {keys}, documents);
    // A single token is its own cache; cuDNN refuses that length.
    const bool packed_or_cached = documents.is_packed() || documents.is_cached() || documents.length() == 1;
    const bool is_faster = outruns_cudnn(head_shape(q, keys), documents.batch(), documents.length());
    if (!is_faster && cudnn_obstacle(q, keys, documents.batch(), packed_or_cached) == nullptr)
      return cudnn_attention(q, keys, documents);
  }
  return attend("full_attention", q, {{keys}}, {}, std::nullopt, documents, backend);
}

at::Tensor compressed_attention(const at::Tensor& q, const KeyValue& keys, const SparseShape& shape,
                                const Documents& documents, Backend backend) {
  return attend("compressed_attention", q, {{keys, shape.compressed_band()}}, {}, shape, documents, backend);
}

at::Tensor choose_blocks(const at::Tensor& q, const KeyValue& scorer, const SparseShape& shape,
                         const Documents& documents, Backend backend, const at::Tensor& gate) {
  require_sparse_shape(shape);
  const Branch branch{.keys = scorer, .band = shape.scorer_band(), .choose = shape.selected, .choice = shape.choice};
  require_contract("choose_blocks", q, branch, documents);
  if (backend == Backend::reference) return reference_choice(q, scorer.k, gate, shape, documents);
  require_kernel_support(head_shape(q, scorer), shape);
  at::Tensor blocks = kernel_choice(q, branch, gate, documents, backend == Backend::checked);
  if (backend == Backend::checked) check_choice(blocks, q, scorer.k, gate, shape, documents);
  return blocks;
}

void validate_blocks(const at::Tensor& blocks, const SparseShape& shape, const Documents& documents) {
  require(blocks.dim() == 3 && blocks.size(0) == documents.tokens(), "expected blocks [", documents.tokens(),
          ", kv heads, n], found ", blocks.sizes());
  const at::Tensor sorted = std::get<0>(blocks.sort(2));
  const at::Tensor current = at::div(documents.positions(), shape.block, "floor").view({-1, 1, 1});
  const at::Tensor repeated = (sorted == at::constant_pad_nd(sorted.slice(2, 0, -1), {1, 0}, -1)) & (sorted >= 0);
  const at::Tensor places = ((sorted < -1) | (sorted > current) | repeated).nonzero();
  if (places.size(0) == 0) return;
  const auto place = [&](int64_t axis) { return places[0][axis].item<int64_t>(); };
  throw InputError("token ", place(0), ", key/value head ", place(1), ": block ",
                   sorted[place(0)][place(1)][place(2)].item<int>(), " is repeated, or outside 0 to ",
                   current[place(0)].item<int64_t>());
}

at::Tensor selected_attention(const at::Tensor& q, const KeyValue& keys, const at::Tensor& blocks,
                              const SparseShape& shape, const Documents& documents, Backend backend) {
  const bool choose_first = !blocks.defined() && backend != Backend::cuda;
  const at::Tensor chosen = choose_first ? choose_blocks(q, keys, shape, documents, backend) : blocks;
  return attend("selected_attention", q, {selected_branch(keys, shape, chosen)}, {}, shape, documents, backend);
}

at::Tensor sparse_attention(const at::Tensor& q, const std::array<KeyValue, 3>& keys, const at::Tensor& gates,
                            const SparseShape& shape, const Documents& documents, Backend backend,
                            const at::Tensor& blocks) {
  require(q.dim() == 3 && gates.sizes() == at::IntArrayRef{3, q.size(0), q.size(1)} && gates.device() == q.device() &&
              gates.scalar_type() == (q.scalar_type() == at::kDouble ? at::kDouble : at::kFloat),
          "sparse_attention: expected fp32 gates [3, tokens, heads] for q ", q.sizes(), ", found ", gates.scalar_type(),
          " ", gates.sizes());
  for (const KeyValue& branch : keys) {
    require(branch.v.dim() == 3 && branch.v.sizes().slice(1) == keys[0].v.sizes().slice(1),
            "sparse_attention: the branches' heads differ");
  }
  // The kernels choose as they go, when they already have the compressed branch's softmax.
  const bool choose_first = !blocks.defined() && backend != Backend::cuda;
  const at::Tensor chosen =
      choose_first ? choose_blocks(q, keys.at(shape.scorer()), shape, documents, backend, gates[kSelected]) : blocks;
  return attend("sparse_attention", q, sparse_branches(keys, shape, chosen), gates, shape, documents, backend);
}

}  // namespace keel::ops
