#include "guards/size_probe.hpp"

#include <ATen/ATen.h>

#include <cmath>
#include <map>

namespace keel::guards {
namespace {

constexpr int64_t kSampledWeights = 4096;  // Of each matrix; reading them all would cost a small model 1% of its step.

/// From the values of a LogitReading. Summing over its tokens here halves the time of its kernel.
double logit_size(Record::Values norms, int64_t query_heads, int64_t heads) {
  std::vector<double> squares(heads);
  for (size_t i = 0; i < norms.size(); ++i) squares[i % heads] += norms[i] * norms[i];
  const std::span<const double> all = squares;
  return std::sqrt(std::ranges::max(all.first(query_heads)) * std::ranges::max(all.subspan(query_heads)));
}

}  // namespace

void measure_logits(std::vector<nn::LogitReading>& logits) {
  std::map<std::vector<int64_t>, std::vector<at::Tensor*>> by_shape;
  for (nn::LogitReading& reading : logits) by_shape[reading.heads.sizes().vec()].push_back(&reading.heads);
  for (const auto& [shape, alike] : by_shape) {
    ops::Tensors samples;
    for (const at::Tensor* sample : alike) samples.push_back(*sample);
    const at::Tensor norms = at::linalg_vector_norm(at::stack(samples), 2, 3, false, at::kFloat);
    for (int64_t i = 0; i < norms.size(0); ++i) *alike[i] = norms[i];
  }
}

std::function<Sizes(const Record&, Record::Values)> probe_sizes(Record& record,
                                                                const std::vector<nn::Parameter>& parameters,
                                                                const at::Tensor& gradient_norms,
                                                                const std::vector<nn::LogitReading>& logits) {
  const auto matrices = std::make_shared<std::vector<std::string>>();
  std::vector<size_t> indices;
  ops::Tensors samples;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!nn::is_matrix(parameters[i].kind)) continue;
    matrices->push_back(parameters[i].name);
    indices.push_back(i);
    samples.push_back(parameters[i].values().detach().flatten().slice(0, 0, kSampledWeights));
  }
  std::vector<size_t> weight_slots;
  if (!samples.empty()) {
    for (const at::Tensor& norm : at::_foreach_norm(samples, 2, at::kFloat)) weight_slots.push_back(record.add(norm));
  }

  const auto layers = std::make_shared<std::vector<std::string>>();
  std::vector<std::tuple<size_t, int64_t, int64_t>> logit_slots;
  for (const nn::LogitReading& reading : logits) {
    layers->push_back(reading.module);
    logit_slots.emplace_back(record.add(reading.heads), reading.query_heads, reading.heads.size(1));
  }

  return [=, gradient_slot = record.add(gradient_norms)](const Record& packed_by, Record::Values packed) {
    // In the order of cause and effect, which decides among those that grow in the same step.
    Sizes::Kind weights{"weights", matrices};
    Sizes::Kind attention{"attention logits", layers};
    Sizes::Kind gradients{"gradients", matrices};
    for (const size_t slot : weight_slots) weights.values.push_back(packed_by.read(slot, packed)[0]);
    for (const auto& [slot, query_heads, heads] : logit_slots)
      attention.values.push_back(logit_size(packed_by.read(slot, packed), query_heads, heads));
    for (const size_t i : indices) gradients.values.push_back(packed_by.read(gradient_slot, packed)[i]);
    return Sizes{{std::move(weights), std::move(attention), std::move(gradients)}};
  };
}

}  // namespace keel::guards
