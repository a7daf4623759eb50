#include "tools/report/page.hpp"

#include <array>

namespace keel::tools::report {

std::string page(std::string_view json) {
  const auto [html, script, library] = std::array<std::string_view, 3>{
#include "report_parts.inc"
  };
  // In JSON a '<' can only be within a string, and there it could end the script element.
  std::string data;
  for (const char c : json) data += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);

  std::string text(html);
  // From the last slot to the first, so that nothing that was put in is searched.
  for (const auto& [slot, content] : {std::pair<std::string_view, std::string_view>{"{{script}}", script},
                                      {"{{library}}", library},
                                      {"{{data}}", data}})
    text.replace(text.find(slot), slot.size(), content);
  return text;
}

bool is_page(std::string_view text) {
  return text.substr(0, 200).find("data-format=\"keel-report\"") != std::string_view::npos;
}

}  // namespace keel::tools::report
