add_library(heap STATIC grower.cpp heap.cpp shrinker.cpp)
target_link_libraries(heap PUBLIC base)
