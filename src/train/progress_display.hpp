#pragma once

#include <chrono>

#include "core/non_copyable.hpp"
#include "run/metrics.hpp"

namespace keel::train {

/// A bar with loss, rate and time left on a terminal; a plain line at each logged step anywhere else.
class ProgressDisplay : NonCopyable {
 public:
  ProgressDisplay(int64_t done, int64_t total, std::vector<std::string> headline);
  ~ProgressDisplay();

  void show(int64_t step, const run::Metrics& metrics, bool logged);

  /// At a logged step: the steps per second since the last, leaving out what was timed with `excluding`.
  double end_interval(int64_t step);

  /// Runs `work`, such as an evaluation, off the clock.
  template <typename Work>
  void excluding(const Work& work) {
    const Clock::time_point start = Clock::now();
    work();
    logged_time_ += Clock::now() - start;
  }

  [[nodiscard]] double seconds() const;

  void go_back_to(int64_t step);

  /// What the line ends with from now on.
  void set_speed(std::string text) { speed_ = std::move(text); }

 private:
  [[nodiscard]] double recent_rate(int64_t step) const;

  using Clock = std::chrono::steady_clock;

  int64_t shown_steps_ = 0;
  int64_t total_;
  std::vector<std::string> headline_;
  std::string speed_;
  Clock::time_point start_time_ = Clock::now();
  Clock::time_point drawn_time_;
  Clock::time_point logged_time_ = start_time_;
  int64_t logged_step_;
  double rate_ = 0;
};

}  // namespace keel::train
