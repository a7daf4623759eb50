#pragma once

#include "core/json.hpp"
#include "run/run_folder.hpp"

namespace keel::report {

/// What page.js draws of any run: its config, metrics and guard events.
Json history(const run::RunFolder& run);

/// A page that needs no other file, and draws `json` as page.js and the tasks' scripts expect it.
std::string page(std::string_view json);

/// Throws an InputError unless `file` is absent, empty or such a page. `flag` names it.
void require_replaceable(const fs::path& file, const char* flag);

}  // namespace keel::report
