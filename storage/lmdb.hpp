// Owners of LMDB's environment and transaction, for one file that one thread uses at a time.
#pragma once

#include <lmdb.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "warmgrid/error.hpp"

namespace warmgrid::storage::lmdb {

// The message is the bare cause. Callers add the file and what they were doing.
class Failure : public Error {
 public:
  explicit Failure(int code) : Error(Kind::failed, mdb_strerror(code)), code_(code) {}
  // An errno value, or one of LMDB's own negative codes.
  [[nodiscard]] int code() const { return code_; }

 private:
  int code_;
};

class Environment {
 public:
  Environment(const std::filesystem::path& file, unsigned flags, std::size_t map_bytes);

  [[nodiscard]] MDB_env* get() const { return handle_.get(); }
  [[nodiscard]] std::size_t page_bytes() const;
  // Up to the end of the last committed page.
  [[nodiscard]] std::size_t used_bytes() const;

 private:
  std::unique_ptr<MDB_env, decltype(&mdb_env_close)> handle_{nullptr, mdb_env_close};
};

// Writes if the environment does, and aborts unless committed. Views last until the next change.
class Transaction {
 public:
  explicit Transaction(const Environment& environment);

  [[nodiscard]] std::size_t id() const { return mdb_txn_id(handle_.get()); }
  [[nodiscard]] std::optional<std::string_view> get(std::string_view key) const;
  void for_each(const std::function<void(std::string_view key, std::string_view value)>& visit) const;

  // Makes room for a value, which the caller fills in.
  std::span<char> reserve(std::string_view key, std::size_t size);
  void erase(std::string_view key);
  void commit();

 private:
  std::unique_ptr<MDB_txn, decltype(&mdb_txn_abort)> handle_{nullptr, mdb_txn_abort};
  MDB_dbi database_ = 0;
};

}  // namespace warmgrid::storage::lmdb
