// The header of a file that is given to `vrampool segment put`.
#include "cli/formats/npy.hpp"

#include "tests/fuzz/target.hpp"

using namespace vrampool;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto header = cli::parse_npy_header(fuzz::as_text(data, size));
  if (!header) return 0;
  fuzz::require(header->size <= Bytes{size}, "a header lies within the file");
  const auto bytes = size_of(header->dtype, header->shape);
  fuzz::require(bytes && *bytes <= max_size, "an array is bounded");
  const auto again = cli::parse_npy_header(*cli::make_npy_header(header->dtype, header->shape));
  fuzz::require(again && again->dtype.name == header->dtype.name && again->shape == header->shape,
                "a header survives a round trip");
  return 0;
}
