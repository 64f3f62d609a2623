# The benchmarks of docs/performance.md and docs/sharing.md. A plain build leaves them out.
find_package(benchmark REQUIRED)

add_executable(bench_pool EXCLUDE_FROM_ALL pool_bench.cpp)
target_link_libraries(bench_pool PRIVATE base vrampool benchmark::benchmark_main)

add_executable(bench_give_up EXCLUDE_FROM_ALL give_up.cpp)
target_link_libraries(bench_give_up PRIVATE heap trace vrampool)

add_executable(bench_placement EXCLUDE_FROM_ALL placement_bench.cpp)
target_link_libraries(bench_placement PRIVATE policy)

add_custom_target(benchmarks)
add_dependencies(benchmarks bench_pool bench_give_up bench_placement)

if(TARGET vrampool-preload)
  add_library(bench_idle_allocator SHARED EXCLUDE_FROM_ALL idle_allocator.cpp)
  set_target_properties(bench_idle_allocator PROPERTIES CXX_VISIBILITY_PRESET default)
  target_link_libraries(bench_idle_allocator PUBLIC cuda_headers)
  add_executable(bench_preload EXCLUDE_FROM_ALL preload_bench.cpp)
  target_link_libraries(bench_preload PRIVATE bench_idle_allocator sim_cuda ${CMAKE_DL_LIBS})
  add_dependencies(benchmarks bench_preload)
endif()

if(TARGET torch_cuda_libraries)
  # Apart from PyTorch's headers, which bring another version of fmt.
  add_library(bench_replay OBJECT EXCLUDE_FROM_ALL job.cpp loads.cpp replay.cpp)
  target_link_libraries(bench_replay PUBLIC trace vrampool sim_control)
  add_library(bench_replayer MODULE EXCLUDE_FROM_ALL torch_allocator.cpp)
  target_link_libraries(bench_replayer PRIVATE bench_replay torch_cuda_libraries)
  add_dependencies(benchmarks bench_replayer)
endif()
