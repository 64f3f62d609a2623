target_sources(vrampool PRIVATE
  c_api.cpp c_boundary.cpp internal.cpp lending.cpp nccl.cpp process_client.cpp segments.cpp)
