# Each includes only those before it.
add_library(policy STATIC
  ledger.cpp pending_requests.cpp paces.cpp berths.cpp reclaimer.cpp turn_giver.cpp admissions.cpp
  room_for_peaks.cpp starts.cpp headroom.cpp granter.cpp stall_breaker.cpp arbiter.cpp)
target_link_libraries(policy PUBLIC base)
