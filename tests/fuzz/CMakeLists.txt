# Everything that reads bytes from outside. `make fuzz` links these with libFuzzer. In any other
# build each is a test that replays its corpus, which is where a finding goes once it is fixed.

add_custom_target(fuzzers)
add_library(fuzz_replay STATIC EXCLUDE_FROM_ALL replay.cpp)
target_compile_options(fuzz_replay PRIVATE ${VRAMPOOL_TEST_OPTIONS})
target_link_libraries(fuzz_replay PRIVATE base)

function(vrampool_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  add_dependencies(fuzzers fuzz_${name})
  if(VRAMPOOL_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_compile_options(fuzz_${name} PRIVATE ${VRAMPOOL_TEST_OPTIONS})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_replay)
    add_test(NAME FuzzCorpus.${name} COMMAND fuzz_${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

vrampool_fuzzer(message ipc)
vrampool_fuzzer(quantity ipc)
vrampool_fuzzer(npy npy)
vrampool_fuzzer(weights weights)
vrampool_fuzzer(trace trace)
vrampool_fuzzer(state daemon)
vrampool_fuzzer(config daemon)
