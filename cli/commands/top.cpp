// `vrampool top`: the pool as bars, redrawn every second.
#define NCURSES_NOMACROS
#include <curses.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cwchar>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/commands/tables.hpp"
#include "metrics/phrases.hpp"

namespace vrampool::cli {
namespace {

constexpr std::chrono::milliseconds refresh_period = 1s;

// Each has its own glyph, so that a bar can be read without color.
struct Part {
  const char* name;
  const char* glyph;
  short color;
};
constexpr short default_color = -1;
constexpr std::array<Part, 6> parts{{{"live", "█", COLOR_GREEN},
                                     {"rounding and trapped", "▓", COLOR_RED},
                                     {"idle", "▒", COLOR_YELLOW},
                                     {"named", "■", COLOR_MAGENTA},
                                     {"reserved", "░", COLOR_BLUE},
                                     {"free", "·", default_color}}};
// All parts but free, which is the rest.
using PartSizes = std::array<Bytes, parts.size() - 1>;

attr_t colored(short color) { return COLOR_PAIR(color + 1); }

enum class Align : uint8_t { left, right };

// Lines are added at the bottom. Those that are scrolled out of view are only counted.
class Screen {
 public:
  explicit Screen(int scrolled) : row_(-scrolled - 1), scrolled_(scrolled) { erase(); }

  static int height() { return LINES - 1; }
  int lines() const { return row_ + scrolled_ + 1; }

  void new_line() {
    ++row_;
    column_ = 0;
    visible_ = row_ >= 0 && row_ < height();
  }

  void to_footer() {
    row_ = height();
    column_ = 0;
    visible_ = true;
  }

  // Fills exactly `width` cells.
  void cell(const std::string& content, int width, attr_t style = 0, Align align = Align::left) {
    const std::string safe = printable(content, 1000);
    std::wstring wide(safe.size() + 1, L'\0');
    std::mbstowcs(wide.data(), safe.c_str(), safe.size());
    wide.resize(std::wcslen(wide.c_str()));
    std::ranges::replace_if(
        wide, [](wchar_t letter) { return wcwidth(letter) < 0; }, L'?');
    const int room = std::min(width, COLS - column_);
    if (visible_ && room > 0) {
      const auto used = [&] { return wcswidth(wide.c_str(), wide.size()); };
      if (used() > room) {
        while (used() >= room) wide.pop_back();
        wide += L'…';
      }
      attrset(static_cast<int>(style));
      mvaddwstr(row_, column_ + (align == Align::right ? room - used() : 0), wide.c_str());
    }
    column_ += width;
  }

  void rest(const std::string& content, attr_t style = 0) { cell(content, COLS - column_, style); }

  // Each cell goes to the part that is owed the most, so a sliver never takes a large part's cell.
  void bar(const PartSizes& sizes, Bytes whole, int width) {
    const double cells_per_byte = width / static_cast<double>(std::max(whole, 1_B).count());
    std::array<double, parts.size()> owed{};
    owed.back() = width;
    for (size_t i = 0; i < sizes.size(); ++i) {
      owed[i] = static_cast<double>(sizes[i].count()) * cells_per_byte;
      owed.back() -= owed[i];
    }
    std::vector<size_t> cells(width);
    for (size_t& part : cells) {
      part = std::ranges::max_element(owed) - owed.begin();
      owed[part] -= 1;
    }
    std::ranges::sort(cells);
    for (const size_t part : cells) cell(parts[part].glyph, 1, colored(parts[part].color));
  }

 private:
  int row_;
  int column_ = 0;
  int scrolled_;
  bool visible_ = false;
};

constexpr int size_width = 11;
constexpr int ratio_width = 7;
constexpr int state_width = 17;

int name_width() { return std::clamp(COLS / 4, 12, 40); }
// The bar shows the live bytes too, so a narrow terminal gives it their column.
int live_width() { return COLS < 100 ? 0 : size_width; }
int bar_width() {
  const int figures = size_width + live_width() + ratio_width;
  return std::max(COLS - name_width() - 1 - figures - 2 - state_width, 0);
}

// Leaves the line at the state's column.
void draw_usage(Screen& screen, const std::string& name, const Usage& usage, Bytes named,
                Bytes reserved, Bytes capacity, attr_t style) {
  screen.new_line();
  screen.cell(name, name_width(), style);
  screen.cell("", 1);
  screen.bar({usage.live, usage.rounding + usage.trapped(), usage.idle, named, reserved}, capacity,
             bar_width());
  screen.cell(to_text(usage.held + named), size_width, style, Align::right);
  screen.cell(to_text(usage.live), live_width(), style, Align::right);
  screen.cell(fragmentation(usage), ratio_width, style, Align::right);
  screen.cell("", 2);
}

void draw_job(Screen& screen, const JobSnapshot& job, const JobOnDeviceSnapshot& on_device,
              Bytes capacity) {
  const Bytes reserved =
      std::max(on_device.guarantee, on_device.claim).beyond(on_device.usage.held);
  draw_usage(screen, text("  {}/{}", job.user, job.name), on_device.usage, 0_B, reserved, capacity,
             0);
  if (job.state == JobState::paused) {
    screen.rest(text("paused {}", job.asleep_for), colored(COLOR_BLUE));
  } else if (job.state != JobState::running) {
    screen.rest(text("{} {}", job.state, job.blocked_for), colored(COLOR_YELLOW));
  } else if (std::ranges::any_of(job.clients, &ClientSnapshot::ignores_reclaim)) {
    screen.rest("ignores reclaim", colored(COLOR_RED));
  } else if (on_device.claim) {
    screen.rest("in turn", colored(COLOR_GREEN));
  } else if (job.inactive_for >= 1min) {
    screen.rest(text("inactive {}", job.inactive_for));
  } else {
    screen.rest(job.state.name);
  }
}

void draw_segment(Screen& screen, const SegmentSnapshot& segment, Bytes held, Bytes capacity) {
  screen.new_line();
  screen.cell(text("  {}/{}", segment.user, segment.name), name_width(), colored(COLOR_MAGENTA));
  screen.cell("", 1);
  screen.bar({0_B, 0_B, 0_B, held, 0_B}, capacity, bar_width());
  screen.cell(to_text(held), size_width, 0, Align::right);
  screen.cell("", live_width() + ratio_width + 2);
  screen.rest(segment.state == SegmentState::published ? text("segment, {} open", segment.clients)
                                                       : "segment, " + segment.state.name);
}

void draw_device(Screen& screen, const DeviceSnapshot& device, const Snapshot& pool) {
  screen.new_line();
  screen.new_line();
  screen.rest(text("{}{}  {}: {} free of {}{}", device.index ? text("GPU {}  ", *device.index) : "",
                   short_uuid(device.uuid), device.name, device.free, device.capacity,
                   device.outside ? text(", {} outside the pool", device.outside) : ""),
              A_BOLD | colored(COLOR_CYAN));
  if (device.health != Health::ok) {
    screen.new_line();
    screen.rest(text("  {}: {}", device.health, device.trouble), colored(COLOR_RED));
  }
  draw_usage(screen, "  all", device.usage, device.named, device.reserved, device.capacity, A_BOLD);
  if (device.waiting_requests > 0) {
    screen.rest(text("{} waiting", device.waiting_requests), A_BOLD | colored(COLOR_YELLOW));
  }
  for (const JobSnapshot& job : pool.jobs) {
    const auto on_device = std::ranges::find(job.devices, device.uuid, &JobOnDeviceSnapshot::uuid);
    if (on_device != job.devices.end()) draw_job(screen, job, *on_device, device.capacity);
  }
  for (const SegmentSnapshot& segment : pool.segments) {
    const auto held = segment.held.find(device.uuid);
    if (held != segment.held.end()) draw_segment(screen, segment, held->second, device.capacity);
  }
  for (const OutsiderSnapshot& outsider : device.outsiders) {
    screen.new_line();
    screen.cell("  " + describe(outsider), name_width() + 1 + bar_width(), A_DIM);
    screen.cell(to_text(outsider.bytes), size_width, A_DIM, Align::right);
    screen.cell("", live_width() + ratio_width + 2);
    screen.rest("outside the pool", A_DIM);
  }
}

void draw_queue(Screen& screen, const std::vector<QueuedSnapshot>& queue) {
  if (queue.empty()) return;
  screen.new_line();
  screen.new_line();
  screen.rest(text("Queued for GPUs: {}", queue.size()), A_BOLD | colored(COLOR_CYAN));
  for (size_t place = 0; place < queue.size(); ++place) {
    const QueuedSnapshot& each = queue[place];
    screen.new_line();
    screen.cell(text("  {}. {}/{}", place + 1, each.user, each.name), name_width() + 1);
    screen.cell(need_of(each), bar_width() + size_width + live_width() + ratio_width + 2);
    screen.rest(text("{} {}", each.reason, each.queued_for), colored(COLOR_YELLOW));
  }
}

void draw_paused(Screen& screen, const std::vector<JobSnapshot>& jobs) {
  bool headed = false;
  for (const JobSnapshot& job : jobs) {
    if (job.state != JobState::paused) continue;
    if (!std::exchange(headed, true)) {
      screen.new_line();
      screen.new_line();
      screen.rest("Paused", A_BOLD | colored(COLOR_CYAN));
    }
    const PauseFigures& pauses = job.pauses;
    screen.new_line();
    screen.cell(text("  {}/{}", job.user, job.name), name_width() + 1);
    screen.rest(
        text("{} on the host{}, {}{}", job.paused,
             pauses.stayed ? text(", {} stays", pauses.stayed) : "", pauses.reason,
             pauses.latest_waking > 0s ? text(", last woke in {}", pauses.latest_waking) : ""));
  }
}

void draw_pool(Screen& screen, Snapshot pool) {
  // By name, so that rows keep their places while their sizes swing with each step.
  std::ranges::sort(pool.jobs, {},
                    [](const JobSnapshot& job) { return std::tie(job.user, job.name); });
  screen.new_line();
  screen.cell(text("vrampool, {} backend, up {}", pool.backend, pool.uptime),
              name_width() + 1 + bar_width(), A_BOLD);
  screen.cell("HELD", size_width, A_BOLD, Align::right);
  screen.cell("LIVE", live_width(), A_BOLD, Align::right);
  screen.cell("FRAG", ratio_width, A_BOLD, Align::right);
  screen.rest("  STATE", A_BOLD);
  for (const DeviceSnapshot& device : pool.devices) draw_device(screen, device, pool);

  bool headed = false;
  for (const JobSnapshot& job : pool.jobs) {
    if (!job.devices.empty()) continue;
    if (!std::exchange(headed, true)) {
      screen.new_line();
      screen.new_line();
      screen.rest("On no GPU yet", A_BOLD | colored(COLOR_CYAN));
    }
    draw_job(screen, job, {}, 0_B);
  }
  draw_paused(screen, pool.jobs);
  draw_queue(screen, pool.queue);
}

// Gives the number of lines, in view or not.
int draw(const Result<Snapshot>& pool, int scrolled) {
  Screen screen{scrolled};
  if (pool) {
    draw_pool(screen, *pool);
  } else {
    screen.new_line();
    screen.rest("Waiting for the daemon. " + pool.error().message, colored(COLOR_RED));
  }
  const int lines = screen.lines();
  screen.to_footer();
  for (const Part& part : parts) {
    screen.cell(part.glyph, 2, colored(part.color));
    screen.cell(part.name, static_cast<int>(std::string_view{part.name}.size()) + 2);
  }
  screen.rest(lines > Screen::height() ? "↑↓, q" : "q quits", A_DIM);
  refresh();
  return lines;
}

int scroll_by(int key) {
  switch (key) {
    case KEY_UP:
    case 'k':
      return -1;
    case KEY_DOWN:
    case 'j':
      return 1;
    case KEY_PPAGE:
      return -Screen::height();
    case KEY_NPAGE:
    case ' ':
      return Screen::height();
    default:
      return 0;
  }
}

void start_colors() {
  const char* no_color = std::getenv("NO_COLOR");
  if ((no_color != nullptr && *no_color != '\0') || start_color() != OK) return;
  use_default_colors();
  for (short color = COLOR_BLACK; color <= COLOR_WHITE; ++color) {
    init_pair(static_cast<short>(color + 1), color, default_color);
  }
}

bool on_terminal() { return isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0; }

}  // namespace

Result<> top() {
  if (!on_terminal()) {
    return error(Status::invalid_argument,
                 "`top` needs a terminal. Use `vrampool status`, or `vrampool status --json`.");
  }
  Result<Snapshot> pool = fetch_status();
  if (!pool) return pool.error();
  // The wheel's ncurses knows only the folder in which it was built.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", /*replace=*/0);
  // With the handler that ncurses would install, it would look like a failure.
  std::signal(SIGINT, [](int) {
    endwin();
    _exit(0);
  });
  if (newterm(nullptr, stdout, stdin) == nullptr) {
    const char* name = std::getenv("TERM");
    return error(Status::unsupported, "The terminal {} is unknown here. Try TERM=xterm.",
                 quote(name != nullptr ? name : ""));
  }
  const ScopeExit restore{[] { endwin(); }};
  cbreak();
  noecho();
  curs_set(0);
  keypad(stdscr, true);
  timeout(static_cast<int>(refresh_period.count()));
  start_colors();

  int scrolled = 0;
  TimePoint fetched = Clock::now();
  // Once the terminal has hung up, getch returns at once for ever.
  while (on_terminal()) {
    const int last_top = std::max(draw(pool, scrolled) - Screen::height(), 0);
    const int key = scrolled > last_top ? 0 : getch();
    if (key == 'q' || key == 'Q') break;
    scrolled = std::clamp(scrolled + scroll_by(key), 0, last_top);
    if (key == ERR || Clock::now() - fetched >= refresh_period) {
      pool = fetch_status();
      fetched = Clock::now();
    }
  }
  return {};
}

}  // namespace vrampool::cli
