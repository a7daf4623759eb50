#include "ops/linear.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "ops/autocast.hpp"
#include "ops/autograd.hpp"

namespace keel::ops {
namespace {

class MixedProducts final : public Products {
 public:
  explicit MixedProducts(at::Tensor narrow) : narrow_(std::move(narrow)) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return narrow_.scalar_type(); }

  // The large product adds the small one to its own fp32 sums, so the result is rounded once, with both in it.
  at::Tensor output(const at::Tensor& x, const at::Tensor& bias, const Term& term, Tensors& /*kept*/) const override {
    if (!term.left.defined()) return at::linear(x, narrow_, bias);
    return at::linear(term.left, term.right.t(), bias).addmm_(x, narrow_.t());
  }
  [[nodiscard]] at::Tensor d_input(const Tensors& d_y, const Term& term, const Tensors& /*kept*/) const override {
    return term.left.defined() ? term.left.mm(term.right).addmm_(d_y[0], narrow_) : d_y[0].mm(narrow_);
  }
  void d_weight(GradientSum sum, const Tensors& d_y, const at::Tensor& x, const Tensors& /*kept*/) const override {
    multiply_into(sum, d_y[0].t(), x);
  }

 private:
  at::Tensor narrow_;
};

/// Which of a map's inputs can have a gradient, so that they can travel as a list. A weight in 16 bits is frozen.
struct Differentiable {
  explicit Differentiable(const LinearInputs& inputs) {
    for (const auto field :
         {&LinearInputs::x, &LinearInputs::weight, &LinearInputs::bias, &LinearInputs::a, &LinearInputs::b}) {
      if ((inputs.*field).defined() && (field != &LinearInputs::weight || inputs.weight.element_size() > 2))
        fields.push_back(field);
    }
  }
  [[nodiscard]] Tensors list(const LinearInputs& inputs) const {
    Tensors found;
    for (const auto field : fields) found.push_back(inputs.*field);
    return found;
  }
  [[nodiscard]] LinearInputs replace(LinearInputs inputs, const Tensors& others) const {
    for (size_t i = 0; i < fields.size(); ++i) inputs.*fields[i] = others[i];
    return inputs;
  }

  std::vector<at::Tensor LinearInputs::*> fields;
};

}  // namespace

at::Tensor reference_linear(const LinearInputs& inputs) {
  const auto& [x, weight, bias, a, b] = inputs;
  return a.defined() ? at::addmm(at::linear(at::linear(x, a), b, bias), x, weight.t()) : at::linear(x, weight, bias);
}

// Only cuBLAS does that in one product.
void multiply_into(GradientSum sum, const at::Tensor& a, const at::Tensor& b) {
  auto& [values, adds] = sum;
  if (values.is_cuda()) {
    adds ? at::addmm_out(values, values, a, b, at::kFloat) : at::mm_out(values, a, b, at::kFloat);
  } else {
    adds ? values.add_(a.mm(b)) : values.copy_(a.mm(b));
  }
}

at::Tensor linear(LinearInputs inputs, Gating gating, const std::shared_ptr<const Products>& products,
                  const BorrowGradient& borrow) {
  const at::Tensor weight = inputs.weight;
  require(
      inputs.x.dim() == 2 && weight.dim() == 2 && inputs.x.size(1) == (gating == Gating::none ? 1 : 2) * weight.size(1),
      "linear: the input ", inputs.x.sizes(), " does not suit the weight ", weight.sizes());
  const c10::ScalarType dtype = products->dtype();
  at::Tensor bias = inputs.bias;
  if (bias.defined()) {
    bias = at::GradMode::is_enabled() ? bias.detach().to(dtype)
                                      : at::autocast::cached_cast(dtype, bias, bias.device().type());
  }
  const Autocast exact = Autocast::off(weight.device());
  for (at::Tensor* factor : {&inputs.x, &inputs.a, &inputs.b}) {
    if (factor->defined()) *factor = factor->to(dtype);
  }
  const bool adapts = inputs.a.defined();
  const bool is_gated = gating != Gating::none;
  const Differentiable tracked(inputs);

  const auto forward = [&](Tensors& saved) {
    const at::Tensor x = gated(inputs.x, gating, Backend::cuda);
    const Products::Term term = adapts ? Products::Term{at::linear(x, inputs.a), inputs.b.t()} : Products::Term{};
    const at::Tensor y = products->output(x, bias, term, saved);
    const bool needs_x = adapts || is_gated || (weight.requires_grad() && !products->keeps_input());
    saved.insert(saved.end(), {needs_x ? inputs.x : at::Tensor(), inputs.a, inputs.b, term.left});
    return Tensors{y};
  };
  const auto backward = [=, needs_d_x = inputs.x.requires_grad(),
                         trains_bias = bias.defined() && inputs.bias.requires_grad()](const Tensors& saved,
                                                                                      const Tensors& d_outputs) {
    const auto own = saved.end() - 4;
    at::Tensor x = own[0];
    const at::Tensor& d_y = d_outputs[0];
    const at::Tensor d_thin = adapts ? d_y.mm(own[2]) : at::Tensor();
    const Tensors read = products->read(d_y);
    LinearInputs d;
    if (needs_d_x || is_gated) d.x = products->d_input(read, {d_thin, own[1]}, saved);
    if (is_gated) {
      x = d.x;  // The activation takes the place of its gradient.
      d.x = gated_backward(own[0], gating, x, x);
    }
    if (weight.requires_grad()) {
      GradientSum sum = borrow ? borrow() : GradientSum();
      if (!sum.values.defined()) sum.values = at::empty_like(weight, at::kFloat);
      products->d_weight(sum, read, x, saved);
      d.weight = sum.values;
    }
    if (trains_bias) d.bias = d_y.sum(0, false, at::kFloat);
    if (adapts) {
      d.a = d_thin.t().mm(x);
      d.b = d_y.t().mm(own[3]);
    }
    return tracked.list(d);
  };
  return differentiable(tracked.list(inputs), forward, backward)[0];
}

at::Tensor mixed_linear(const LinearInputs& inputs, Gating gating, const at::Tensor& narrow, Backend backend,
                        const BorrowGradient& borrow) {
  const Differentiable tracked(inputs);
  const auto kernel = [&](const Tensors& list) {
    const LinearInputs own = tracked.replace(inputs, list);
    const bool is_check = !own.weight.is_same(inputs.weight);  // It must leave the weight's gradient alone.
    return Tensors{linear(own, gating, std::make_shared<MixedProducts>(narrow), is_check ? nullptr : borrow)};
  };
  const auto reference = [&](const Tensors& list) {
    const Autocast exact = Autocast::off(narrow.device());
    LinearInputs own = tracked.replace(inputs, list);
    own.x = gated(upcast(own.x), gating, Backend::reference);
    own.weight = upcast(own.weight);
    return Tensors{reference_linear(own)};
  };
  Tensors list = tracked.list(inputs);
  list[0] = list[0].to(narrow.dtype());
  return dispatch("mixed_linear", backend, list, kernel, reference)[0];
}

at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids) {
  if (!table.is_cuda()) return at::embedding(table, ids);
  return differentiable(
      {table}, [&](Tensors&) { return Tensors{at::embedding(table, ids)}; },
      [ids, rows = table.size(0)](const Tensors&, const Tensors& d) {
        const at::Tensor one_hot = at::arange(rows, ids.options()).unsqueeze(1) == ids.flatten();
        return Tensors{one_hot.to(d[0].dtype()).mm(d[0].flatten(0, -2))};
      })[0];
}

}  // namespace keel::ops
