#pragma once

#include <string>
#include <string_view>

namespace keel::tools::report {

/// A page that needs no other file, and draws `json` as page.js expects it.
std::string page(std::string_view json);

/// Whether `text` is, or begins, such a page.
bool is_page(std::string_view text);

}  // namespace keel::tools::report
