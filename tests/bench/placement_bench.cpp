// The placement policy alone: the time of a decision, and sweeps in model time. It prints JSON.
#include <algorithm>
#include <iostream>
#include <random>

#include "base/format.hpp"
#include "tests/daemon/policy/box.hpp"

namespace vrampool::test {
namespace {

constexpr size_t gpus = 8;
constexpr Bytes size = 80_GiB;
constexpr Bytes context = 560_MiB;

// Sizes are even on a log scale, and times on a plain one.
std::vector<BoxJob> sweep(size_t count, uint64_t seed) {
  std::mt19937_64 random{seed};
  std::vector<BoxJob> jobs(count);
  for (BoxJob& job : jobs) {
    const double gib = 2 * std::pow(20, std::uniform_real_distribution{}(random));
    job.need = 1_GiB * static_cast<uint64_t>(std::lround(gib));
    job.lasts = 1min * std::uniform_int_distribution{10, 30}(random);
  }
  return jobs;
}

// The time that it takes, over what it would with no byte of any GPU ever unused.
double stretch_of(const std::vector<BoxJob>& jobs) {
  Box box{{gpus, size}, context};
  const TimePoint start = box.now;
  double work = 0;
  for (const BoxJob& job : jobs) {
    box.submit(job);
    work += static_cast<double>((job.need + context).count()) * to_seconds(job.lasts);
  }
  while (box.step()) {
  }
  return to_seconds(box.now - start) * static_cast<double>((size * gpus).count()) / work;
}

// What is within reach of one who knows how long each job takes, and starts the heaviest first.
double stretch_with_foresight(std::vector<BoxJob> jobs) {
  std::ranges::sort(jobs, std::greater{},
                    [](const BoxJob& job) { return job.need * (job.lasts / 1min); });
  return stretch_of(jobs);
}

// Of those that walk the whole queue and place nobody, which are the slowest.
std::vector<double> decision_times() {
  Box box{{gpus, size}, context};
  std::vector<double> times;
  for (const BoxJob& job : sweep(2000, 0)) {
    box.submit(job);
    box.place();
    if (box.queue.standings().size() < 1000) continue;
    const Survey survey = box.survey();
    const TimePoint before = Clock::now();
    box.queue.decide(survey);
    times.push_back(to_seconds(Clock::now() - before));
    while (box.queue.standings().size() >= 1000) box.step();
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace
}  // namespace vrampool::test

int main() {
  using namespace vrampool;
  const std::vector<double> times = test::decision_times();
  std::cout << text(R"({{"median": {}, "p99": {})", times[times.size() / 2],
                    times[times.size() * 99 / 100]);
  for (const size_t count : {300, 1000}) {
    std::string stretches;
    for (uint64_t seed = 1; seed <= 10; ++seed) {
      const std::vector<test::BoxJob> jobs = test::sweep(count, seed);
      stretches += text("{}[{}, {}]", seed == 1 ? "" : ", ", test::stretch_of(jobs),
                        test::stretch_with_foresight(jobs));
    }
    std::cout << text(R"(, "{}": [{}])", count, stretches);
  }
  std::cout << "}\n";
}
