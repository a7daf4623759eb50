#include "train/watchdog.hpp"

#include <unistd.h>

#include "core/json.hpp"
#include "core/log.hpp"

namespace keel::train {

Watchdog::Watchdog(const run::RunWriter* run, double seconds, std::function<void(const Position&)> on_stall)
    : run_(run), limit_(seconds), on_stall_(std::move(on_stall)), thread_([this] { watch(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Watchdog::enter(int64_t step, Stage stage) {
  const std::scoped_lock lock(mutex_);
  position_ = {step, stage};
  entered_ = std::chrono::steady_clock::now();
  reported_ = false;
}

Watchdog::Position Watchdog::position() {
  const std::scoped_lock lock(mutex_);
  return position_;
}

void Watchdog::watch() {
  const auto period = std::clamp(limit_ / 4, std::chrono::duration<double>(0.01), std::chrono::duration<double>(2));
  std::unique_lock lock(mutex_);
  auto last_look = std::chrono::steady_clock::now();
  do {
    const auto now = std::chrono::steady_clock::now();
    // If this thread has not run either, the whole process was suspended, which is no stall.
    if (now - std::exchange(last_look, now) > 3 * period) entered_ = now;
    const std::chrono::duration<double> idle = now - entered_;
    if (idle > limit_ && !std::exchange(reported_, true)) on_stall_(position_);
    const Position position = position_;
    lock.unlock();
    beat(position, idle.count());
    lock.lock();
  } while (!wake_.wait_for(lock, period, [&] { return finished_; }));
  beat({position_.step, Stage::ended}, 0);
}

void Watchdog::beat(const Position& position, double idle_seconds) {
  const std::optional<fs::path> folder = run_ != nullptr ? run_->location() : std::nullopt;
  if (!folder) return;
  Json json = Format{"keel-heartbeat", 1}.header();
  json.update({{"time", std::time(nullptr)},
               {"pid", getpid()},
               {"step", position.step},
               {"phase", stage_name(position.stage)},
               {"seconds_in_phase", idle_seconds}});
  try {
    write_file(*folder / "heartbeat.json", json_text(json));
  } catch (const Error& error) {
    if (!std::exchange(write_failed_, true)) log::warning("the heartbeat has stopped: ", error.what());
  }
}

}  // namespace keel::train
