add_library(policy STATIC
  admission.cpp arbiter.cpp berths.cpp events.cpp headroom.cpp ledger.cpp reclaim.cpp stall.cpp
  starts.cpp turns.cpp)
target_link_libraries(policy PUBLIC base)
