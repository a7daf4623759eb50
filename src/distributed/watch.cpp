#include "distributed/watch.hpp"

#include <thread>

#include "core/log.hpp"

namespace keel::distributed {

namespace {

constexpr std::chrono::duration<double> kRound(0.25);
constexpr int64_t kShortPatience = 12;  // Rounds; for when a rank is already known to be missing.

Failure lost_rank(int rank, const std::string& how) {
  return {.guard = kRankLost,
          .message = how + ". It may have been killed, as by the kernel for lack of memory, or its machine may be down",
          .code = ExitCode::device,
          .rank = rank};
}

std::vector<uint8_t> serialized(const Failure& f) {
  return Message::to_cbor(Message::array({f.guard, f.message, f.code, f.step, f.stage, *f.rank}));
}

Failure deserialized(const std::vector<uint8_t>& bytes) {
  const Message m = Message::from_cbor(bytes);
  return {.guard = m[0], .message = m[1], .code = m[2], .step = m[3], .stage = m[4], .rank = m[5].get<int>()};
}

[[noreturn]] void wait_for_the_end() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace

std::string describe(const Failure& failure) {
  if (failure.cause() == Cause::rank_lost) return concat("rank ", *failure.rank, " is lost: ", failure.message);
  return failure.guard.empty() ? concat("on rank ", *failure.rank, ": ", failure.message) : failure.text();
}

Watch::Watch(const Launch& launch, Store own_connection, double timeout_seconds)
    : launch_(launch),
      store_(std::move(own_connection)),
      patience_(static_cast<int64_t>(timeout_seconds / kRound.count())) {
  for (int rank = 0; rank < (launch.rank == 0 ? launch.size : 1); ++rank) watched_.push_back(concat("beat/", rank));
  beats_.resize(watched_.size());
  silent_rounds_.resize(watched_.size());
  std::thread([this] { poll(); }).detach();
  std::thread([this] { time_the_store(); }).detach();
}

void Watch::raise(const Failure& failure) {
  {
    const std::scoped_lock lock(mutex_);
    if (!raised_) raised_ = failure;
  }
  wait_for_the_end();
}

void Watch::suspect(const std::string& error) {
  {
    const std::scoped_lock lock(mutex_);
    broken_connection_ = error.substr(0, error.find('\n'));
  }
  wait_for_the_end();
}

void Watch::poll_for_errors(ErrorProbe probe) {
  const std::scoped_lock lock(mutex_);
  probe_ = std::move(probe);
}

void Watch::on_failure(std::function<std::string(const Failure&)> report) {
  const std::scoped_lock lock(mutex_);
  report_ = std::move(report);
}

void Watch::stop() {
  const std::scoped_lock between_rounds(round_);
  stopped_ = true;
}

std::optional<Failure> Watch::look_around() {
  std::unique_lock lock(mutex_);
  if (probe_ && !broken_connection_) broken_connection_ = probe_();
  const std::optional<std::string> broken = broken_connection_;
  if (raised_) return raised_;
  lock.unlock();

  const bool is_suspicious = store_->add("suspicion", broken ? 1 : 0) > 0;
  const std::vector<std::vector<uint8_t>> beats = store_->multiGet(watched_);
  for (int rank = 0; rank < std::ssize(beats); ++rank) {
    int64_t& silent = silent_rounds_[rank];
    silent = std::exchange(beats_[rank], beats[rank]) == beats[rank] ? silent + 1 : 0;
    if (is_suspicious && silent >= kShortPatience) return lost_rank(rank, "its connection broke, and it is silent");
    if (silent >= patience_)
      return lost_rank(rank, concat("it has given no sign of life for ", static_cast<double>(silent) * kRound.count(),
                                    " s (ranks.timeout_seconds)"));
  }
  if (broken && ++suspicious_rounds_ > 3 * kShortPatience)
    return Failure{.guard = kRankLost,
                   .message = "a connection broke, though all ranks live: " + *broken,
                   .code = ExitCode::device,
                   .rank = launch_.rank};
  return std::nullopt;
}

Failure Watch::store_is_lost(const std::string& how) const {
  return lost_rank(0, concat(launch_.launcher_has_store ? "its launcher" : "its process", " at ", launch_.address, ":",
                             launch_.port, " ", how));
}

void Watch::poll() {
  try {
    for (;; ++rounds_, std::this_thread::sleep_for(kRound)) {
      const std::scoped_lock lock(round_);
      if (stopped_) return;
      store_->add(concat("beat/", launch_.rank), 1);
      if (const std::optional<Failure> found = look_around()) store_->compareSet("failure", {}, serialized(*found));
      if (store_->check({"failure"})) end_process(deserialized(store_->get("failure")), true);
    }
  } catch (const std::exception&) {
    end_process(store_is_lost("has closed the connection"), false);
  }
}

void Watch::time_the_store() {
  int64_t seen = 0;
  for (int64_t silent = 0; !stopped_;) {
    std::this_thread::sleep_for(kRound);
    const int64_t now = rounds_;
    silent = std::exchange(seen, now) == now ? silent + 1 : 0;
    if (silent > patience_) end_process(store_is_lost("does not answer (ranks.timeout_seconds)"), false);
  }
}

// A launcher kills all ranks once one has ended. So none ends before rank 0 has reported, and rank 0, which may have
// the store, ends only when the others have read the failure.
void Watch::end_process(const Failure& failure, bool store_answers) {
  if (stopped_) return;
  if (int none = 0; exit_code_.compare_exchange_strong(none, static_cast<int>(failure.code))) {
    std::string message = describe(failure);
    if (const std::scoped_lock lock(mutex_); report_ && !failure.guard.empty()) message = report_(failure);
    log::set_status_line("");
    log::error(message);
  }
  const auto await = [&](const char* counter, int64_t count, int64_t rounds) {
    while (store_->add(counter, 0) < count && rounds-- > 0) std::this_thread::sleep_for(kRound);
  };
  const bool is_lost = failure.cause() == Cause::rank_lost;
  if (store_answers && launch_.rank == 0) {
    store_->add("reported", 1);
    await("warned", launch_.size - (is_lost ? 2 : 1), kShortPatience);
  } else if (store_answers) {
    if (!is_lost || failure.rank != 0) await("reported", 1, patience_);
    store_->add("warned", 1);
  }
  std::_Exit(exit_code_);
}

}  // namespace keel::distributed
