#include "daemon/memory/grants.hpp"

namespace vrampool {

Grants::Grants(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Tickets& tickets,
               Devices& devices, Chunks& chunks)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      tickets_(tickets),
      devices_(devices),
      chunks_(chunks) {
  dispatcher.withdrawn.add([this](const Session& session, std::optional<RequestId> request) {
    std::vector<OrderId> meant;
    for (const auto& [id, order] : orders_) {
      if (order.reply.is_to(session, request)) meant.push_back(id);
    }
    for (const OrderId id : meant) withdraw(id, cancellation());
  });
}

bool Grants::OpenOrder::has(Stage stage) const {
  return std::ranges::find(progress, stage, &Progress::stage) != progress.end();
}

Result<OrderId> Grants::place(Order order) {
  for (size_t index = 0; index < order.batches.size(); ++index) {
    const auto asked = chunks_.ask(order.owner, order.batches[index]);
    if (asked) continue;
    while (index != 0) chunks_.release(order.owner, order.batches[--index]);
    return asked.error();
  }
  const OrderId id{++last_id_};
  OpenOrder& open = orders_.emplace(id, OpenOrder{std::move(order)}).first->second;
  for (const Batch& batch : open.batches) {
    open.progress.push_back({tickets_.next()});
    if (batch.kind == ChunkKind::pinned) {
      chunks_.note_charged(open.owner, batch);
    } else {
      const auto [since, not_before] =
          open.tries.value_or(std::pair{scheduler_.now(), TimePoint{}});
      queue(id, open.progress.size() - 1, since, not_before);
    }
  }
  if (!open.has(Stage::queued)) create(id);
  return id;
}

void Grants::queue(OrderId id, size_t index, TimePoint since, TimePoint not_before) {
  OpenOrder& order = orders_.at(id);
  const Batch& batch = order.batches[index];
  const Ticket ticket = order.progress[index].ticket;
  order.progress[index].stage = Stage::queued;
  arbiter_.on_request({ticket, order.owner, batch.device, batch.bytes(), order.wait,
                       order.on_behalf_of, not_before, order.regains},
                      since);
  tickets_.await(ticket, order.reply,
                 [this, id, index](const Action& answer) { on_answer(id, index, answer); });
}

void Grants::on_answer(OrderId id, size_t index, const Action& answer) {
  OpenOrder& order = orders_.at(id);
  const Batch& batch = order.batches[index];
  order.progress[index].stage = Stage::failed;
  if (const auto* full = std::get_if<action::Full>(&answer)) {
    return roll_back(id, outcome::Full{full->available});
  }
  if (const auto* refuse = std::get_if<action::Refuse>(&answer)) {
    return roll_back(id, outcome::Refused{batch, refuse->cause});
  }
  order.progress[index].stage = Stage::charged;
  chunks_.note_charged(order.owner, batch);
  if (order.has(Stage::queued)) return;
  if (const auto recorded = order.record(); !recorded) return roll_back(id, recorded.error());
  create(id);
}

void Grants::create(OrderId id) {
  OpenOrder& order = orders_.at(id);
  order.with_driver_since = scheduler_.now();
  for (size_t index = 0; index < order.batches.size(); ++index) {
    if (order.progress[index].stage != Stage::charged) continue;
    order.progress[index].stage = Stage::with_driver;
    chunks_.create(order.owner, order.batches[index],
                   [this, id, index, reply = order.reply](Result<std::vector<UniqueFd>> fds) {
                     if (orders_.contains(id)) return on_created(id, index, std::move(fds));
                     if (fds) reply.session().discard(std::move(*fds));
                   });
  }
}

void Grants::on_created(OrderId id, size_t index, Result<std::vector<UniqueFd>> fds) {
  OpenOrder& order = orders_.at(id);
  order.progress[index].stage = fds ? Stage::made : Stage::failed;
  if (fds) {
    for (UniqueFd& fd : chunks_.note_made(order.owner, order.batches[index], std::move(*fds))) {
      order.fds.push_back(std::move(fd));
    }
  } else {
    order.progress[index].failure = fds.error();
    chunks_.note_not_made(order.owner, order.batches[index]);
    (void)order.record();
  }
  if (order.has(Stage::with_driver)) return;

  const auto failed = std::ranges::find(order.progress, Stage::failed, &Progress::stage);
  if (failed == order.progress.end()) return deliver(id);
  if (order.withdrawn) return roll_back(id, *order.withdrawn);
  if (retry(id)) return;
  if (failed->failure->status == Status::out_of_memory && !order.wait) {
    return roll_back(id, outcome::Full{});
  }
  roll_back(id, outcome::NotMade{order.batches[failed - order.progress.begin()], *failed->failure});
}

// Each batch for which the driver had no memory goes back to its place in the queue, where the
// usual rules apply to the capacity as it is now. Those that are made stay. False if there is no
// hope for one of them.
bool Grants::retry(OrderId id) {
  OpenOrder& order = orders_.at(id);
  const Duration wait = ledger_.job(ledger_.client(order.owner).job).terms.wait;
  std::map<size_t, TimePoint> retries;
  for (size_t index = 0; index < order.batches.size(); ++index) {
    const Batch& batch = order.batches[index];
    Progress& progress = order.progress[index];
    if (progress.stage != Stage::failed) continue;
    if (progress.failure->status != Status::out_of_memory || batch.kind == ChunkKind::pinned ||
        (!order.wait && progress.attempts.count != 0)) {
      return false;
    }
    const auto at = devices_[batch.device].retry_at(progress.attempts, wait);
    if (!at) return false;
    retries[index] = *at;
  }
  for (const auto& [index, at] : retries)
    queue(id, index, order.progress[index].attempts.first, at);
  return true;
}

void Grants::deliver(OrderId id) {
  OpenOrder order = std::move(orders_.extract(id).mapped());
  for (const Batch& batch : order.batches) chunks_.note_held(order.owner, batch);
  order.then(outcome::Granted{std::move(order.fds), scheduler_.now() - order.with_driver_since});
}

void Grants::roll_back(OrderId id, Outcome outcome) {
  const OpenOrder order = std::move(orders_.extract(id).mapped());
  for (size_t index = 0; index < order.batches.size(); ++index) {
    const Progress& progress = order.progress[index];
    if (progress.stage == Stage::queued) leave_queue(order, order.batches[index], progress.ticket);
    chunks_.release(order.owner, order.batches[index]);
  }
  order.then(std::move(outcome));
}

// The decision that has refused one batch may have granted another, whose bytes are so on the
// ledger already.
void Grants::leave_queue(const Order& order, const Batch& batch, Ticket ticket) {
  if (tickets_.cancel(ticket)) return;
  tickets_.await(ticket, order.reply,
                 [this, owner = order.owner, device = batch.device,
                  bytes = batch.bytes()](const Action& answer) {
                   if (!std::holds_alternative<action::Grant>(answer)) return;
                   arbiter_.restore_held(owner, device, ledger_.held(owner, device) - bytes);
                 });
}

void Grants::withdraw(OrderId id, const Error& reason) {
  OpenOrder& order = orders_.at(id);
  if (!order.has(Stage::with_driver)) return roll_back(id, reason);
  order.withdrawn = reason;
}

// Closing the connection has withdrawn them, so those that are left are with the driver.
void Grants::abandon(ClientId owner) {
  std::erase_if(orders_, [owner](const auto& entry) { return entry.second.owner == owner; });
}

}  // namespace vrampool
