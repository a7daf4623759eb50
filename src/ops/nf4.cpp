#include "ops/nf4.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// In blocks. It bounds the fp32 temporaries.
constexpr int64_t kNf4Piece = 1 << 17;

/// Quantiles of the normal distribution, from appendix E of the paper.
at::Tensor nf4_levels(c10::Device device) {
  return at::tensor({-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
                     -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
                     0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
                     0.7229568362236023, 1.0})
      .to(device, at::kFloat);
}

at::Tensor looked_up(const Nf4Matrix& own) {
  at::Tensor matrix = at::empty(own.shape, own.scales.options());
  const at::Tensor pairs = at::cartesian_prod({own.levels, own.levels});
  for (int64_t first = 0; first < own.codes.size(0); first += kNf4Piece) {
    const auto piece = [&](const at::Tensor& x) { return x.slice(0, first, first + kNf4Piece); };
    at::Tensor blocks = piece(matrix.view({-1, Nf4Matrix::kBlock}));
    at::mul_out(blocks, pairs.index_select(0, piece(own.codes).flatten().to(at::kInt)).view_as(blocks),
                piece(own.scales));
  }
  return matrix;
}

}  // namespace

Nf4Matrix Nf4Matrix::zeros(at::IntArrayRef shape, at::TensorOptions options) {
  const int64_t blocks = c10::multiply_integers(shape) / kBlock;
  return {shape.vec(), at::empty({blocks, kBlock / 2}, options.dtype(at::kByte)), at::zeros({blocks, 1}, options),
          nf4_levels(options.device())};
}

Nf4Matrix Nf4Matrix::of(const at::Tensor& matrix) {
  Nf4Matrix found = zeros(matrix.sizes(), matrix.options());
  const at::Tensor& levels = found.levels;
  const at::Tensor between = (levels.slice(0, 1) + levels.slice(0, 0, -1)) / 2;
  for (int64_t first = 0; first < found.codes.size(0); first += kNf4Piece) {
    const auto piece = [&](const at::Tensor& x) { return x.slice(0, first, first + kNf4Piece); };
    const at::Tensor blocks = piece(matrix.reshape({-1, kBlock})).to(at::kFloat);
    const at::Tensor largest = blocks.abs().amax(1, true);
    const at::Tensor codes = at::bucketize(blocks * largest.clamp_min(1e-38).reciprocal(), between, /*out_int32=*/true)
                                 .view({-1, kBlock / 2, 2});
    piece(found.codes).copy_(16 * codes.select(2, 0) + codes.select(2, 1));
    piece(found.scales).copy_(largest);
  }
  return found;
}

at::Tensor Nf4Matrix::expanded(Backend backend) const {
  const auto kernel = [&](const Tensors&) {
    const at::Tensor matrix = at::empty(shape, scales.options());
    kernels::expand_nf4({element_of(scales.scalar_type()), matrix.numel(), pointer<uint32_t>(codes), bits_of(scales),
                         pointer<float>(levels)},
                        bits_of(matrix), stream_of(matrix));
    return Tensors{matrix};
  };
  const at::NoGradGuard no_gradients;
  return dispatch("nf4", backend, {scales}, kernel, [&](const Tensors&) { return Tensors{looked_up(*this)}; })[0];
}

}  // namespace keel::ops
