add_library(heap STATIC growing.cpp heap.cpp shrinking.cpp)
target_link_libraries(heap PUBLIC base)
