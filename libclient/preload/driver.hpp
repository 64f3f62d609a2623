// The process's libcuda.so.1, once the program has loaded it.
//
// Nothing here takes a lock: any of it can run under the loader's, in a library's constructor.
// Threads that come together do the same work, with the same result.
#pragma once

#include "libclient/preload/stubs.hpp"

namespace vrampool::preload {

// Its wrapper, if it is a function of the driver. Else itself.
void* wrap(void* function);
// Whether anything but our export has that name.
bool exists(Entry entry);

}  // namespace vrampool::preload
