#pragma once

#include "distributed/process_group.hpp"
#include "distributed/store.hpp"

namespace keel::distributed {

/// Rounds of messages between all hosts, through the store.
class Exchange {
 public:
  Exchange(Store store, const Launch& launch, std::string name)
      : store_(std::move(store)), rank_(launch.rank), size_(launch.size), name_(std::move(name)) {}

  std::vector<Message> all_gather(const Message& own);

 private:
  Store store_;
  int rank_;
  int size_;
  std::string name_;
  int64_t rounds_ = 0;
  std::vector<std::string> posted_;  // This rank's keys of the last round.
};

}  // namespace keel::distributed
