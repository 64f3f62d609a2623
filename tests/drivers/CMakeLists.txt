# Our code and the simulation against NVIDIA's own libcuda.so.1, which loads with no GPU.
# `scripts/install-deps.sh test` fetches it.
vrampool_test(real_driver_tests
  SOURCES calls_test.cpp no_device_test.cpp oracle_test.cpp
  LIBRARIES cuda_versions test_support)
target_compile_definitions(real_driver_tests PRIVATE
  DRIVERS="${PROJECT_SOURCE_DIR}/.deps/drivers" NM="${CMAKE_NM}")

if(TARGET vrampool-preload)
  # Its dlsym must end in a jump, and must not be a sanitizer's concern.
  add_executable(entry_point_spy entry_point_spy.cpp)
  target_compile_options(entry_point_spy PRIVATE -O2 -fno-sanitize=all)
  target_link_options(entry_point_spy PRIVATE -fno-sanitize=all)
  set_target_properties(entry_point_spy PROPERTIES ENABLE_EXPORTS ON)
  target_link_libraries(entry_point_spy PRIVATE cuda_headers ${CMAKE_DL_LIBS})

  target_sources(real_driver_tests PRIVATE preload_test.cpp)
  target_compile_definitions(real_driver_tests PRIVATE
    PRELOAD="$<TARGET_FILE:vrampool-preload>" COUNTER="$<TARGET_FILE:vrampool-counter>"
    VENV="${PROJECT_SOURCE_DIR}/.venv")
  add_dependencies(real_driver_tests entry_point_spy)
endif()
