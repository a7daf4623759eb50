#include "errors/diagnose.hpp"

#include <c10/util/Exception.h>

#include "core/files.hpp"
#include "errors/error_catalog.hpp"

namespace keel::errors {
namespace {

std::string whole_message(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

/// LibTorch follows the first line, and the figures of an out-of-memory report, with advice for Python's users.
std::string first_line(std::string text) {
  for (const char* tail : {"\n", " If reserved but unallocated", " Hint: "}) text = text.substr(0, text.find(tail));
  while (text.ends_with('.') || text.ends_with(' ')) text.pop_back();
  return text;
}

/// NCCL's first line is only a status; what went wrong stands further down.
std::string without_advice(const std::string& message) {
  constexpr std::string_view kNcclDetail = "\nLast error:\n";
  const size_t at = message.find(kNcclDetail);
  const std::string detail = at == std::string::npos ? "" : first_line(message.substr(at + kNcclDetail.size()));
  return concat(first_line(message), detail.empty() ? "" : ": ", detail);
}

}  // namespace

std::optional<ExitCode> plain_error_code(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  if (own != nullptr && (own->code() == ExitCode::bad_input || own->code() == ExitCode::write)) return own->code();
  if (dynamic_cast<const fs::filesystem_error*>(&error) != nullptr) return ExitCode::write;
  return std::nullopt;
}

Failure diagnose(const std::exception& error, bool with_advice) {
  if (const auto* own = dynamic_cast<const TrainingError*>(&error)) return own->failure;
  const std::string message = whole_message(error);
  const std::string text = without_advice(message);
  if (const auto known = recognize_error(message)) {
    return {known->name, concat(text, ". ", known->cause, with_advice ? concat(" ", known->next_step) : ""),
            known->code, known->ends_context};
  }
  const bool from_cuda = text.find("CUDA") != std::string::npos;
  return {from_cuda ? "device_error" : "unexpected_error", text, ExitCode::device, from_cuda};
}

}  // namespace keel::errors
