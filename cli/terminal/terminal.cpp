#include "cli/terminal/terminal.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cwchar>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

// In cells of a terminal.
size_t width_of(const std::string& cell) {
  std::wstring wide(cell.size() + 1, L'\0');
  std::mbstowcs(wide.data(), cell.c_str(), cell.size());
  const int width = wcswidth(wide.c_str(), wide.size());
  return width < 0 ? cell.size() : width;
}

}  // namespace

Result<> print(std::string_view output) {
  if (std::fwrite(output.data(), 1, output.size(), stdout) != output.size() ||
      std::fflush(stdout) != 0) {
    return os_error(errno, "Cannot write to standard output");
  }
  return {};
}

void tell(std::string_view message) {
  std::fputs(("vrampool: " + printable_lines(message)).c_str(), stderr);
}

std::string printable_lines(std::string_view message, std::string_view indent) {
  std::string lines;
  while (!message.empty()) {
    const size_t length = std::min(message.find('\n'), message.size());
    lines += text("{}{}\n", indent, printable(message.substr(0, length), 4096));
    message.remove_prefix(std::min(length + 1, message.size()));
  }
  return lines;
}

std::string local_time(std::time_t time, const char* format) {
  std::tm parts{};
  localtime_r(&time, &parts);
  std::array<char, 64> shown{};
  std::strftime(shown.data(), shown.size(), format, &parts);
  return shown.data();
}

std::string bar(size_t width, double solid, double light) {
  const auto cells = [width](double fraction) {
    return static_cast<size_t>(
        std::lround(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(width)));
  };
  std::string inside(cells(solid), '#');
  inside.resize(cells(solid + light), '=');
  inside.resize(width, '.');
  return '[' + inside + ']';
}

void Table::add_row(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (const std::string& cell : cells) row.push_back(printable(cell));
  row.resize(columns_.size());
}

std::string Table::render() const {
  std::vector<std::string> lines(rows_.size() + 1);
  for (size_t index = 0; index < columns_.size(); ++index) {
    const Column& column = columns_[index];
    size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, width_of(row[index]));
    if (width == 0) continue;
    width = std::max(width, column.title.size());
    for (size_t line = 0; line < lines.size(); ++line) {
      std::string cell = line == 0 ? column.title : rows_[line - 1][index];
      if (cell.empty() && !column.title.empty()) cell = "-";
      cell.insert(column.align == Align::left ? cell.size() : 0, width - width_of(cell), ' ');
      lines[line] += cell + "  ";
    }
  }
  std::string table;
  for (const std::string& line : lines) {
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace vrampool::cli
