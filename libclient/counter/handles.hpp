// The program's own cuMemCreate. Its memory lasts until the last handle and mapping of it are gone.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <memory>

#include "libclient/counter/books.hpp"

namespace vrampool::counter {

// Thread-safe. It passes over handles that it has not seen made, such as imports.
class Handles {
 public:
  using Handle = CUmemGenericAllocationHandle;
  using Call = std::function<CUresult()>;

  explicit Handles(Books& books) : books_(books) {}

  // After the driver's call. The block is on the books.
  void add(Handle handle, const Block& block);
  void retain(Handle handle, Address address);
  void map(Handle handle, Address address, Bytes size);
  // Around it, since another thread may get the same handle or address as soon as it is done.
  CUresult release(Handle handle, const Call& call);
  CUresult unmap(Address address, Bytes size, const Call& call);

 private:
  // It comes off the books with its last copy.
  using Memory = std::shared_ptr<const Block>;
  struct Mapping {
    Bytes size;
    Memory memory;
  };

  Books& books_;
  Mutex mutex_;
  // A retained handle has the value of the first.
  std::multimap<Handle, Memory> handles_ GUARDED_BY(mutex_);
  std::map<Address, Mapping> mappings_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
