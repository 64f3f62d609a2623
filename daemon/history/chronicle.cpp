#include "daemon/history/chronicle.hpp"

#include <future>

#include "base/text.hpp"
#include "daemon/system/log.hpp"
#include "metrics/phrases.hpp"

namespace vrampool {
namespace {

// What a daemon that is killed can lose of a running job: of its sums, and of a rise of its peak.
constexpr Duration checkpoint_period = 1min;
constexpr Duration peak_period = 2s;
constexpr Duration retry_period = 5s;
// While the disk is full.
constexpr size_t max_unwritten = 10'000;

}  // namespace

double unix_time() {
  using std::chrono::system_clock;
  return to_seconds(
      std::chrono::floor<std::chrono::microseconds>(system_clock::now()).time_since_epoch());
}

Chronicle::Chronicle(Scheduler& scheduler, Dispatcher& dispatcher, const Arbiter& arbiter,
                     Roster& roster, std::string file)
    : scheduler_(scheduler), arbiter_(arbiter), roster_(roster), store_(std::move(file)) {
  dispatcher.add(this, &Chronicle::on_ended);
  roster.client_welcomed.add(
      [this](const Client& client) { begin(roster_.job(client.job), client, false); });
  roster.client_ends.add([this](const Client& client) {
    const auto job = running_.find(client.job);
    if (job == running_.end() || !client.lease) return;
    job->second.biography.observe(roster_.job(client.job), roster_, arbiter_, scheduler_.now());
    job->second.biography.on_client_end(client);
  });
  roster.job_ends.add([this](const Job& job) { end(job); });
}

void Chronicle::start() {
  for (const auto& [id, job] : roster_.jobs()) {
    begin(job, roster_.client(*arbiter_.ledger().job(id).clients.begin()), /*is_restored=*/true);
  }
  write();
}

// ---- A job's life

void Chronicle::begin(const Job& job, const Client& first, bool is_restored) {
  if (running_.contains(job.id)) return;
  const TimePoint now = scheduler_.now();
  const Duration age = std::max<Duration>(now - job.began, 0s);
  JobRecord record{.name = job.name,
                   .uid = job.user.uid,
                   .command = first.command,
                   .origin = first.origin,
                   .started = unix_time() - (is_restored ? to_seconds(age) : 0)};
  Running running{text("{} {} {} {}", this_boot(), job.began.time_since_epoch().count(),
                       job.user.uid, job.name),
                  {std::move(record), is_restored ? 0s : job.queued_for + age, now}};
  running.biography.observe(job, roster_, arbiter_, now);
  running_.emplace(job.id, std::move(running));
  if (trouble_.empty()) write_at_ = now;
}

void Chronicle::observe() {
  const TimePoint now = scheduler_.now();
  for (auto& [id, running] : running_) {
    if (!running.biography.observe(roster_.job(id), roster_, arbiter_, now)) continue;
    running.has_news = true;
    write_at_ = std::min(write_at_, now + peak_period);
  }
}

// The launcher leaves at once, so that the next job need not wait for the disk.
Result<> Chronicle::on_ended(const Reply& reply, const wire::EndedT& ended) {
  TRY_VALUE(launcher, roster_.client_of(reply.session()));
  if (!launcher->launcher)
    return error(Status::protocol, "Only a launcher has a command that ends.");
  Running& running = running_.at(launcher->job);
  if (!ended.is_unknown) running.biography.on_command_end(ended.exit_status, ended.signal);
  running.has_news = true;

  // A dying process loses its lock after its connection, and the command's have by now.
  std::vector<ClientId> gone;
  for (const ClientId id : arbiter_.ledger().job(launcher->job).clients) {
    const Client& client = roster_.client(id);
    if (&client != launcher && !client.session && client.lease && !client.lease->is_locked()) {
      gone.push_back(id);
    }
  }
  gone.push_back(launcher->id);
  for (const ClientId id : gone) roster_.remove_client(id);
  awaiting_record_.push_back(reply);
  write_at_ = {};
  return {};
}

void Chronicle::end(const Job& job) {
  auto running = running_.extract(job.id);
  if (!running)
    return log_info("Job {} of {} has left, and never started.", quote(job.name), job.user.name);
  Biography& biography = running.mapped().biography;
  biography.observe(job, roster_, arbiter_, scheduler_.now());
  JobRecord record = biography.record(/*has_ended=*/true);
  record.ended = unix_time();
  log_info("Job {} of {} has ended{}.", quote(job.name), job.user.name,
           record.ending == Ending::unknown ? "" : ": " + describe_ending(record));
  if (ended_.size() >= max_unwritten) ended_.pop_front();
  ended_.push_back({std::move(running.mapped().key), std::move(record), /*has_ended=*/true});
  if (trouble_.empty()) write_at_ = {};
}

// ---- The file

void Chronicle::write_if_due() {
  const TimePoint now = scheduler_.now();
  if (writing_ == 0 && (now >= write_at_ || (now >= write_all_at_ && !running_.empty()))) write();
}

std::vector<JobStore::Sighting> Chronicle::take_sightings(bool all) {
  std::vector<JobStore::Sighting> sightings{std::make_move_iterator(ended_.begin()),
                                            std::make_move_iterator(ended_.end())};
  ended_.clear();
  for (auto& [id, running] : running_) {
    if (!std::exchange(running.has_news, false) && !all) continue;
    sightings.push_back({running.key, running.biography.record(/*has_ended=*/false)});
    sightings.back().record.ended = unix_time();
  }
  return sightings;
}

// Until one write is known to have succeeded, each has all the running jobs, as the store requires.
void Chronicle::write() {
  const TimePoint now = scheduler_.now();
  const bool all = now >= write_all_at_ || !trouble_.empty() || writing_ != 0;
  if (all) write_all_at_ = now + checkpoint_period;
  write_at_ = TimePoint::max();
  ++writing_;
  const auto sightings = std::make_shared<std::vector<JobStore::Sighting>>(take_sightings(all));
  worker_.run(
      [this, sightings] { return store_.write(*sightings); },
      [this, sightings, replies = std::exchange(awaiting_record_, {})](const Result<>& done) {
        on_written(done, std::move(*sightings));
        for (const Reply& reply : replies) reply.send(wire::DoneT{});
      });
}

void Chronicle::on_written(const Result<>& written, std::vector<JobStore::Sighting> sightings) {
  --writing_;
  if (written) {
    if (!std::exchange(trouble_, {}).empty()) log_info("The history is being written again.");
    if (!ended_.empty()) write_at_ = {};
    return;
  }
  if (std::exchange(trouble_, written.error().message).empty()) log_warning("{}", trouble_);
  std::erase_if(sightings, [](const JobStore::Sighting& each) { return !each.has_ended; });
  ended_.insert(ended_.begin(), std::make_move_iterator(sightings.begin()),
                std::make_move_iterator(sightings.end()));
  while (ended_.size() > max_unwritten) ended_.pop_front();
  write_at_ = std::min(write_at_, scheduler_.now() + retry_period);
}

void Chronicle::finish() {
  observe();
  const auto written = std::make_shared<std::promise<Result<>>>();
  auto outcome = written->get_future();
  worker_.run([this, written, sightings = take_sightings(/*all=*/true)] {
    written->set_value(store_.write(sightings));
  });
  if (const Result<> done = outcome.get(); !done) {
    log_warning("{}", done.error().message);
  }
}

void Chronicle::read(HistoryQuestion question, Render render,
                     std::function<void(Result<std::string>)> then) {
  for (const auto& [id, client] : roster_.clients()) {
    if (!roster_.is_about_to_leave(id)) continue;
    return scheduler_.post_at(scheduler_.now() + 5ms, [=, this] { read(question, render, then); });
  }
  if (!ended_.empty() && trouble_.empty()) write();
  const std::string trouble =
      trouble_.empty() ? "" : text("{} jobs are not on record yet. {}", ended_.size(), trouble_);
  const auto task = [this, question = std::move(question), render = std::move(render),
                     trouble]() -> Result<std::string> {
    TRY_VALUE(report, store_.read(question));
    report.trouble = trouble;
    return render(std::move(report));
  };
  worker_.run(task, std::move(then));
}

void Chronicle::find_need(uid_t uid, std::string job, std::string command,
                          std::function<void(std::optional<Bytes>)> then) {
  const auto task = [this, uid, job = std::move(job), command = std::move(command)] {
    const auto next = store_.advise(uid, job, command);
    return next ? next->guarantee : std::nullopt;
  };
  worker_.run(task, std::move(then));
}

}  // namespace vrampool
