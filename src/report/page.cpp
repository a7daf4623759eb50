#include "report/page.hpp"

#include "commands/task_spec.hpp"
#include "core/resources.hpp"

namespace keel::report {

std::string page(std::string_view json) {
  std::string script(resource("src/report/page.js").value());
  script += resource("src/properties/errors.js").value();
  for (const commands::TaskSpec* task : commands::registered_tasks()) script += task->report_script;
  script += "drawPage();\n";
  // In JSON a '<' can only be within a string, and there it could end the script element.
  std::string data;
  for (const char c : json) data += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);

  std::string text(resource("src/report/page.html").value());
  // From the last slot to the first, so that nothing that was put in is searched.
  for (const auto& [slot, content] : {std::pair<std::string_view, std::string_view>{"{{script}}", script},
                                      {"{{library}}", resource("chart.min.js").value()},
                                      {"{{data}}", data}})
    text.replace(text.find(slot), slot.size(), content);
  return text;
}

void require_replaceable(const fs::path& file, const char* flag) {
  keel::require_replaceable(file, R"(data-format="keel-report")", "report", flag);
}

}  // namespace keel::report
