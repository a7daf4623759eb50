#include "nn/state_dict.hpp"

#include "core/error.hpp"
#include "nn/safetensors.hpp"

namespace keel::nn {

LazyTensors::LazyTensors(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) emplace(name, LazyTensor::of(tensor));
}

TensorMap LazyTensors::read_all() const {
  TensorMap tensors;
  for (const auto& [name, tensor] : *this) tensors[name] = tensor.read();
  return tensors;
}

void require_same_tensors(const TensorMap& targets, const LazyTensors& stored, const std::string& source) {
  for (const auto& [name, value] : stored)
    require(targets.contains(name), source, " has a tensor '", name, "' that this model lacks");
  for (const auto& [name, target] : targets) {
    require(stored.contains(name), source, " lacks the tensor '", name, "'");
    const LazyTensor& value = stored.at(name);
    const auto is_weight = [](c10::ScalarType type) {
      return type == at::kFloat || type == at::kBFloat16 || type == at::kHalf;
    };
    const bool converts = is_weight(value.dtype) && is_weight(target.scalar_type());
    const bool is_unsized = target.numel() == 0 && std::ssize(value.shape) == target.dim() &&
                            at::IntArrayRef(value.shape).slice(1) == target.sizes().slice(1);
    require((value.shape == target.sizes() || is_unsized) && (value.dtype == target.scalar_type() || converts), source,
            ": '", name, "' is ", value.dtype, " ", at::IntArrayRef(value.shape), ", but this model needs ",
            target.scalar_type(), " ", target.sizes());
  }
}

void load_state_dict(const TensorMap& targets, const LazyTensors& stored, const std::string& source) {
  require_same_tensors(targets, stored, source);
  for (const auto& [name, target] : targets) {
    if (target.numel() == 0) target.resize_(stored.at(name).shape);
    read_into(target, stored.at(name));
  }
}

}  // namespace keel::nn
