#pragma once

#include <vector>

#include "core/files.hpp"

namespace keel::text {

/// `paths`, with each folder replaced by the files below it in sorted order. Names that start with a dot are left
/// out there. Throws InputError for a missing path and for a folder without files.
std::vector<fs::path> list_files(const std::vector<fs::path>& paths);

/// The files of `paths`, each once and without those of `exclude`, under whatever name or link they are reached.
/// Logs a warning for each that it leaves out, and throws InputError if none remains.
std::vector<fs::path> select_files(const std::vector<fs::path>& paths, const std::vector<fs::path>& exclude);

/// The InputError for `paths` of which every file was left out.
[[noreturn]] void refuse_all_left_out(const std::vector<fs::path>& paths);

}  // namespace keel::text
