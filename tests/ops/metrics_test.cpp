#include <netinet/in.h>
#include <poll.h>

#include <set>
#include <sstream>

#include "metrics/exporter.hpp"
#include "metrics/exposition.hpp"
#include "metrics/series_budget.hpp"
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

const std::filesystem::path source_dir = SOURCE_DIR;

JobSnapshot job_holding(const std::string& name, Bytes held) {
  return {.name = name,
          .user = "user",
          .devices = {
              {.uuid = "GPU-a",
               .usage = {.held = held, .live = held / 2, .rounding = 512_B, .idle = held / 4}}}};
}

// It has a sample of every metric.
Snapshot pool_of(std::vector<JobSnapshot> jobs) {
  DeviceSnapshot device{.uuid = "GPU-a", .name = "A GPU"};
  device.driver_latency["create"].add(3ms);
  for (const JobSnapshot& job : jobs) device.usage += job.devices[0].usage;
  return {.version = "1",
          .backend = "cuda",
          .devices = {device},
          .jobs = std::move(jobs),
          .segments = {{.name = "table", .user = "user", .held = {{"GPU-a", 2_MiB}}}},
          .queue = {{.user = "user"}}};
}

Words lines_of(const std::string& whole) {
  Words lines;
  std::istringstream stream{whole};
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

Outcome promtool_check(const std::string& metrics) {
  Process promtool{{PROMTOOL, "check", "metrics"}};
  promtool.send(metrics);
  return promtool.wait();
}

// The body, and then the status.
std::string http_get(const std::string& address, const std::string& path = "/metrics") {
  return Process{{"curl", "-s", "--noproxy", "*", "-w", "%{http_code}", address + path}}.wait().out;
}

TEST(Metrics, TheManualDefinesEachOneAndNoOther) {
  std::set<std::string> exported;
  JobSnapshot job = job_holding("a", 8_MiB);
  job.state = JobState::paused;
  job.pauses.count = 1;
  for (const std::string& line : lines_of(exposition(pool_of({job})))) {
    if (line.starts_with("# TYPE ")) exported.insert(line.substr(7));
  }
  std::set<std::string> defined;
  for (const std::string& line : lines_of(read_file(source_dir / "docs/metrics.md"))) {
    for (const char* type : {"gauge", "counter", "histogram"}) {
      const size_t end = line.find(text("` | {} |", type));
      if (end == std::string::npos) continue;
      const std::string entry = text("{} {}", line.substr(3, end - 3), type);
      if (entry.starts_with("vrampool_")) {
        defined.insert(entry);
      } else {
        defined.insert({"vrampool_device_" + entry, "vrampool_job_" + entry});
      }
    }
  }
  EXPECT_EQ(exported, defined);
}

TEST(Metrics, AlertsUseOnlyMetricsThatExist) {
  const std::string metrics = exposition(pool_of({job_holding("a", 8_MiB)}));
  const std::string rules = read_file(source_dir / "metrics/prometheus/alerts.yml");
  ASSERT_TRUE(mentions(rules, {"vrampool_"}));
  for (size_t at = 0; (at = rules.find("vrampool_", at + 1)) != std::string::npos;) {
    const size_t end = rules.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at);
    EXPECT_TRUE(mentions(metrics, {text("# TYPE {} ", rules.substr(at, end - at))}));
  }
}

TEST(Metrics, JobsPastTheCapAreSummedSoThatBytesStillAddUp) {
  std::vector<JobSnapshot> jobs;
  for (uint64_t i = 1; i <= 1000; ++i) jobs.push_back(job_holding(text("j{}", i), 2_MiB * i));
  const std::string metrics = exposition(pool_of(jobs));

  EXPECT_EQ(metric(metrics, "vrampool_job_state"), max_exported_jobs);
  EXPECT_EQ(metric(metrics, "vrampool_summed_jobs"), 1000 - max_exported_jobs);
  EXPECT_EQ(metric(metrics, "vrampool_job_held_bytes", "\"j1000\""), (2000_MiB).count());
  for (const char* part : {"held", "live", "rounding", "trapped", "idle"}) {
    EXPECT_EQ(metric(metrics, text("vrampool_job_{}_bytes", part)),
              metric(metrics, text("vrampool_device_{}_bytes", part)));
  }
}

TEST(Metrics, JobsThatComeAndGoAddOnlySoManySeriesADayAndTheirBytesStillAddUp) {
  SeriesBudget budget;
  TimePoint now;
  const auto has_series = [&](const std::string& name, uid_t uid = 0, Duration age = {}) {
    Snapshot pool = pool_of({job_holding(name, 8_MiB)});
    pool.jobs[0].uid = uid;
    pool.jobs[0].age = age;
    budget.apply(pool.jobs, now += 15s);
    const std::string metrics = exposition(pool);
    EXPECT_EQ(metric(metrics, "vrampool_job_held_bytes"), (8_MiB).count());
    return metric(metrics, "vrampool_summed_jobs") == 0;
  };
  size_t names = 0;
  for (int i = 0; i < 500; ++i) names += has_series(text("sweep-{}", i)) ? 1 : 0;
  EXPECT_EQ(names, max_names_per_user);
  EXPECT_TRUE(has_series("sweep-0"));
  EXPECT_TRUE(has_series("long", 0, age_for_series));
  EXPECT_TRUE(has_series("another user's", 1));
  now += 24h;
  EXPECT_TRUE(has_series("tomorrow's"));
}

TEST(Metrics, NamesStayTextAndNeverRepeatASeries) {
  const std::string metrics = exposition(pool_of(
      {job_holding("a\"} 1\nvrampool_jobs 99 \\", 2_MiB), job_holding("\xff\x1b[2J 訓練", 2_MiB),
       job_holding("(other)", 2_MiB), job_holding("twin", 4_MiB), job_holding("twin", 2_MiB)}));

  EXPECT_TRUE(exits(promtool_check(metrics), 0));
  EXPECT_EQ(metric(metrics, "vrampool_jobs"), 5);
  EXPECT_EQ(metric(metrics, "vrampool_job_held_bytes"), (12_MiB).count());
  std::set<std::string> series;
  for (const std::string& line : lines_of(metrics)) {
    EXPECT_TRUE(line[0] == '#' || series.insert(line.substr(0, line.rfind(' '))).second) << line;
  }
}

TEST(Metrics, OfTwoJobsWithTheSameLabelsTheOlderKeepsItsCounters) {
  Snapshot pool = pool_of({job_holding("twin", 2_MiB), job_holding("twin", 4_MiB)});
  pool.jobs[0].steps = 7;
  EXPECT_EQ(metric(exposition(pool), "vrampool_job_steps_total"), 7);
}

TEST(Metrics, HistogramsAreCumulative) {
  Snapshot pool = pool_of({});
  for (const Duration time : {Duration{1ms}, Duration{2ms}, Duration{1h}}) {
    pool.devices[0].grant_latency.add(time);
  }
  const std::string metrics = exposition(pool);
  const std::string name = "vrampool_device_grant_duration_seconds";
  EXPECT_EQ(metric(metrics, name + "_bucket", "le=\"0.001\""), 1);
  EXPECT_EQ(metric(metrics, name + "_bucket", "le=\"60\""), 2);
  EXPECT_EQ(metric(metrics, name + "_bucket", "le=\"+Inf\""), 3);
  EXPECT_DOUBLE_EQ(metric(metrics, name + "_sum"), 3600.003);
}

TEST(Exporter, AScrapeWithNoSnapshotFails) {
  const auto exporter = value_of(Exporter::listen("127.0.0.1:0", [] { return std::nullopt; }));
  EXPECT_EQ(http_get(exporter->address()), "vrampoold is stuck or stopping\n503");
  EXPECT_EQ(http_get(exporter->address(), "/etc/passwd"), "vrampoold serves only /metrics\n404");
}

TEST(Exporter, ABusyPortOrABadAddressIsNamed) {
  const auto source = [] { return pool_of({}); };
  const auto first = value_of(Exporter::listen(" 127.0.0.1:0 ", source));
  const auto second = Exporter::listen(first->address(), source);
  ASSERT_FALSE(second);
  EXPECT_TRUE(mentions(second.error().message, {first->address(), "in use", "--metrics-listen"}));
  EXPECT_TRUE(http_get(first->address()).ends_with("200"));

  for (const char* address :
       {"", "9477", "127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:0s",
        "127.0.0.1:0,127.0.0.1:0", "::1:0", "[::1]", "[]:0"}) {
    EXPECT_EQ(Exporter::listen(address, source).status(), Status::invalid_argument) << address;
  }
}

// A connection to a port of 127.0.0.1 that has sent `sent`, and reads nothing.
UniqueFd stalled_connection(const std::string& address, std::string_view sent) {
  const sockaddr_in to{.sin_family = AF_INET,
                       .sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1))),
                       .sin_addr = {htonl(INADDR_LOOPBACK)}};
  UniqueFd fd{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  EXPECT_EQ(connect(fd.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to), 0);
  EXPECT_EQ(send(fd.get(), sent.data(), sent.size(), MSG_NOSIGNAL), sent.size());
  return fd;
}

bool has_ended(const UniqueFd& connection) {
  pollfd watch{connection.get(), POLLRDHUP};
  return poll(&watch, 1, 0) != 0;
}

void put_segment(Daemon& daemon, const std::string& name, Bytes size) {
  const std::string file = daemon.folder().write("segment", std::string(size.count(), 'x'));
  ASSERT_TRUE(exits(daemon.cli({"segment", "put", name, file}), 0));
}

using LiveMetrics = PoolTest;

TEST_F(LiveMetrics, AccountForEveryByteAndForgetWhatHasEnded) {
  Daemon& daemon = start({.machine = {.gpus = 1}});
  TestClient steady{daemon, {{"job", "steady"}, {"guarantee", "256m"}}};
  steady.malloc(30_MiB + 1_B);
  const std::string segment = R"(a "table" \)";
  put_segment(daemon, segment, 3_MiB);
  TestClient spike{daemon, {{"job", "spike"}}};
  spike.churn(400_MiB);
  spike.must("trim 0");
  ASSERT_EVENTUALLY(!daemon.job("spike").usage().held);

  const std::string metrics = daemon.metrics();
  const auto device = [&](const char* part) {
    return metric(metrics, text("vrampool_device_{}_bytes", part));
  };
  EXPECT_TRUE(exits(promtool_check(metrics), 0));
  EXPECT_EQ(device("capacity"), (1_GiB).count());
  EXPECT_EQ(device("held") + device("named") + device("reserved") + device("free"),
            device("capacity"));
  EXPECT_EQ(device("live") + device("rounding") + device("trapped") + device("idle"),
            device("held"));
  EXPECT_EQ(device("held"), metric(metrics, "vrampool_job_held_bytes"));
  EXPECT_EQ(device("named"), (4_MiB).count());
  EXPECT_EQ(device("named"), metric(metrics, "vrampool_segment_held_bytes"));
  EXPECT_EQ(device("held") + device("reserved"), (256_MiB).count());
  EXPECT_EQ(device("live"), (30_MiB + 1_B).count());
  EXPECT_GE(device("recent_peak_held"), (430_MiB).count());
  EXPECT_GE(metric(metrics, "vrampool_job_recent_peak_held_bytes", "spike"), (400_MiB).count());

  spike.quit();
  ASSERT_EVENTUALLY(daemon.metrics().find("\"spike\"") == std::string::npos);
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", segment}), 0));
  EXPECT_FALSE(mentions(daemon.metrics(), {"vrampool_segment_"}));
}

TEST_F(LiveMetrics, ConnectionsThatStallHoldUpNoScrapeAndNoGrant) {
  Daemon& daemon = start({.backend = BackendKind::host});
  const std::string address = daemon.status().metrics_address;
  std::vector<UniqueFd> stalled;
  for (size_t i = 0; i + 1 < Exporter::max_connections; ++i) {
    stalled.push_back(stalled_connection(address, i % 2 == 0 ? "" : "GET /met"));
  }
  EXPECT_TRUE(http_get(address).ends_with("200"));
  // So the scrape did not wait for any of them to time out.
  ASSERT_EQ(std::ranges::count_if(stalled, has_ended), 0);
  TestClient client{daemon};
  client.malloc(64_MiB);

  // However many there are, they take no more of the daemon's fds.
  const size_t fds = open_fds(daemon.process().pid());
  for (size_t i = 0; i < Exporter::max_connections; ++i) {
    stalled.push_back(stalled_connection(address, ""));
  }
  EXPECT_TRUE(http_get(address).ends_with("200"));
  EXPECT_LE(open_fds(daemon.process().pid()), fds + 1);
  EXPECT_FALSE(has_ended(stalled.back()));
}

TEST(Metrics, AreServedOnAnIpv6AddressThatStatusShows) {
  const sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  const UniqueFd probe{socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (bind(probe.get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) != 0) {
    GTEST_SKIP() << "This machine has no ::1";
  }
  const TempFolder folder;
  const Words environment{"VRAMPOOL_SOCKET=" + folder / "pool.sock"};
  Process daemon{{program("vrampoold"), "--backend", "host", "--metrics-listen", "[::1]:0"},
                 environment};
  ASSERT_TRUE(daemon.prints("Serving")) << daemon.err();
  const auto status = [&](const Words& flags) {
    return Process{Words{program("vrampool"), "status"} + flags, environment}.wait().out;
  };
  const std::string address = json_text(status({"--json"}), "/metrics_address");
  EXPECT_TRUE(address.starts_with("[::1]:")) << address;
  EXPECT_TRUE(http_get(address).ends_with("200"));
  EXPECT_TRUE(mentions(status({}), {text("http://{}/metrics", address)}));
}

// Debian's own, on a free port, with the config and the rules that are shipped.
class Prometheus {
 public:
  explicit Prometheus(const std::string& target) {
    std::string config = read_file(source_dir / "metrics/prometheus/prometheus.yml");
    config.replace(config.find("127.0.0.1:9477"), 14, target);
    config.replace(config.find("15s"), 3, "1s");
    folder_.write("alerts.yml", read_file(source_dir / "metrics/prometheus/alerts.yml"));
    server_.emplace(Words{PROMETHEUS, "--config.file", folder_.write("config.yml", config),
                          "--storage.tsdb.path", folder_ / "data", "--web.listen-address",
                          "127.0.0.1:0"});
    const std::string_view mark = "\"Listening on\" address=";
    if (!server_->prints(mark)) throw std::runtime_error(server_->err());
    const std::string log = server_->err();
    const size_t start = log.find(mark) + mark.size();
    address_ = log.substr(start, log.find_first_of(" \n", start) - start);
  }

  // Whether the query gives any value that is a number.
  bool has_data(const std::string& query) const {
    const std::string reply = Process{{"curl", "-s", "--noproxy", "*", "--data-urlencode",
                                       text("query=({}) >= 0", query), address_ + "/api/v1/query"}}
                                  .wait()
                                  .out;
    return reply.find("\"value\":") != std::string::npos;
  }

 private:
  TempFolder folder_;
  std::optional<Process> server_;
  std::string address_;
};

// As Grafana does it. `choices` maps variables to values.
std::string interpolated(std::string query, const std::map<std::string, std::string>& choices) {
  for (const auto& [name, value] : choices) {
    for (size_t at = 0; (at = query.find(name)) != std::string::npos;) {
      query.replace(at, name.size(), value);
    }
  }
  return query;
}

// The least that Grafana makes $__rate_interval: four of the query's least steps, or else four of
// the data source's scrape intervals, which are 15 s unless someone has set them.
std::string rate_interval(const std::string& board, const std::string& target) try {
  const std::string step = json_text(board, target + "/interval");
  return text("{}{}", 4 * std::stoi(step), step.back());
} catch (const std::exception&) {
  return "60s";
}

Words dashboard_queries() {
  const std::string board = read_file(source_dir / "metrics/grafana/dashboards/vrampool.json");
  Words queries;
  for (size_t i = json_length(board, "/panels"); i-- > 0;) {
    if (json_text(board, text("/panels/{}/type", i)) == "row") continue;
    for (size_t j = json_length(board, text("/panels/{}/targets", i)); j-- > 0;) {
      const std::string target = text("/panels/{}/targets/{}", i, j);
      queries.push_back(interpolated(json_text(board, target + "/expr"),
                                     {{"$__rate_interval", rate_interval(board, target)}}));
    }
  }
  // The first variable is the data source. The rest are label_values(SERIES, LABEL).
  for (size_t i = 1; i < json_length(board, "/templating/list"); ++i) {
    const std::string call = json_text(board, text("/templating/list/{}/query", i));
    const size_t start = call.find('(') + 1;
    const size_t comma = call.rfind(", ");
    const std::string label = call.substr(comma + 2, call.size() - comma - 3);
    std::string series = call.substr(start, comma - start);
    if (series.ends_with('}')) {
      series.back() = ',';
    } else {
      series += '{';
    }
    queries.push_back(text("{}{}!=''}}", series, label));
  }
  return queries;
}

TEST(Metrics, NoPanelIsEmptyAtPrometheussDefaultScrapeInterval) {
  // Each counter rises by its first value every minute.
  Snapshot pool = pool_of({job_holding("a", 8_MiB)});
  pool.devices[0].capacity = 1_GiB;
  pool.devices[0].grant_latency.add(1ms);
  std::string test = "tests:\n- interval: 1m\n  input_series:\n";
  for (std::string line : lines_of(exposition(pool))) {
    if (line[0] == '#') continue;
    const std::string value = line.substr(line.rfind(' ') + 1);
    line.resize(line.rfind(' '));
    const bool rises = line.find("_total{") != line.npos || line.find("_bucket{") != line.npos;
    const std::string series =
        line.ends_with('}') ? line.substr(0, line.size() - 1) + "," : line + "{";
    test += text("  - series: {}instance=\"box\"}}\n    values: {}+{}x10\n", series, value,
                 rises ? value : "0");
  }
  test += "  promql_expr_test:\n";
  for (const std::string& query : dashboard_queries()) {
    const std::string chosen = interpolated(
        query,
        {{"$__range", "3h"}, {"$instance", ".*"}, {"$gpu", ".*"}, {"$user", ".*"}, {"$job", ".*"}});
    // Between two scrapes, as nearly every point of a panel is.
    test += text(
        "  - expr: |\n      group(({}) >= 0)\n    eval_time: 9m30s\n"
        "    exp_samples: [{{labels: '{{}}', value: 1}}]\n",
        chosen);
  }
  const TempFolder folder;
  EXPECT_TRUE(
      exits(Process{{PROMTOOL, "test", "rules", folder.write("test.yml", test)}}.wait(), 0));
}

TEST_F(LiveMetrics, EveryQueryOfTheDashboardGivesDataOnARealPrometheus) {
  Daemon& daemon = start({.config = "wait = '200ms'", .machine = {.gpus = 2}});
  const Snapshot pool = daemon.status();
  const Prometheus prometheus{pool.metrics_address};
  TestClient trainer{daemon, {{"job", "trainer"}}};
  TestClient neighbour{daemon, {{"job", "a \"neighbour\" \\ {1}"}}};
  trainer.malloc(300_MiB);
  trainer.malloc(100_MiB, 1);
  put_segment(daemon, "table", 2_MiB);
  const auto queued = daemon.start_cli({"run", "--gpus", "2", "true"});
  ASSERT_EVENTUALLY(prometheus.has_data("vrampool_job_held_bytes and on () vrampool_queue_jobs"));

  // Rates need the daemon to be busy between two scrapes.
  trainer.churn(600_MiB);
  trainer.step();
  neighbour.malloc(500_MiB);
  EXPECT_TRUE(answers(trainer.try_malloc(600_MiB), Status::out_of_memory));
  for (const char* counter :
       {"job_reclaimed_bytes", "job_wait_seconds", "job_steps", "device_failures"}) {
    ASSERT_EVENTUALLY(prometheus.has_data(text("rate(vrampool_{}_total[5m]) > 0", counter)))
        << counter;
  }

  std::map<std::string, std::string> all{{"$__range", "3h"}};
  std::map<std::string, std::string> one = all;
  all.insert({{"$instance", ".*"}, {"$gpu", ".*"}, {"$user", ".*"}, {"$job", ".*"}});
  one.insert({{"$instance", pool.metrics_address},
              {"$gpu", pool.devices[0].uuid},
              {"$user", daemon.job("trainer").user},
              {"$job", "trainer"}});
  const Words queries = dashboard_queries();
  ASSERT_GE(queries.size(), 40);
  for (const std::string& query : queries) {
    EXPECT_TRUE(prometheus.has_data(interpolated(query, all))) << query;
    EXPECT_TRUE(prometheus.has_data(interpolated(query, one))) << query;
  }
  EXPECT_FALSE(prometheus.has_data("vrampool_no_such_bytes"));
  EXPECT_TRUE(exits(daemon.cli({"segment", "rm", "table"}), 0));
}

}  // namespace
}  // namespace vrampool::test
