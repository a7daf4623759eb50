#include <ATen/ATen.h>

#include <cmath>

#include "models/transformer/hf_import.hpp"

namespace keel::models {
namespace {

/// The selected branch sees the first block, where a dense model parks its spare attention, and is dense attention
/// until its blocks run out. The other two start just open enough to learn.
constexpr std::array<double, 3> kStartingGates = {0.005, 0.99, 0.005};
constexpr double kStartingGateGain = 0.1;  // On the last layer of the gates, which starts as noise.

at::Tensor with_mean_rows(const at::Tensor& table, int64_t rows) {
  return rows == table.size(0) ? table : at::cat({table, table.mean(0).expand({rows - table.size(0), -1})});
}

at::Tensor with_three_branches(const at::Tensor& qkv, const ops::HeadShape& heads) {
  const ops::Tensors parts = qkv.split_with_sizes(
      {heads.heads * heads.key_size, heads.kv_heads * heads.key_size, heads.kv_heads * heads.value_size});
  return at::cat({parts[0], parts[1], parts[1], parts[1], parts[2], parts[2], parts[2]});
}

at::Tensor with_selected_branch_open(const std::string& name, const at::Tensor& value, nn::GateFunction function) {
  if (name.ends_with(".gate.1.weight")) return value * kStartingGateGain;
  if (!name.ends_with(".gate.1.bias")) return value;
  for (int64_t branch = 0; branch < 3; ++branch) {
    const double gate = kStartingGates.at(branch);
    value.view({3, -1})[branch].add_(std::log(function == nn::GateFunction::sigmoid ? gate / (1 - gate) : gate));
  }
  return value;
}

}  // namespace

nn::LazyTensors HfModel::weights(const nn::Parameters& parameters, const CausalLmConfig& model) const {
  const nn::AttentionConfig& attention = model.decoder.specs.front().attention;
  nn::LazyTensors values;
  for (const nn::Parameter& parameter : parameters.all()) {
    values[parameter.name] = {parameter.value.sizes().vec(), at::kFloat, [&] {
                                return with_selected_branch_open(parameter.name, parameters.initial_value(parameter),
                                                                 attention.gate_function);
                              }};
  }

  StoredWeights stored(folder, model.family->usual_name);
  const std::vector<Stacked> layout = hf_layout(model, table_rows);
  if (model.tie_embeddings) stored.tie(layout.front().parts.front().name, kHfHead);
  for (const Stacked& stacked : layout) {
    nn::LazyTensor& value = values.at(stacked.name);
    const nn::LazyTensor dense = stored.take(stacked, value.shape);
    const bool has_branches = stacked.name.find(".qkv.") != std::string::npos && dense.shape != value.shape;
    value.dtype = dense.dtype;
    value.read = [dense, has_branches, rows = value.shape.front(), heads = attention.heads] {
      return has_branches ? with_three_branches(dense.read(), heads) : with_mean_rows(dense.read(), rows);
    };
  }
  stored.require_all_taken();
  return values;
}

}  // namespace keel::models
