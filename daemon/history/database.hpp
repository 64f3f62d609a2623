// SQLite's C interface, with owning types and errors as values.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace vrampool {

class Statement {
 public:
  // Starts it anew, with these for ?1, ?2 and so on.
  template <class... Values>
  Statement& with(const Values&... values) {
    reset();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }
  // Whether there is a row.
  Result<bool> step();

  int64_t integer(int column) const;
  double real(int column) const;
  std::string string(int column) const;
  std::optional<int> optional(int column) const;

 private:
  friend class Database;
  explicit Statement(sqlite3_stmt* statement);
  void reset();
  void bind(int index, int64_t value);
  void bind(int index, double value);
  void bind(int index, std::string_view value);
  void bind(int index, std::optional<int> value);

  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;
};

// A failure with Status::protocol means that the file is damaged. Closing rolls back what has not
// been committed.
class Database {
 public:
  // Makes the file, for this user alone, if it is missing.
  static Result<Database> open(const std::string& path);

  Result<> execute(const char* sql);
  Result<Statement> prepare(const std::string& sql);
  // The first column of the first row.
  Result<int64_t> integer(const std::string& sql);

 private:
  Database();

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace vrampool
