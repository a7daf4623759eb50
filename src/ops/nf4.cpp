#include "ops/nf4.hpp"

#include <ATen/ATen.h>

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

class Nf4Products final : public Products {
 public:
  Nf4Products(Nf4Matrix matrix, c10::ScalarType dtype) : matrix_(std::move(matrix)), dtype_(dtype) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return dtype_; }
  [[nodiscard]] Forms forms(Uses uses) const override { return {uses.with_weight}; }
  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    return mixed_products(matrix_.expanded(dtype_))->output(x, bias, term);
  }
  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const Term& term) const override {
    return mixed_products(matrix_.expanded(dtype_))->d_input(d_y, term);
  }
  void d_weight(const GradientSum& /*sum*/, const Operand& /*d_y*/, const Operand& /*x*/) const override {
    throw std::logic_error("a matrix in NF4 is frozen");
  }

 private:
  Nf4Matrix matrix_;
  c10::ScalarType dtype_;
};

}  // namespace

Nf4Matrix Nf4Matrix::zeros(at::IntArrayRef shape, at::TensorOptions options) {
  const int64_t blocks = c10::multiply_integers(shape) / kBlock;
  const at::Tensor levels = nf4_levels(options.device());
  return {shape.vec(), at::empty({blocks, kBlock / 2}, options.dtype(at::kByte)), at::zeros({blocks, 1}, options),
          at::cartesian_prod({levels, levels})};
}

Nf4Matrix Nf4Matrix::of(const at::Tensor& matrix) {
  Nf4Matrix found = zeros(matrix.sizes(), matrix.options());
  const at::Tensor levels = nf4_levels(matrix.device());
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

at::Tensor Nf4Matrix::expanded(c10::ScalarType dtype) const {
  const at::Tensor matrix = at::empty(shape, scales.options().dtype(dtype));
  for (int64_t first = 0; first < codes.size(0); first += kNf4Piece) {
    const auto piece = [&](const at::Tensor& x) { return x.slice(0, first, first + kNf4Piece); };
    at::Tensor blocks = piece(matrix.view({-1, kBlock}));
    at::mul_out(blocks, pairs.index_select(0, piece(codes).flatten().to(at::kInt)).view({-1, kBlock}), piece(scales));
  }
  return matrix;
}

std::shared_ptr<const Products> nf4_products(Nf4Matrix matrix, c10::ScalarType dtype) {
  return std::make_shared<Nf4Products>(std::move(matrix), dtype);
}

}  // namespace keel::ops
