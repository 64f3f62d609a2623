# Clients and daemons that are killed and stopped at random. docs/failure.md has the long run.

add_executable(chaos_client client.cpp sharer.cpp)
target_link_libraries(chaos_client PRIVATE verifier vrampool)

add_executable(chaos chaos.cpp)
target_link_libraries(chaos PRIVATE test_support)
add_dependencies(chaos chaos_client)
foreach(program chaos chaos_client)
  target_compile_options(${program} PRIVATE ${VRAMPOOL_TEST_OPTIONS})
endforeach()

add_test(NAME Chaos.LosesNothing COMMAND chaos 1 200 10)
set_tests_properties(Chaos.LosesNothing PROPERTIES TIMEOUT 600 PROCESSORS 2)

if(TARGET vrampool-preload)
  add_executable(chaos_restless restless.cpp)
  target_compile_options(chaos_restless PRIVATE -O1)
  target_link_libraries(chaos_restless PRIVATE base sim_cuda vrampool)

  add_executable(chaos_pauses pauses.cpp)
  target_compile_options(chaos_pauses PRIVATE ${VRAMPOOL_TEST_OPTIONS})
  target_compile_definitions(chaos_pauses PRIVATE PRELOAD="$<TARGET_FILE:vrampool-preload>")
  target_link_libraries(chaos_pauses PRIVATE test_support)
  add_dependencies(chaos_pauses chaos_restless)

  add_test(NAME Chaos.PausesLoseNothing COMMAND chaos_pauses 1 500)
  set_tests_properties(Chaos.PausesLoseNothing PROPERTIES TIMEOUT 600 PROCESSORS 2)
endif()
