# Each includes only those before it.
add_library(policy STATIC
  ledger.cpp pending_requests.cpp paces.cpp pulses.cpp learners.cpp berths.cpp reclaimer.cpp
  turn_giver.cpp sleepers.cpp wakes.cpp courtesy.cpp turn_queue.cpp shares.cpp guarantees.cpp
  admissions.cpp precedence.cpp room_for_peaks.cpp starts.cpp headroom.cpp vain_waits.cpp
  granter.cpp wait_graph.cpp stall_breaker.cpp outlook.cpp arbiter.cpp vacancies.cpp
  placement_queue.cpp)
target_link_libraries(policy PUBLIC base)
