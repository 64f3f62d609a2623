/* What the library does for the adapters of its own release. This is no part of the API, and any
 * release may change it. */
#ifndef VRAMPOOL_INTERNAL_H
#define VRAMPOOL_INTERNAL_H

#include <vrampool/vrampool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The heap's table of live blocks, so that an adapter needs none of its own. It marks its
 * blocks there, and so tells them from those of other code in the process. */

typedef struct vrampool_internal_block {
  /* As they were asked for. 0 if there is no such block. */
  size_t bytes;
  int device;
  int marked;
} vrampool_internal_block;

/* Runs under the lock of the device's heap, and must call nothing of the library. An adapter counts
 * its blocks there, so it needs no lock of its own either, and no address counts twice. */
typedef void vrampool_internal_note(void* context, int device, size_t bytes);

/* vrampool_malloc, of a marked block. */
VRAMPOOL_API vrampool_status vrampool_internal_malloc(vrampool_client* client, int device,
                                                      size_t bytes, void* stream, void** out,
                                                      vrampool_internal_note* note, void* context);
/* The live block that begins at `block`. */
VRAMPOOL_API vrampool_status vrampool_internal_find(vrampool_client* client, const void* block,
                                                    vrampool_internal_block* out);
/* Finds and frees a marked block in one look-up. VRAMPOOL_ERROR_NOT_FOUND leaves no message, and
 * means only that there was no quick way: use vrampool_internal_find and vrampool_free. */
VRAMPOOL_API vrampool_status vrampool_internal_try_free(vrampool_client* client, void* block,
                                                        vrampool_internal_note* note,
                                                        void* context);
/* Only the note, with 0 bytes. */
VRAMPOOL_API vrampool_status vrampool_internal_locked(vrampool_client* client, int device,
                                                      vrampool_internal_note* note, void* context);

/* ---- Python, which holds the GIL over the call */

/* A PyCapsule that owns a tensor of vrampool_segment_to_dlpack. A destructor written in Python
 * would swallow a pending exception. */
VRAMPOOL_API void* vrampool_internal_capsule(void* tensor, int versioned);

#ifdef __cplusplus
}
#endif

#endif
