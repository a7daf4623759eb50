#pragma once

#include "distributed/launch.hpp"

// Nothing between the ranks is authenticated, so they listen on one address, and not on every interface.
namespace keel::distributed {

/// A socket that listens on the store's address alone. Throws an InputError if this machine cannot do that.
int listen_for_ranks(const Launch& launch);

/// This machine's address on the way to the store's.
std::string own_address(const Launch& launch);

}  // namespace keel::distributed
