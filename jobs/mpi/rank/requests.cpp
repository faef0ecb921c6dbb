// Waiting for requests, testing them, and the rest of their life.
#include <algorithm>

#include <utility>

#include "jobs/mpi/rank/rank.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

// Null for one that is null or not started.
const Request* active(MPI_Request handle) {
  const Request* request = handle == MPI_REQUEST_NULL ? nullptr : &the_rank().requests.at(handle);
  return request != nullptr && request->active ? request : nullptr;
}

void set_empty(MPI_Status* status) {
  set_status(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
  if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
}

// A call that completes some of a list of requests.
class Completion {
 public:
  Completion(int count, MPI_Request* handles, bool waits) : handles_(handles), count_(count), waits_(waits) {
    require(count >= 0, MPI_ERR_COUNT, "a count is negative");
    for (int i = 0; i < count; ++i) {
      if (const Request* request = active(handles[i])) open_.emplace_back(i, request);
    }
  }

  MPI_Comm blamed = MPI_COMM_WORLD;
  bool keeps = false;  // the requests, and only tells of them

  bool all(MPI_Status* statuses, bool is_list = true) {
    auto first_open = open_.begin();
    if (!settle(
            [&] { return (first_open = std::find_if_not(first_open, open_.end(), is_done)) == open_.end(); }))
      return false;
    for (int i = 0; i < count_; ++i) retire(i, nth(statuses, i), is_list);
    throw_mistake(is_list);
    return true;
  }

  bool any(int* index, MPI_Status* status) {
    *index = MPI_UNDEFINED;
    if (open_.empty()) return set_empty(status), true;
    if (!settle([&] { return std::ranges::any_of(open_, is_done); })) return false;
    *index = std::ranges::find_if(open_, is_done)->first;
    retire(*index, status, false);
    throw_mistake(false);
    return true;
  }

  void some(int* count, int* indices, MPI_Status* statuses) {
    *count = open_.empty() ? MPI_UNDEFINED : 0;
    if (open_.empty() || !settle([&] { return std::ranges::any_of(open_, is_done); })) return;
    for (const Open& open : open_) {
      if (!is_done(open)) continue;
      retire(open.first, nth(statuses, *count), true);
      indices[(*count)++] = open.first;
    }
    throw_mistake(true);
  }

 private:
  using Open = std::pair<int, const Request*>;

  static bool is_done(const Open& open) { return open.second->is_done(); }
  static MPI_Status* nth(MPI_Status* statuses, int i) {
    return statuses == MPI_STATUSES_IGNORE ? statuses : statuses + i;
  }

  [[nodiscard]] bool settle(const std::function<bool()>& condition) const {
    return the_rank().matcher.settle(condition, waits_);
  }

  void throw_mistake(bool is_in_status) const {
    if (mistake_) throw Mistake{is_in_status ? MPI_ERR_IN_STATUS : mistake_->code, mistake_->text};
  }

  void retire(int i, MPI_Status* status, bool with_error) {
    if (active(handles_[i]) == nullptr) return set_empty(status);
    Request& request = the_rank().requests.at(handles_[i]);
    const Mistake* mistake = request.describe(status);
    if (with_error && status != MPI_STATUS_IGNORE)
      status->MPI_ERROR = mistake != nullptr ? mistake->code : MPI_SUCCESS;
    if (mistake != nullptr && !mistake_) std::tie(mistake_, blamed) = std::pair(*mistake, request.handle);
    if (keeps) return;
    request.active = false;
    if (!request.start) the_rank().requests.erase(std::exchange(handles_[i], MPI_REQUEST_NULL));
  }

  MPI_Request* handles_;
  int count_;
  bool waits_;
  std::optional<Mistake> mistake_;
  std::vector<Open> open_;
};

template <class Body>
int complete(int count, MPI_Request* handles, bool waits, Body body) {
  std::optional<Completion> completion;
  try {
    body(completion.emplace(count, handles, waits));
    return MPI_SUCCESS;
  } catch (const Mistake& mistake) {
    return report(completion ? completion->blamed : MPI_COMM_WORLD, mistake);
  }
}

}  // namespace

void set_status(MPI_Status* status, int source, int tag, std::uint64_t bytes, bool cancelled) {
  if (status == MPI_STATUS_IGNORE) return;
  require(status != nullptr, MPI_ERR_ARG, "a status is null; MPI_STATUS_IGNORE is how to ignore one");
  status->MPI_SOURCE = source;
  status->MPI_TAG = tag;
#ifdef MPICH_VERSION
  status->count_lo = static_cast<int>(bytes);
  status->count_hi_and_cancelled = static_cast<int>(bytes >> 32 << 1 | (cancelled ? 1 : 0));
#else
  status->_ucount = bytes;
  status->_cancelled = cancelled ? 1 : 0;
#endif
}

const Mistake* Request::describe(MPI_Status* status) const {
  if (!receives || !awaited || awaited->cancelled) {
    set_status(status, receives && !awaited ? MPI_PROC_NULL : MPI_ANY_SOURCE, MPI_ANY_TAG, file_bytes,
               awaited && awaited->cancelled);
  } else {
    const Envelope& envelope = *awaited->matched;
    set_status(status, position_in(comm->partners(), envelope.source), envelope.tag,
               std::min(envelope.total, awaited->buffer.bytes()));
  }
  return awaited && awaited->mistake ? &*awaited->mistake : nullptr;
}

void Request::finish(MPI_Status* status) const {
  the_rank().matcher.settle([&] { return is_done(); }, true);
  if (const Mistake* mistake = describe(status)) throw Mistake(*mistake);
}

TAKE_OVER(Wait, MPI_Request* request, MPI_Status* status) {
  return complete(1, request, true, [&](Completion& call) { call.all(status, false); });
}

TAKE_OVER(Test, MPI_Request* request, int* flag, MPI_Status* status) {
  *flag = 1;
  return complete(1, request, false, [&](Completion& call) { *flag = call.all(status, false); });
}

TAKE_OVER(Waitall, int count, MPI_Request requests[], MPI_Status statuses[]) {
  return complete(count, requests, true, [&](Completion& call) { call.all(statuses); });
}

TAKE_OVER(Testall, int count, MPI_Request requests[], int* flag, MPI_Status statuses[]) {
  *flag = 1;
  return complete(count, requests, false, [&](Completion& call) { *flag = call.all(statuses); });
}

TAKE_OVER(Waitany, int count, MPI_Request requests[], int* index, MPI_Status* status) {
  return complete(count, requests, true, [&](Completion& call) { call.any(index, status); });
}

TAKE_OVER(Testany, int count, MPI_Request requests[], int* index, int* flag, MPI_Status* status) {
  *flag = 1;
  return complete(count, requests, false, [&](Completion& call) { *flag = call.any(index, status); });
}

TAKE_OVER(Waitsome, int count, MPI_Request requests[], int* done, int indices[], MPI_Status statuses[]) {
  return complete(count, requests, true, [&](Completion& call) { call.some(done, indices, statuses); });
}

TAKE_OVER(Testsome, int count, MPI_Request requests[], int* done, int indices[], MPI_Status statuses[]) {
  return complete(count, requests, false, [&](Completion& call) { call.some(done, indices, statuses); });
}

TAKE_OVER(Request_get_status, MPI_Request request, int* flag, MPI_Status* status) {
  return complete(1, &request, false,
                  [&](Completion& call) { call.keeps = true, *flag = call.all(status, false); });
}

TAKE_OVER_AS(int, Request_get_status_all, int count, MPI_Request requests[], int* flag,
             MPI_Status statuses[]) {
  return complete(count, requests, false,
                  [&](Completion& call) { call.keeps = true, *flag = call.all(statuses); });
}

TAKE_OVER_AS(int, Request_get_status_any, int count, MPI_Request requests[], int* index, int* flag,
             MPI_Status* status) {
  return complete(count, requests, false,
                  [&](Completion& call) { call.keeps = true, *flag = call.any(index, status); });
}

TAKE_OVER_AS(int, Request_get_status_some, int count, MPI_Request requests[], int* done, int indices[],
             MPI_Status statuses[]) {
  return complete(count, requests, false,
                  [&](Completion& call) { call.keeps = true, call.some(done, indices, statuses); });
}

TAKE_OVER(Startall, int count, MPI_Request handles[]) {
  return guarded(MPI_COMM_WORLD, [&] {
    for (const MPI_Request handle : std::span(handles, count)) {
      Request& request = the_rank().requests.at(handle);
      require(request.start && !request.active, MPI_ERR_REQUEST, "the request is active, or not persistent");
      Request started = request.start();
      started.start = std::move(request.start);
      request = std::move(started);
    }
  });
}

TAKE_OVER(Start, MPI_Request* handle) { return call_Startall(1, handle); }

TAKE_OVER(Cancel, MPI_Request* handle) {
  return guarded(MPI_COMM_WORLD, [&] {
    if (const auto& awaited = the_rank().requests.at(*handle).awaited) the_rank().matcher.cancel(*awaited);
  });
}

TAKE_OVER(Request_free, MPI_Request* handle) {
  return guarded(MPI_COMM_WORLD, [&] {
    the_rank().requests.at(*handle);
    the_rank().requests.erase(std::exchange(*handle, MPI_REQUEST_NULL));
  });
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
