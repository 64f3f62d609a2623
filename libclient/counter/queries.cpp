#include "libclient/counter/queries.hpp"

namespace vrampool::counter {

Result<Queries> Queries::open() {
  TRY_VALUE(base, CudaDriver::open());
  Queries driver{base};
  VRAMPOOL_COUNTER_CALLS(VRAMPOOL_REQUIRE)
  return driver;
}

}  // namespace vrampool::counter
