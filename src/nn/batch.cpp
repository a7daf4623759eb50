#include "nn/batch.hpp"

#include "core/error.hpp"

namespace keel::nn {

Batch Batch::of(TensorMap fields, const std::string& source) {
  int64_t rows = 0;
  for (const auto& [name, tensor] : fields) {
    if (tensor.dim() == 0) continue;
    require(rows == 0 || tensor.size(0) == rows, source, ": '", name, "' has ", tensor.size(0), " rows, not ", rows);
    rows = tensor.size(0);
  }
  require(rows > 0, source, " has no rows");
  return {rows, std::move(fields)};
}

const at::Tensor& Batch::at(const std::string& name) const {
  require(contains(name), "the batch lacks '", name, "'");
  return fields.at(name);
}

Batch Batch::slice(int64_t first, int64_t count) const {
  if (first == 0 && count >= rows) return *this;
  Batch part{std::min(count, rows - first)};
  for (const auto& [name, tensor] : fields)
    part[name] = tensor.dim() == 0 ? tensor : tensor.narrow(0, first, part.rows);
  return part;
}

Batch Batch::to(c10::Device device) const {
  Batch moved{rows};
  for (const auto& [name, tensor] : fields) moved[name] = tensor.to(device);
  return moved;
}

}  // namespace keel::nn
