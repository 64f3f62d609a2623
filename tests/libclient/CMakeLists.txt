add_subdirectory(counter)
add_subdirectory(heap)
add_subdirectory(link)
add_subdirectory(torch)
