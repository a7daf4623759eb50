#include "report/report.hpp"

#include <iostream>

#include "commands/commands.hpp"
#include "commands/task_spec.hpp"
#include "core/log.hpp"
#include "core/version.hpp"
#include "report/page.hpp"
#include "runtime/runtime.hpp"

namespace keel::report {

int execute(const ReportCommand& command, const RuntimeOptions& options) {
  const fs::path& out = command.out;
  if (out != "-") require_replaceable(out, "--out");
  std::ignore = Runtime(options, c10::kFloat);  // A bad flag is an error, not a part that cannot be drawn.
  Json runs;
  std::vector<fs::path> paths;
  for (const fs::path& path : command.runs) {
    const bool has_folds = !run::RunFolder::is_run(path) && run::RunFolder::is_run(path / "fold-0");
    for (int fold = 0; fold == 0 || (has_folds && fs::exists(path / concat("fold-", fold))); ++fold) {
      runs.push_back(history(run::RunFolder(paths.emplace_back(has_folds ? path / concat("fold-", fold) : path))));
      if (has_folds) runs.back()["fold_of"] = path.string();
    }
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    const commands::TaskSpec& task = commands::task_of_run(paths[i]);
    const std::string split = runs[i].contains("fold_of") ? "test" : command.split;
    if (task.report_data != nullptr) runs[i].update(task.report_data(paths[i], split, options));
    if (split != "test") continue;
    try {
      runs[i]["test"] = Json::parse(commands::test_line(paths[i], options));
    } catch (const InputError& error) {
      log::warning("the report has no test figures for ", paths[i].string(), ": ", error.what());
    }
  }
  const std::string html = page(json_text({{"keel", version()}, {"runs", runs}}, -1));
  if (out == "-") {
    std::cout << html;
    return 0;
  }
  if (out.has_parent_path()) make_folders(out.parent_path());
  write_file(out, html);
  std::cout << out.string() << "\n";
  return 0;
}

}  // namespace keel::report
