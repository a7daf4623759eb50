#pragma once

namespace keel::platform {

/// Idle OpenMP threads spin. On free cores that can double the speed of a small model. On shared cores it takes the
/// time of the very thread that they wait for, in each of a step's many parallel regions.
///
/// From this call on, they sleep instead for as long as this process's threads have to queue for a core. The number of
/// threads stays, and so do all results. It does nothing if OMP_WAIT_POLICY or GOMP_SPINCOUNT is set.
void yield_cores_when_shared();

}  // namespace keel::platform
