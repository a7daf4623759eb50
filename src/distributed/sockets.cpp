#include "distributed/sockets.hpp"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

#include "core/error.hpp"

namespace keel::distributed {
namespace {

struct Endpoint {
  [[nodiscard]] sockaddr* raw() { return reinterpret_cast<sockaddr*>(&address); }

  [[nodiscard]] std::string host() const {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(reinterpret_cast<const sockaddr*>(&address), size, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    return text.data();
  }

  sockaddr_storage address{};
  socklen_t size = sizeof address;
};

/// Those that other machines are likeliest to reach come first: loopback is last, and IPv4 goes before IPv6.
std::vector<Endpoint> store_endpoints(const Launch& launch) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(launch.address.c_str(), std::to_string(launch.port).c_str(), &hints, &found);
  require(error == 0, "MASTER_ADDR is '", launch.address, "', which has no address: ", gai_strerror(error));
  std::vector<Endpoint> endpoints;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    Endpoint& endpoint = endpoints.emplace_back(Endpoint{.size = one->ai_addrlen});
    std::memcpy(&endpoint.address, one->ai_addr, one->ai_addrlen);
  }
  freeaddrinfo(found);
  std::ranges::stable_sort(endpoints, {}, [](const Endpoint& one) {
    return std::pair(one.host().starts_with("127.") || one.host() == "::1", one.address.ss_family != AF_INET);
  });
  return endpoints;
}

}  // namespace

int listen_for_ranks(const Launch& launch) {
  int error = 0;
  for (Endpoint& endpoint : store_endpoints(launch)) {
    const int descriptor = socket(endpoint.address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    if (descriptor >= 0 && setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(descriptor, endpoint.raw(), endpoint.size) == 0 && listen(descriptor, SOMAXCONN) == 0)
      return descriptor;
    error = errno;
    if (descriptor >= 0) close(descriptor);
    if (error == EADDRINUSE) break;
  }
  throw InputError("rank 0 cannot listen on ", launch.address, ":", launch.port, ": ",
                   std::generic_category().message(error),
                   error == EADDRINUSE || error == EACCES
                       ? ". Set another MASTER_PORT"
                       : ". Set MASTER_ADDR, at least for rank 0, to an address of its own machine");
}

// Connecting a datagram socket picks a route, and sends nothing.
std::string own_address(const Launch& launch) {
  for (Endpoint& endpoint : store_endpoints(launch)) {
    const int descriptor = socket(endpoint.address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) continue;
    Endpoint own;
    const bool has_route =
        connect(descriptor, endpoint.raw(), endpoint.size) == 0 && getsockname(descriptor, own.raw(), &own.size) == 0;
    close(descriptor);
    if (has_route) return own.host();
  }
  throw DeviceError("this machine has no route to ", launch.address, "; check MASTER_ADDR");
}

}  // namespace keel::distributed
