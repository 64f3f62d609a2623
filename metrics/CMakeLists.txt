add_library(phrases STATIC phrases.cpp)
target_link_libraries(phrases PUBLIC base)
add_library(metrics STATIC exporter.cpp exposition.cpp series_budget.cpp)
target_link_libraries(metrics PUBLIC phrases PRIVATE Boost::headers)
# GCC warns that TSan does not see Asio's fences. The mutex beside them is enough for it.
set_source_files_properties(exporter.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
