// DLPack is a binary interface that has been stable since 1.0, so its header is not needed.
#include "libclient/named/dlpack.hpp"

#include <dlfcn.h>
#include <vrampool/internal.h>

#include <algorithm>
#include <array>

#include "base/array.hpp"

namespace vrampool {
namespace {

constexpr int32_t dl_cpu = 1;
constexpr int32_t dl_cuda = 2;
constexpr uint64_t dl_read_only = 1;

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t dimensions;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Managed {
  Tensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// The consumer gets one of the two.
struct Export {
  vrampool_segment* segment;
  std::array<int64_t, max_dimensions> shape;
  std::array<int64_t, max_dimensions> strides;
  Managed managed;
  Versioned versioned;
};

template <class Form>
void destroy(Form* form) {
  const auto* whole = static_cast<Export*>(form->context);
  vrampool_segment_close(whole->segment);
  delete whole;
}

template <class Signature>
Signature* look_up(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

// Of Python's stable ABI. Only Python's own calls come here, so the process has it.
struct Python {
  using Destructor = void(void*);
  void* (*new_capsule)(void*, const char*, Destructor*) =
      look_up<void*(void*, const char*, Destructor*)>("PyCapsule_New");
  int (*is_valid)(void*, const char*) = look_up<int(void*, const char*)>("PyCapsule_IsValid");
  void* (*pointer_of)(void*,
                      const char*) = look_up<void*(void*, const char*)>("PyCapsule_GetPointer");
  void* (*release_gil)() = look_up<void*()>("PyEval_SaveThread");
  void (*take_gil)(void*) = look_up<void(void*)>("PyEval_RestoreThread");
};

// Once, since dlsym waits for any dlopen, and the GIL is held here.
const Python& python() {
  static const Python functions;
  return functions;
}

// A consumer renames the capsule that it takes, and the tensor is then its to delete.
template <class Form>
constexpr const char* unused_capsule = "dltensor";
template <>
constexpr const char* unused_capsule<Versioned> = "dltensor_versioned";

// It runs no Python code and makes no call that can fail, so it leaves a pending exception alone,
// and works while the interpreter ends.
template <class Form>
void destroy_capsule(void* capsule) {
  const char* name = unused_capsule<Form>;
  if (python().is_valid(capsule, name) == 0) return;
  void* tensor = python().pointer_of(capsule, name);
  // A close waits for the GPU, whose queued work may need the GIL.
  void* thread = python().release_gil();
  destroy(static_cast<Form*>(tensor));
  python().take_gil(thread);
}

template <class Form>
void* to_capsule(void* tensor) {
  void* capsule = python().new_capsule(tensor, unused_capsule<Form>, destroy_capsule<Form>);
  if (capsule == nullptr) destroy(static_cast<Form*>(tensor));
  return capsule;
}

}  // namespace

Result<void*> to_dlpack(vrampool_segment* segment, const vrampool_segment_info& info, bool on_gpu,
                        bool versioned) {
  TRY_VALUE(dtype, parse_dtype(info.dtype));
  auto* whole = new Export{segment};
  int64_t stride = 1;
  for (size_t i = info.dimensions; i-- > 0;) {
    whole->shape[i] = static_cast<int64_t>(info.shape[i]);
    whole->strides[i] = stride;
    stride *= std::max<int64_t>(whole->shape[i], 1);
  }
  const Tensor tensor{.data = info.address,
                      .device_type = on_gpu ? dl_cuda : dl_cpu,
                      .device_id = info.device,
                      .dimensions = static_cast<int32_t>(info.dimensions),
                      .code = dtype.dlpack_code,
                      .bits = static_cast<uint8_t>(dtype.item_bytes * 8),
                      .lanes = 1,
                      .shape = whole->shape.data(),
                      .strides = whole->strides.data()};
  whole->managed = {tensor, whole, destroy};
  whole->versioned = {1, 1, whole, destroy, info.writable != 0 ? 0 : dl_read_only, tensor};
  return versioned ? static_cast<void*>(&whole->versioned) : &whole->managed;
}

extern "C" VRAMPOOL_API void* vrampool_internal_capsule(void* tensor, int versioned) {
  return versioned != 0 ? to_capsule<Versioned>(tensor) : to_capsule<Managed>(tensor);
}

}  // namespace vrampool
