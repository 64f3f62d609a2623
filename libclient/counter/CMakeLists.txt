add_library(books STATIC books.cpp sizes.cpp)
target_link_libraries(books PUBLIC cuda_headers ipc)

# The preload loads it from its own folder when CUDA starts. It shares nothing with libvrampool,
# which may be of another release in the same process.
add_library(vrampool-counter MODULE
  contexts.cpp counter.cpp creditor.cpp handles.cpp hook.cpp hook_blocks.cpp hook_devices.cpp
  hook_pools.cpp hook_vmm.cpp queries.cpp stream_pools.cpp)
target_link_libraries(vrampool-counter PRIVATE books link)
guest_library(vrampool-counter)
add_dependencies(vrampool-preload vrampool-counter)
# Its private names are also those of other hooks.
set_source_files_properties(hook_pools.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
