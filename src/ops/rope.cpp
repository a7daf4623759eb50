#include "ops/rope.hpp"

#include <ATen/ATen.h>

#include <bit>
#include <numbers>

#include "ops/autograd.hpp"
#include "ops/columns.hpp"
#include "ops/deferred_gradients.hpp"
#include "ops/kernel_arguments.hpp"
#include "ops/pointwise.hpp"

namespace keel::ops {
namespace {

/// From 0 for a pair that keeps its frequency to 1 for one that is slowed by the whole factor. Llama 3 goes from one to
/// the other linearly in the number of turns, and YaRN (Peng et al., 2023) linearly in the pair's index.
at::Tensor slowed_share(const Rope& rope, const at::Tensor& frequencies) {
  const RopeScaling& scaling = rope.scaling;
  const double radius = static_cast<double>(scaling.original_length) / (2 * std::numbers::pi);
  if (scaling.type == RopeScaling::Type::llama3)
    return ((scaling.fast_turns - frequencies * radius) / (scaling.fast_turns - scaling.slow_turns)).clamp(0, 1);
  if (scaling.type == RopeScaling::Type::linear) return at::ones_like(frequencies);
  const auto pairs = static_cast<double>(frequencies.size(0));
  const auto pair_of = [&](double turns) { return pairs * std::log(radius / turns) / std::log(rope.base); };
  const double first = std::max(std::floor(pair_of(scaling.fast_turns)), 0.0);
  const double last = std::min(std::ceil(pair_of(scaling.slow_turns)), 2 * pairs - 1);
  return ((at::arange(pairs, frequencies.options()) - first) / (last == first ? 1e-3 : last - first)).clamp(0, 1);
}

/// Of the projection and perhaps the two norms' weights: q, k and v.
Tensors rope_kernel(Tensors inputs, Rotation rotation, const kernels::CacheWrite& cache, const Forms& of_gradient) {
  for (at::Tensor& input : inputs) input = dense(input);
  const bool has_norms = inputs.size() > 1;
  if (has_norms) rotation.norms = {inputs[1], inputs[2], rotation.norms.epsilon};
  at::Tensor both = std::exchange(rotation.result, {});
  const HeadShape heads = rotation.heads;
  const int64_t rows = inputs[0].size(0);
  const int64_t width = inputs[0].size(1);
  const int64_t turned = heads.heads + heads.kv_heads;
  require_kernel_width("half the head size", heads.key_size / 2, false);
  require_kernel_width("the value size", heads.value_size, false);
  require(!has_norms || (std::has_single_bit(static_cast<uint64_t>(heads.key_size)) && heads.key_size <= 512),
          "the kernel for QK-norm takes heads whose size is a power of two up to 512, found ", heads.key_size);
  require(rows * width / 8 <= INT32_MAX, "the kernel for RoPE takes up to 2^34 values, found ", inputs[0].sizes());

  const auto forward = [&](Tensors& saved) {
    if (has_norms) saved = inputs;
    if (!both.defined()) {
      both = at::empty({rows, turned, heads.key_size}, inputs[0].options());
      kernels::rope_forward(rope_of(rotation, inputs[0]), bits_of(both), cache, stream_of(both));
    }
    return Tensors{both.slice(1, 0, heads.heads), both.slice(1, heads.heads),
                   inputs[0].detach().slice(1, turned * heads.key_size).unflatten(1, {heads.kv_heads, -1})};
  };
  return differentiable(inputs, forward, [=](const Tensors& saved, Tensors d) {
    for (at::Tensor& gradient : d) gradient = dense_rows(gradient);
    const at::Tensor d_projection = at::empty({rows, width}, d[0].options());
    const int64_t parts =
        std::max(std::min<int64_t>(rows * width / 8192, kernels::most_rope_parts()), width / 4096 + 1);
    const at::Tensor d_norms = at::empty({has_norms ? parts : 0, 2, heads.key_size}, rotation.angles.options());
    kernels::rope_backward(
        rope_of(rotation, has_norms ? saved[0] : d_projection),  // Only the norms read it.
        {rows_of(d[0]), rows_of(d[1]), rows_of(d[2]), as_int(heads.kv_heads * heads.value_size), bits_of(d_projection),
         pointer<float>(d_norms), as_int(parts), hand_over(d_projection, of_gradient)},
        stream_of(d_projection));
    if (!has_norms) return Tensors{d_projection};
    const at::Tensor sums = sum_parts(d_norms);
    return Tensors{d_projection, sums[0], sums[1]};
  });
}

}  // namespace

at::Tensor Rope::frequencies(int64_t size) const {
  at::Tensor plain = (at::arange(0, size, 2, at::kDouble) * (-std::log(base) / static_cast<double>(size))).exp();
  if (scaling.type == RopeScaling::Type::none) return plain;
  return at::lerp(plain, plain / scaling.factor, slowed_share(*this, plain));
}

at::Tensor rope_cos_sin(const at::Tensor& positions, const at::Tensor& frequencies, double factor) {
  const at::Tensor angles = positions.unsqueeze(1) * frequencies;
  const at::Tensor table = at::cat({angles.cos(), angles.sin()}, 1);
  return (factor == 1 ? table : table * factor).to(at::kFloat);
}

Rotation dense(const Rotation& rotation) {
  const auto& [heads, angles, norms, result] = rotation;
  return {heads, dense(angles), {dense(norms.queries), dense(norms.keys), norms.epsilon}, result};
}

kernels::Rope rope_of(const Rotation& rotation, const at::Tensor& projection) {
  const auto& [heads, angles, norms, result] = rotation;
  return {element_of(projection.scalar_type()),
          as_int(projection.size(0)),
          as_int(heads.heads),
          as_int(heads.heads + heads.kv_heads),
          as_int(heads.key_size),
          {bits_of(projection), projection.size(1)},
          pointer<float>(angles),
          {pointer<float>(norms.queries), pointer<float>(norms.keys)},
          static_cast<float>(norms.epsilon)};
}

at::Tensor Qkv::queries_and_keys() const {
  return q.detach().as_strided({q.size(0), q.size(1) + keys.k.size(1), q.size(2)}, {q.stride(0), q.size(2), 1});
}

KeyValue store_in_cache(const CachePlace& place, const KeyValue& fresh) {
  return {place.cache.k.index_copy_(0, place.rows, fresh.k), place.cache.v.index_copy_(0, place.rows, fresh.v)};
}

Qkv split_heads(const at::Tensor& projection, const Rotation& rotation, Backend backend,
                const std::optional<CachePlace>& place, const Forms& of_gradient) {
  const HeadShape& heads = rotation.heads;
  const at::Tensor& angles = rotation.angles;
  const HeadNorms& norms = rotation.norms;
  if (place && (backend == Backend::reference || !angles.defined())) {
    Qkv qkv = split_heads(projection, rotation, backend);
    store_in_cache(*place, qkv.keys);
    return qkv;
  }
  const int64_t size = heads.key_size;
  const std::array widths{(heads.heads + heads.kv_heads) * size, heads.kv_heads * heads.value_size};
  require(projection.dim() == 2 && projection.size(1) == widths[0] + widths[1], "split_heads: expected [tokens, ",
          widths[0] + widths[1], "], found ", projection.sizes());
  if (!angles.defined()) {
    const Tensors parts = split_columns(projection, {heads.heads * size, heads.kv_heads * size, widths[1]});
    return {parts[0].unflatten(1, {-1, size}),
            {parts[1].unflatten(1, {-1, size}), parts[2].unflatten(1, {-1, heads.value_size})}};
  }
  require(size % 2 == 0 && angles.sizes() == at::IntArrayRef{projection.size(0), size} &&
              angles.scalar_type() == at::kFloat,
          "rope: expected an even head size and fp32 angles [", projection.size(0), ", ", size, "], found ",
          angles.sizes());

  const auto reference = [&](const Tensors& x) {
    const Tensors parts = x[0].split_with_sizes(widths, 1);
    at::Tensor both = upcast(parts[0].unflatten(1, {-1, size}));
    if (x.size() > 1) {
      both = both * (both.square().mean(2, true) + norms.epsilon).rsqrt() *
             at::cat({x[1].expand({heads.heads, -1}), x[2].expand({heads.kv_heads, -1})});
    }
    const Tensors half = both.chunk(2, 2);
    const Tensors turn = angles.unsqueeze(1).chunk(2, 2);
    Tensors outputs = at::cat({half[0] * turn[0] - half[1] * turn[1], half[1] * turn[0] + half[0] * turn[1]}, 2)
                          .to(x[0].scalar_type())
                          .split_with_sizes({heads.heads, heads.kv_heads}, 1);
    outputs.push_back(parts[1].unflatten(1, {-1, heads.value_size}));
    return outputs;
  };
  kernels::CacheWrite cache;
  if (place) {
    const auto& [k, v] = place->cache;
    require(k.is_contiguous() && v.is_contiguous() && k.dtype() == projection.dtype() &&
                k.stride(0) == heads.kv_heads * size && v.stride(0) == widths[1] &&
                place->rows.scalar_type() == at::kLong && place->rows.numel() == projection.size(0),
            "split_heads: the cache ", k.sizes(), " does not suit these heads");
    cache = {pointer<int64_t>(place->rows), k.size(0), rows_of(k), rows_of(v)};
  }
  const auto kernel = [&](const Tensors& x) { return rope_kernel(x, dense(rotation), cache, of_gradient); };
  const Tensors outputs = dispatch(
      "rope", backend, norms.queries.defined() ? Tensors{projection, norms.queries, norms.keys} : Tensors{projection},
      kernel, reference);
  return {outputs[0], {outputs[1], outputs[2]}};
}

}  // namespace keel::ops
