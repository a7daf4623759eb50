#include "core/progress_bar.hpp"

#include "core/log.hpp"
#include "core/strings.hpp"

namespace keel {

std::string bar_text(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 20;
  const int64_t filled = kWidth * done / total;
  return concat("[", std::string(filled, '#'), std::string(kWidth - filled, '.'), "]");
}

void ProgressBar::show(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (done == total_ || (!log::is_terminal() && now - logged_ < std::chrono::seconds(10))) return;
  logged_ = now;
  const double left = std::chrono::duration<double>(now - start_).count() * static_cast<double>(total_ - done) /
                      static_cast<double>(done);
  const std::string line = concat(bar_text(done, total_), " ", with_commas(done), " of ", with_commas(total_), " ",
                                  what_, ", ", duration_text(left), " left");
  log::is_terminal() ? log::set_status_line(line) : log::info(line);
}

void ProgressBar::hide() { log::set_status_line(""); }

}  // namespace keel
