// Between files and segments, through a buffer of 16 MiB. A segment's failures are thrown.
#pragma once

#include <vrampool/segment.hpp>

#include "cli/formats/checkpoint.hpp"
#include "cli/formats/npy.hpp"

namespace vrampool::cli {

// That of an .npy file. Any other is plain bytes, with no header.
Result<NpyHeader> array_in(const InputFile& file);
Result<> load_array(const InputFile& file, const NpyHeader& header, const Segment& segment);
Result<> load_checkpoint(const Checkpoint& checkpoint, const Segment& segment);

// In the form that `path` and the segment call for, as docs/segments.md lists them.
Result<> save_segment(const Segment& segment, const std::string& name, const std::string& path);

}  // namespace vrampool::cli
