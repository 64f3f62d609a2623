#include "libclient/counter/creditor.hpp"

#include <cstdio>

#include "base/scope_exit.hpp"
#include "base/timeline.hpp"

namespace vrampool::counter {
namespace {

// With room, a request is for a share of what is in use more than it needs.
constexpr uint64_t spare_share = 16;
constexpr Bytes least_spare = 8_MiB;
constexpr Bytes most_spare = 256_MiB;
// Enough for a daemon that is started again by hand. One that systemd starts gets longer.
constexpr Duration restart_patience = 5s;
constexpr Duration crowding_pause = 20ms;
// Looks come every second.
constexpr Duration view_lifetime = 5s;

}  // namespace

Creditor::Creditor(Connection& connection, Books& books)
    : connection_(connection),
      books_(books),
      devices_(connection.backend().devices().size()),
      views_(devices_.size()) {
  connection.channel().always_wait(restart_patience);
}

Bytes Creditor::granules(int device, Bytes bytes) const {
  return std::min(bytes, max_size).round_up(connection_.backend().devices()[device].granularity);
}

// ---- Credit

bool Creditor::obtain(const Need& need, const std::function<void()>& make_room) {
  const TimelineRange range{"credit", need.size};
  OnDevice& here = devices_[need.device];
  settle(need.device);
  Lock first{here.first_question};
  // Spare credit that is on its way could be what another's request is refused for.
  const bool is_alone = here.askers++ == 0;
  const ScopeExit leave{[&] { --here.askers; }};
  const Bytes spare =
      std::clamp(books_.balance(need.device).used / spare_share, least_spare, most_spare);
  Answer answer = try_to_begin(need, is_alone ? spare : 0_B, /*wait=*/false);
  first.unlock();
  if (answer.verdict == Verdict::full) {
    const bool fits = !answer.lacking;
    if (!fits) make_room();
    answer = try_to_begin(need, 0_B, /*wait=*/true, fits);
  }
  if (answer.verdict == Verdict::unheard && !told_of_silence_.exchange(true)) {
    std::fprintf(stderr,
                 "vrampool: the daemon gives no answer. Allocations go ahead with no limit until "
                 "it does. Check it with `systemctl status vrampoold`.\n");
  }
  // Another thread may have freed a block meanwhile.
  return answer.verdict != Verdict::refused || books_.try_begin(need.device, need.size);
}

Creditor::Answer Creditor::try_to_begin(const Need& need, Bytes spare, bool wait, bool may_fit) {
  const auto [device, size, block] = need;
  const Bytes missing = books_.reserve(device, size);
  const Bytes asked = missing ? granules(device, missing + spare) : 0_B;
  Answer answer{Verdict::granted};
  if (asked)
    answer = ask(device, {.bytes = asked.count(), .wait = wait, .block_bytes = block.count()});
  if (answer.verdict == Verdict::unheard && !may_fit) answer.verdict = Verdict::refused;
  if (answer.verdict == Verdict::granted || answer.verdict == Verdict::unheard) {
    books_.begin(device, size, missing, answer.verdict == Verdict::granted ? asked : 0_B);
  } else {
    books_.unreserve(device, size - missing);
    answer.lacking = answer.lacking.beyond(spare);
  }
  return answer;
}

// The credit that it had was for memory that is not there, so all of it is asked for anew.
bool Creditor::obtain_again(const Need& need, uint32_t refusals) {
  const auto [device, size, block] = need;
  give_back(device, max_size);
  const Bytes asked = granules(device, size);
  const Answer answer = ask(
      device,
      {.bytes = asked.count(), .wait = true, .block_bytes = block.count(), .refusals = refusals});
  if (answer.verdict == Verdict::granted) books_.begin(device, size, size, asked);
  return answer.verdict == Verdict::granted;
}

void Creditor::settle(int device) {
  if (devices_[device].is_settling.exchange(true)) return;
  const ScopeExit done{[&] { devices_[device].is_settling = false; }};
  const auto [credit, used] = books_.balance(device);
  const Bytes debt = granules(device, used.beyond(credit));
  if (debt && ask(device, {.bytes = debt.count(), .spent = true}).verdict == Verdict::granted) {
    books_.add_credit(device, debt);
  }
  // More than a pool's rounding may have taken the job past what it can have.
  if (debt > pool_step && !is_unheard()) look(device);
}

void Creditor::give_back(int device, Bytes most) {
  if (const Bytes bytes = books_.take_idle(device, most)) {
    connection_.channel().give_back(
        Holdings::Chunks{connection_.uuid(device), {{0, bytes.count()}}});
  }
}

Creditor::Answer Creditor::ask(int device, wire::GetCreditT request) {
  if (is_unheard()) return {Verdict::unheard};
  request.device = connection_.uuid(device);
  const Holdings::Chunks gain{request.device, {{0, request.bytes}}};
  // Out of memory is all that the program can be told, and so only a wait that it chose ends so.
  const Duration wait = request.wait ? connection_.terms().own_wait() : 0s;
  const auto interrupt = wait > 0s ? Channel::Interrupt::ends : Channel::Interrupt::ignored;
  const TimePoint began = Clock::now();
  auto reply = ask(request, gain, interrupt);
  while (reply.status() == Status::no_daemon && Clock::now() - began < wait)
    reply = ask(request, gain, interrupt);
  if (!reply) return {reply.status() == Status::interrupted ? Verdict::refused : Verdict::unheard};
  if (const auto* full = reply->message.as<wire::FullT>())
    return {Verdict::full, Bytes{request.bytes}.beyond(Bytes{full->available_bytes})};
  const auto granted = reply->message.expect<wire::GrantedT>();
  if (granted) return {Verdict::granted};
  if (granted.status() != Status::out_of_memory) return {Verdict::unheard};
  // A program may be refused again and again, and go on with less.
  if (!told_of_refusal_.exchange(true)) {
    const std::string& message = granted.error().message;
    std::fprintf(stderr, "vrampool: %s `vrampool why` says more.\n",
                 message.substr(0, message.find('\n')).c_str());
  }
  return {Verdict::refused};
}

template <class Request>
Result<Received> Creditor::ask(const Request& request, const Channel::Gain& gain,
                               Channel::Interrupt interrupt) {
  for (;; connection_.channel().rest(crowding_pause)) {
    const uint64_t joins = connection_.channel().joins();
    auto reply = connection_.channel().ask(Request{request}, gain, interrupt);
    unheard_after_ = reply.status() == Status::no_daemon ? joins : 0;
    // That is for more requests at once than a connection may have.
    if (!reply || reply->message.template expect<wire::GrantedT>().status() != Status::denied)
      return reply;
  }
}

// ---- Room

void Creditor::await_room_for_context(int device) {
  if (!is_unheard())
    (void)ask(wire::StartingT{.device = connection_.uuid(device)}, {}, Channel::Interrupt::ends);
}

void Creditor::look(int device) {
  const Bytes credit = books_.balance(device).credit;
  const auto reply = ask(wire::GetRoomT{.device = connection_.uuid(device), .has_context = true},
                         {}, Channel::Interrupt::ignored);
  const auto* room = reply ? reply->message.as<wire::RoomT>() : nullptr;
  // Nothing says whether the answer was from before a change or after it.
  if (room == nullptr || credit != books_.balance(device).credit) return;
  const Lock lock{mutex_};
  views_[device] = {credit + Bytes{room->available_bytes}, Bytes{room->unfreed_bytes},
                    Clock::now() + view_lifetime};
}

bool Creditor::has_room(int device) const {
  const Bytes used = books_.balance(device).used;
  const Lock lock{mutex_};
  return Clock::now() >= views_[device].stands_until || views_[device].reach > used;
}

Bytes Creditor::free(int device, Bytes total, Bytes of_driver) const {
  const Bytes used = books_.balance(device).used;
  const Lock lock{mutex_};
  const View& view = views_[device];
  if (Clock::now() >= view.stands_until) return std::min(total.beyond(used), of_driver);
  return std::min({total, view.reach.beyond(used), of_driver + view.unfreed});
}

}  // namespace vrampool::counter
