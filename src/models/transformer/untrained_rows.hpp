#pragma once

#include <ATen/core/Tensor.h>

#include <set>

namespace keel::models {

/// Those `rows` of an embedding or a head that training has not set apart. A row that was added lies at the table's
/// mean, and one that only decayed lies at zero. Tokens that no text had were all pushed the same way, so such a row
/// lies beside another; that is looked for among the `special` ones.
std::set<int64_t> untrained_rows(const at::Tensor& table, const std::vector<int64_t>& rows,
                                 const std::vector<int64_t>& special);

}  // namespace keel::models
