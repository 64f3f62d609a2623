// The variables by which a command's processes find their way into its job.
#pragma once

#include "cli/launch/keeper.hpp"
#include "cli/launch/process.hpp"

namespace vrampool::cli {

// For a keeper that has been admitted.
Result<Environment> command_environment(const Keeper& keeper);
// Every Python under the command then runs the hook, which puts PyTorch in the pool.
Result<> add_python_hook(Environment& variables, const std::string& backend);
// An outer `run` may have set it.
bool has_preload(const Environment& variables);
Result<> set_preload(Environment& variables, bool wanted);
// For a Python whose PyTorch has no adapter.
void offer_preload_to_hook(Environment& variables, bool allowed);
// The job's first client takes the file, if it finds it empty.
Result<> add_recording(Environment& variables, const std::string& path);

}  // namespace vrampool::cli
