// All that the counter says to the daemon: credit asked for and given back, and the room that is
// left.
//
// With no daemon to ask, an allocation goes ahead as it would without us, and is a debt.
#pragma once

#include "libclient/counter/books.hpp"
#include "libclient/link/connection.hpp"

namespace vrampool::counter {

// Thread-safe. Each thread that lacks credit asks for its own, and holds no lock while it waits.
class Creditor {
 public:
  // What an allocation will take, and what the program has asked for.
  struct Need {
    int device;
    Bytes size;
    Bytes block;
  };

  Creditor(Connection& connection, Books& books);

  // If these two are true, the driver's call is under way on the books. `make_room` is for the
  // process's own idle memory.
  bool obtain(const Need& need, const std::function<void()>& make_room);
  // After the driver has refused the block so often.
  bool obtain_again(const Need& need, uint32_t refusals);

  // Puts the debt on the ledger, if there is one.
  void settle(int device);
  // It does not wait.
  void give_back(int device, Bytes most);

  void await_room_for_context(int device);
  // Tells the daemon of the context there, and learns what is free.
  void look(int device);
  bool is_unheard() const { return unheard_; }
  // By the last look, and by what the driver has free now. It does not wait.
  Bytes free(int device, Bytes total, Bytes of_driver) const;

 private:
  enum class Verdict : uint8_t { granted, full, refused, unheard };
  struct Answer {
    Verdict verdict;
    Bytes available;
  };
  struct View {
    // The most that the process could have had in use, and the part that others had yet to free.
    Bytes reach;
    Bytes unfreed;
    TimePoint stands_until;
  };

  Answer ask(int device, wire::GetCreditT request);
  Result<Received> ask(Message request, const Channel::Gain& gain, Channel::Interrupt interrupt);
  Bytes granules(int device, Bytes bytes) const;

  Connection& connection_;
  Books& books_;
  // The last question went unanswered for long. Only look() asks until one is answered.
  std::atomic<bool> unheard_ = false;
  std::atomic<bool> has_told_ = false;
  std::vector<std::atomic<bool>> settling_;

  mutable Mutex mutex_;
  std::vector<View> views_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
