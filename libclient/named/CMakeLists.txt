target_sources(vrampool PRIVATE
  attachment.cpp attachments.cpp dlpack.cpp options.cpp reach.cpp remote_segment.cpp replicas.cpp
  view.cpp)
