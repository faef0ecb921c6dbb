// How warmgrid/_driver.py calls the driver library: C functions that take bytes and handles, and fill a
// Reply.
#pragma once

#include <atomic>
#include <cstring>

#include "base/errors.hpp"
#include "client/driver/handles.hpp"

#define WARMGRID_CALL extern "C" [[gnu::visibility("default")]] void

namespace warmgrid::python {

struct Bytes {
  const char* data;
  std::size_t size;

  [[nodiscard]] std::string str() const { return encode(std::string_view(data, size)); }
  // Each is ended by a NUL.
  [[nodiscard]] std::vector<std::string> words() const {
    std::vector<std::string> all;
    for (std::size_t at = 0; at < size; at += all.back().size() + 1) all.emplace_back(data + at);
    return all;
  }
};

// What Python owns, until it calls warmgrid_free.
struct Handle {
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;
};

template <class Value>
struct HandleOf : Handle {
  template <class... Arguments>
  explicit HandleOf(Arguments&&... arguments) : value(std::forward<Arguments>(arguments)...) {}
  Value value;
};

template <class Value>
Value& value_of(Handle* handle) {
  return dynamic_cast<HandleOf<Value>&>(*handle).value;
}

// Python watches it from another thread during a long call.
struct Progress {
  std::atomic<std::uint64_t> done;
  std::atomic<std::uint64_t> total;
  std::atomic<std::uint64_t> is_cancelled;

  void show(std::uint64_t now_done, std::uint64_t now_total) {
    done = now_done;
    total = now_total;
    if (is_cancelled != 0) throw Error(Error::Kind::cancelled, "it was interrupted");
  }
};

struct LargeField {
  std::size_t position;
  Bytes bytes;
};

// Its pointers hold until the thread's next call.
struct Reply {
  bool has_failed;  // its fields then describe the error
  Handle* handle;
  std::size_t fields;
  const std::uint64_t* sizes;
  const char* data;          // the fields, end to end
  std::size_t large_fields;  // which are empty there
  const LargeField* large;
};

class Fields {
 public:
  void add(std::string_view field) {
    sizes_.push_back(field.size());
    data_ += field;
  }
  void add(std::uint64_t number) { add(std::to_string(number)); }
  void adopt(std::string field) {
    if (field.size() <= limits::inline_bytes) return add(field);
    large_bytes_ += field.size();
    large_.push_back({sizes_.size(), {field.data(), field.size()}});
    adopted_.push_back(std::move(field));
    sizes_.push_back(0);
  }
  [[nodiscard]] std::size_t bytes() const { return data_.size() + large_bytes_; }

  template <class Value, class... Arguments>
  Value& make_handle(Arguments&&... arguments) {
    handle_ = std::make_unique<HandleOf<Value>>(std::forward<Arguments>(arguments)...);
    return value_of<Value>(handle_.get());
  }

  void write_to(Reply& reply) {
    thread_local Fields latest;
    latest = std::move(*this);
    reply = {false,
             latest.handle_.release(),
             latest.sizes_.size(),
             latest.sizes_.data(),
             latest.data_.data(),
             latest.large_.size(),
             latest.large_.data()};
  }

 private:
  std::vector<std::uint64_t> sizes_;
  std::string data_;
  std::vector<std::string> adopted_;
  std::vector<LargeField> large_;
  std::size_t large_bytes_ = 0;
  std::unique_ptr<Handle> handle_;
};

// No exception leaves it.
void answer(Reply* reply, const std::function<void(Fields&)>& call);

struct Connection {
  explicit Connection(const ConnectOptions& options)
      : session(client::Session::open(options)), grid(session) {}

  std::shared_ptr<client::Session> session;
  Grid grid;
  // Python's keys for the rounds of its futures, guarded with the core. Those that have ended stay until the
  // next wait.
  std::map<RequestNumber, std::uint64_t> watched;
  std::set<RequestNumber> streamed;  // of those; they are given once a large result can be taken
  std::vector<RequestNumber> ended;
};

}  // namespace warmgrid::python
