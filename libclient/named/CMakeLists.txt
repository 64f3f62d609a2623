target_sources(vrampool PRIVATE attachment.cpp dlpack.cpp filling.cpp options.cpp view.cpp)
