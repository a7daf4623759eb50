#include "distributed/store.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <thread>

#include "core/error.hpp"
#include "distributed/sockets.hpp"

namespace keel::distributed {
namespace {

std::string store_address(const Launch& launch) { return concat(launch.address, ":", launch.port); }

Store open_store(const Launch& launch, bool is_server, std::chrono::milliseconds limit) {
  c10d::TCPStoreOptions options{.port = launch.port, .isServer = is_server, .waitWorkers = false, .timeout = limit};
  if (is_server) options.masterListenFd = listen_for_ranks(launch);  // Left to itself, it takes every interface.
  try {
    const Store store = c10::make_intrusive<c10d::TCPStore>(launch.address, options);
    store->setTimeout(kEndlessWait);
    return c10::make_intrusive<c10d::PrefixStore>("keel", store);
  } catch (const c10::Error& error) {
    throw DeviceError("cannot ", is_server ? "listen on " : "reach rank 0 at ", store_address(launch), ": ",
                      error.what_without_backtrace(), ". Check MASTER_ADDR and MASTER_PORT");
  }
}

/// Numbers the attempts of a job that its launcher restarts. torchrun's own count will not do: an agent counts only the
/// failures of its own machine. So rank 0 draws the number. Each other rank draws a ticket and waits for the answer to
/// it, which no rank 0 can have written before this rank began.
class AttemptNumber {
 public:
  AttemptNumber(const Launch& launch, Store store) : is_first_(launch.rank == 0), store_(std::move(store)) {
    // A store of rank 0's own sees a single attempt.
    if (launch.launcher_has_store) drawn_ = store_->add(is_first_ ? "attempts" : "tickets", 1);
  }

  /// Nothing while this rank's ticket has no answer. On rank 0 each call answers the tickets drawn since the last.
  std::optional<std::string> poll() {
    if (drawn_ == 0) return "0";
    if (!is_first_)
      return store_->check({answer_key(drawn_)}) ? std::optional(store_->get_to_str(answer_key(drawn_))) : std::nullopt;
    for (const int64_t tickets = store_->add("tickets", 0); answered_ < tickets;)
      store_->set(answer_key(++answered_), std::to_string(drawn_));
    return std::to_string(drawn_);
  }

 private:
  static std::string answer_key(int64_t ticket) { return concat("answer/", ticket); }

  bool is_first_;
  Store store_;
  int64_t drawn_ = 0;
  int64_t answered_ = 0;
};

}  // namespace

Connections meet(const Launch& launch, std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  const auto has_time_after_a_pause = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return std::chrono::steady_clock::now() < deadline;
  };
  const auto absent = [&](const Strings& ranks) {
    return DeviceError("of the ", launch.size, " ranks that ", launch.launcher, " announced, these have not come to ",
                       store_address(launch), " in ", limit.count() / 1000, " s: ", join(ranks, ", "),
                       !launch.one_machine && own_address(launch).starts_with("127.")
                           ? ". Here MASTER_ADDR stands for loopback; set it to an address that other machines reach"
                           : "");
  };
  const Store shared = open_store(launch, launch.rank == 0 && !launch.launcher_has_store, limit);
  AttemptNumber number(launch, shared);
  std::optional<std::string> attempt;
  while (!(attempt = number.poll())) {
    if (!has_time_after_a_pause()) throw absent({"0"});
  }
  const auto of_attempt = [&](const Store& all) { return c10::make_intrusive<c10d::PrefixStore>(*attempt, all); };

  const Store store = of_attempt(shared);
  require(store->add(concat("joined/", launch.rank), 1) == 1, "the job at ", store_address(launch),
          " already has a rank ", launch.rank, ". If that is another job, set another MASTER_PORT");
  store->add(concat("beat/", launch.rank), 1);
  for (int64_t joined = store->add("joined", 1); joined < launch.size; joined = store->add("joined", 0)) {
    if (launch.rank == 0) number.poll();
    if (has_time_after_a_pause()) continue;
    Strings missing;
    for (int rank = 0; rank < launch.size; ++rank) {
      if (!store->check({concat("joined/", rank)})) missing.push_back(std::to_string(rank));
    }
    if (missing.empty()) break;
    throw absent(missing);
  }
  return {store, of_attempt(open_store(launch, false, limit))};
}

}  // namespace keel::distributed
