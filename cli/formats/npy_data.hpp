// The array of an .npy file, turned into what a segment holds: C order, and little-endian.
#pragma once

#include <functional>

#include "cli/formats/npy.hpp"

namespace vrampool::cli {

// Offsets count from the array's first byte.
using ReadAt = std::function<Result<>(Bytes offset, std::span<char> to)>;
using WriteAt = std::function<Result<>(Bytes offset, std::span<const char> from)>;

// Reads and writes each byte once, through at most two buffers of `piece` bytes.
Result<> copy_npy_data(const NpyHeader& header, Bytes piece, const ReadAt& read,
                       const WriteAt& write);

}  // namespace vrampool::cli
