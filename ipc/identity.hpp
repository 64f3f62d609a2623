#pragma once

#include "ipc/message.hpp"

namespace vrampool {

// What a message carries of a command line.
constexpr size_t max_command_line_bytes = 512;

bool is_in_container();

// Fills in who this process is, for operators: its Slurm job or container and, unless it is a
// launcher, its program and command line. The daemon cannot look these up across namespaces.
void describe_process(wire::JoinT& join);

}  // namespace vrampool
