// What must hold in any history, checked against the model's own books.
#pragma once

#include "tests/daemon/policy/scene.hpp"

namespace vrampool::test {

// These two after each tick.
void check_books(const Scene& scene, const Arbiter& arbiter);
void check_waiters(const Scene& scene, const Arbiter& arbiter);
// For a request that is being refused as deadlocked.
void check_deadlock(const Scene& scene, const ModelJob& job, const Request& request);

}  // namespace vrampool::test
