target_sources(daemon PRIVATE
  chunk.cpp chunk_store.cpp chunks.cpp credits.cpp devices.cpp grants.cpp growth.cpp loans.cpp
  borrowings.cpp outside.cpp outsiders.cpp pauses.cpp pool_device.cpp private_segments.cpp
  reclaims.cpp rooms.cpp)
