#pragma once

#include "core/files.hpp"

namespace keel::tasks::lm {

/// In an adapter's folder, the model that it adapts, unless that is the imported one.
inline constexpr const char* kAdapterBaseFolder = "base";

/// An export replaces `out` as a whole. So this throws an InputError unless `out` is new or empty, or with `overwrite`
/// holds an earlier export and nothing else.
void require_exportable_to(const fs::path& out, bool overwrite);

}  // namespace keel::tasks::lm
