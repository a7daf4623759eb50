#pragma once

#include "guards/growth.hpp"
#include "guards/record.hpp"
#include "nn/pass.hpp"

namespace keel::guards {

/// After the forward pass: leaves of each head only its norm in fp32, which takes two kernels for all layers of a
/// shape.
void measure_logits(std::vector<nn::LogitReading>& logits);

/// Adds to a step's record the norms of the matrices among `parameters` and of their gradients, and the size of the
/// measured attention logits. Returns the function that reads them on the host. Call it before the optimizer's step.
std::function<Sizes(const Record&, Record::Values)> probe_sizes(Record& record,
                                                                const std::vector<nn::Parameter>& parameters,
                                                                const at::Tensor& gradient_norms,
                                                                const std::vector<nn::LogitReading>& logits);

}  // namespace keel::guards
