#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "distributed/collectives.hpp"
#include "distributed/sockets.hpp"

namespace keel::distributed {

Collectives open_gloo(const Store& store, const Launch& launch) {
  using c10d::ProcessGroupGloo;
  // By default Gloo takes the interface in GLOO_SOCKET_IFNAME, or else the address of the machine's name.
  const bool is_named = std::getenv("GLOO_SOCKET_IFNAME") != nullptr;
  const auto options = is_named ? ProcessGroupGloo::Options::create_default(kEndlessWait)
                                : ProcessGroupGloo::Options::create(kEndlessWait);
  if (!is_named) {
    options->devices.push_back(
        ProcessGroupGloo::createDeviceForHostname(launch.one_machine ? "127.0.0.1" : own_address(launch)));
  }
  return c10::make_intrusive<ProcessGroupGloo>(store, launch.rank, launch.size, options);
}

}  // namespace keel::distributed
