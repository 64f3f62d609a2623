add_subdirectory(heap)
add_subdirectory(torch)
