// How a part tells those above it of an event, without knowing them.
#pragma once

#include <functional>
#include <vector>

namespace vrampool {

// They are told in the order in which they were added.
template <class... Args>
class Observers {
 public:
  void add(std::function<void(Args...)> observer) { observers_.push_back(std::move(observer)); }

  void tell(Args... arguments) const {
    for (const auto& observer : observers_) observer(arguments...);
  }

 private:
  std::vector<std::function<void(Args...)>> observers_;
};

}  // namespace vrampool
