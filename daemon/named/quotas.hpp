// The limits on named segments that the arbiter does not know: how many there are, how many chunks
// they have, and their pinned host memory.
#pragma once

#include "daemon/named/catalog.hpp"

namespace vrampool {

struct Footprint {
  size_t segments = 0;
  size_t chunks = 0;
  Bytes pinned;

  static Footprint of(const NamedChunks& chunks);
  Footprint& operator+=(const Footprint& more);
};

class Quotas {
 public:
  Quotas(Catalog& catalog, const PoolPolicy& policy) : catalog_(catalog), policy_(policy) {}

  bool have_room(uid_t user, const Footprint& more) const;
  // For the user's segment of that name. Drops cached segments, if that is enough.
  Result<> make_room(uid_t user, const std::string& name, const Footprint& more);

 private:
  struct Census {
    Footprint all;
    Footprint own;
  };

  Census census(uid_t user, bool with_cached) const;
  // By how much `more` would pass the limits.
  Census excess(const Census& census, const Footprint& more) const;
  Bytes pinned_limit() const;

  Catalog& catalog_;
  const PoolPolicy& policy_;
};

}  // namespace vrampool
