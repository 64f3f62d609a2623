find_package(fmt REQUIRED GLOBAL)

add_library(base STATIC
  array.cpp error.cpp format.cpp invariant.cpp quantity.cpp text.cpp thread.cpp timeline.cpp
  uuid.cpp)
set_source_files_properties(invariant.cpp PROPERTIES
  COMPILE_DEFINITIONS VRAMPOOL_CHECKS=$<BOOL:${VRAMPOOL_CHECKS}>)
target_include_directories(base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(base PUBLIC Threads::Threads
                      PRIVATE cuda_headers fmt::fmt-header-only ${CMAKE_DL_LIBS})
target_compile_definitions(base PUBLIC VRAMPOOL_VERSION_TEXT="${PROJECT_VERSION}")
