#pragma once

#include "core/json.hpp"
#include "core/process.hpp"

namespace keel::chat {

/// The processor time that one rendering may take.
inline constexpr int kRenderSeconds = 5;

/// render.py. It is killed at destruction.
class JinjaProcess : NonCopyable {
 public:
  JinjaProcess() = default;
  ~JinjaProcess();

  /// The result of one request; the first starts the process. Throws an InputError that begins with `context` if the
  /// request fails, or if the process cannot start or ends.
  Json call(const Json& request, const std::string& context);

  /// It changes whenever a conversation might be rendered otherwise.
  static std::string_view script();

 private:
  void start(const std::string& context);
  [[noreturn]] void report_end(const std::string& context);

  std::optional<Child> python_;
  int socket_ = -1;
};

}  // namespace keel::chat
