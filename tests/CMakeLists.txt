find_package(GTest REQUIRED)
include(GoogleTest)

# Test code spends its time in the compiler, not in running.
set(VRAMPOOL_TEST_OPTIONS -O0)

# vrampool_test(NAME SOURCES ... LIBRARIES ...): a GoogleTest program, with a CTest test per case.
function(vrampool_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE ${VRAMPOOL_TEST_OPTIONS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

# The unit tests have the folders of the code that they test. The suites run the whole product.
set(units base ipc metrics daemon libclient cli)
set(suites integration segments preload pause ops failure chaos fuzz gpu drivers bench python)

foreach(folder sim/selftest support layers ${units} ${suites})
  add_subdirectory(${folder})
endforeach()
