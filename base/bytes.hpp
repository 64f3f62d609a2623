#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "base/invariant.hpp"

namespace vrampool {

// A number of bytes.
class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(uint64_t count) : count_(count) {}

  constexpr uint64_t count() const { return count_; }
  constexpr explicit operator bool() const { return count_ != 0; }
  constexpr auto operator<=>(const Bytes&) const = default;

  constexpr Bytes operator+(Bytes other) const { return Bytes{count_ + other.count_}; }
  // Takes off a part of it. Where `other` may be the larger, say so with beyond().
  constexpr Bytes operator-(Bytes other) const {
    if (other.count_ <= count_) [[likely]] {
      return Bytes{count_ - other.count_};
    }
    broken_invariant("more bytes are taken off than there are", other.count_, count_);
    return {};
  }
  // How far it exceeds `other`, if at all: a limit lowered below use leaves no room.
  constexpr Bytes beyond(Bytes other) const {
    return Bytes{count_ > other.count_ ? count_ - other.count_ : 0};
  }
  constexpr Bytes operator*(uint64_t factor) const { return Bytes{count_ * factor}; }
  constexpr Bytes operator/(uint64_t divisor) const { return Bytes{count_ / divisor}; }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }

  constexpr Bytes round_down(Bytes unit) const { return Bytes{count_ - count_ % unit.count_}; }
  constexpr Bytes round_up(Bytes unit) const {
    return Bytes{count_ + unit.count_ - 1}.round_down(unit);
  }
  constexpr bool multiple_of(Bytes unit) const { return count_ % unit.count_ == 0; }

 private:
  uint64_t count_ = 0;
};

constexpr Bytes operator""_B(unsigned long long n) { return Bytes{n}; }
constexpr Bytes operator""_KiB(unsigned long long n) { return Bytes{n << 10}; }
constexpr Bytes operator""_MiB(unsigned long long n) { return Bytes{n << 20}; }
constexpr Bytes operator""_GiB(unsigned long long n) { return Bytes{n << 30}; }
constexpr Bytes operator""_TiB(unsigned long long n) { return Bytes{n << 40}; }

// Sizes from outside are refused above this, so that no sum of them can overflow.
constexpr Bytes max_size = 16_TiB;

// An address in the process's unified virtual address space.
using Address = uintptr_t;

// "1.50 GiB"
std::string to_text(Bytes size);

}  // namespace vrampool
