// All that the counter says to the daemon: credit asked for and given back, and the room that is
// left.
//
// Once there has been no daemon for some seconds, an allocation goes ahead as it would without us,
// and is a debt.
#pragma once

#include "libclient/counter/books.hpp"
#include "libclient/link/connection.hpp"

namespace vrampool::counter {

// Thread-safe. Each thread that lacks credit asks for its own, and holds no lock while it waits for
// memory.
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
  // False if the last look found none.
  bool has_room(int device) const;
  // The last question has had no answer, and no daemon has come since. Only look() asks meanwhile.
  bool is_unheard() const { return unheard_after_ == connection_.channel().joins(); }
  // By the last look, and by what the driver has free now. It does not wait.
  Bytes free(int device, Bytes total, Bytes of_driver) const;

 private:
  enum class Verdict : uint8_t { granted, full, refused, unheard };
  struct Answer {
    Verdict verdict;
    // For `full`: by how much the need alone is too much.
    Bytes lacking;
  };
  struct View {
    // The most that the process could have had in use, and the part that others had yet to free.
    Bytes reach;
    Bytes unfreed;
    TimePoint stands_until;
  };

  struct OnDevice {
    // Held over the first question, which the daemon answers at once. So the spare credit that one
    // thread is given is on the books before the next counts what is missing.
    Mutex first_question;
    std::atomic<int> askers = 0;
    std::atomic<bool> is_settling = false;
  };

  // Reserves what is idle, and asks for the rest and `spare` more. What a daemon has said does not
  // fit is refused if none answers.
  Answer try_to_begin(const Need& need, Bytes spare, bool wait, bool may_fit = true);
  Answer ask(int device, wire::GetCreditT request);
  template <class Request>
  Result<Received> ask(const Request& request, const Channel::Gain& gain,
                       Channel::Interrupt interrupt);
  Bytes granules(int device, Bytes bytes) const;

  Connection& connection_;
  Books& books_;
  // That many joins. 0 while the daemon answers.
  std::atomic<uint64_t> unheard_after_ = 0;
  std::atomic<bool> told_of_refusal_ = false;
  std::atomic<bool> told_of_silence_ = false;
  std::vector<OnDevice> devices_;

  mutable Mutex mutex_;
  std::vector<View> views_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
