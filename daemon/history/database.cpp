#include "daemon/history/database.hpp"

#include <fcntl.h>
#include <sqlite3.h>

#include <cerrno>

#include "base/unique_fd.hpp"

namespace vrampool {
namespace {

// For an administrator who is reading the file.
constexpr int lock_patience_ms = 1000;

Error last_error(sqlite3* database) {
  const int code = sqlite3_errcode(database);
  return {code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? Status::protocol : Status::system,
          sqlite3_errmsg(database)};
}

}  // namespace

Statement::Statement(sqlite3_stmt* statement) : statement_(statement, sqlite3_finalize) {}

void Statement::reset() { sqlite3_reset(statement_.get()); }
void Statement::bind(int index, int64_t value) {
  sqlite3_bind_int64(statement_.get(), index, value);
}
void Statement::bind(int index, double value) {
  sqlite3_bind_double(statement_.get(), index, value);
}

void Statement::bind(int index, std::string_view value) {
  sqlite3_bind_text64(statement_.get(), index, value.data(), value.size(), SQLITE_TRANSIENT,
                      SQLITE_UTF8);
}

void Statement::bind(int index, std::optional<int> value) {
  if (value) return bind(index, int64_t{*value});
  sqlite3_bind_null(statement_.get(), index);
}

Result<bool> Statement::step() {
  const int code = sqlite3_step(statement_.get());
  if (code != SQLITE_ROW && code != SQLITE_DONE) {
    return last_error(sqlite3_db_handle(statement_.get()));
  }
  return code == SQLITE_ROW;
}

int64_t Statement::integer(int column) const {
  return sqlite3_column_int64(statement_.get(), column);
}
double Statement::real(int column) const { return sqlite3_column_double(statement_.get(), column); }

std::string Statement::string(int column) const {
  const auto* letters = sqlite3_column_text(statement_.get(), column);
  return letters != nullptr ? reinterpret_cast<const char*>(letters) : "";
}

std::optional<int> Statement::optional(int column) const {
  if (sqlite3_column_type(statement_.get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_int(statement_.get(), column);
}

Database::Database() : database_(nullptr, sqlite3_close_v2) {}

Result<Database> Database::open(const std::string& path) {
  // SQLite would make it for all to read.
  if (!UniqueFd{::open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600)}) {
    return os_error(errno, "it cannot be opened");
  }
  sqlite3* opened = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  Database database;
  database.database_.reset(opened);
  if (code != SQLITE_OK) return last_error(opened);
  sqlite3_busy_timeout(opened, lock_patience_ms);
  return database;
}

Result<> Database::execute(const char* sql) {
  if (sqlite3_exec(database_.get(), sql, nullptr, nullptr, nullptr) == SQLITE_OK) return {};
  return last_error(database_.get());
}

Result<Statement> Database::prepare(const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
    return last_error(database_.get());
  }
  return Statement{statement};
}

Result<int64_t> Database::integer(const std::string& sql) {
  TRY_VALUE(statement, prepare(sql));
  TRY(statement.step());
  return statement.integer(0);
}

}  // namespace vrampool
