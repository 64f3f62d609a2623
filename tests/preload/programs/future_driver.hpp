// A driver with a call that no table has, and with calls that print what reaches them.
#pragma once

#include <cuda.h>

extern "C" CUresult cuCallOfTheFuture(int argument);
