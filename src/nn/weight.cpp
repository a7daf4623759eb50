#include "nn/weight.hpp"

#include <ATen/ATen.h>

#include "ops/autocast.hpp"
#include "ops/cross_entropy.hpp"

namespace keel::nn {

bool Weight::is_mixed(const Pass& pass) const {
  return pass.backend != ops::Backend::reference && ops::AutocastState::current(stored_.device().type()).enabled();
}

const at::Tensor& Weight::read(const Pass& pass) {
  if (trained_rows_) stored_.index_copy_(0, trained_rows_->ids, trained_rows_->values.detach().to(stored_.dtype()));
  if (!is_mixed(pass) || stored_.scalar_type() == pass.dtype) return stored_;
  if (!copy_.defined() || copy_.scalar_type() != pass.dtype) {
    copy_ = at::empty_like(stored_, pass.dtype);
    invalidate_copy();
  }
  refresh_copies({this});
  return copy_;
}

void Weight::refresh_copies(const std::vector<Weight*>& weights) {
  ops::Tensors copies;
  ops::Tensors originals;
  for (Weight* weight : weights) {
    const int64_t version = weight->stored_._version();
    if (!weight->copy_.defined() || std::exchange(weight->copied_version_, version) == version) continue;
    copies.push_back(weight->copy_);
    originals.push_back(weight->stored_.detach());
  }
  if (!copies.empty()) at::_foreach_copy_(copies, originals);
}

at::Tensor Weight::multiply(ops::LinearInputs inputs, ops::Gating gating, const Pass& pass) {
  const at::Tensor& values = read(pass);
  const bool takes_fp8 = fp8 && pass.training;
  inputs.weight = stored_;
  if (takes_fp8 || !is_mixed(pass)) {
    inputs.x = ops::gated(inputs.x, gating, pass.backend);
    return takes_fp8 ? ops::fp8_linear(inputs, values.detach().to(at::kBFloat16), *fp8, pass.backend, borrow_gradient)
                     : ops::reference_linear(inputs);
  }
  const at::Tensor x = inputs.x;
  inputs.x = x.flatten(0, -2);
  const at::Tensor y = ops::mixed_linear(inputs, gating, values, pass.backend, borrow_gradient);
  return x.dim() == 2 ? y : y.unflatten(0, x.sizes().slice(0, x.dim() - 1));
}

at::Tensor Weight::rows(const at::Tensor& ids) const {
  at::Tensor found = ops::upcast(at::embedding(stored_, ids));
  if (!trained_rows_) return found;
  const at::Tensor places = place_of_row_.index_select(0, ids);
  return at::where(places.unsqueeze(1) >= 0, at::embedding(trained_rows_->values, places.clamp_min(0)), found);
}

at::Tensor Weight::cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes, const Pass& pass) {
  const at::Tensor& values = read(pass);
  return ops::linear_cross_entropy(x, at::GradMode::is_enabled() ? stored_ : values, labels, classes,
                                   ops::kLogitsAtOnce, pass.backend);
}

at::Tensor Weight::summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels, const at::Tensor& counted,
                                        int64_t classes, const Pass& pass) {
  const auto [ids, trained] = trained_rows_.value_or(TrainedRows{{}, stored_});
  return ops::summed_cross_entropy(x, trained, labels, counted, classes, pass.backend, read(pass),
                                   ops::kSummedLogitsAtOnce, ids);
}

void Weight::train_rows(std::optional<TrainedRows> trained) {
  trained_rows_ = std::move(trained);
  if (!trained_rows_ || stored_.is_meta()) return;
  const at::Tensor& ids = trained_rows_->ids;
  place_of_row_ =
      at::full({stored_.size(0)}, -1, ids.options()).index_copy_(0, ids, at::arange(ids.size(0), ids.options()));
}

}  // namespace keel::nn
