#include "api/spans.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "platform/gpu.hpp"

namespace keel::operators {
namespace {

at::Tensor span_counts(const ops::Documents& documents, const ops::SparseShape& shape) {
  return ((documents.offsets().diff().to(at::kLong) - shape.span).div(shape.stride, "floor") + 1).clamp_min(0);
}

}  // namespace

void require_heads(const char* name, const at::Tensor& x) {
  const c10::ScalarType type = x.scalar_type();
  require(x.dim() == 4 && x.is_floating_point() && x.element_size() > 1 && x.layout() == at::kStrided &&
              (x.is_cpu() || x.is_cuda() || x.is_meta()),
          name, ": expected a floating-point tensor [batch, length, heads, size] on the CPU or a CUDA GPU, found ",
          type, " ", x.sym_sizes(), " on ", x.device());
}

void require_span_sizes(const ops::SparseShape& shape) {
  require(shape.stride > 0 && shape.span >= shape.stride && shape.span <= 4096,
          "expected a stride above 0 and a span from the stride to 4096, found ", shape.stride, " and ", shape.span);
}

void require_cu_seqlens(const at::Tensor& cu_seqlens, const at::Tensor& tokens) {
  const c10::ScalarType type = cu_seqlens.scalar_type();
  require((type == at::kInt || type == at::kLong) && cu_seqlens.dim() == 1 && cu_seqlens.sym_size(0) > 1 &&
              cu_seqlens.device() == tokens.device(),
          "cu_seqlens: expected int32 or int64 [documents + 1] on ", tokens.device(), ", found ", type, " ",
          cu_seqlens.sym_sizes(), " on ", cu_seqlens.device());
  require(tokens.dim() > 1 && tokens.sym_size(0) == 1 && tokens.sym_size(1) > 0,
          "cu_seqlens: expected its documents end to end in a batch of one, found ", tokens.sym_sizes());
}

c10::SymInt span_count(const c10::SymInt& length, const ops::SparseShape& shape) {
  return length < shape.span ? 0 : (length - shape.span) / shape.stride + 1;
}

ops::Documents packed_documents(const at::Tensor& cu_seqlens, int64_t length) {
  if (!gpu::is_capturing(cu_seqlens.device())) {
    const at::Tensor copy = cu_seqlens.to(at::kCPU, at::kLong).contiguous();
    const std::span offsets(copy.const_data_ptr<int64_t>(), copy.numel());
    require(offsets.size() > 1 && offsets.front() == 0 && offsets.back() == length,
            "cu_seqlens: expected offsets from 0", " to the length ", length, ", found ", copy[0].item<int64_t>(),
            " to ", copy[-1].item<int64_t>());
    const auto fall = std::ranges::is_sorted_until(offsets);
    if (fall != offsets.end())
      throw InputError("cu_seqlens: entry ", fall - offsets.begin(), " is ", *fall, ", less than the one before it");
  }
  return ops::Documents::packed(cu_seqlens.slice(0, 1).unsqueeze(0), length);
}

void require_packed_spans(const ops::Documents& documents, int64_t count, const ops::SparseShape& shape) {
  const c10::SymInt padded = padded_span_count(documents.tokens(), shape.stride);
  if (count == padded || gpu::is_capturing(documents.offsets().device())) return;
  const auto exact = span_counts(documents, shape).sum().item<int64_t>();
  require(count == exact, "k_compressed: expected the ", exact, " spans of the documents in cu_seqlens, or the ",
          padded, " that compress() gives with cu_seqlens; found ", count);
}

at::Tensor span_starts(const ops::Documents& documents, int64_t count, const ops::SparseShape& shape) {
  const at::Tensor ends = span_counts(documents, shape).cumsum(0);
  const at::Tensor numbers = at::arange(count, ends.options());
  const at::Tensor owners = at::searchsorted(ends, numbers, false, /*right=*/true);
  const at::Tensor within = numbers - at::constant_pad_nd(ends, {1, 0}).index_select(0, owners);
  return (documents.offsets().index_select(0, owners) + within * shape.stride).clamp_max(documents.tokens());
}

at::Tensor unfold_spans(const at::Tensor& x, const ops::SparseShape& shape,
                        const std::optional<at::Tensor>& cu_seqlens) {
  require_heads("x", x);
  require_span_sizes(shape);
  const c10::SymInt length = x.sym_size(1);
  if (!cu_seqlens) {
    if (length < shape.span) return x.slice(1, 0, 0).unsqueeze(4).expand({-1, -1, -1, -1, shape.span});
    return x.unfold(1, shape.span, shape.stride);
  }
  require_cu_seqlens(*cu_seqlens, x);
  const at::Tensor starts = dispatch_span_starts(*cu_seqlens, length, shape);
  const at::Tensor tokens = (starts.unsqueeze(1) + at::arange(shape.span, starts.options())).clamp_max(length - 1);
  return x.index_select(1, tokens.flatten()).unflatten_symint(1, tokens.sym_sizes()).movedim(2, 4);
}

at::Tensor span_means(const at::Tensor& x, const ops::SparseShape& shape, const std::optional<at::Tensor>& cu_seqlens) {
  const at::Tensor spans = unfold_spans(x, shape, cu_seqlens);
  // The backward pass of pooling gathers, where that of unfold() compiles to atomic additions. But with a symbolic
  // length, pooling would need a graph of its own for the multiples of the stride.
  if (cu_seqlens || !x.sym_size(1).maybe_as_int() || spans.sym_numel() == 0) return spans.mean(4);
  // Inductor refuses the default padding, which is one number.
  return at::avg_pool2d(x.flatten(2), {shape.span, 1}, {shape.stride, 1}, {0, 0})
      .unflatten_symint(2, x.sym_sizes().slice(2));
}

}  // namespace keel::operators
