#include "ops/summed_cross_entropy.hpp"

#include <ATen/ATen.h>

#include "ops/autograd.hpp"
#include "ops/fused_products.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

constexpr int64_t kTileRows = 128;

/// In the type of `x`, but computed in that of the `factors`: a loss scale may lie outside the range of fp16.
at::Tensor scaled(const at::Tensor& x, const at::Tensor& factors) {
  at::Tensor product = at::empty_like(x);
  return at::mul_out(product, x, factors);
}

/// Writes the `losses` of the logits x * table^T, and their `gradients` with each row times its share.
void differentiate_logits(const at::Tensor& x, const at::Tensor& table, const at::Tensor& labels, int64_t vocabulary,
                          const at::Tensor& shares, at::Tensor gradients, const at::Tensor& losses) {
  const at::Tensor& logits = at::mm_out(gradients, x, table.t());
  const at::Tensor of_labels = logits.slice(1, 0, vocabulary).gather(1, labels.unsqueeze(1)).squeeze(1);
  kernels::cross_entropy(
      {element_of(x.scalar_type()), logits.size(0), as_int(logits.size(1)), as_int(vocabulary), bits_of(logits),
       pointer<float>(losses), pointer<int64_t>(labels), pointer<float>(shares), bits_of(gradients)},
      stream_of(x));
  losses.sub_(of_labels);
}

/// The logits' gradients for one chunk of rows after another, in the number format of the two products that read them.
class Chunks {
 public:
  /// The room does not depend on how many rows are `taken`, so that graphs which differ in that can share it.
  Chunks(const at::Tensor& x, const at::Tensor& table, int64_t taken, bool is_trained, const SummedLossOptions& options)
      : columns_(table.size(0)) {
    const int64_t width = x.size(1);
    const auto equal_parts = [&](int64_t all, int64_t most) {
      return std::min(x.size(0), ((x.size(0) - 1) / ((all - 1) / most + 1) / kTileRows + 1) * kTileRows);
    };
    // A small card cannot spare a gigabyte.
    rows = equal_parts(x.size(0) * columns_,
                       std::min(options.chunk_values, x.is_cuda() ? gpu::memory_limit(x.device()) / 64 : INT64_MAX));
    is_fused = x.scalar_type() == at::kBFloat16 && fuses_product(rows, columns_, width);
    // In FP8, the table's transpose must fit into the same memory.
    const int64_t narrow_rows = (2 * rows - width) / (is_trained ? 2 : 1) / kTileRows * kTileRows;
    if (options.fp8_step.defined() && is_fused && !options.ids.defined() && narrow_rows >= width && width % 16 == 0 &&
        taken % 16 == 0) {
      rows = equal_parts(x.size(0), std::max(narrow_rows - kTileRows, kTileRows));  // That leaves room for the scales.
      room_ = x.new_empty({is_trained ? 2 : 1, rows * columns_}, at::kFloat8_e5m2);
      products = fp8_products(transposed(table, options.fp8_step), {}, Backend::cuda);
    } else {
      room_ = x.new_empty({1, rows * columns_});
      products = mixed_products(x.scalar_type(), [table] { return table; });
    }
  }

  /// Room for those of so many rows.
  [[nodiscard]] Operand d_logits(int64_t count) const {
    const auto form = [&](int64_t index) { return room_[index].slice(0, 0, count * columns_); };
    if (!is_in_fp8()) return {form(0).view({count, -1})};
    return {{},
            form(0).view({count, -1}),
            room_.size(0) > 1 ? form(1).view({-1, count}) : at::Tensor(),
            room_.new_empty({}, at::kFloat)};
  }

  /// For the table's gradient.
  [[nodiscard]] Operand input(const at::Tensor& x) const { return is_in_fp8() ? transposed(x, {}) : Operand{x}; }

  int64_t rows = 0;
  bool is_fused = false;
  std::shared_ptr<const Products> products;

 private:
  [[nodiscard]] bool is_in_fp8() const { return room_.element_size() == 1; }

  static Operand transposed(const at::Tensor& x, const at::Tensor& step) {
    return operand(x, Gating::none, {.columns = true, .range = {.amax = x.new_zeros({}, at::kFloat), .step = step}},
                   Backend::cuda);
  }

  int64_t columns_;
  at::Tensor room_;
};

at::Tensor kernel_summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                       const at::Tensor& counted, int64_t vocabulary,
                                       const SummedLossOptions& options) {
  const at::Tensor& ids = options.ids;
  const auto forward = [&](Tensors& saved) {
    at::Tensor table = (options.narrow.defined() ? options.narrow : weight).to(x.scalar_type());
    // The kernels read rows of logits in runs of 16 bytes.
    const int64_t missing = -table.size(0) & (options.fp8_step.defined() ? 15 : 7);
    if (missing > 0) table = at::constant_pad_nd(table, {0, 0, 0, missing});
    const int64_t taken = std::min(x.size(0), options.most_counted);
    const at::Tensor order =
        taken < x.size(0) ? counted.to(at::kByte).argsort(/*stable=*/true, 0, /*descending=*/true) : at::Tensor();
    const auto ordered = [&](const at::Tensor& all) {
      return order.defined() ? all.index_select(0, order.slice(0, 0, taken)) : all.contiguous();
    };
    const at::Tensor states = ordered(x);
    const at::Tensor targets = ordered(labels);
    const at::Tensor shares = ordered(counted).to(at::kFloat);
    const at::Tensor losses = at::empty_like(shares);
    const at::Tensor d_x = order.defined() ? at::zeros(x.sizes(), x.options()) : at::empty(x.sizes(), x.options());
    at::Tensor d_weight =
        weight.requires_grad() ? at::empty_like(ids.defined() ? weight : table, at::kFloat) : at::Tensor();
    const Chunks chunks(x, table, taken, d_weight.defined(), options);
    const at::Tensor factors = shares.new_ones({x.size(0), 1});  // Those that the rows of d_x still lack.
    const at::Tensor included =
        chunks.is_fused && options.expected_slope.defined() ? options.expected_slope : shares.new_ones({});
    for (int64_t first = 0; first < taken; first += chunks.rows) {
      const auto part = [&](const at::Tensor& all) {
        return all.slice(0, first, std::min(first + chunks.rows, taken));
      };
      at::Tensor own_states = part(states);
      Operand d_logits = chunks.d_logits(own_states.size(0));
      if (chunks.is_fused) {
        const at::Tensor totals =
            exponential_product(own_states, table, part(targets), vocabulary, d_logits, part(losses));
        part(factors).copy_((part(shares) / totals).unsqueeze(1));
        if (d_weight.defined()) own_states = scaled(own_states, part(factors) * included);
      } else {
        differentiate_logits(own_states, table, part(targets), vocabulary, part(shares), d_logits.wide, part(losses));
      }
      part(d_x).copy_(chunks.products->d_input(d_logits, {}));
      if (!d_weight.defined()) continue;
      if (ids.defined()) d_logits.wide = d_logits.wide.index_select(1, ids);
      chunks.products->d_weight({d_weight, first > 0}, d_logits, chunks.input(own_states));
    }
    const at::Tensor places = order.defined() ? order.argsort() : order;
    const auto in_place = [&](const at::Tensor& all) { return places.defined() ? all.index_select(0, places) : all; };
    saved = {in_place(d_x), d_weight.defined() ? d_weight.slice(0, 0, weight.size(0)) : d_weight, in_place(factors),
             included};
    return Tensors{at::where(shares > 0, losses, 0).sum()};
  };
  return differentiable({x, weight}, forward, [](const Tensors& saved, const Tensors& d_outputs) {
    if (saved[1].defined()) {
      const at::Tensor rest = d_outputs[0] / saved[3];
      kernels::scale_unless_by_one(pointer<float>(saved[1]), saved[1].numel(), pointer<float>(rest), stream_of(rest));
    }
    return Tensors{scaled(saved[0], saved[2] * d_outputs[0]), saved[1]};
  })[0];
}

}  // namespace

at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                const at::Tensor& counted, int64_t vocabulary, Backend backend,
                                const SummedLossOptions& options) {
  const auto by_rows = [&](const at::Tensor& states, const at::Tensor& trained, Backend on) {
    const at::Tensor whole =
        options.ids.defined() ? options.narrow.to(trained.dtype()).index_copy(0, options.ids, trained) : trained;
    const at::Tensor losses = linear_cross_entropy(states, whole, labels, vocabulary, kLogitsAtOnce, on);
    return at::where(counted, losses, 0).sum();
  };
  if (!at::GradMode::is_enabled()) return by_rows(x, weight, backend);
  // A check puts noise in the place of 16-bit inputs, which `narrow` would not follow. Such a table is frozen.
  const Tensors inputs = weight.element_size() == 2 ? Tensors{x} : Tensors{x, weight};
  const auto table = [&](const Tensors& in) { return in.size() > 1 ? in[1] : weight; };
  return dispatch(
      "summed_cross_entropy", backend, inputs,
      [&](const Tensors& in) {
        return Tensors{kernel_summed_cross_entropy(in[0], table(in), labels, counted, vocabulary, options)};
      },
      [&](const Tensors& in) { return Tensors{by_rows(in[0], upcast(table(in)), Backend::reference)}; })[0];
}

}  // namespace keel::ops
