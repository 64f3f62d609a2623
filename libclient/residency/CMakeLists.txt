target_sources(vrampool PRIVATE
  chunk_source.cpp client.cpp device_heap.cpp fences.cpp reclaimer.cpp recorder.cpp)
target_link_libraries(vrampool PRIVATE heap link)
