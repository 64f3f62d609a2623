#include "libclient/counter/handles.hpp"

namespace vrampool::counter {

void Handles::add(Handle handle, const Block& block) {
  Memory memory{new Block{block}, [this](const Block* gone) {
                  books_.release(*gone);
                  delete gone;
                }};
  const Lock lock{mutex_};
  handles_.emplace(handle, std::move(memory));
}

void Handles::retain(Handle handle, Address address) {
  const Lock lock{mutex_};
  const auto after = mappings_.upper_bound(address);
  if (after == mappings_.begin()) return;
  const auto& [start, mapping] = *std::prev(after);
  if (address - start < mapping.size.count()) handles_.emplace(handle, mapping.memory);
}

void Handles::map(Handle handle, Address address, Bytes size) {
  const Lock lock{mutex_};
  const auto entry = handles_.find(handle);
  if (entry != handles_.end()) mappings_[address] = {size, entry->second};
}

CUresult Handles::release(Handle handle, const Call& call) {
  Lock lock{mutex_};
  auto entry = handles_.extract(handle);
  lock.unlock();
  const CUresult result = call();
  lock.lock();
  if (result != CUDA_SUCCESS) handles_.insert(std::move(entry));
  return result;
}

CUresult Handles::unmap(Address address, Bytes size, const Call& call) {
  std::map<Address, Mapping> leaving;
  Lock lock{mutex_};
  for (auto entry = mappings_.lower_bound(address);
       entry != mappings_.end() && entry->first - address < size.count();) {
    leaving.insert(mappings_.extract(entry++));
  }
  lock.unlock();
  const CUresult result = call();
  lock.lock();
  if (result != CUDA_SUCCESS) mappings_.merge(leaving);
  return result;
}

}  // namespace vrampool::counter
