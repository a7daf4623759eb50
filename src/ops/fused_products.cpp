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

}  // namespace

bool fuses_product(int64_t rows, int64_t columns, at::IntArrayRef widths, Gating gating) {
  // The exact GELU is so slow on its own that even an epilogue which overlaps no product pays.
  return std::ranges::all_of(widths, [](int64_t width) { return width % 8 == 0; }) &&
         kernels::fuses_product(rows, columns, gating == Gating::gelu ? 0.5 : 2);
}

Gated gated_product(const at::Tensor& x, const at::Tensor& matrix, const Products::Term& term, Gating gating,
                    bool keeps_input) {
  Tensors factors{x, matrix, term.left, term.left.defined() ? term.right.t() : at::Tensor()};
  Gated result{keeps_input ? x.new_empty({x.size(0), matrix.size(0)}) : at::Tensor(),
               x.new_empty({x.size(0), matrix.size(0) / (gating == Gating::gelu ? 1 : 2)})};
  const kernels::FusedProduct product = product_of(factors, matrix.size(0));
  if (gating == Gating::gelu) {
    kernels::gelu_product(product, false, bits_of(result.input), bits_of(result.activation), stream_of(x));
  } else {
    kernels::gated_product(product, gating == Gating::geglu, bits_of(result.input), bits_of(result.activation),
                           stream_of(x));
  }
  return result;
}

std::pair<at::Tensor, Operand> gated_fp8_product(const Operand& x, const Operand& matrix, Gating gating,
                                                 const Forms& forms) {
  Tensors pairs{x.rows.view(at::kBFloat16), matrix.rows.view(at::kBFloat16)};
  const at::Tensor input = pairs[0].new_empty({x.rows.size(0), matrix.rows.size(0)});
  Operand activation = allocate_operand(input, input.size(1) / 2, forms);
  kernels::FusedProduct product = product_of(pairs, input.size(1));
  product.scales[0] = pointer<float>(x.scale);
  product.scales[1] = pointer<float>(matrix.scale);
  kernels::gated_fp8_product(product, gating == Gating::geglu, bits_of(input), target_of(activation, forms.range),
                             stream_of(input));
  return {input, std::move(activation)};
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

at::Tensor exponential_product(const at::Tensor& x, const at::Tensor& table, const at::Tensor& labels,
                               int64_t vocabulary, const at::Tensor& gradients, const at::Tensor& losses) {
  Tensors factors{x, table};
  const at::Tensor label_logits = upcast(x.unsqueeze(1).bmm(table.index_select(0, labels).unsqueeze(2)));
  const at::Tensor parts = losses.new_empty({x.size(0), table.size(0) / kernels::kProductTileColumns + 1, 2});
  at::Tensor totals = at::empty_like(losses);
  kernels::exponential_product(
      product_of(factors, table.size(0)),
      {as_int(vocabulary), pointer<int64_t>(labels), pointer<float>(label_logits), bits_of(gradients),
       pointer<float>(parts), pointer<float>(totals), pointer<float>(losses)},
      stream_of(x));
  return totals;
}

}  // namespace keel::ops
