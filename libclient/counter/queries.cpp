#include "libclient/counter/queries.hpp"

namespace vrampool::counter {

Result<Queries> Queries::open() {
  TRY_VALUE(base, CudaDriver::open());
  Queries driver{base};
#define VRAMPOOL_REQUIRE(name) TRY(driver.require(driver.name, VRAMPOOL_SYMBOL(name)));
  VRAMPOOL_COUNTER_CALLS(VRAMPOOL_REQUIRE)
  return driver;
}

}  // namespace vrampool::counter
