target_sources(daemon PRIVATE
  attachments.cpp catalog.cpp fd_store.cpp filling.cpp layout.cpp lifetimes.cpp named_segment.cpp
  opening.cpp quotas.cpp state_file.cpp waits.cpp)
