#include "ipc/stats_page.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>

namespace vrampool {
namespace {

namespace bip = boost::interprocess;

constexpr uint64_t version_1 = 0x31'54'41'54'53'50'52'56;  // "VRPSTAT1"
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

struct Layout {
  uint64_t version;
  std::array<StatsSlot, max_devices> slots;
};
static_assert(sizeof(StatsSlot) == 256 && std::atomic<uint64_t>::is_always_lock_free);

// What Boost.Interprocess asks of something to map.
struct Mappable {
  int fd;
  bip::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

}  // namespace

void StatsSlot::publish(const FloorReturns& returns) {
  write([&] {
    put(returns_, returns.count);
    put(returned_at_, returns.latest.time_since_epoch() / 1ns);
    put(floor_, returns.floor.count());
    put(peak_busy_, returns.peak.count());
    put(vary_, returns.vary ? 1 : 0);
  });
}

void StatsSlot::publish(const FreeRangeSizes& sizes) {
  put(largest_free_, sizes.largest.count());
  for (size_t i = 0; i < sizes.counts.size(); ++i) put(free_counts_[i], sizes.counts[i]);
}

std::optional<StatsSample> StatsSlot::read() const {
  const auto bytes = [](const Word& word) { return std::min(Bytes{word.load()}, max_size); };
  for (int attempt = 0; attempt < 64; ++attempt) {
    const uint64_t sequence = sequence_.load();
    StatsSample sample{.usage = {bytes(held_), bytes(live_), bytes(rounding_), bytes(idle_)},
                       .peak_live = bytes(peak_live_),
                       .allocations = allocations_.load()};
    const std::chrono::nanoseconds returned_at{std::min<uint64_t>(returned_at_, forever / 1ns)};
    sample.returns = {returns_.load(), TimePoint{returned_at}, bytes(floor_), bytes(peak_busy_),
                      vary_ != 0};
    sample.counting = {begun_.load(), ended_.load(), bytes(managed_), stirrings_.load()};
    if (sequence % 2 != 0 || sequence != sequence_.load()) continue;
    sample.exit = static_cast<Exit>(std::min(exit_.load(), static_cast<uint64_t>(Exit::failure)));
    sample.used_at += std::chrono::nanoseconds{std::min<uint64_t>(used_at_, forever / 1ns)};
    sample.handover_time =
        std::chrono::nanoseconds{std::min<uint64_t>(handover_time_, forever / 1ns)};
    sample.growing = growths_ != 0;
    sample.free_ranges.largest = bytes(largest_free_);
    for (size_t i = 0; i < free_counts_.size(); ++i) {
      sample.free_ranges.counts[i] = bytes(free_counts_[i]).count();
    }
    return sample;
  }
  return std::nullopt;
}

Result<UniqueFd> StatsPage::create() {
  UniqueFd fd{memfd_create("vrampool-stats", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!fd || ftruncate(fd.get(), sizeof(Layout)) != 0 ||
      pwrite(fd.get(), &version_1, sizeof version_1, 0) < 0 ||
      fcntl(fd.get(), F_ADD_SEALS, seals) != 0) {
    return os_error(errno, "Cannot create a stats page");
  }
  return fd;
}

Result<StatsPage> StatsPage::map(const UniqueFd& fd) {
  struct stat file {};
  uint64_t version = 0;
  const int sealed = fcntl(fd.get(), F_GET_SEALS);
  if (sealed < 0 || (sealed & seals) != seals || fstat(fd.get(), &file) != 0 ||
      file.st_size != sizeof(Layout) || pread(fd.get(), &version, sizeof version, 0) < 0 ||
      version != version_1) {
    return error(Status::protocol, "The fd that was passed is not a stats page.");
  }
  try {
    auto region = std::make_shared<bip::mapped_region>(Mappable{fd.get()}, bip::read_write, 0,
                                                       sizeof(Layout));
    StatsPage page;
    page.slots_ = static_cast<Layout*>(region->get_address())->slots.data();
    page.region_ = std::move(region);
    return page;
  } catch (const bip::interprocess_exception& failure) {
    return error(Status::system, "Cannot map the stats page: {}", failure.what());
  }
}

}  // namespace vrampool
