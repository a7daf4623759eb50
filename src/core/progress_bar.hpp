#pragma once

#include <chrono>
#include <string>

#include "core/non_copyable.hpp"

namespace keel {

/// Such as "[####......]".
std::string bar_text(int64_t done, int64_t total);

/// On a terminal it is the status line. Elsewhere it logs a line now and then.
class ProgressBar : NonCopyable {
 public:
  ProgressBar(std::string what, int64_t total) : what_(std::move(what)), total_(total) {}
  ~ProgressBar() { hide(); }

  void show(int64_t done);
  /// Until the next show(), so that results can be printed.
  static void hide();

 private:
  using Clock = std::chrono::steady_clock;

  std::string what_;
  int64_t total_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point logged_ = start_;
};

}  // namespace keel
