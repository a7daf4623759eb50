#pragma once

#include <ATen/record_function.h>

namespace keel::platform {

/// Gives the work issued during its lifetime a name in a profile.
class Phase {
 public:
  explicit Phase(const char* name) : record_(at::RecordScope::USER_SCOPE) {
    if (record_.isActive()) record_.before(name);
  }

 private:
  at::RecordFunction record_;
};

template <typename Work>
auto in_phase(const char* name, const Work& work) {
  const Phase phase(name);
  return work();
}

}  // namespace keel::platform
