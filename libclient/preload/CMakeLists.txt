# It is in every process of a job, and its dlsym runs before any constructor, a sanitizer's too. So
# it needs libc alone, and is never instrumented.
add_library(vrampool-preload MODULE dlsym.cpp driver.cpp gate.cpp stubs.cpp)
target_include_directories(vrampool-preload PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(vrampool-preload PRIVATE
  -fno-exceptions -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
target_link_options(vrampool-preload PRIVATE
  -fno-sanitize=all LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete LINKER:--hash-style=gnu)
target_link_libraries(vrampool-preload PRIVATE ${CMAKE_DL_LIBS})
