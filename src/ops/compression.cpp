#include "ops/compression.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/autograd.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

at::Tensor run_span_means(const at::Tensor& x, int64_t span, int64_t stride, bool backward) {
  const at::Tensor input = dense_rows(x);
  const int64_t tokens = backward ? x.size(0) * stride : x.size(0);
  at::Tensor output = at::empty({backward ? tokens : tokens / stride, x.size(1), x.size(2)}, x.options());
  kernels::span_means({element_of(x.scalar_type()), as_int(tokens), as_int(x.size(1) * x.size(2)), as_int(span),
                       as_int(stride), backward, rows_of(input), bits_of(output)},
                      stream_of(x));
  return output;
}

}  // namespace

CompressionPlan::CompressionPlan(const Documents& documents, const SparseShape& shape)
    : stride_(shape.stride), span_strides_(shape.span / shape.stride) {
  if (!documents.is_packed() && !documents.is_cached() && documents.length() % stride_ == 0) return;
  const at::TensorOptions longs = documents.offsets().options().dtype(at::kLong);
  const at::Tensor within = at::arange(shape.stride, longs);
  if (documents.is_cached()) {
    const int64_t capacity = documents.capacity();
    require(capacity % shape.stride == 0, "a cache of ", capacity, " tokens is no multiple of the stride ",
            shape.stride);
    const int64_t keys = (documents.length() + shape.stride - 1) / shape.stride;
    const at::Tensor ends = documents.cache_position() + documents.offsets().diff();
    const at::Tensor last = at::div(ends.unsqueeze(1) - shape.span, shape.stride, "floor");
    const at::Tensor strides = at::arange(keys + span_strides_ - 1, longs) + (last - (keys - 1)).clamp_min(0);
    const at::Tensor sequences = at::arange(documents.batch(), longs).unsqueeze(1);
    token_rows_ =
        (strides.unsqueeze(2) * shape.stride + within).clamp_max(capacity - 1) + (sequences * capacity).unsqueeze(2);
    cache_rows_ = (strides.slice(1, 0, keys) + sequences * (capacity / shape.stride)).flatten();
    return;
  }
  const at::Tensor starts = documents.offsets().slice(0, 0, -1).to(at::kLong);
  const at::Tensor strides =
      at::arange(std::max<int64_t>(documents.tokens() / shape.stride, 1) + span_strides_ - 1, longs);
  const at::Tensor owners =
      at::searchsorted(at::div(starts, shape.stride, "floor"), strides, false, /*right=*/true) - 1;
  const at::Tensor first_tokens = strides * shape.stride + starts.index_select(0, owners) % shape.stride;
  token_rows_ = (first_tokens.unsqueeze(1) + within).clamp_max(documents.tokens() - 1).unsqueeze(0);
}

at::Tensor CompressionPlan::strides_of(const at::Tensor& x) const {
  if (!token_rows_.defined()) return x.unflatten(0, {1, -1, stride_});
  return x.index_select(0, token_rows_.flatten()).unflatten(0, token_rows_.sizes());
}

Tensors CompressionPlan::shifted(const at::Tensor& strides) const {
  // The last rows of keys, which no query sees, reach past the last token.
  std::vector<int64_t> padding(2 * (strides.dim() - 1));
  padding.back() = span_strides_ - 1;
  const at::Tensor all = token_rows_.defined() ? strides : at::constant_pad_nd(strides, padding);
  Tensors parts;
  for (int64_t i = 0; i < span_strides_; ++i) parts.push_back(all.narrow(1, i, all.size(1) - span_strides_ + 1));
  return parts;
}

at::Tensor CompressionPlan::spans(const at::Tensor& x) const {
  return at::cat(shifted(strides_of(x).transpose(2, 3)), 3).flatten(0, 1);
}

at::Tensor CompressionPlan::means(const at::Tensor& x, Backend backend) const {
  const auto kernel = [span = span_strides_ * stride_, stride = stride_](const Tensors& in) {
    require(in[0].dim() == 3 && in[0].size(0) % stride == 0 && in[0].size(2) % 8 == 0,
            "span means: expected [a multiple of ", stride, ", heads, a multiple of 8], found ", in[0].sizes());
    return differentiable(
        in, [&](Tensors&) { return Tensors{run_span_means(in[0], span, stride, false)}; },
        [=](const Tensors&, const Tensors& d) { return Tensors{run_span_means(d[0], span, stride, true)}; });
  };
  const auto reference = [&](const Tensors& in) {
    const at::Tensor stride_means =
        strides_of(in[0]).mean(2, false, x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
    return Tensors{at::stack(shifted(stride_means)).mean(0).flatten(0, 1).to(in[0].scalar_type())};
  };
  return dispatch("span means", token_rows_.defined() ? Backend::reference : backend, {x}, kernel, reference)[0];
}

void store_means(const KeyValue& tokens, const KeyValue& compressed, const Documents& documents,
                 const SparseShape& shape) {
  const KeyValue from{dense_rows(tokens.k), dense_rows(tokens.v)};
  const int64_t rows = documents.batch() * documents.capacity();
  require(
      documents.capacity() % shape.stride == 0 && from.k.size(0) == rows && compressed.k.size(0) == rows / shape.stride,
      "store_means: the cache ", from.k.sizes(), " and its means ", compressed.k.sizes(), " do not suit the stride ",
      shape.stride);
  kernels::cached_means(
      {element_of(from.k.scalar_type()), as_int(documents.batch()), as_int(documents.length()),
       as_int(documents.capacity()), as_int(shape.span), as_int(shape.stride), pointer<int32_t>(documents.offsets()),
       pointer<int32_t>(documents.cache_position()), documents.cache_position().stride(0), rows_of(from.k),
       rows_of(from.v), rows_of(compressed.k), rows_of(compressed.v)},
      stream_of(from.k));
}

}  // namespace keel::ops
