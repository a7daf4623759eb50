#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/files.hpp"

namespace keel {

fs::path own_executable();

/// A fresh folder, removed with all that is in it.
class TempFolder : NonCopyable {
 public:
  TempFolder();
  ~TempFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const std::string& name) const { return path_ / name; }
  /// Returns the new file's path.
  fs::path write(const std::string& name, std::string_view bytes) const;

 private:
  fs::path path_;
};

struct ChildResult {
  int exit_code = 0;  ///< 128 + the signal, if one ended it.
  bool timed_out = false;
  std::string out;
  std::string err;
};

/// `words` as a command for this program, under the name that the user called it by.
std::string own_command(const std::string& words);

/// Another program, with its output kept. It is killed if it is still running at destruction.
class Child : NonCopyable {
 public:
  /// `command` begins with the program's path. `input` is a file descriptor, or negative for no input. If it
  /// `shows_progress`, its standard error is ours, and is not kept.
  explicit Child(const std::vector<std::string>& command, int input = -1, bool shows_progress = false);
  ~Child();

  void send(int signal) const;

  /// Kills it if it has not ended after `seconds`.
  ChildResult wait(std::optional<double> seconds = std::nullopt);

 private:
  TempFolder output_;
  pid_t pid_ = 0;
};

}  // namespace keel
