// torch.ops.keel.*, which loading the library registers. The functions record their own derivatives, so one
// implementation serves every device and autograd.

#include <torch/library.h>

#include "keel/api/attention.hpp"

namespace keel::api {
namespace {

using at::Tensor;

Tensor window_op(const Tensor& q, const Tensor& k, const Tensor& v, int64_t window, bool reference) {
  return window_attention(q, {k, v}, window, reference);
}

Tensor compress_op(const Tensor& x, int64_t span, int64_t stride) { return compress(x, {span, stride}); }

Tensor choose_op(const Tensor& q, const Tensor& k, const Tensor& v, int64_t span, int64_t stride, int64_t block,
                 int64_t selected, bool reference) {
  return choose_blocks(q, {k, v}, {span, stride, block, selected}, reference);
}

Tensor sparse_op(const Tensor& q, const Tensor& k_compressed, const Tensor& v_compressed, const Tensor& k_selected,
                 const Tensor& v_selected, const Tensor& k_window, const Tensor& v_window, const Tensor& gates,
                 int64_t span, int64_t stride, int64_t block, int64_t selected, int64_t window, bool reference) {
  return sparse_attention(q, {k_compressed, v_compressed}, {k_selected, v_selected}, {k_window, v_window}, gates,
                          {span, stride, block, selected, window}, reference);
}

}  // namespace

TORCH_LIBRARY(keel, library) {
  library.def("window_attention(Tensor q, Tensor k, Tensor v, int window, *, bool reference=False) -> Tensor",
              window_op);
  library.def("compress(Tensor x, int span=32, int stride=16) -> Tensor", compress_op);
  library.def(
      "choose_blocks(Tensor q, Tensor k_compressed, Tensor v_compressed, int span=32, int stride=16, int block=64, "
      "int selected=16, *, bool reference=False) -> Tensor",
      choose_op);
  library.def(
      "sparse_attention(Tensor q, Tensor k_compressed, Tensor v_compressed, Tensor k_selected, Tensor v_selected, "
      "Tensor k_window, Tensor v_window, Tensor gates, int span=32, int stride=16, int block=64, int selected=16, "
      "int window=512, *, bool reference=False) -> Tensor",
      sparse_op);
}

}  // namespace keel::api
