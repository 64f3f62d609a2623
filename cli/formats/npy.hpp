// The header of NumPy's .npy files. The array's bytes follow it.
#pragma once

#include "base/array.hpp"

namespace vrampool::cli {

// No header that a segment can use is longer.
constexpr size_t max_npy_header_bytes = 4096;

struct NpyHeader {
  Dtype dtype;
  Shape shape;
  Bytes size;  // of the header
  bool fortran_order = false;
  bool big_endian = false;
};

// `start` is the file's first max_npy_header_bytes, or all of it. An error's message begins with a
// clause on the file.
Result<NpyHeader> parse_npy_header(std::string_view start);
Result<std::string> make_npy_header(const Dtype& dtype, const Shape& shape);

}  // namespace vrampool::cli
