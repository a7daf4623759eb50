#include "train/progress_display.hpp"

#include "core/log.hpp"
#include "core/progress_bar.hpp"

namespace keel::train {

ProgressDisplay::ProgressDisplay(int64_t done, int64_t total, std::vector<std::string> headline)
    : total_(total), headline_(std::move(headline)), logged_step_(done) {}

ProgressDisplay::~ProgressDisplay() { log::set_status_line(""); }

double ProgressDisplay::seconds() const { return std::chrono::duration<double>(Clock::now() - start_time_).count(); }

double ProgressDisplay::recent_rate(int64_t step) const {
  return static_cast<double>(step - logged_step_) / std::chrono::duration<double>(Clock::now() - logged_time_).count();
}

// The next interval starts at once, so that the time of writing the log counts too.
double ProgressDisplay::end_interval(int64_t step) {
  rate_ = recent_rate(step);
  go_back_to(step);
  return rate_;
}

void ProgressDisplay::go_back_to(int64_t step) {
  logged_step_ = step;
  logged_time_ = Clock::now();
}

void ProgressDisplay::show(int64_t step, const run::Metrics& metrics, bool logged) {
  const Clock::time_point now = Clock::now();
  ++shown_steps_;
  if (log::is_terminal() ? now - drawn_time_ > std::chrono::milliseconds(100) : logged) {
    drawn_time_ = now;
    const double left = seconds() / static_cast<double>(shown_steps_) * static_cast<double>(total_ - step);
    const std::string line =
        concat(step, "/", total_, "  ", metrics.text({"loss"}), "  ", fixed(logged ? rate_ : recent_rate(step), 1),
               " steps/s  ", duration_text(left), " left  ", metrics.text(headline_), "  ", speed_);
    if (log::is_terminal()) {
      log::set_status_line(concat(bar_text(step, total_), " ", line));
    } else {
      log::info("step ", line);
    }
  }
}

}  // namespace keel::train
