#include "storage/lmdb.hpp"

#include <fcntl.h>

namespace warmgrid::storage::lmdb {
namespace {

void check(int code) {
  if (code != MDB_SUCCESS) throw Failure(code);
}

bool found(int code) {
  if (code == MDB_NOTFOUND) return false;
  check(code);
  return true;
}

MDB_val value_of(std::string_view bytes) { return {bytes.size(), const_cast<char*>(bytes.data())}; }

std::string_view view_of(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

}  // namespace

Environment::Environment(const std::filesystem::path& file, unsigned flags, std::size_t map_bytes) {
  MDB_env* created = nullptr;
  check(mdb_env_create(&created));
  handle_.reset(created);
  check(mdb_env_set_mapsize(get(), map_bytes));
  check(mdb_env_open(get(), file.c_str(), flags | MDB_NOSUBDIR | MDB_NOLOCK, 0600));
  // LMDB leaves this one descriptor open across exec.
  int fd = -1;
  check(mdb_env_get_fd(get(), &fd));
  ::fcntl(fd, F_SETFD, FD_CLOEXEC);
}

std::size_t Environment::page_bytes() const {
  MDB_stat statistics{};
  check(mdb_env_stat(get(), &statistics));
  return statistics.ms_psize;
}

std::size_t Environment::used_bytes() const {
  MDB_envinfo info{};
  check(mdb_env_info(get(), &info));
  return (info.me_last_pgno + 1) * page_bytes();
}

Transaction::Transaction(const Environment& environment) {
  unsigned flags = 0;
  check(mdb_env_get_flags(environment.get(), &flags));
  MDB_txn* begun = nullptr;
  check(mdb_txn_begin(environment.get(), nullptr, flags & MDB_RDONLY, &begun));
  handle_.reset(begun);
  check(mdb_dbi_open(begun, nullptr, 0, &database_));
}

std::optional<std::string_view> Transaction::get(std::string_view key) const {
  MDB_val name = value_of(key);
  MDB_val value{};
  if (!found(mdb_get(handle_.get(), database_, &name, &value))) return std::nullopt;
  return view_of(value);
}

void Transaction::for_each(const std::function<void(std::string_view, std::string_view)>& visit) const {
  MDB_cursor* opened = nullptr;
  check(mdb_cursor_open(handle_.get(), database_, &opened));
  const std::unique_ptr<MDB_cursor, decltype(&mdb_cursor_close)> cursor(opened, mdb_cursor_close);
  MDB_val key{};
  MDB_val value{};
  while (found(mdb_cursor_get(cursor.get(), &key, &value, MDB_NEXT))) visit(view_of(key), view_of(value));
}

std::span<char> Transaction::reserve(std::string_view key, std::size_t size) {
  MDB_val name = value_of(key);
  MDB_val value{size, nullptr};
  check(mdb_put(handle_.get(), database_, &name, &value, MDB_RESERVE));
  return {static_cast<char*>(value.mv_data), size};
}

void Transaction::erase(std::string_view key) {
  MDB_val name = value_of(key);
  check(mdb_del(handle_.get(), database_, &name, nullptr));
}

void Transaction::commit() { check(mdb_txn_commit(handle_.release())); }

}  // namespace warmgrid::storage::lmdb
