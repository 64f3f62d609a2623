#include "daemon/history/job_store.hpp"

#include <algorithm>
#include <sstream>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "daemon/history/next_time.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// A later version only adds columns with defaults, unless it raises this.
constexpr int64_t format_version = 1;

// The rollback journal is SQLite's default. Unlike its log, that lets a full disk be read.
// What the totals need comes first, since a row is decoded from its start.
constexpr const char* schema = R"(
  BEGIN;
  CREATE TABLE jobs (
    running TEXT,                  -- a key, until the job has ended
    uid INTEGER NOT NULL,
    started REAL NOT NULL,         -- Unix seconds
    ended REAL NOT NULL,           -- or when it was last seen
    waited_seconds REAL NOT NULL,
    held_gib_hours REAL NOT NULL,
    idle_gib_hours REAL NOT NULL,
    gpu_count INTEGER NOT NULL,
    ending TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    stem TEXT NOT NULL,            -- the name without its number
    exit_status INTEGER,
    signal INTEGER,
    peak_held_bytes INTEGER NOT NULL,
    peak_live_bytes INTEGER NOT NULL,
    floor_bytes INTEGER NOT NULL,
    guarantee_bytes INTEGER NOT NULL,
    gpus_used INTEGER NOT NULL,
    gpus_guaranteed INTEGER NOT NULL,
    processes INTEGER NOT NULL,
    gpus TEXT NOT NULL,            -- an index, or -, and a UUID for each
    origin TEXT NOT NULL,
    command TEXT NOT NULL);
  CREATE UNIQUE INDEX by_key ON jobs (running) WHERE running IS NOT NULL;
  CREATE INDEX by_end ON jobs (ended);
  CREATE INDEX by_name ON jobs (name, ended);
  CREATE INDEX by_stem ON jobs (stem, ended);
  PRAGMA user_version = 1;
  COMMIT;)";

constexpr const char* pause_columns = R"(
  BEGIN;
  ALTER TABLE jobs ADD pauses INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD pause_moved_bytes INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD paused_seconds REAL NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD waking_seconds REAL NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD pause_reason TEXT NOT NULL DEFAULT '';
  ALTER TABLE jobs ADD pause_stayed_bytes INTEGER NOT NULL DEFAULT 0;
  ALTER TABLE jobs ADD latest_waking_seconds REAL NOT NULL DEFAULT 0;
  COMMIT;)";

// An earlier daemon may have seen more of the job.
constexpr const char* upsert = R"(
  INSERT INTO jobs (running, uid, started, ended, waited_seconds, held_gib_hours, idle_gib_hours,
    gpu_count, ending, user, name, stem, exit_status, signal, peak_held_bytes, peak_live_bytes,
    floor_bytes, guarantee_bytes, gpus_used, gpus_guaranteed, processes, gpus, origin, command,
    pauses, pause_moved_bytes, paused_seconds, waking_seconds, pause_reason, pause_stayed_bytes,
    latest_waking_seconds)
  VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
  ON CONFLICT (running) WHERE running IS NOT NULL DO UPDATE SET
    ended = max(started, excluded.ended),
    waited_seconds = waited_seconds + excluded.waited_seconds,
    held_gib_hours = held_gib_hours + excluded.held_gib_hours,
    idle_gib_hours = idle_gib_hours + excluded.idle_gib_hours,
    gpu_count = max(gpu_count, excluded.gpu_count),
    gpus = iif(excluded.gpu_count >= gpu_count, excluded.gpus, gpus),
    user = excluded.user,
    ending = iif(excluded.ending = 'unknown', ending, excluded.ending),
    exit_status = iif(excluded.ending = 'unknown', exit_status, excluded.exit_status),
    signal = iif(excluded.ending = 'unknown', signal, excluded.signal),
    peak_held_bytes = max(peak_held_bytes, excluded.peak_held_bytes),
    peak_live_bytes = max(peak_live_bytes, excluded.peak_live_bytes),
    floor_bytes = max(floor_bytes, excluded.floor_bytes),
    guarantee_bytes = max(guarantee_bytes, excluded.guarantee_bytes),
    gpus_used = max(gpus_used, excluded.gpus_used),
    gpus_guaranteed = max(gpus_guaranteed, excluded.gpus_guaranteed),
    processes = max(processes, excluded.processes),
    pauses = pauses + excluded.pauses,
    pause_moved_bytes = pause_moved_bytes + excluded.pause_moved_bytes,
    paused_seconds = paused_seconds + excluded.paused_seconds,
    waking_seconds = waking_seconds + excluded.waking_seconds,
    pause_reason = iif(excluded.pause_reason = '', pause_reason, excluded.pause_reason),
    pause_stayed_bytes =
      iif(excluded.pause_reason = '', pause_stayed_bytes, excluded.pause_stayed_bytes),
    latest_waking_seconds =
      iif(excluded.latest_waking_seconds = 0, latest_waking_seconds, excluded.latest_waking_seconds))";

constexpr const char* columns =
    "ended, started, name, user, uid, command, origin, gpus, ending, exit_status, signal, "
    "peak_held_bytes, peak_live_bytes, floor_bytes, guarantee_bytes, gpus_used, gpus_guaranteed, "
    "processes, waited_seconds, held_gib_hours, idle_gib_hours, pauses, pause_moved_bytes, "
    "paused_seconds, waking_seconds, pause_reason, pause_stayed_bytes, latest_waking_seconds";

int64_t stored(uint64_t number) { return static_cast<int64_t>(number); }
int64_t stored(Bytes size) { return stored(size.count()); }

std::string gpus_of(const JobRecord& record) {
  std::string words;
  for (size_t i = 0; i < record.uuids.size(); ++i) {
    words += text("{}{} {}", i == 0 ? "" : " ",
                  record.indices[i] ? std::to_string(*record.indices[i]) : "-", record.uuids[i]);
  }
  return words;
}

Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(
      std::chrono::duration<double>{std::clamp(seconds, 0.0, to_seconds(forever))});
}

// Of `columns`.
JobRecord record_of(const Statement& row) {
  const auto count = [&](int column) { return static_cast<uint64_t>(row.integer(column)); };
  const auto bytes = [&](int column) { return std::min(Bytes{count(column)}, max_size); };
  JobRecord record{
      .name = row.string(2),
      .user = row.string(3),
      .uid = static_cast<uid_t>(count(4)),
      .command = row.string(5),
      .origin = row.string(6),
      .started = row.real(1),
      .ended = row.real(0),
      .exit_status = row.optional(9),
      .signal = row.optional(10),
      .peak_held = bytes(11),
      .peak_live = bytes(12),
      .floor = bytes(13),
      .guarantee = bytes(14),
      .gpus_used = count(15),
      .gpus_guaranteed = count(16),
      .processes = count(17),
      .consumption = {from_seconds(row.real(18)), row.real(19), row.real(20)},
      .pauses = {count(21), bytes(22), from_seconds(row.real(23)), from_seconds(row.real(24)),
                 row.string(25), bytes(26), from_seconds(row.real(27))}};
  record.ending.name = row.string(8);
  std::istringstream words{row.string(7)};
  for (std::string index, uuid; words >> index >> uuid;) {
    const auto number = parse_integer(index, 0, INT32_MAX);
    record.indices.push_back(number ? std::optional<unsigned>{*number} : std::nullopt);
    record.uuids.push_back(uuid);
  }
  return record;
}

// Newest first. Each half has an index that it reads from the end, however large a sweep was.
Result<std::vector<JobRecord>> latest(Database& database, const HistoryQuestion& question,
                                      std::optional<uid_t> owner = {},
                                      const std::string& command = {}) {
  const auto where = [&](const char* condition) {
    return text(
        "SELECT * FROM (SELECT {} FROM jobs WHERE {} AND running IS NULL AND ended >= ?2 AND "
        "(?4 < 0 OR uid = ?4) AND (?5 = '' OR command = ?5) ORDER BY ended DESC LIMIT ?3)",
        columns, condition);
  };
  const std::string sql = question.job.empty()
                              ? where("?1 = ''")
                              : text("{} UNION ALL {} ORDER BY ended DESC LIMIT ?3",
                                     where("stem = ?1"), where("name = ?1 AND stem != ?1"));
  TRY_VALUE(rows, database.prepare(sql));
  rows.with(question.job, question.from, stored(question.last), owner ? int64_t{*owner} : -1,
            command);
  for (std::vector<JobRecord> records;;) {
    TRY_VALUE(has_row, rows.step());
    if (!has_row) return records;
    records.push_back(record_of(rows));
  }
}

// One pass along the table is quicker than any index, and than a sort for GROUP BY.
Result<std::vector<UserTotals>> totals(Database& database, const HistoryQuestion& question) {
  TRY_VALUE(rows, database.prepare(
                      "SELECT uid, (ended - started) * gpu_count, ending NOT IN ('succeeded', "
                      "'unknown'), waited_seconds, held_gib_hours, idle_gib_hours, user FROM jobs "
                      "NOT INDEXED WHERE running IS NULL AND ended >= ?2 AND (?1 = '' OR stem = ?1 "
                      "OR name = ?1) ORDER BY rowid DESC"));
  rows.with(question.job, question.from);
  std::map<uid_t, UserTotals> by_uid;
  for (;;) {
    TRY_VALUE(has_row, rows.step());
    if (!has_row) break;
    const auto uid = static_cast<uid_t>(rows.integer(0));
    UserTotals& sums = by_uid[uid];
    if (sums.jobs++ == 0) std::tie(sums.uid, sums.user) = std::pair{uid, rows.string(6)};
    sums.gpu_hours += rows.real(1) / 3600;
    sums.failed += rows.integer(2);
    sums.consumption.waited =
        std::min(sums.consumption.waited + from_seconds(rows.real(3)), forever);
    sums.consumption.held_gib_hours += rows.real(4);
    sums.consumption.idle_gib_hours += rows.real(5);
  }
  std::vector<UserTotals> users;
  users.reserve(by_uid.size());
  for (auto& [uid, sums] : by_uid) users.push_back(std::move(sums));
  std::ranges::stable_sort(users, std::greater{},
                           [](const UserTotals& each) { return each.consumption.held_gib_hours; });
  return users;
}

Result<Database> open_with_schema(const std::string& path) {
  TRY_VALUE(database, Database::open(path));
  TRY_VALUE(version, database.integer("PRAGMA user_version"));
  if (version > format_version) {
    return error(Status::unsupported, "it has format {}, and vrampoold {} knows only {}", version,
                 VRAMPOOL_VERSION_TEXT, format_version);
  }
  if (version == 0) TRY(database.execute(schema));
  TRY_VALUE(
      has_pauses,
      database.integer("SELECT count(*) FROM pragma_table_info('jobs') WHERE name = 'pauses'"));
  if (has_pauses == 0) TRY(database.execute(pause_columns));
  return std::move(database);
}

}  // namespace

// A damaged file is kept, under a name of its own, and a new one begun.
template <class Use>
auto JobStore::with_database(Use use) -> decltype(use(std::declval<Database&>())) {
  const auto attempt = [&]() -> decltype(use(std::declval<Database&>())) {
    TRY_VALUE(database, open_with_schema(path_));
    return use(database);
  };
  auto outcome = attempt();
  if (outcome.status() == Status::protocol) {
    const std::string aside = text("{}.damaged-{}", path_, std::time(nullptr));
    if (rename(path_.c_str(), aside.c_str()) == 0) {
      log_warning(
          "The history is damaged ({}), and begins anew. `sqlite3 {} .recover` may save it.",
          outcome.error().message, quote(aside));
      added_.clear();
      outcome = attempt();
    }
  }
  if (outcome) return outcome;
  return error(Status::system,
               "The history {} cannot be used: {}. Make room there, or set history_file.",
               quote(path_), outcome.error().message);
}

Result<> JobStore::write(const std::vector<Sighting>& sightings) {
  TRY(with_database([&](Database& database) { return write(database, sightings); }));
  has_written_ = true;
  for (const Sighting& each : sightings) {
    added_[each.key] = {each.record.consumption, each.record.pauses};
    if (each.has_ended) added_.erase(each.key);
  }
  return {};
}

Result<> JobStore::write(Database& database, const std::vector<Sighting>& sightings) const {
  TRY(database.execute("BEGIN IMMEDIATE"));
  TRY_VALUE(close, database.prepare("UPDATE jobs SET running = NULL WHERE running = ?"));
  std::set<std::string> over;
  if (!has_written_) {
    TRY_VALUE(open, database.prepare("SELECT running FROM jobs WHERE running IS NOT NULL"));
    for (;;) {
      TRY_VALUE(has_row, open.step());
      if (!has_row) break;
      over.insert(open.string(0));
    }
  }
  TRY_VALUE(put, database.prepare(upsert));
  for (const auto& [key, job, has_ended] : sightings) {
    const Consumption& sums = job.consumption;
    const PauseFigures& pauses = job.pauses;
    const auto [added, added_pauses] = added_.contains(key) ? added_.at(key) : Sums{};
    TRY(put.with(key, int64_t{job.uid}, job.started, std::max(job.started, job.ended),
                 to_seconds(sums.waited - added.waited), sums.held_gib_hours - added.held_gib_hours,
                 sums.idle_gib_hours - added.idle_gib_hours, stored(job.uuids.size()),
                 job.ending.name, job.user, job.name, stem_of(job.name), job.exit_status,
                 job.signal, stored(job.peak_held), stored(job.peak_live), stored(job.floor),
                 stored(job.guarantee), stored(job.gpus_used), stored(job.gpus_guaranteed),
                 stored(job.processes), gpus_of(job), job.origin, job.command,
                 stored(pauses.count - added_pauses.count),
                 stored(pauses.moved.beyond(added_pauses.moved)),
                 to_seconds(pauses.paused - added_pauses.paused),
                 to_seconds(pauses.waking - added_pauses.waking), pauses.reason,
                 stored(pauses.stayed), to_seconds(pauses.latest_waking))
            .step());
    over.erase(key);
    if (has_ended) over.insert(key);
  }
  for (const std::string& key : over) TRY(close.with(key).step());
  if (!over.empty()) TRY(prune(database));
  return database.execute("COMMIT");
}

// The oldest of the user who has most, so that a sweep pushes out nobody else's. Finding that user
// takes a while, so it waits until a hundredth more have come.
Result<> JobStore::prune(Database& database) const {
  TRY_VALUE(count, database.integer("SELECT count(*) FROM jobs"));
  if (count <= most_jobs_ + most_jobs_ / 100) return {};
  TRY_VALUE(oldest, database.prepare(R"(
    DELETE FROM jobs WHERE rowid IN (
      SELECT rowid FROM jobs WHERE running IS NULL
        AND uid = (SELECT uid FROM jobs GROUP BY uid ORDER BY count(*) DESC LIMIT 1)
      ORDER BY ended LIMIT ?))"));
  TRY(oldest.with(count - most_jobs_).step());
  return {};
}

Result<HistoryReport> JobStore::read(const HistoryQuestion& question) {
  return with_database([&](Database& database) -> Result<HistoryReport> {
    TRY_VALUE(jobs, latest(database, question));
    TRY_VALUE(users, totals(database, question));
    HistoryReport report{.jobs = {jobs.rbegin(), jobs.rend()}, .users = std::move(users)};
    if (question.job.empty() || jobs.empty()) return report;
    const bool has_own = std::ranges::count(report.users, question.asker, &UserTotals::uid) != 0;
    TRY_VALUE(runs, latest(database, {.job = question.job, .last = runs_for_advice},
                           has_own ? question.asker : jobs.front().uid));
    report.next_time = next_time_after(runs, question.most);
    return report;
  });
}

Result<NextTime> JobStore::advise(uid_t uid, const std::string& job, const std::string& command) {
  return with_database([&](Database& database) -> Result<NextTime> {
    TRY_VALUE(runs, latest(database, {.job = job, .last = runs_for_advice}, uid, command));
    return next_time_after(runs);
  });
}

}  // namespace vrampool
