// CUDA arrays and mipmapped arrays. They take memory, but nothing reads or writes them.
#include <bit>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

using Shape = CUDA_ARRAY3D_DESCRIPTOR;

// 0 for the formats that are not simulated: those for video, and the normalised and compressed.
std::size_t channel_bytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

bool has_layers(const Shape& shape) {
  return (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
}

// The largest width, height and depth, as on an A100.
std::array<std::size_t, 3> limits_of(const Shape& shape, bool mipmapped) {
  if (has_layers(shape)) return {32768, 32768, 2048};
  if (shape.Depth > 0) return {16384, 16384, 16384};
  if (mipmapped) return {32768, 32768, 0};
  return {131072, 65536, 0};
}

void check_shape(const Shape& shape, bool mipmapped) {
  require(shape.Flags < 2 * CUDA_ARRAY3D_VIDEO_ENCODE_DECODE, "unknown flags ", shape.Flags);
  require(shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4,
          "an element has 1, 2 or 4 channels");
  const bool layered = (shape.Flags & CUDA_ARRAY3D_LAYERED) != 0;
  require(shape.Width > 0 && (layered ? shape.Depth > 0 : shape.Depth == 0 || shape.Height > 0),
          "the extents are of no kind of array");
  if ((shape.Flags & CUDA_ARRAY3D_CUBEMAP) != 0) {
    require(shape.Width == shape.Height && (layered ? shape.Depth % 6 == 0 : shape.Depth == 6),
            "a cubemap has six square faces");
  }
  const auto [width, height, depth] = limits_of(shape, mipmapped);
  require(shape.Width <= width && shape.Height <= height && shape.Depth <= depth,
          "the extents are over the device's limits");
}

// Each level halves every extent but the layers.
std::size_t elements_of(const Shape& shape, unsigned levels) {
  const auto most =
      static_cast<unsigned>(std::bit_width(std::max({shape.Width, shape.Height, shape.Depth})));
  std::size_t elements = 0;
  for (unsigned level = 0; level < std::clamp(levels, 1U, most); ++level) {
    const auto halved = [&](std::size_t extent) {
      return std::max<std::size_t>(extent >> level, 1);
    };
    elements += halved(shape.Width) * halved(shape.Height) *
                (has_layers(shape) ? shape.Depth : halved(shape.Depth));
  }
  return elements;
}

template <class ArrayHandle>
CUresult add_array(Driver& driver, ArrayHandle& handle, const Shape& shape, unsigned levels) {
  constexpr bool mipmapped = std::is_same_v<ArrayHandle, CUmipmappedArray>;
  driver.check_capture_mode();
  Array array{.context = &driver.current_context(), .mipmapped = mipmapped};
  if (channel_bytes(shape.Format) == 0) return CUDA_ERROR_NOT_SUPPORTED;
  check_shape(shape, mipmapped);
  if ((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) == 0) {
    const std::size_t size =
        elements_of(shape, levels) * shape.NumChannels * channel_bytes(shape.Format);
    array.memory = driver.allocate({.size = driver.granular(size), .bank = array.context->gpu});
    if (!array.memory) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  driver.arrays[handle = Driver::new_handle<ArrayHandle>()] = std::move(array);
  return CUDA_SUCCESS;
}

CUresult destroy_array(const char* name, void* handle, bool mipmapped) {
  return serve(name, Call::free, {}, [&](Driver& driver) {
    driver.check_capture_mode();
    const auto found = driver.arrays.find(handle);
    if (found == driver.arrays.end() || found->second.mipmapped != mipmapped) {
      refuse(CUDA_ERROR_INVALID_HANDLE, handle, " is no such array, or has been destroyed");
    }
    driver.arrays.erase(found);
  });
}

}  // namespace

CUresult cuArrayCreate(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* flat) {
  return serve(__func__, Call::alloc, {}, [&](Driver& driver) {
    const Shape shape{.Width = out(flat).Width,
                      .Height = flat->Height,
                      .Format = flat->Format,
                      .NumChannels = flat->NumChannels};
    return add_array(driver, out(handle), shape, 1);
  });
}

CUresult cuArray3DCreate(CUarray* handle, const Shape* shape) {
  return serve(__func__, Call::alloc, {},
               [&](Driver& driver) { return add_array(driver, out(handle), out(shape), 1); });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const Shape* shape, unsigned levels) {
  return serve(__func__, Call::alloc, {},
               [&](Driver& driver) { return add_array(driver, out(handle), out(shape), levels); });
}

CUresult cuArrayDestroy(CUarray handle) { return destroy_array(__func__, handle, false); }

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return destroy_array(__func__, handle, true);
}
