/* Named segments: arrays that are loaded once, and that every process maps with no copy.
 *
 *   vrampool_segment_options_set(options, "create", "true");
 *   vrampool_segment_open(client, "features", options, &segment);   // all ranks, together
 *   vrampool_segment_info info = {.size = sizeof info};
 *   vrampool_segment_get_info(segment, &info);
 *   if (info.filling) {                                             // one of them
 *     vrampool_segment_allocate(segment, "float32", (uint64_t[]){rows, 128}, 2);
 *     vrampool_segment_get_info(segment, &info);
 *     load<<<grid, threads, 0, stream>>>(info.address);
 *     vrampool_segment_publish(segment, stream);
 *   }
 *
 * The rules at the top of <vrampool/vrampool.h> apply. No call on a segment may overlap its close,
 * and vrampool_close closes all of the client's segments. docs/segments.md is the manual.
 */
#ifndef VRAMPOOL_SEGMENT_H
#define VRAMPOOL_SEGMENT_H

#include <vrampool/vrampool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrampool_segment_options vrampool_segment_options;
typedef struct vrampool_segment vrampool_segment;

/* Of each opening:
 *   owner       the user whose segment it is, by name or uid (default: the caller)
 *   create      "true": if the name is the caller's and free, become the segment's filler
 *   device      the GPU that will use it (default: the first of the segment's that is visible)
 *   access      "read" (default) or "write"
 *   wait        how long to wait for another process that fills it (default "30min"), or "forever"
 *   dtype       refuse a segment of another dtype
 *   shape       the same for its shape, now or at its first publishing: "1000,128". -1 is any size.
 * Of a new segment, and ignored if it exists:
 *   devices     "0,1,2,3" or "all" (default: `device`, or 0)
 *   placement   "striped" over the devices (default), or "replicated" on each
 *   host_after  the size past which it lies in pinned host memory
 *   max_size    the size that it may grow to (default: its first)
 *   keep        how long it lasts after its last user (default "0s"), or "forever"
 *   reloadable  "true": its users can fill it again, so while nobody has it open it is dropped for
 *               any need. Not if it is kept "forever", or has ever been opened for writing.
 *   mode        in octal, as for a file (default "600")
 *   group       a name or a number (default: the process's) */
VRAMPOOL_API vrampool_status vrampool_segment_options_create(vrampool_segment_options** out);
VRAMPOOL_API vrampool_status vrampool_segment_options_set(vrampool_segment_options* options,
                                                          const char* key, const char* value);
VRAMPOOL_API void vrampool_segment_options_destroy(vrampool_segment_options* options);

/* Maps the segment of this name, once it is published. Each user's names are their own. Of all who
 * open a free name with `create`, one returns at once as its filler. If that one closes or dies
 * before it publishes, the next starts afresh. NULL options are the defaults. */
VRAMPOOL_API vrampool_status vrampool_segment_open(vrampool_client* client, const char* name,
                                                   const vrampool_segment_options* options,
                                                   vrampool_segment** out);
/* Waits for the device's work, and unmaps. During a graph capture that is put off until its end.
 * NULL does nothing. */
VRAMPOOL_API void vrampool_segment_close(vrampool_segment* segment);
/* Frees one of the caller's names. Those who have the segment open keep it. */
VRAMPOOL_API vrampool_status vrampool_segment_remove(vrampool_client* client, const char* name);
/* The same for an administrator, with `owner` as in the options. NULL is the caller. */
VRAMPOOL_API vrampool_status vrampool_segment_remove_of(vrampool_client* client, const char* name,
                                                        const char* owner);

/* ---- Filling. New memory holds any bytes at all. */

/* Gives a new segment its memory, as a row-major array. Plain bytes are "uint8" in one dimension.
 * The dtypes are bool, int8 to int64, uint8 to uint64, float16 to float64, bfloat16, complex64,
 * complex128, float8_e4m3fn and float8_e5m2. When the pool is full this waits like vrampool_malloc.
 * If the memory cannot be had, the name passes on, and all that is left to do is to close. */
VRAMPOOL_API vrampool_status vrampool_segment_allocate(vrampool_segment* segment, const char* dtype,
                                                       const uint64_t* shape, size_t dimensions);
/* Lengthens the first dimension to `rows`, in place. For the filler, and for the owner with access
 * "write", who becomes the filler until the next publish. */
VRAMPOOL_API vrampool_status vrampool_segment_grow(vrampool_segment* segment, uint64_t rows);
/* Waits for the work on `stream`, brings the replicas up to date, and shows others the new size.
 * No other stream may have work on the segment. It is read-only from here on, unless it was opened
 * with access "write" and is not replicated. VRAMPOOL_ERROR_NOT_FOUND means that it was lost with
 * an earlier daemon: the caller keeps its bytes, and nobody else can open it. */
VRAMPOOL_API vrampool_status vrampool_segment_publish(vrampool_segment* segment, void* stream);

/* ---- Using */

/* Picks up the rows that were published since. The address stays. */
VRAMPOOL_API vrampool_status vrampool_segment_refresh(vrampool_segment* segment);

/* Copies from and to ordinary memory, on either backend. They are complete on return. */
VRAMPOOL_API vrampool_status vrampool_segment_write(vrampool_segment* segment, uint64_t offset,
                                                    const void* from, size_t bytes);
VRAMPOOL_API vrampool_status vrampool_segment_read(vrampool_segment* segment, uint64_t offset,
                                                   void* to, size_t bytes);

/* The array as it is now: a DLManagedTensorVersioned or, with `versioned` 0, a DLManagedTensor. The
 * segment's close is put off until the tensor's deleter, which must come before vrampool_close. */
VRAMPOOL_API vrampool_status vrampool_segment_to_dlpack(vrampool_segment* segment, int versioned,
                                                        void** out);

enum { VRAMPOOL_MAX_DIMENSIONS = 16 };

/* Set `size` to the struct's sizeof first: later releases may add fields. */
typedef struct vrampool_segment_info {
  size_t size;
  void* address; /* NULL until it is allocated */
  uint64_t bytes;
  uint64_t max_bytes;
  const char* dtype; /* valid until the close. Empty until it is allocated. */
  uint64_t dimensions;
  uint64_t shape[VRAMPOOL_MAX_DIMENSIONS];
  uint64_t chunks_mapped;
  int32_t device;
  int32_t filling; /* it is for the caller to fill and publish it */
  int32_t writable;
  int32_t common_address; /* 0: the address that other processes use was taken in this one */
} vrampool_segment_info;

VRAMPOOL_API vrampool_status vrampool_segment_get_info(vrampool_segment* segment,
                                                       vrampool_segment_info* info);

#ifdef __cplusplus
}
#endif

#endif /* VRAMPOOL_SEGMENT_H */
