#include "ops/linear.hpp"

#include <ATen/ATen.h>

#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/deferred_gradients.hpp"
#include "ops/fused_products.hpp"

namespace keel::ops {
namespace {

using Maps = std::vector<LinearMap>;

/// The tensors that can have a gradient, after the input. A weight in 16 bits is frozen.
std::vector<at::Tensor*> trainable(LinearMap& map) {
  std::vector<at::Tensor*> found;
  if (map.weight.element_size() > 2) found.push_back(&map.weight);
  if (map.bias.defined()) found.push_back(&map.bias);
  if (map.adapter) found.insert(found.end(), {&map.adapter.a, &map.adapter.b});
  return found;
}

Tensors listed(const at::Tensor& x, Maps maps) {
  Tensors list{x};
  for (LinearMap& map : maps) {
    for (const at::Tensor* tensor : trainable(map)) list.push_back(*tensor);
  }
  return list;
}

at::Tensor plain_linear(const at::Tensor& x, const LinearMap& map) {
  if (!map.adapter) return at::linear(x, map.weight, map.bias);
  const at::Tensor b = map.adapter.block_diagonal();
  return at::addmm(at::linear(at::linear(x, map.adapter.a), b, map.bias), x, map.weight.t());
}

/// Of all parts together.
int64_t rank_of(const LinearMap& map) { return map.adapter ? map.adapter.a.size(0) : 0; }

/// Whether the activation is an epilogue of the map's product in 16 bits: of the forward one if it lies along the
/// weight's `axis` 0, and else of the backward one.
bool fuses(const LinearMap& map, int64_t rows, int64_t axis, Gating gating) {
  return !map.products->forms({.is_gradient = axis == 1, .with_weight = true}).rows &&
         (axis == 1 || !map.bias.defined()) &&
         fuses_product(rows, map.weight.size(axis), {map.weight.size(0), map.weight.size(1), rank_of(map)}, gating);
}

/// Both passes of one map, on its products.
class MapPasses {
 public:
  MapPasses(LinearMap map, int64_t rows) : map_(std::move(map)), rows_(rows) {
    if (map_.bias.defined()) bias_ = (map_.narrow_bias.defined() ? map_.narrow_bias : map_.bias).detach().to(dtype());
    if (!map_.adapter) return;
    const LowRank& adapter = map_.adapter;
    a_ = (map_.narrow_a.defined() ? map_.narrow_a : adapter.a).detach().to(dtype());
    b_ = at::empty({adapter.b.size(0), adapter.scales.size(1), adapter.b.size(1)}, a_.options());
    b_ = at::mul_out(b_, adapter.b.detach().unsqueeze(1), adapter.scales.unsqueeze(2)).flatten(1);
  }

  [[nodiscard]] bool needs_x_again() const { return map_.adapter || map_.weight.requires_grad(); }
  [[nodiscard]] Forms of_x(bool is_backward) const {
    return with_adapter({false, !is_backward, is_backward && map_.weight.requires_grad()});
  }
  [[nodiscard]] Forms of_d_y() const { return with_adapter({true, true, map_.weight.requires_grad()}); }

  /// Those of of_d_y() that gated_d_input() writes. In a recomputed block, the columns wait for its room.
  [[nodiscard]] Forms first_of_d_y() const {
    Forms forms = of_d_y();
    forms.columns &= !map_.is_recomputed;
    return forms;
  }

  /// Adds to `saved` the `thin` of thin_gradients(). `keeps` tells whether a backward pass follows.
  at::Tensor output(const Operand& x, Tensors& saved, bool keeps = true) const {
    const Products::Term term = term_of(x, saved);
    if (map_.is_output_unread) return at::empty({rows_, map_.weight.size(0)}, map_.weight.options().dtype(dtype()));
    if (Rotation* rotation = map_.rotation;
        rotation != nullptr && !bias_.defined() &&
        fuses_rotation(*rotation, rows_, map_.weight.size(0), {map_.weight.size(1), rank_of(map_)}))
      return rope_product(x, map_.products->matrix(), term, *rotation, keeps && rotation->norms.queries.defined());
    return map_.products->output(x, bias_, term);
  }

  /// The same as the backward pass reads it, and its gated activation as the `next` map's operand.
  std::pair<at::Tensor, Operand> gated_output(const Operand& x, Tensors& saved, Gating gating, const MapPasses& next,
                                              bool keeps_output, Backend backend) const {
    Forms forms = next.of_x(false);
    if (!forms.rows && fuses(map_, rows_, 0, gating)) {
      const auto [y, activation] =
          gated_product(x.wide, map_.products->matrix().wide, term_of(x, saved), gating, keeps_output);
      return {y, {activation}};
    }
    const int64_t width = map_.weight.size(0);
    at::Tensor kept = keeps_output && forms.rows && packs_output() ? allocate_packed(x.rows, width) : at::Tensor();
    if (!bias_.defined() && x.rows.defined() && forms.rows && fuses_product(rows_, width, {width / 4, rank_of(map_)})) {
      if (keeps_output && !kept.defined()) kept = x.rows.new_empty({rows_, width}, dtype());
      forms.rows = !next.map_.is_output_unread;
      return {kept, gated_fp8_product(x, map_.products->matrix(), term_of(x, saved), gating, forms, kept)};
    }
    const at::Tensor y = output(x, saved);
    return {kept.defined() ? kept : y, operand(y, gating, forms, backend, kept)};
  }

  [[nodiscard]] ThinGradients thin_gradients(const Operand& d_y, const at::Tensor& thin, Backend backend) const {
    return map_.adapter ? ops::thin_gradients(map_.adapter, b_, thin, d_y.wide, backend) : ThinGradients();
  }

  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const at::Tensor& d_thin) const {
    // On many rows, adding the adapter to the weight is cheaper than adding its term to the result.
    if (map_.adapter && !d_y.rows.defined() && 4 * map_.weight.size(0) <= rows_) return d_y.wide.mm(merged());
    return map_.products->d_input(d_y, {d_thin, a_});
  }

  /// Both of those. The input's gradient may be a slice of wider rows.
  [[nodiscard]] std::pair<at::Tensor, ThinGradients> d_input_and_thin(const Operand& d_y, const at::Tensor& thin,
                                                                      Backend backend) const {
    const int64_t outputs = map_.weight.size(0);
    const int64_t inputs = map_.weight.size(1);
    if (map_.adapter && !d_y.rows.defined() && 2 * inputs <= outputs && 2 * outputs <= rows_ &&
        takes_a_pass_for_d_thin(map_.adapter, d_y.wide, backend)) {
      const at::Tensor both = d_y.wide.mm(at::cat({merged(), b_}, 1));
      return {both.slice(1, 0, inputs), {both.slice(1, inputs), d_b_of(map_.adapter, thin, d_y.wide)}};
    }
    const ThinGradients of_thin = thin_gradients(d_y, thin, backend);
    return {d_input(d_y, of_thin.d_thin), of_thin};
  }

  /// gated_operands() of d_input(), where this map's input was the activation of `gated`.
  [[nodiscard]] std::pair<Operand, Operand> gated_d_input(const Operand& d_y, const at::Tensor& d_thin, Gating gating,
                                                          const at::Tensor& gated, const Forms& forms) const {
    if (forms.rows || !fuses(map_, rows_, 1, gating))
      return gated_operands(gated, gating, d_input(d_y, d_thin), forms, of_x(true));
    const auto [d_gated, activation] =
        gated_gradient_product(d_y.wide, map_.products->wide_matrix(), {d_thin, a_}, gating, gated, of_x(true).wide);
    return {{d_gated}, {activation}};
  }

  /// Those of trainable().
  [[nodiscard]] Tensors gradients(const Operand& d_y, const ThinGradients& of_thin, const Operand& x) const {
    Tensors found;
    if (map_.weight.element_size() > 2) found.push_back(map_.weight.requires_grad() ? d_weight(d_y, x) : at::Tensor());
    if (bias_.defined()) found.push_back(map_.bias.requires_grad() ? d_bias(d_y) : at::Tensor());
    if (!map_.adapter) return found;
    const at::Tensor d_a = at::empty_like(map_.adapter.a, at::kFloat);
    multiply_into({d_a}, of_thin.d_thin.t(), x.wide);
    found.insert(found.end(), {d_a, of_thin.d_b});
    return found;
  }

 private:
  [[nodiscard]] c10::ScalarType dtype() const { return map_.products->dtype(); }

  /// The weight with the adapter in it. That rounds it once more, which a gradient can bear.
  [[nodiscard]] at::Tensor merged() const { return map_.products->wide_matrix().addmm(b_, a_); }

  /// The gradient overwrites the output, but a wide one cannot overwrite a packed one. That extra room is more than a
  /// single block saves by packing.
  [[nodiscard]] bool packs_output() const { return of_d_y().rows && !(map_.is_recomputed && of_d_y().wide); }

  Products::Term term_of(const Operand& x, Tensors& saved) const {
    return {saved.emplace_back(map_.adapter ? at::linear(x.wide, a_) : at::Tensor()), map_.adapter ? b_.t() : b_};
  }

  [[nodiscard]] Forms with_adapter(Products::Uses uses) const {
    Forms forms = map_.products->forms(uses);
    forms.wide |= map_.adapter || (uses.is_gradient && bias_.defined());
    return forms;
  }

  [[nodiscard]] at::Tensor d_bias(const Operand& d_y) const {
    return DeferredGradients::takes_sum(map_.bias, d_y.wide) ? at::Tensor() : d_y.wide.sum(0, false, at::kFloat);
  }

  [[nodiscard]] at::Tensor d_weight(const Operand& d_y, const Operand& x) const {
    if (!x.columns.defined() && DeferredGradients::takes_product(map_.weight, d_y.wide, x.wide)) return {};
    GradientSum sum = map_.borrow ? map_.borrow() : GradientSum();
    if (!sum.values.defined()) sum = {at::empty(map_.weight.sizes(), map_.weight.options().dtype(at::kFloat))};
    map_.products->d_weight(sum, d_y, x);
    return sum.values.dtype() == at::kFloat ? sum.values : at::Tensor();
  }

  LinearMap map_;
  int64_t rows_;
  at::Tensor bias_;
  at::Tensor a_;
  at::Tensor b_;  // With the scale in it, and block-diagonal.
};

/// One map of `x` [rows, inputs], or two with a gating between them.
at::Tensor on_products(const at::Tensor& x, const Maps& maps, Gating gating, Backend backend) {
  require(x.size(1) == maps[0].weight.size(1), "linear: the input ", x.sizes(), " does not suit the weight ",
          maps[0].weight.sizes());
  std::vector<MapPasses> passes;
  for (const LinearMap& map : maps) passes.emplace_back(map, x.size(0));
  const Autocast exact = Autocast::off(x.device());
  // Saved are the input and the thin product of each map.
  const auto forward = [&, keeps = at::GradMode::is_enabled()](Tensors& saved) {
    saved.push_back(passes[0].needs_x_again() ? x : at::Tensor());
    const auto input = [&] { return operand(x, Gating::none, passes[0].of_x(false), backend); };
    if (passes.size() == 1) return Tensors{passes[0].output(input(), saved, keeps)};
    const auto [y, activation] = passes[0].gated_output(input(), saved, gating, passes[1], keeps, backend);
    saved.push_back(y);
    return Tensors{passes[1].output(activation, saved)};
  };
  const auto backward = [passes, gating, backend, needs_d_x = x.requires_grad()](const Tensors& saved,
                                                                                 const Tensors& d_outputs) {
    Operand d_y = operand(d_outputs[0], Gating::none, passes.back().of_d_y(), backend);
    Tensors of_second;
    if (passes.size() > 1) {
      const ThinGradients of_thin = passes[1].thin_gradients(d_y, saved[3], backend);
      const auto [d_first, activation] =
          passes[1].gated_d_input(d_y, of_thin.d_thin, gating, saved[2], passes[0].first_of_d_y());
      of_second =
          passes[1].gradients(std::exchange(d_y, d_first), of_thin, completed(activation, passes[1].of_x(true)));
    }
    d_y = completed(d_y, passes[0].of_d_y());
    const auto [d_x, of_thin] = needs_d_x ? passes[0].d_input_and_thin(d_y, saved[1], backend)
                                          : std::pair{at::Tensor(), passes[0].thin_gradients(d_y, saved[1], backend)};
    Tensors all{d_x};
    const Operand input = operand(saved[0], Gating::none, passes[0].of_x(true), backend);
    for (const Tensors& own : {passes[0].gradients(d_y, of_thin, input), of_second})
      all.insert(all.end(), own.begin(), own.end());
    return all;
  };
  return differentiable(listed(x, maps), forward, backward)[0];
}

/// `map` with the tensors of another listed().
LinearMap replaced(LinearMap map, const Tensors& list) {
  auto next = list.begin() + 1;
  for (at::Tensor* tensor : trainable(map)) *tensor = *next++;
  return map;
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const LinearMap& map, Backend backend) {
  if (!map.products) return plain_linear(x, map);
  if (x.dim() != 2) return linear(x.flatten(0, -2), map, backend).unflatten(0, x.sizes().slice(0, x.dim() - 1));
  const at::Tensor input = x.to(map.products->dtype());
  // FP8 is too coarse to compare as a whole, so only its conversions are checked.
  if (backend != Backend::checked || map.products->forms({.with_weight = true}).rows)
    return on_products(input, {map}, Gating::none, backend);
  const auto kernel = [&](const Tensors& list) {
    LinearMap own = replaced(map, list);
    if (!list[0].is_same(input)) own.borrow = nullptr;  // A check must leave the weight's gradient alone.
    return Tensors{on_products(list[0], {own}, Gating::none, backend)};
  };
  const auto reference = [&](const Tensors& list) {
    const Autocast exact = Autocast::off(x.device());
    LinearMap own = replaced(map, list);
    own.weight = upcast(own.weight);
    return Tensors{plain_linear(upcast(list[0]), own)};
  };
  return dispatch("linear", backend, listed(input, {map}), kernel, reference)[0];
}

at::Tensor gated_linears(const at::Tensor& x, const LinearMap& up, Gating gating, const LinearMap& down,
                         Backend backend) {
  // A check of all three at once would add up their errors.
  if (up.products && down.products && backend == Backend::cuda &&
      (gating != Gating::gelu || (fuses(up, x.size(0), 0, gating) && fuses(down, x.size(0), 1, gating))))
    return on_products(x.to(up.products->dtype()), {up, down}, gating, backend);
  return linear(gated(linear(x, up, backend), gating, backend), down, backend);
}

at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids, Backend backend) {
  if (!table.is_cuda() && backend == Backend::reference) return at::embedding(table, ids);
  const c10::ScalarType narrow = AutocastState::current(table.device().type()).dtype;
  const auto backward = [table, ids, type = backend == Backend::reference ? table.scalar_type() : narrow](
                            const Tensors&, const Tensors& d) {
    const at::Tensor d_rows = d[0].flatten(0, -2).to(type).contiguous();
    at::Tensor one_hot = d_rows.new_empty({ids.numel(), (table.size(0) + 7) / 8 * 8});
    at::eq_out(one_hot, ids.reshape({-1, 1}), at::arange(one_hot.size(1), ids.options()));
    one_hot = one_hot.slice(1, 0, table.size(0));
    if (DeferredGradients::takes_product(table, one_hot, d_rows)) return Tensors(1);
    if (d_rows.element_size() > 2) return Tensors{one_hot.t().mm(d_rows)};
    const at::Tensor sums = at::empty_like(table);
    multiply_into({sums}, one_hot.t(), d_rows);
    return Tensors{sums};
  };
  return differentiable({table}, [&](Tensors&) { return Tensors{at::embedding(table, ids)}; }, backward)[0];
}

}  // namespace keel::ops
