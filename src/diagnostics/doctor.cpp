#include <iostream>

#include "commands/job.hpp"
#include "core/encoding.hpp"
#include "core/process.hpp"
#include "diagnostics/doctor_checks.hpp"
#include "errors/error_catalog.hpp"

namespace keel::diagnostics {
namespace {

int explain(const fs::path& file) {
  const auto known =
      errors::recognize_error(decode_text(read_file(file == "-" ? "/dev/stdin" : file), file.string()).text);
  if (!known) {
    std::cout << "keel does not know this error. The first error in a log is usually the cause; if there is an earlier "
                 "one, try that.\n";
    return static_cast<int>(ExitCode::check_failed);
  }
  std::cout << known->name << "\nLikely cause: " << known->cause << "\nNext step: " << known->next_step << "\n";
  if (!known->shows_cause) return static_cast<int>(ExitCode::check_failed);
  if (known->ends_context) std::cout << "Every CUDA error after this one in the same process merely repeats it.\n";
  return 0;
}

/// A child, so that a crash or a hang fails one check and not the doctor.
bool passes(const std::string& title, const Strings& arguments, double time_limit) {
  const ChildResult result = Child(Strings{own_executable(), "doctor", "--check"} + arguments).wait(time_limit);
  const bool skipped = result.exit_code == kCheckSkipped;
  const bool failed = result.exit_code != 0 && !skipped;
  std::cout << (failed    ? "FAILED   "
                : skipped ? "skipped  "
                          : "ok       ")
            << title << "\n"
            << indented(result.out, 11);
  if (result.timed_out) {
    std::cout << indented(concat("no result within ", time_limit, " s; --time-limit allows more"), 11);
  } else if (failed) {
    const size_t error = result.err.find("error: ");
    std::cout << indented(error != std::string::npos ? result.err.substr(error)
                                                     : concat(result.err, "ended with exit code ", result.exit_code),
                          11);
  }
  std::cout.flush();
  return !failed;
}

}  // namespace

int execute(const DoctorCommand& command, const RuntimeOptions& options) {
  if (!command.explain.empty()) return explain(command.explain);
  if (!command.check.empty()) return run_doctor_check(command.check, command.configs, options);
  for (const fs::path& file : command.configs) commands::Settings{Config::load(file)};

  int failures = 0;
  const auto check = [&](const std::string& title, const Strings& arguments) {
    failures += passes(title, arguments + options.arguments(), command.time_limit) ? 0 : 1;
  };
  for (const char* name : {"machine", "dense kernels", "sparse kernels", "pointwise kernels"}) check(name, {name});
  const Strings files(command.configs.begin(), command.configs.end());
  for (const std::string& file : files) check(file + " alone", {"training", file});
  if (files.size() > 1) check("all configs together", Strings{"training"} + files);
  std::cout << (failures == 0 ? "No check failed.\n" : concat(failures, " of the checks failed.\n"));
  return failures == 0 ? 0 : static_cast<int>(ExitCode::check_failed);
}

}  // namespace keel::diagnostics
