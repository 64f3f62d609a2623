// A driver with a call that no table has, and with calls that print what reaches them.
#pragma once

// The only calls that take a float are deprecated.
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>

extern "C" CUresult cuCallOfTheFuture(int argument);
