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
// A daemon that is known to be gone costs nothing to ask, and is asked as soon as it is back.
constexpr Duration long_silence = 2s;
// Looks come every second.
constexpr Duration view_lifetime = 5s;

}  // namespace

Creditor::Creditor(Connection& connection, Books& books)
    : connection_(connection),
      books_(books),
      settling_(connection.backend().devices().size()),
      views_(settling_.size()) {}

Bytes Creditor::granules(int device, Bytes bytes) const {
  return std::min(bytes, max_size).round_up(connection_.backend().devices()[device].granularity);
}

// ---- Credit

bool Creditor::obtain(const Need& need, const std::function<void()>& make_room) {
  const auto [device, size, block] = need;
  const TimelineRange range{"credit", size};
  settle(device);
  const Bytes spare =
      std::clamp(books_.balance(device).used / spare_share, least_spare, most_spare);
  for (const bool wait : {false, true}) {
    const Bytes missing = books_.reserve(device, size);
    const Bytes asked = missing ? granules(device, wait ? missing : missing + spare) : 0_B;
    const Answer answer =
        !asked ? Answer{Verdict::granted}
               : ask(device, {.bytes = asked.count(), .wait = wait, .block_bytes = block.count()});
    if (answer.verdict == Verdict::granted || answer.verdict == Verdict::unheard) {
      books_.begin(device, size, missing, answer.verdict == Verdict::granted ? asked : 0_B);
      return true;
    }
    books_.unreserve(device, size - missing);
    if (!wait && answer.available < missing) make_room();
  }
  return false;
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
  if (settling_[device].exchange(true)) return;
  const ScopeExit done{[&] { settling_[device] = false; }};
  const auto [credit, used] = books_.balance(device);
  const Bytes debt = granules(device, used.beyond(credit));
  if (debt && ask(device, {.bytes = debt.count(), .spent = true}).verdict == Verdict::granted) {
    books_.add_credit(device, debt);
  }
}

void Creditor::give_back(int device, Bytes most) {
  if (const Bytes bytes = books_.take_idle(device, most)) {
    connection_.channel().give_back(
        Holdings::Chunks{connection_.uuid(device), {{0, bytes.count()}}});
  }
}

Creditor::Answer Creditor::ask(int device, wire::GetCreditT request) {
  if (unheard_) return {Verdict::unheard};
  request.device = connection_.uuid(device);
  const Holdings::Chunks gain{request.device, {{0, request.bytes}}};
  // Out of memory is all that the program can be told, and so only a wait that it chose ends so.
  const bool may_be_long = request.wait && connection_.terms().has_own_wait();
  const auto reply = ask(std::move(request), gain,
                         may_be_long ? Channel::Interrupt::ends : Channel::Interrupt::ignored);
  if (!reply) return {reply.status() == Status::interrupted ? Verdict::refused : Verdict::unheard};
  if (const auto* full = reply->message.as<wire::FullT>())
    return {Verdict::full, Bytes{full->available_bytes}};
  const auto granted = reply->message.expect<wire::GrantedT>();
  if (granted) return {Verdict::granted};
  if (granted.status() != Status::out_of_memory) return {Verdict::unheard};
  // A program may be refused again and again, and go on with less.
  if (!has_told_.exchange(true)) {
    const std::string& message = granted.error().message;
    std::fprintf(stderr, "vrampool: %s `vrampool why` says more.\n",
                 message.substr(0, message.find('\n')).c_str());
  }
  return {Verdict::refused};
}

Result<Received> Creditor::ask(Message request, const Channel::Gain& gain,
                               Channel::Interrupt interrupt) {
  const TimePoint began = Clock::now();
  auto reply = connection_.channel().ask(std::move(request), gain, interrupt);
  unheard_ = reply.status() == Status::no_daemon && Clock::now() >= began + long_silence;
  return reply;
}

// ---- Room

void Creditor::await_room_for_context(int device) {
  if (!unheard_)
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

Bytes Creditor::free(int device, Bytes total, Bytes of_driver) const {
  const Bytes used = books_.balance(device).used;
  const Lock lock{mutex_};
  const View& view = views_[device];
  if (Clock::now() >= view.stands_until) return std::min(total.beyond(used), of_driver);
  return std::min({total, view.reach.beyond(used), of_driver + view.unfreed});
}

}  // namespace vrampool::counter
