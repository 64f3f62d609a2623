find_package(Boost 1.81 REQUIRED GLOBAL)
find_package(FlatBuffers NAMES FlatBuffers flatbuffers REQUIRED GLOBAL)
find_program(FLATC flatc REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/ipc/wire_generated.h
  COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api --object-suffix T --reflect-types
          --no-warnings -o ${generated}/ipc ${CMAKE_CURRENT_SOURCE_DIR}/wire.fbs
  DEPENDS wire.fbs)

add_library(ipc STATIC ${generated}/ipc/wire_generated.h alignment.cpp identity.cpp job_options.cpp
            lease.cpp message.cpp socket.cpp stats_page.cpp successor.cpp)
target_include_directories(ipc SYSTEM PUBLIC ${generated})
target_link_libraries(ipc PUBLIC base PRIVATE Boost::headers)
