# The simulated CUDA libraries, in build/sim, and the means to control them: docs/simulation.md.

add_library(sim_machine STATIC machine/allocation.cpp machine/holds.cpp machine/shared_state.cpp)
target_include_directories(sim_machine PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sim_machine PUBLIC cuda_headers Threads::Threads)

# sim_library(TARGET FILE_NAME SOURCES...)
function(sim_library target name)
  add_library(${target} SHARED ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim
    CXX_VISIBILITY_PRESET default
    LINK_DEPENDS ${exports})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:-Bsymbolic LINKER:-z,nodelete)
  target_link_libraries(${target} PRIVATE sim_machine)
endfunction()

sim_library(sim_cuda cuda
  driver/address_space.cpp driver/arrays.cpp driver/callbacks.cpp driver/capture.cpp
  driver/contexts.cpp driver/copies.cpp driver/devices.cpp driver/driver.cpp driver/engine.cpp
  driver/entry_points.cpp driver/errors.cpp driver/events.cpp driver/graph_memory.cpp
  driver/host_memory.cpp driver/kernels.cpp driver/legacy_memory.cpp driver/not_simulated.cpp
  driver/operation.cpp driver/per_thread.cpp driver/pool.cpp driver/pool_calls.cpp driver/serve.cpp
  driver/stream_ordered.cpp driver/streams.cpp driver/vmm.cpp)
include(cuda_versions.cmake)
target_link_libraries(sim_cuda PRIVATE cuda_versions)
sim_library(sim_nvml nvidia-ml nvml.cpp)
set_target_properties(sim_cuda sim_nvml PROPERTIES SOVERSION 1)

sim_library(sim_runtime vrampool-sim-runtime
  runtime/cublas.cpp runtime/devices.cpp runtime/kernels.cpp runtime/memory.cpp runtime/runtime.cpp
  runtime/streams.cpp)
target_link_libraries(sim_runtime PRIVATE ${CMAKE_DL_LIBS})

# Its file has another name than its soname, so that only a program that asks for it gets it.
sim_library(sim_cudart vrampool-sim-cudart runtime/soname.cpp)
set_target_properties(sim_cudart PROPERTIES NO_SONAME ON)
target_link_options(sim_cudart PRIVATE LINKER:-soname,libcudart.so.13 LINKER:--no-as-needed)
target_link_libraries(sim_cudart PRIVATE sim_runtime)

add_library(sim_control STATIC control.cpp costs.cpp)
target_link_libraries(sim_control PUBLIC sim_machine ${CMAKE_DL_LIBS})
add_dependencies(sim_control sim_cuda sim_cudart sim_nvml sim_runtime)

find_package(CLI11 REQUIRED)
add_executable(vrampool-sim vrampool_sim.cpp)
target_compile_options(vrampool-sim PRIVATE -O0)
target_link_libraries(vrampool-sim PRIVATE base sim_control CLI11::CLI11)
