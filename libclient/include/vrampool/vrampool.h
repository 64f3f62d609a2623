/* vrampool: GPU memory from a pool that the processes of one machine share.
 *
 *   vrampool_client* client;
 *   if (vrampool_connect(NULL, &client) != VRAMPOOL_OK) puts(vrampool_last_error());
 *   void* block;
 *   vrampool_malloc(client, 0, 1 << 30, stream, &block);
 *   kernel<<<grid, threads, 0, stream>>>(block);
 *   vrampool_free(client, block);        // no need to wait for the kernel
 *   vrampool_close(client);
 *
 * Throughout:
 * - `device` is the caller's CUDA ordinal. The host backend has device 0 only.
 * - `stream` is a CUstream or cudaStream_t of that device's primary context. NULL is the legacy
 *   default stream, and cudaStreamPerThread the calling thread's.
 * - Any thread may make any call at any time, except that none may overlap vrampool_close.
 * - A call that fails changes nothing, and leaves a message for vrampool_last_error.
 * - In a forked child, vrampool_free and vrampool_close on an inherited client do nothing, and
 *   other calls fail with VRAMPOOL_ERROR_FORKED.
 */
#ifndef VRAMPOOL_VRAMPOOL_H
#define VRAMPOOL_VRAMPOOL_H

#include <stddef.h>
#include <stdint.h>

#define VRAMPOOL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values. */
typedef int32_t vrampool_status;
enum {
  VRAMPOOL_OK = 0,
  VRAMPOOL_ERROR_INVALID_ARGUMENT = 1,
  VRAMPOOL_ERROR_OUT_OF_MEMORY = 2,
  VRAMPOOL_ERROR_NO_DAEMON = 3,
  VRAMPOOL_ERROR_DRIVER = 4,
  VRAMPOOL_ERROR_FORKED = 5,
  VRAMPOOL_ERROR_INTERRUPTED = 6, /* SIGINT ended a wait */
  VRAMPOOL_ERROR_DENIED = 7,
  VRAMPOOL_ERROR_NOT_FOUND = 8,
  VRAMPOOL_ERROR_UNSUPPORTED = 9,
  VRAMPOOL_ERROR_PROTOCOL = 10,
  VRAMPOOL_ERROR_SYSTEM = 11 /* such as no file descriptor or host memory left */
};

/* What the calling thread's latest failure was, and what to do about it. Never NULL. Valid until
 * the thread's next failure. */
VRAMPOOL_API const char* vrampool_last_error(void);

/* ---- Connecting */

typedef struct vrampool_options vrampool_options;
typedef struct vrampool_client vrampool_client;

/* Options start from the environment: VRAMPOOL_SOCKET, VRAMPOOL_JOB, VRAMPOOL_LIMIT and so on. */
VRAMPOOL_API vrampool_status vrampool_options_create(vrampool_options** out);
/* The keys are socket, job, limit, guarantee, priority, peak, wait, commit and pause. Values are
 * written as on the command line: "8g", "50%", "30s". */
VRAMPOOL_API vrampool_status vrampool_options_set(vrampool_options* options, const char* key,
                                                  const char* value);
VRAMPOOL_API void vrampool_options_destroy(vrampool_options* options);

/* Joins the pool. NULL options mean the environment. Call it before the first use of CUDA: it then
 * waits until there is room for the process's context, and the pool keeps that room. */
VRAMPOOL_API vrampool_status vrampool_connect(const vrampool_options* options,
                                              vrampool_client** out);
/* Waits for the work on the devices that were used, then gives everything back, live blocks too.
 * A process that ends without this loses nothing. */
VRAMPOOL_API void vrampool_close(vrampool_client* client);

/* The client that all code in this process shares, the Python package included. The first call
 * connects, with the options in the environment. Never close it. */
VRAMPOOL_API vrampool_status vrampool_process_client(vrampool_client** out);

/* Asks the daemon for its backend, "cuda" or "host". Unlike connecting, this joins no job and does
 * not start CUDA, so the process may still fork or set CUDA_VISIBLE_DEVICES. */
VRAMPOOL_API vrampool_status vrampool_probe(const vrampool_options* options, const char** backend);

/* "cuda" or "host". These three return NULL or 0 for a NULL client. */
VRAMPOOL_API const char* vrampool_backend(const vrampool_client* client);
VRAMPOOL_API const char* vrampool_job_name(const vrampool_client* client);
VRAMPOOL_API int vrampool_device_count(const vrampool_client* client);

/* ---- Blocks */

/* A block for work on `stream`, aligned to 512 bytes. It never moves. Zero bytes gives NULL.
 * When the pool is tight this waits for the job's turn, and then for its `wait` at most. */
VRAMPOOL_API vrampool_status vrampool_malloc(vrampool_client* client, int device, size_t bytes,
                                             void* stream, void** out);
/* Work that is already queued on the block's stream may still use it. NULL does nothing. */
VRAMPOOL_API vrampool_status vrampool_free(vrampool_client* client, void* block);

/* Says that another stream, of `device`, uses the block too. After its free, the block is not
 * reused until that stream has done the work it had then. */
VRAMPOOL_API vrampool_status vrampool_record_stream(vrampool_client* client, void* block,
                                                    int device, void* stream);
/* Waits for the stream's work, and drops all mention of it. Call this before destroying a stream
 * that was ever passed to this library, which otherwise goes on recording events on it. */
VRAMPOOL_API vrampool_status vrampool_forget_stream(vrampool_client* client, int device,
                                                    void* stream);
/* For a stream whose end you do not see, in place of vrampool_forget_stream. Call it before the
 * stream's first use. The library then touches the stream only in a vrampool_malloc on it, and to
 * free a block that vrampool_record_stream gave to it. It may be destroyed while blocks live. */
VRAMPOOL_API vrampool_status vrampool_external_stream(vrampool_client* client, int device,
                                                      void* stream);

/* Lets `device` read and write all blocks on `owner`, present and future.
 * cudaDeviceEnablePeerAccess does not apply to the pool's memory. Two devices with a link need no
 * call once the process has allocated on both. */
VRAMPOOL_API vrampool_status vrampool_enable_peer_access(vrampool_client* client, int device,
                                                         int owner);

/* ---- Lending a block to another process of the same user, on the cuda backend
 *
 * This takes the place of cudaIpcGetMemHandle, which refuses the pool's memory. The borrower maps
 * whole chunks, and so can reach the lender's neighbouring blocks too. */

/* Makes a ticket for bytes that lie in one live block. Send it by any means, and free() it. Keep
 * the block until the borrower is done. */
VRAMPOOL_API vrampool_status vrampool_lend(vrampool_client* client, int device, void* address,
                                           size_t bytes, void** ticket, size_t* ticket_bytes,
                                           size_t* offset);
/* The lent bytes are at `base` plus the lender's `offset`. VRAMPOOL_ERROR_NOT_FOUND means that the
 * lender has ended, or has given that memory back. A ticket outlasts a restart of the daemon.
 * If the lender ends first, the chunks stay, and count against the borrower's limit. */
VRAMPOOL_API vrampool_status vrampool_borrow(vrampool_client* client, int device,
                                             const void* ticket, size_t ticket_bytes, void** base);
/* Waits for the device's work, then unmaps. It fails during a graph capture. */
VRAMPOOL_API vrampool_status vrampool_end_borrow(vrampool_client* client, int device, void* base);

/* ---- Giving memory back */

/* Gives back the device's idle chunks, once the work that used them is done. The driver has the
 * memory when this returns. */
VRAMPOOL_API vrampool_status vrampool_trim(vrampool_client* client, int device);
/* For a program that keeps blocks which it could do without. When the pool refuses an allocation,
 * `handler` is called on that thread, and may free blocks. If it returns nonzero, the allocation is
 * tried again and the refusal is not counted as a failure. It must not throw. A client has one
 * handler, and NULL removes it. PyTorch sets that of the process's client. */
VRAMPOOL_API vrampool_status vrampool_set_oom_handler(vrampool_client* client,
                                                      int (*handler)(void* context, int device),
                                                      void* context);
/* A training step has ended. A job that takes turns gives up its turn here when another job waits.
 * It may wait for the caller's own streams, and never for another job. */
VRAMPOOL_API vrampool_status vrampool_step(vrampool_client* client);
/* Moves the job's live blocks to host memory, and returns once the pool has their chunks. The job
 * must run under `vrampool run --pause idle`. Its next GPU call wakes it, with the same addresses.
 */
VRAMPOOL_API vrampool_status vrampool_pause(vrampool_client* client);
/* Wakes the job ahead of that call. It waits for as long as the pool has no room. */
VRAMPOOL_API vrampool_status vrampool_resume(vrampool_client* client);

/* ---- CUDA graphs
 *
 * A graph replays into the addresses it was captured with. Blocks that are allocated during a
 * capture therefore come from a graph pool, whose memory is neither unmapped nor used outside it
 * until it is released. Graphs that never run at the same time can share one. */

typedef uint64_t vrampool_graph_pool;

VRAMPOOL_API vrampool_status vrampool_graph_pool_create(vrampool_client* client,
                                                        vrampool_graph_pool* out);
/* None of its graphs will be launched again. Its live blocks stay valid until they are freed. */
VRAMPOOL_API vrampool_status vrampool_graph_pool_release(vrampool_client* client,
                                                         vrampool_graph_pool graph_pool);
/* vrampool_malloc from a graph pool, during a capture or not. */
VRAMPOOL_API vrampool_status vrampool_graph_pool_malloc(vrampool_client* client,
                                                        vrampool_graph_pool graph_pool, int device,
                                                        size_t bytes, void* stream, void** out);

/* Put every capture between these two, even one that allocates nothing: in between, the library
 * makes no event call and unmaps nothing. vrampool_malloc on `stream`, and on streams that join its
 * capture, takes from `graph_pool`. If that is 0 it takes from none, and the caller answers for
 * using vrampool_graph_pool_malloc. */
VRAMPOOL_API vrampool_status vrampool_capture_begin(vrampool_client* client, int device,
                                                    void* stream, vrampool_graph_pool graph_pool);
VRAMPOOL_API vrampool_status vrampool_capture_end(vrampool_client* client, int device,
                                                  void* stream);

/* ---- Figures. Set `size` to the struct's sizeof first: later releases may add fields. */

/* This client's heap on one device: held = live + rounding + trapped + idle. */
typedef struct vrampool_stats {
  size_t size;
  uint64_t held_bytes;     /* in mapped chunks */
  uint64_t live_bytes;     /* asked for by live blocks */
  uint64_t rounding_bytes; /* lost to alignment */
  uint64_t trapped_bytes;  /* free, in a chunk that cannot be given back */
  uint64_t idle_bytes;     /* in chunks that can */
  uint64_t peak_held_bytes;
  uint64_t peak_live_bytes;
  uint64_t largest_free_bytes; /* the largest mapped range with no block */
  uint64_t live_blocks;
  uint64_t allocations; /* this and the next two count from the start */
  uint64_t chunks_mapped;
  uint64_t chunks_unmapped;
} vrampool_stats;

VRAMPOOL_API vrampool_status vrampool_get_stats(vrampool_client* client, int device,
                                                vrampool_stats* stats);
/* Sets the peaks to the present values. */
VRAMPOOL_API vrampool_status vrampool_reset_peaks(vrampool_client* client, int device);

/* A mapped stretch of the heap. */
enum { VRAMPOOL_RANGE_FREE = 0, VRAMPOOL_RANGE_LIVE = 1, VRAMPOOL_RANGE_PENDING = 2 };
typedef struct vrampool_range {
  size_t size;
  void* address;
  uint64_t bytes;
  void* stream;
  vrampool_graph_pool graph_pool; /* or 0 */
  int32_t state;                  /* pending: freed, but another stream may still use it */
  int32_t small;                  /* in a segment for blocks of up to 1 MiB */
} vrampool_range;

/* Calls `visit` for each range that the heap had at one moment, by segment and address. */
VRAMPOOL_API vrampool_status vrampool_visit_ranges(vrampool_client* client, int device,
                                                   void (*visit)(const vrampool_range*, void*),
                                                   void* context);

/* The pool's answer to cudaMemGetInfo. It asks the daemon. `total_bytes` is the most that the job
 * can hold on the device, and `free_bytes` how much more it can have now. That leaves out what a
 * running neighbour will need again, and so does not jump with that neighbour's steps. */
VRAMPOOL_API vrampool_status vrampool_get_room(vrampool_client* client, int device,
                                               size_t* free_bytes, size_t* total_bytes);

#ifdef __cplusplus
}
#endif

#endif /* VRAMPOOL_VRAMPOOL_H */
