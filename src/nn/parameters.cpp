#include "nn/parameters.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>

#include <cstring>
#include <future>

#include "core/random.hpp"
#include "core/sha256.hpp"
#include "nn/safetensors.hpp"
#include "nn/weight.hpp"
#include "platform/gpu.hpp"

namespace keel::nn {
namespace {

const ops::Nf4Matrix* nf4_of(const Parameter& parameter) {
  return parameter.weight && parameter.weight->nf4 ? &*parameter.weight->nf4 : nullptr;
}

void set_value(const Parameter& parameter, const at::Tensor& value) {
  if (const ops::Nf4Matrix* own = nf4_of(parameter)) {
    const auto given = ops::Nf4Matrix::of(value.to(parameter.value.options()));
    own->codes.copy_(given.codes);
    own->scales.copy_(given.scales);
  } else {
    parameter.value.detach().copy_(value);
  }
}

}  // namespace

const at::Tensor& Parameter::values() const { return weight ? weight->values() : value; }

int64_t Parameter::bytes() const {
  if (is_in_host_memory) return 0;
  const ops::Nf4Matrix* own = nf4_of(*this);
  return static_cast<int64_t>(own != nullptr ? own->codes.nbytes() + own->scales.nbytes() : value.nbytes());
}

std::vector<Weight*> weights_of(const std::vector<Parameter>& parameters) {
  std::vector<Weight*> weights;
  for (const Parameter& parameter : parameters) {
    if (parameter.weight) weights.push_back(parameter.weight.get());
  }
  return weights;
}

LoraConfig LoraConfig::read(Config& config) {
  LoraConfig lora{config.integer("lora.rank", 0, 0, 1024), config.number("lora.alpha", 0, kNonNegative)};
  if (lora.alpha == 0) lora.alpha = 2 * static_cast<double>(lora.rank);
  return lora;
}

std::vector<int64_t> LoraConfig::adapted(const std::string& name, int64_t parts) const {
  std::vector<int64_t> found;
  for (int64_t part = 0; part < parts && rank > 0; ++part) {
    const auto is_it = [&](const auto& target) { return name.ends_with(target.first) && target.second == part; };
    if (targets.empty() || std::ranges::any_of(targets, is_it)) found.push_back(part);
  }
  return found;
}

std::shared_ptr<Weight> Parameters::weight_of(const at::Tensor& value) {
  Parameter& owner = *std::ranges::find_if(all_, [&](const Parameter& other) { return other.value.is_same(value); });
  if (!owner.weight) owner.weight = std::make_shared<Weight>(value);
  return owner.weight;
}

void Parameters::use_lora(const LoraConfig& lora, c10::ScalarType base_dtype) {
  lora_ = lora;
  base_dtype_ = base_dtype;
}

at::Tensor Parameters::add(const std::string& name, at::IntArrayRef shape, Init init, Kind kind, bool trainable) {
  const bool in_base = lora_.rank > 0;
  return keep({name, {}, init, kind, trainable && kind != Kind::buffer && !in_base, in_base}, shape,
              in_base && (is_matrix(kind) || kind == Kind::embedding) ? base_dtype_ : dtype_);
}

std::shared_ptr<Weight> Parameters::add_matrix(const std::string& name, at::IntArrayRef shape, Init init, Kind kind,
                                               bool trainable, bool is_of_block) {
  // An export has the shapes alone, and the original weights.
  if (!lora_.base_in_nf4 || !is_of_block || device_.is_meta() ||
      c10::multiply_integers(shape) % ops::Nf4Matrix::kBlock != 0)
    return weight_of(add(name, shape, init, kind, trainable));
  const at::TensorOptions options = at::dtype(base_dtype_).device(device_);
  std::shared_ptr<Weight> weight = weight_of(
      all_.emplace_back(Parameter{name, at::zeros({}, options).expand(shape), init, kind, false, true}).value);
  weight->nf4 = ops::Nf4Matrix::zeros(shape, options);
  if (!is_deferred_) initialize({all_.back()});
  return weight;
}

at::Tensor Parameters::add_adapter(const std::string& name, at::IntArrayRef shape, Init init, Kind kind) {
  return keep({name, {}, init, kind}, shape, dtype_);
}

void Parameters::move_to_host_memory(const std::string& name) {
  Parameter& parameter = *std::ranges::find(all_, name, &Parameter::name);
  parameter.is_in_host_memory = device_.is_cuda();
  if (!parameter.is_in_host_memory) return;
  parameter.value.set_data(gpu::in_host_memory(parameter.value).copy_(parameter.value));
  gpu::release_cached_memory();
}

void Parameters::remove(const std::string& name) {
  std::erase_if(all_, [&](const Parameter& parameter) { return parameter.name == name; });
}

at::Tensor Parameters::keep(Parameter parameter, at::IntArrayRef shape, c10::ScalarType dtype) {
  parameter.value = at::empty(shape, at::dtype(dtype).device(device_)).requires_grad_(parameter.trainable);
  if (!is_deferred_) initialize({parameter});
  return all_.emplace_back(std::move(parameter)).value;
}

at::Tensor Parameters::initial_value(const Parameter& parameter) const {
  uint64_t name_hash = 0;
  std::memcpy(&name_hash, sha256(parameter.name).data(), sizeof name_hash);
  const at::Generator generator = at::detail::createCPUGenerator(Random({seed_, name_hash}).next());
  return at::empty(parameter.value.sizes()).normal_(parameter.init.mean, parameter.init.std, generator);
}

// A generator fills a tensor on one core, so several are filled at once.
void Parameters::initialize(const std::vector<Parameter>& parameters) const {
  const size_t at_once = device_.is_cpu() ? 1 : at::get_num_threads();
  for (size_t first = 0; first < parameters.size(); first += at_once) {
    std::vector<std::future<at::Tensor>> values;
    for (size_t i = first; i < std::min(first + at_once, parameters.size()); ++i) {
      values.push_back(std::async(i == first ? std::launch::deferred : std::launch::async,
                                  [&, i] { return initial_value(parameters[i]); }));
    }
    for (size_t i = 0; i < values.size(); ++i) set_value(parameters[first + i], values[i].get());
  }
}

std::vector<Parameter> Parameters::trainable() const {
  std::vector<Parameter> found;
  std::ranges::copy_if(all_, std::back_inserter(found), &Parameter::trainable);
  return found;
}

ops::Tensors Parameters::trainable_under(const std::string& prefix) const {
  ops::Tensors found;
  for (const Parameter& parameter : trainable()) {
    if (parameter.name.starts_with(prefix)) found.push_back(parameter.value);
  }
  return found;
}

int64_t Parameters::trainable_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : trainable()) count += parameter.value.numel();
  return count;
}

TensorMap Parameters::by_name(bool of_base) const {
  TensorMap map;
  for (const Parameter& parameter : all_) {
    if (parameter.in_base != of_base) continue;
    if (const ops::Nf4Matrix* own = nf4_of(parameter)) {
      map.insert({{parameter.name + ".codes", own->codes}, {parameter.name + ".scales", own->scales}});
    } else {
      map[parameter.name] = parameter.values();
    }
  }
  return map;
}

void Parameters::load_base(const LazyTensors& stored, const std::string& source) const {
  TensorMap shapes;
  for (const Parameter& parameter : all_) {
    if (parameter.in_base) shapes[parameter.name] = parameter.value;
  }
  require_same_tensors(shapes, stored, source);
  for (const Parameter& parameter : all_) {
    if (!parameter.in_base) continue;
    const LazyTensor& tensor = stored.at(parameter.name);
    nf4_of(parameter) != nullptr ? set_value(parameter, tensor.read()) : read_into(parameter.value, tensor);
  }
}

}  // namespace keel::nn
