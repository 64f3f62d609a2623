#include "libclient/counter/sizes.hpp"

#include <algorithm>

namespace vrampool::counter {
namespace {

uint64_t product(uint64_t a, uint64_t b) {
  uint64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? UINT64_MAX : result;
}

uint64_t bits_of_element(CUarray_format format, uint64_t channels) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
      return 8 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
      return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 32 * channels;
    case CU_AD_FORMAT_BC1_UNORM:
    case CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM:
    case CU_AD_FORMAT_BC4_SNORM:
      return 4;
    default:
      // No other compressed or video format has less.
      return 8;
  }
}

}  // namespace

Bytes bytes_of_rows(uint64_t row, uint64_t rows) {
  return std::min(Bytes{product(row, rows)}, max_size);
}

Bytes bytes_of_array(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels) {
  // Their memory is cuMemCreate's.
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0_B;
  const bool has_layers = (array.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const auto at = [](uint64_t extent, unsigned level) {
    return std::max<uint64_t>(extent >> level, 1);
  };
  Bytes sum;
  for (unsigned level = 0; level < std::clamp(levels, 1U, 64U); ++level) {
    const uint64_t bits =
        product(at(array.Width, level), bits_of_element(array.Format, array.NumChannels));
    sum += bytes_of_rows(bits / 8,
                         product(at(array.Height, level), at(array.Depth, has_layers ? 0 : level)));
  }
  return std::min(sum, max_size);
}

}  // namespace vrampool::counter
