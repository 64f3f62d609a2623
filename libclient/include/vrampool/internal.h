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

/* A marked block, if there is a quick way. NULL leaves no message: use the next call, and not this
 * one again. */
VRAMPOOL_API void* vrampool_internal_try_malloc(vrampool_client* client, int device, size_t bytes,
                                                void* stream, vrampool_internal_note* note,
                                                void* context);
/* vrampool_graph_pool_malloc, or vrampool_malloc for a `graph_pool` of 0. With a note, the block is
 * marked. It is NULL if the heap would have to grow past `most_held`. */
VRAMPOOL_API vrampool_status vrampool_internal_malloc(vrampool_client* client,
                                                      vrampool_graph_pool graph_pool, int device,
                                                      size_t bytes, void* stream, size_t most_held,
                                                      void** out, vrampool_internal_note* note,
                                                      void* context);
/* The live block that begins at `block`. */
VRAMPOOL_API vrampool_status vrampool_internal_find(vrampool_client* client, const void* block,
                                                    vrampool_internal_block* out);
/* Finds and frees a marked block in one look-up. VRAMPOOL_ERROR_NOT_FOUND leaves no message, and
 * means only that there was no quick way: use vrampool_internal_find and vrampool_free. */
VRAMPOOL_API vrampool_status vrampool_internal_try_free(vrampool_client* client, void* block,
                                                        vrampool_internal_note* note,
                                                        void* context);
/* Only the note, with the heap's live bytes. */
VRAMPOOL_API vrampool_status vrampool_internal_locked(vrampool_client* client, int device,
                                                      vrampool_internal_note* note, void* context);

/* ---- Figures whose cost does not grow with the blocks. They leave out the graph pools. */

typedef struct vrampool_internal_ranges {
  uint64_t count;
  uint64_t bytes;
} vrampool_internal_ranges;

typedef struct vrampool_internal_layout {
  /* Mapped, with none of its kind beside it. */
  vrampool_internal_ranges stretches;
  vrampool_internal_ranges pending;
  /* Free, in a stretch that has a block. */
  vrampool_internal_ranges gaps;
} vrampool_internal_layout;

VRAMPOOL_API vrampool_status vrampool_internal_get_layout(vrampool_client* client, int device,
                                                          vrampool_internal_layout* small,
                                                          vrampool_internal_layout* large);
/* As vrampool_visit_ranges, with a whole stretch for each range. */
VRAMPOOL_API vrampool_status vrampool_internal_visit_stretches(vrampool_client* client, int device,
                                                               void (*visit)(const vrampool_range*,
                                                                             void*),
                                                               void* context);

/* ---- The card that a program is shown */

/* The most that the job could hold when the process joined, or `least` if that is more, within the
 * GPU's own total. */
VRAMPOOL_API size_t vrampool_internal_total(vrampool_client* client, int device, size_t least);
/* vrampool_get_room's free bytes, once the process has its context there. They are 0 on a GPU that
 * has no room for that, or is not in the pool. */
VRAMPOOL_API vrampool_status vrampool_internal_room(vrampool_client* client, int device,
                                                    size_t* free_bytes);

/* ---- Python, which holds the GIL over the call */

/* A PyCapsule that owns a tensor of vrampool_segment_to_dlpack. A destructor written in Python
 * would swallow a pending exception. */
VRAMPOOL_API void* vrampool_internal_capsule(void* tensor, int versioned);

#ifdef __cplusplus
}
#endif

#endif
