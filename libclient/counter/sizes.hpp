// What the driver's allocations take of a GPU. In doubt it is too little: the rest is measured as
// memory outside the pool.
#pragma once

#include <cuda.h>

#include "base/bytes.hpp"

namespace vrampool::counter {

// Small blocks share pages, and the others have their own.
inline Bytes size_of_block(Bytes asked, Bytes page) {
  const uint64_t mask = (asked > page / 2 ? page.count() : 512) - 1;
  return Bytes{(asked.count() + mask) & ~mask};
}

// These two are at most max_size.
Bytes bytes_of_rows(uint64_t row, uint64_t rows);
Bytes bytes_of_array(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels = 1);

}  // namespace vrampool::counter
