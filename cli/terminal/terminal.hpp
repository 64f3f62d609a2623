// Text for people.
#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"

namespace vrampool::cli {

// Writes to standard output. A full disk is an error.
Result<> print(std::string_view output);
// Writes "vrampool: <message>" to standard error.
void tell(std::string_view message);

// printable() for each line of `message`, with `indent` before it and a newline after.
std::string printable_lines(std::string_view message, std::string_view indent = {});

// In the form of strftime().
std::string local_time(std::time_t time, const char* format);

// "[######==......]": `solid` and then `light` are fractions of the whole.
std::string bar(size_t width, double solid, double light = 0);

// Aligned columns. A column whose cells are all empty is left out.
class Table {
 public:
  enum class Align : uint8_t { left, right };
  struct Column {
    std::string title;
    Align align = Align::left;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  // Cells pass through printable().
  void add_row(const std::vector<std::string>& cells);
  std::string render() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace vrampool::cli
