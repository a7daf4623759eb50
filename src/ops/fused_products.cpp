#include "ops/fused_products.hpp"

#include <ATen/ATen.h>

#include "kernels/products/fused_product.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// Of `factors` in pairs, which it makes dense.
kernels::FusedProduct product_of(Tensors& factors, int64_t columns) {
  kernels::FusedProduct product{element_of(factors[0].scalar_type()), as_int(factors[0].size(0)), as_int(columns)};
  for (at::Tensor& factor : factors) factor = dense(factor);
  for (size_t i = 0; i < factors.size() && factors[i].defined(); i += 2)
    product.terms[i / 2] = {rows_of(factors[i]), rows_of(factors[i + 1]), as_int(factors[i].size(1))};
  return product;
}

/// A forward pass's, in the operands' own format. `factors` gets the tensors that it points into.
kernels::FusedProduct product_of(const Operand& x, const Operand& matrix, const Products::Term& term,
                                 Tensors& factors) {
  const auto values = [](const Operand& own) { return own.rows.defined() ? own.rows.view(at::kBFloat16) : own.wide; };
  factors = {values(x), values(matrix), term.left, term.left.defined() ? term.right.t() : at::Tensor()};
  kernels::FusedProduct product = product_of(factors, factors[1].size(0));
  product.scales[0] = pointer<float>(x.scale);
  product.scales[1] = pointer<float>(matrix.scale);
  return product;
}

}  // namespace

bool fuses_product(int64_t rows, int64_t columns, at::IntArrayRef widths, Gating gating) {
  // The exact GELU is so slow on its own that even an epilogue which overlaps no product pays.
  return std::ranges::all_of(widths, [](int64_t width) { return width % 8 == 0; }) &&
         kernels::fuses_product(rows, columns, gating == Gating::gelu ? 0.5 : 2);
}

Gated gated_product(const at::Tensor& x, const at::Tensor& matrix, const Products::Term& term, Gating gating,
                    bool keeps_input) {
  Gated result{keeps_input ? x.new_empty({x.size(0), matrix.size(0)}) : at::Tensor(),
               x.new_empty({x.size(0), matrix.size(0) / (gating == Gating::gelu ? 1 : 2)})};
  Tensors factors;
  const kernels::FusedProduct product = product_of({x}, {matrix}, term, factors);
  if (gating == Gating::gelu) {
    kernels::gelu_product(product, false, bits_of(result.input), bits_of(result.activation), stream_of(x));
  } else {
    kernels::gated_product(product, gating == Gating::geglu, bits_of(result.input), bits_of(result.activation),
                           stream_of(x));
  }
  return result;
}

Operand gated_fp8_product(const Operand& x, const Operand& matrix, const Products::Term& term, Gating gating,
                          const Forms& forms, const at::Tensor& kept) {
  Tensors factors;
  const kernels::FusedProduct product = product_of(x, matrix, term, factors);
  Operand activation = allocate_operand(factors[0], product.columns / 2, forms);
  kernels::gated_fp8_product(product, gating == Gating::geglu, is_packed(kept) ? nullptr : bits_of(kept),
                             packed_of(kept), target_of(activation, forms.range), stream_of(x.rows));
  return activation;
}

Gated gated_gradient_product(const at::Tensor& d_y, const at::Tensor& matrix, const Products::Term& term, Gating gating,
                             const at::Tensor& input, bool forms_activation) {
  Tensors factors{d_y, matrix, term.left, term.right};
  Gated result{input, forms_activation ? d_y.new_empty({d_y.size(0), matrix.size(1)}) : at::Tensor()};
  const kernels::FusedProduct product = product_of(factors, matrix.size(1));
  if (gating == Gating::gelu) {
    kernels::gelu_product(product, true, bits_of(input), bits_of(result.activation), stream_of(d_y));
  } else {
    kernels::gated_gradient_product(product, gating == Gating::geglu, bits_of(input), bits_of(result.activation),
                                    stream_of(d_y));
  }
  return result;
}

bool fuses_rotation(const Rotation& rotation, int64_t rows, int64_t columns, at::IntArrayRef widths) {
  const int64_t size = rotation.heads.key_size;
  return rotation.angles.defined() && rotation.angles.sizes() == at::IntArrayRef{rows, size} && size >= 16 &&
         kernels::kProductTileColumns % size == 0 && columns % 8 == 0 && fuses_product(rows, columns, widths);
}

at::Tensor rope_product(const Operand& x, const Operand& matrix, const Products::Term& term, Rotation& rotation,
                        bool keeps_heads) {
  Tensors factors;
  const kernels::FusedProduct product = product_of(x, matrix, term, factors);
  at::Tensor projection = factors[0].new_empty({product.rows, product.columns});
  const Rotation own = dense(rotation);
  const kernels::Rope rope = rope_of(own, projection);
  rotation.result = projection.new_empty({rope.rows, rope.heads, rope.size});
  kernels::rope_product(product, rope, keeps_heads, bits_of(rotation.result), stream_of(projection));
  return projection;
}

at::Tensor exponential_product(const at::Tensor& x, const at::Tensor& table, const at::Tensor& labels,
                               int64_t vocabulary, const Operand& gradients, const at::Tensor& losses) {
  Tensors factors{x, table};
  const at::Tensor label_logits = upcast(x.unsqueeze(1).bmm(table.index_select(0, labels).unsqueeze(2)));
  const at::Tensor parts = losses.new_empty({x.size(0), table.size(0) / kernels::kProductTileColumns + 1, 2});
  at::Tensor totals = at::empty_like(losses);
  kernels::exponential_product(
      product_of(factors, table.size(0)),
      {as_int(vocabulary), pointer<int64_t>(labels), pointer<float>(label_logits), bits_of(gradients.wide),
       pointer<float>(parts), pointer<float>(totals), pointer<float>(losses), target_of(gradients, {})},
      stream_of(x));
  return totals;
}

}  // namespace keel::ops
