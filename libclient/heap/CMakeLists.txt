add_library(heap STATIC grower.cpp cargo.cpp floor_watch.cpp heap.cpp lanes.cpp layout.cpp shrinker.cpp tiling.cpp)
target_link_libraries(heap PUBLIC base)
