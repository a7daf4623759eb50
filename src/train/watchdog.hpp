#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "core/failure.hpp"
#include "core/files.hpp"
#include "run/run_folder.hpp"

namespace keel::train {

/// A thread that rewrites the run's heartbeat file every few seconds, and notices when training makes no progress.
class Watchdog : NonCopyable {
 public:
  struct Position {
    int64_t step = 0;
    Stage stage = Stage::starting;
  };

  /// `on_stall` runs on the watchdog's thread, once for each stage that lasts `seconds`. Until it returns, the
  /// training thread cannot enter another stage. Without a `run` there is no file.
  Watchdog(const run::RunWriter* run, double seconds, std::function<void(const Position&)> on_stall);
  ~Watchdog();

  void enter(int64_t step, Stage stage);
  [[nodiscard]] Position position();

 private:
  void watch();
  void beat(const Position& position, double idle_seconds);

  const run::RunWriter* run_;
  std::chrono::duration<double> limit_;
  std::function<void(const Position&)> on_stall_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Position position_;
  std::chrono::steady_clock::time_point entered_ = std::chrono::steady_clock::now();
  bool reported_ = false;
  bool finished_ = false;
  bool write_failed_ = false;
  std::thread thread_;
};

}  // namespace keel::train
