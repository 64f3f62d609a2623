target_sources(vrampool PRIVATE
  chunk_source.cpp client.cpp device_heap.cpp fences.cpp gate.cpp host.cpp pauser.cpp
  reclaimer.cpp recorder.cpp stash.cpp)
target_link_libraries(vrampool PRIVATE heap link)
