// What the daemon refuses past. Each is far above real use.
#pragma once

#include <cstddef>

namespace vrampool {

// Both bound connections, and also clients, which outlast their connections.
constexpr size_t max_clients = 2048;
constexpr size_t max_clients_per_user = 512;
// The connections of `run --gpus` are counted apart.
constexpr size_t max_queued = 16384;
constexpr size_t max_queued_per_user = 4096;
// More wait in the queue, so that each placed job has room for four clients.
constexpr size_t max_placed = max_clients / 4;
constexpr size_t max_placed_per_user = max_clients_per_user / 4;
// The Join after a reconnect lists them all in one message.
constexpr size_t max_segments_per_client = 6000;
constexpr size_t max_named_segments = 1024;
constexpr size_t max_named_segments_per_user = 512;
// The size of the service's fd store, which overflows in silence.
constexpr size_t max_named_chunks = 4096;
constexpr size_t max_named_chunks_per_user = 2048;
constexpr size_t max_attachments_per_client = 1024;
// Any more are not charged to their borrower when their lender ends.
constexpr size_t max_borrowed_chunks_per_client = 1 << 16;
constexpr size_t max_unanswered_requests = 64;
// A client that leaves more than this unread, beyond what its socket holds, is disconnected.
constexpr size_t max_unsent_messages = 64;
// So is one with more unread parcels, which are messages that carry fds. The kernel counts those
// fds against the daemon's limit until they are read, even after the connection has ended.
constexpr size_t max_unread_parcels = 64;
constexpr size_t max_unread_parcels_per_user = 1024;
// For each user, of the requests whose cost grows with the pool.
constexpr size_t max_costly_requests_per_second = 2000;
constexpr size_t max_history_readers_per_user = 32;
// For each severity. Together they stay below the rate at which the journal drops a unit's lines.
constexpr size_t max_log_lines_per_second = 100;

}  // namespace vrampool
