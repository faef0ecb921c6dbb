// Sends, receives and probes.
#include "jobs/mpi/rank/rank.hpp"

#include <utility>

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

Request start_send(const Buffer& buffer, int destination, int tag, MPI_Comm handle, bool synchronous) {
  Request request{handle, the_rank().communicators.at(handle)};
  if (destination == MPI_PROC_NULL) return request;
  request.comm->check_rank(destination);
  require(tag >= 0, MPI_ERR_TAG, "a tag is negative");
  const int to = request.comm->partners()[destination];
  if (synchronous)
    request.awaited = the_rank().matcher.send_for_receipt(to, request.comm->context, tag, buffer);
  else
    the_rank().matcher.send(to, request.comm->context, tag, buffer);
  return request;
}

Pattern pattern_of(const Communicator& comm, int source, int tag) {
  if (source != MPI_ANY_SOURCE) comm.check_rank(source);
  require(tag >= 0 || tag == MPI_ANY_TAG, MPI_ERR_TAG, "a tag is negative");
  return {comm.context, source == MPI_ANY_SOURCE ? source : comm.partners()[source], tag};
}

Request start_receive(const Buffer& buffer, int source, int tag, MPI_Comm handle) {
  Request request{.handle = handle, .comm = the_rank().communicators.at(handle), .receives = true};
  if (source != MPI_PROC_NULL)
    request.awaited = the_rank().matcher.post(pattern_of(*request.comm, source, tag), buffer);
  return request;
}

// Open MPI's handles are addresses, and MPICH's are numbers.
template <class To, class From>
To same_handle(From handle) {
  return converted<To>(converted<Word>(handle));
}

Request start_claim(const Buffer& buffer, MPI_Message* message) {
  const MPI_Message handle = std::exchange(*message, MPI_MESSAGE_NULL);
  if (handle == MPI_MESSAGE_NO_PROC) return {.receives = true};
  const Probed probed = the_rank().probed.at(same_handle<MPI_Request>(handle));
  the_rank().probed.erase(same_handle<MPI_Request>(handle));
  return {probed.handle, probed.comm, the_rank().matcher.claim(*probed.message, buffer), true};
}

// With `message`, nothing else can match what it finds.
bool probe(int source, int tag, MPI_Comm handle, bool waits, MPI_Message* message, MPI_Status* status) {
  const auto comm = the_rank().communicators.at(handle);
  if (message != nullptr) *message = source == MPI_PROC_NULL ? MPI_MESSAGE_NO_PROC : MPI_MESSAGE_NULL;
  if (source == MPI_PROC_NULL) {
    set_status(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    return true;
  }
  const Pattern pattern = pattern_of(*comm, source, tag);
  Matcher& matcher = the_rank().matcher;
  if (!matcher.settle([&] { return matcher.find(pattern, false) != nullptr; }, waits, pattern.source))
    return false;
  const std::shared_ptr<Message> found = matcher.find(pattern, message != nullptr);
  const Envelope& envelope = found->envelope;
  set_status(status, position_in(comm->partners(), envelope.source), envelope.tag, envelope.total);
  if (message != nullptr) *message = same_handle<MPI_Message>(the_rank().probed.add({handle, comm, found}));
  return true;
}

template <class Count, bool synchronous>
struct Sends {
  static int blocking(const void* at, Count count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    return guarded(
        comm, [&] { start_send({at, count, type}, to, tag, comm, synchronous).finish(MPI_STATUS_IGNORE); });
  }
  static int immediate(const void* at, Count count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
                       MPI_Request* request) {
    return guarded(comm, [&] {
      *request = the_rank().requests.add(start_send({at, count, type}, to, tag, comm, synchronous));
    });
  }
  static int persistent(const void* at, Count count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
                        MPI_Request* request) {
    return guarded(comm, [&] {
      *request =
          add_persistent(std::bind_front(start_send, Buffer(at, count, type), to, tag, comm, synchronous));
    });
  }
};

// The last argument of each is a status or a request.
void conclude(const Request& request, MPI_Status* status) { request.finish(status); }
void conclude(Request request, MPI_Request* handle) { *handle = the_rank().requests.add(std::move(request)); }

template <class Count, class End>
int receive(void* at, Count count, MPI_Datatype type, int from, int tag, MPI_Comm comm, End* end) {
  return guarded(comm, [&] { conclude(start_receive({at, count, type}, from, tag, comm), end); });
}

template <class Count, class End>
int prepare_receive(void* at, Count count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                    End* request) {
  return guarded(comm, [&] {
    *request = add_persistent(std::bind_front(start_receive, Buffer(at, count, type), from, tag, comm));
  });
}

template <class Count, class End>
int receive_probed(void* at, Count count, MPI_Datatype type, MPI_Message* message, End* end) {
  return guarded(MPI_COMM_WORLD, [&] { conclude(start_claim({at, count, type}, message), end); });
}

template <class Count, class End>
int send_and_receive(const void* out, Count out_count, MPI_Datatype out_type, int to, int out_tag, void* in,
                     Count in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, End* end) {
  return guarded(comm, [&] {
    start_send({out, out_count, out_type}, to, out_tag, comm, false);
    conclude(start_receive({in, in_count, in_type}, from, in_tag, comm), end);
  });
}

template <class Count, class End>
int send_and_replace(void* at, Count count, MPI_Datatype type, int to, int out_tag, int from, int in_tag,
                     MPI_Comm comm, End* end) {
  return send_and_receive(at, count, type, to, out_tag, at, count, type, from, in_tag, comm, end);
}

}  // namespace

#define BIND_SEND(name, form, synchronous)  \
  BIND(name, Sends<int, synchronous>::form) \
  BIND(name##_c, Sends<MPI_Count, synchronous>::form)
#define BIND_SENDS(name, immediate_name, synchronous) \
  BIND_SEND(name, blocking, synchronous)              \
  BIND_SEND(immediate_name, immediate, synchronous)   \
  BIND_SEND(name##_init, persistent, synchronous)
// NOLINTBEGIN(bugprone-macro-parentheses): it names a template.
#define BIND_RECEIVE(name, function, End) \
  BIND(name, function<int, End>)          \
  BIND(name##_c, function<MPI_Count, End>)
// NOLINTEND(bugprone-macro-parentheses)

BIND_SENDS(Send, Isend, false)
BIND_SENDS(Bsend, Ibsend, false)
BIND_SENDS(Rsend, Irsend, false)
BIND_SENDS(Ssend, Issend, true)
BIND_RECEIVE(Recv, receive, MPI_Status)
BIND_RECEIVE(Irecv, receive, MPI_Request)
BIND_RECEIVE(Recv_init, prepare_receive, MPI_Request)
BIND_RECEIVE(Mrecv, receive_probed, MPI_Status)
BIND_RECEIVE(Imrecv, receive_probed, MPI_Request)
BIND_RECEIVE(Sendrecv, send_and_receive, MPI_Status)
BIND_RECEIVE(Isendrecv, send_and_receive, MPI_Request)
BIND_RECEIVE(Sendrecv_replace, send_and_replace, MPI_Status)
BIND_RECEIVE(Isendrecv_replace, send_and_replace, MPI_Request)

TAKE_OVER(Probe, int from, int tag, MPI_Comm comm, MPI_Status* status) {
  return guarded(comm, [&] { probe(from, tag, comm, true, nullptr, status); });
}

TAKE_OVER(Iprobe, int from, int tag, MPI_Comm comm, int* flag, MPI_Status* status) {
  return guarded(comm, [&] { *flag = probe(from, tag, comm, false, nullptr, status); });
}

TAKE_OVER(Mprobe, int from, int tag, MPI_Comm comm, MPI_Message* message, MPI_Status* status) {
  return guarded(comm, [&] { probe(from, tag, comm, true, message, status); });
}

TAKE_OVER(Improbe, int from, int tag, MPI_Comm comm, int* flag, MPI_Message* message, MPI_Status* status) {
  return guarded(comm, [&] { *flag = probe(from, tag, comm, false, message, status); });
}

// Open MPI numbers the two predefined messages 0 and 1 for Fortran.
TAKE_OVER_AS(MPI_Fint, Message_c2f, MPI_Message message) {
#ifdef MPICH_VERSION
  return message;
#else
  if (message == MPI_MESSAGE_NULL || message == MPI_MESSAGE_NO_PROC) return REAL(Message_c2f)(message);
  return 2 + REAL(Request_c2f)(same_handle<MPI_Request>(message));
#endif
}

TAKE_OVER_AS(MPI_Message, Message_f2c, MPI_Fint number) {
#ifdef MPICH_VERSION
  return number;
#else
  return number < 2 ? REAL(Message_f2c)(number) : same_handle<MPI_Message>(REAL(Request_f2c)(number - 2));
#endif
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
