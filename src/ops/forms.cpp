#include "ops/forms.hpp"

#include <ATen/ATen.h>

#include "ops/kernel_arguments.hpp"

namespace keel::ops {

c10::ScalarType format_of(const Forms& forms) { return forms.is_gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn; }

void require_fp8_shape(at::IntArrayRef shape) {
  require(shape[0] % 16 == 0 && shape[1] % 16 == 0,
          "fp8 needs widths, and a number of tokens in a micro-batch, that are multiples of 16; found ", shape);
}

Operand allocate_operand(const at::Tensor& like, int64_t width, const Forms& forms, const at::Tensor& wide) {
  const at::TensorOptions narrow = like.options().dtype(format_of(forms));
  return {!forms.wide || wide.defined() ? wide : at::empty({like.size(0), width}, like.options()),
          forms.rows ? at::empty({like.size(0), width}, narrow) : at::Tensor(),
          forms.columns ? at::empty({width, like.size(0)}, narrow) : at::Tensor(),
          at::empty({}, like.options().dtype(at::kFloat))};
}

kernels::Fp8Target target_of(const Operand& operand, const Fp8Range& range) {
  return {bits_of(operand.wide),       pointer<uint8_t>(operand.rows), pointer<uint8_t>(operand.columns),
          pointer<float>(range.limit), pointer<float>(range.amax),     pointer<float>(operand.scale),
          pointer<int64_t>(range.step)};
}

at::Tensor allocate_packed(const at::Tensor& like, int64_t width) {
  return like.new_empty({like.size(0) / 8 * 9, width}, at::kByte);
}

bool is_packed(const at::Tensor& x) { return x.defined() && x.scalar_type() == at::kByte; }

kernels::PackedGates packed_of(const at::Tensor& x) {
  return is_packed(x) ? kernels::PackedGates{pointer<uint8_t>(x), bits_of(x[x.size(0) / 9 * 8])}
                      : kernels::PackedGates();
}

kernels::Fp8Target hand_over(const at::Tensor& matrix, const Forms& forms) {
  if (!forms.rows) return {};
  // Without its autograd node, which holds the range.
  *forms.range.handed_over = {matrix.variable_data(), at::empty_like(matrix, format_of(forms))};
  return target_of({forms.wide ? matrix : at::Tensor(), forms.range.handed_over->rows}, forms.range);
}

at::Tensor take_over(const at::Tensor& matrix, const Fp8Range& range) {
  const Operand given = range.handed_over ? std::exchange(*range.handed_over, {}) : Operand();
  if (given.rows.defined() && given.wide.const_data_ptr() != matrix.const_data_ptr())
    throw std::logic_error("a matrix was handed over in FP8, but its product got another");
  return given.rows;
}

}  // namespace keel::ops
