#pragma once

#include <optional>

#include "keel/chem/table.hpp"

namespace keel::chem {

/// Why the model that `options` describes cannot hold `formula`, as a reason and a message; nothing if it can.
std::optional<LeftOut> exceeded_limit(const Formula& formula, const TableOptions& options);

}  // namespace keel::chem
