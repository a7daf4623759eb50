#include "nn/weight.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/variable.h>

#include "ops/adamw.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/summed_cross_entropy.hpp"

namespace keel::nn {

bool Weight::is_mixed(const Pass& pass) const {
  return pass.backend != ops::Backend::reference && ops::AutocastState::current(stored_.device().type()).enabled();
}

at::Tensor Weight::read(const Pass& pass) {
  if (nf4) return nf4->expanded(pass.backend);
  if (is_copy_only_) return copy_.wide;
  // The scale is a power of two, so nothing is rounded.
  if (is_stored_in_fp8()) return quantized_.rows.to(pass.dtype).mul_(quantized_.scale.to(pass.dtype));
  if (trained_rows_) stored_.index_copy_(0, trained_rows_->ids, trained_rows_->values.detach().to(stored_.dtype()));
  if (!is_mixed(pass) || stored_.scalar_type() == pass.dtype) return stored_;
  if (copy_.rows.defined()) return stored_.detach().to(pass.dtype);
  if (!copy_.wide.defined() || copy_.wide.scalar_type() != pass.dtype) copy_into(at::empty_like(stored_, pass.dtype));
  refresh_copies({this});
  return copy_.wide;
}

void Weight::refresh_copies(const std::vector<Weight*>& weights) {
  std::vector<ops::Operand> copies;
  ops::Tensors originals;
  for (Weight* weight : weights) {
    const int64_t version = weight->stored_._version();
    if (!weight->has_copy() || std::exchange(weight->copied_version_, version) == version) continue;
    copies.push_back(weight->copy_);
    originals.push_back(weight->stored_);
  }
  ops::write_copies(copies, originals);
}

void Weight::copy_into(const at::Tensor& room) {
  copy_ = {room};
  invalidate_copy();
}

void Weight::copy_in_fp8(const at::Tensor& step) {
  ops::require_fp8_shape(stored_.sizes());
  const at::Tensor both = stored_.new_empty({2, stored_.size(0), stored_.size(1)}, at::kFloat8_e4m3fn);
  copy_ = {{}, both[0], both[1].view({stored_.size(1), -1}), stored_.new_empty({}), step};
  invalidate_copy();
}

void Weight::keep_only_the_copy() {
  refresh_copies({this});
  is_copy_only_ = true;
  stored_.set_data(at::zeros({}, stored_.options()).expand_as(stored_));
}

at::Tensor Weight::differentiable_values() const {
  if (!is_copy_only_) return stored_;
  const auto forward = [&](ops::Tensors&) { return ops::Tensors{ops::upcast(copy_.wide)}; };
  return ops::differentiable({stored_}, forward, [](const ops::Tensors&, const ops::Tensors& d) { return d; })[0];
}

void Weight::store_in_fp8(ops::Backend backend) {
  if (is_stored_in_fp8()) return;
  const ops::Fp8Range range{{}, at::zeros({}, stored_.options().dtype(at::kFloat))};
  quantized_ = ops::operand(stored_.to(at::kBFloat16), ops::Gating::none, {false, true, true, range}, backend);
  quantized_.wide.reset();
  stored_.set_data(at::zeros({}, stored_.options()).expand_as(stored_));
}

ops::Operand Weight::for_fp8(const Pass& pass) {
  if (is_stored_in_fp8()) return quantized_;
  if (!copy_.rows.defined()) return {read(pass).detach().to(at::kBFloat16)};
  refresh_copies({this});
  return copy_;
}

ops::LinearMap Weight::map(const Pass& pass) {
  ops::LinearMap map{.weight = stored_, .borrow = borrow_gradient};
  if (nf4) {
    if (pass.backend == ops::Backend::checked) map.weight = read(pass);
    map.products = ops::mixed_products(pass.dtype, [matrix = *nf4, on = pass.backend] { return matrix.expanded(on); });
    return map;
  }
  if (fp8 && pass.training) {
    map.products = ops::fp8_products(for_fp8(pass), *fp8, pass.backend);
    return map;
  }
  const at::Tensor values = read(pass);
  if (is_stored_in_fp8()) map.weight = values;
  if (is_mixed(pass) || is_copy_only_) {
    map.products = ops::mixed_products(values.scalar_type(), [own = values] { return own; });
  } else if (pass.splits_products) {
    if (std::exchange(split_version_, values._version()) != values._version()) split_ = ops::split_products(values);
    map.products = split_;
  }
  return map;
}

at::Tensor Weight::trainable_rows(const at::Tensor& ids) const {
  const auto forward = [&](ops::Tensors&) { return ops::Tensors{ops::upcast(at::embedding(values(), ids))}; };
  return ops::differentiable({stored_}, forward, [this, ids](const ops::Tensors&, const ops::Tensors& d) {
    const auto sums = [&](const at::Tensor& rows, int64_t count) {
      return at::embedding_dense_backward(d[0], rows, count, -1, false);
    };
    const auto of_head = std::exchange(head_gradient_, std::nullopt);
    const at::Tensor gradient = of_head ? at::Tensor(of_head->lock()) : at::Tensor();
    if (!gradient.defined() || ids.size(0) >= stored_.size(0)) return ops::Tensors{sums(ids, stored_.size(0))};
    // Of the rows with one id, the first has their sum and the others zeros. So the order of adding does not matter.
    const at::Tensor sorted = std::get<0>(ids.sort());
    gradient.index_add_(0, sorted, sums(at::searchsorted(sorted, ids), ids.size(0)));
    return ops::Tensors(1);
  })[0];
}

at::Tensor Weight::rows(const at::Tensor& ids) const {
  if (stored_.requires_grad()) return trainable_rows(ids);
  at::Tensor found = ops::upcast(at::embedding(stored_, ids));
  if (!trained_rows_) return found;
  const at::Tensor places = place_of_row_.index_select(0, ids);
  return at::where(places.unsqueeze(1) >= 0, at::embedding(trained_rows_->values, places.clamp_min(0)), found);
}

at::Tensor Weight::cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes, const Pass& pass) {
  at::Tensor values = read(pass);
  if (at::GradMode::is_enabled())
    values = trained_rows_ ? stored_.index_copy(0, trained_rows_->ids, trained_rows_->values.to(stored_.dtype()))
                           : differentiable_values();
  return ops::linear_cross_entropy(x, values, labels, classes, ops::kLogitsAtOnce, pass.backend);
}

at::Tensor Weight::summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels, const at::Tensor& counted,
                                        int64_t classes, const Pass& pass) {
  const bool reads_only_the_copy = pass.backend == ops::Backend::cuda && at::GradMode::is_enabled();
  auto [ids, trained] =
      trained_rows_.value_or(TrainedRows{{}, reads_only_the_copy ? stored_ : differentiable_values()});
  if (reads_only_the_copy && stored_.requires_grad()) {
    trained = trained.alias();
    trained.register_hook([this](const at::Tensor& gradient) { head_gradient_.emplace(gradient.getIntrusivePtr()); });
  }
  return ops::summed_cross_entropy(
      x, trained, labels, counted, classes, pass.backend,
      {read(pass), ids, pass.counted_rows, pass.loss_slope, reads_only_the_copy ? pass.fp8_head_step : at::Tensor()});
}

void Weight::train_rows(std::optional<TrainedRows> trained) {
  trained_rows_ = std::move(trained);
  if (!trained_rows_ || stored_.is_meta()) return;
  const at::Tensor& ids = trained_rows_->ids;
  place_of_row_ =
      at::full({stored_.size(0)}, -1, ids.options()).index_copy_(0, ids, at::arange(ids.size(0), ids.options()));
}

}  // namespace keel::nn
