// Each end of the transfer service against a counterpart that breaks the rules.
#include <random>

#include "protocol/link/dialer.hpp"
#include "protocol/transfer/frame.hpp"
#include "tests/protocol/link/running.hpp"
#include "tests/storage/transfer/nodes.hpp"

namespace warmgrid::transfer {
namespace {

using namespace test;
using limits::chunk_bytes;
using testing::HasSubstr;

// Serves one blob, on the test's thread. `tamper` may change an answer, or return false to withhold it.
struct OddServer {
  using Tamper = std::function<bool(const Request&, Reply&, std::string& data)>;

  OddServer(SharedBlob served, Tamper how) : blob(std::move(served)), tamper(std::move(how)) {}

  void answer(ConnectionId id, std::string_view message) {
    Request request;
    ASSERT_TRUE(decode(message, request));
    if (request.kind() == Request::COMPLAIN) return void(++complaints);
    Reply reply;
    reply.set_version(protocol_version);
    reply.set_number(request.number());
    reply.set_status(Reply::OK);
    std::string data = request.kind() == Request::LIST
                           ? blob->chunk_list
                           : blob->bytes.substr(request.offset(), request.length());
    if (tamper(request, reply, data)) listener.send(id, head_of(reply), data);
  }

  [[nodiscard]] link::Endpoint endpoint() const { return {{"127.0.0.1", listener.port()}, keys.key}; }
  void serve_until_end_of(const Pending& pending) {
    EXPECT_TRUE(run_until(loop, [&] { return pending.ended(); }));
  }

  SharedBlob blob;
  Tamper tamper;
  int complaints = 0;
  LinkKeyPair keys = new_keys();
  link::Loop loop;
  link::BulkListener listener{loop,
                              keys,
                              {"127.0.0.1", 0},
                              link_bounds,
                              {.admits = [](const LinkKey&) { return true; },
                               .on_opened = [](ConnectionId, const LinkKey&, const std::string&) {},
                               .on_message = std::bind_front(&OddServer::answer, this),
                               .on_closed = [](ConnectionId) {}}};
};

struct OddHolder : testing::Test {
  SharedBlob blob = blob_of(2 * MiB);
  Node origin{{blob}};
};

TEST_F(OddHolder, ABadChunkEarnsAComplaintAndTheGoodOnesAreKept) {
  OddServer holder(blob, [](const Request& request, Reply&, std::string& data) {
    if (request.offset() == 3 * chunk_bytes) data[0] ^= 1;
    return true;
  });
  User user(origin.endpoint);
  const Pending pending = user.download(blob, {holder.endpoint()});
  holder.serve_until_end_of(pending);
  EXPECT_TRUE(pending.gives(blob));
  EXPECT_TRUE(run_until(holder.loop, [&] { return holder.complaints == 1; }));
  EXPECT_EQ(origin.server->bytes_sent(), blob->ref.size - 3 * chunk_bytes);
}

TEST_F(OddHolder, NonsenseLeadsToTheOrigin) {
  const std::vector<std::function<void(Reply&, std::string&)>> faults = {
      [](Reply&, std::string& data) { data.clear(); }, [](Reply&, std::string& data) { data += 'x'; },
      [](Reply& reply, std::string&) { reply.set_number(1 << 30); },
      [](Reply& reply, std::string&) { reply.set_status(Reply::WANTED); },
      [](Reply& reply, std::string&) { reply.set_version(protocol_version + 1); }};
  for (const Request::Kind kind : {Request::LIST, Request::READ}) {
    for (const auto& fault : faults) {
      OddServer holder(blob, [&](const Request& request, Reply& reply, std::string& data) {
        if (request.kind() == kind) fault(reply, data);
        return true;
      });
      User user(origin.endpoint);
      const Pending pending = user.download(blob, {holder.endpoint()});
      holder.serve_until_end_of(pending);
      EXPECT_TRUE(pending.gives(blob));
    }
  }
}

TEST_F(OddHolder, ASilentOneIsGivenUp) {
  OddServer holder(blob, [](const Request& request, Reply&, std::string&) { return request.offset() < MiB; });
  User user(origin.endpoint);
  const Pending pending = user.download(blob, {holder.endpoint()});
  holder.serve_until_end_of(pending);
  EXPECT_TRUE(pending.gives(blob));
  EXPECT_EQ(origin.server->bytes_sent(), MiB);
}

TEST_F(OddHolder, ASlowOrBusyOneIsKept) {
  // Slow for longer than a holder may be silent.
  const Time slow_until = Time::clock::now() + 6s;
  int requests = 0;
  OddServer holder(blob, [&](const Request&, Reply& reply, std::string&) {
    if (++requests <= 3) reply.set_status(Reply::BUSY);
    std::this_thread::sleep_until(std::min(slow_until, Time::clock::now() + 300ms));
    return true;
  });
  User user(origin.endpoint);
  const Pending pending = user.download(blob, {holder.endpoint()});
  holder.serve_until_end_of(pending);
  EXPECT_TRUE(pending.gives(blob));
  EXPECT_EQ(origin.admissions, 0);
}

TEST_F(OddHolder, AnotherHolderTakesOverItsChunks) {
  std::atomic<bool> has_claimed = false;
  OddServer frozen(blob, [&](const Request& request, Reply&, std::string&) {
    if (request.kind() == Request::READ) has_claimed = true;
    return !has_claimed;
  });
  const Node healthy({blob},
                     {.may_read = [&](int) { return eventually([&] { return has_claimed.load(); }); }});
  User user(origin.endpoint);
  const Pending pending = user.download(blob, {frozen.endpoint(), healthy.endpoint});
  frozen.serve_until_end_of(pending);
  EXPECT_TRUE(pending.gives(blob));
  EXPECT_EQ(origin.admissions, 0);
}

TEST(OddOrigin, ItsAnswersAreCheckedAndMadePrintable) {
  const auto blob = blob_of(MiB);
  const auto error_after = [&](Reply::Status status, std::uint32_t version) {
    OddServer origin(blob, [&](const Request&, Reply& reply, std::string& data) {
      reply.set_status(status);
      reply.set_version(version);
      data = "\x1b[2J, and more chunks than there are";
      return true;
    });
    User user(origin.endpoint());
    const Pending pending = user.upload(blob);
    origin.serve_until_end_of(pending);
    return pending.error();
  };
  EXPECT_THAT(error_after(Reply::WANTED, protocol_version), HasSubstr("makes no sense"));
  EXPECT_THAT(error_after(Reply::FAILED, protocol_version), testing::Not(HasSubstr("\x1b")));
  EXPECT_THAT(error_after(Reply::OK, protocol_version + 1), HasSubstr("update the older one"));
}

// Sends whatever it is told to, on the test's thread.
struct OddClient {
  explicit OddClient(const link::Endpoint& to) : server(to) {
    EXPECT_TRUE(run_until(loop, [&] { return open; }));
  }

  void send(const Request& request, std::string_view data = {}) { dialer.send(head_of(request), data); }

  // Empty if the server cuts the connection instead.
  std::optional<Reply> await_reply() {
    EXPECT_TRUE(run_until(loop, [&] { return reply || !open; }));
    return std::exchange(reply, std::nullopt);
  }

  link::Endpoint server;
  bool open = false;
  std::optional<Reply> reply;
  link::Loop loop;
  link::BulkDialer dialer{
      loop,
      new_keys(),
      link_bounds,
      {.locate = [this] { return server; },
       .on_opened = [this] { open = true; },
       .on_message = [this](std::string_view message) { EXPECT_TRUE(decode(message, reply.emplace())); },
       .on_lost =
           [this](link::Dialer::Loss) {
             open = false;
             server.key = {};  // so that it stays closed
           }}};
};

struct OddRequests : OddHolder {};

TEST_F(OddRequests, GarbageAndPiecesOutOfRangeAreCut) {
  for (const std::string& garbage : {std::string("\xff"), std::string(1, '\0'), seeded_bytes(300, 1)}) {
    OddClient client(origin.endpoint);
    client.dialer.send(garbage);
    const auto reply = client.await_reply();
    EXPECT_TRUE(!reply || reply->status() == Reply::FAILED);
  }
  const std::vector<std::pair<std::uint64_t, std::uint64_t>> pieces = {
      {0, 0}, {blob->ref.size, 1}, {chunk_bytes - 1, 2}, {1, UINT64_MAX}, {UINT64_MAX, 2}};
  for (const auto& [offset, length] : pieces) {
    Request request = request_for(Request::READ, blob->ref);
    request.set_offset(offset);
    request.set_length(length);
    OddClient client(origin.endpoint);
    client.send(request);
    EXPECT_FALSE(client.await_reply()) << offset;
  }
  OddClient client(origin.endpoint);
  client.send(request_for(Request::OFFER, {blob->ref.hash, UINT64_MAX}));
  EXPECT_FALSE(client.await_reply());
}

TEST_F(OddRequests, RandomRequestsHarmNothing) {
  const auto fresh = blob_of(chunk_bytes + 10, 2);
  std::mt19937_64 random(1);
  const auto any_of = [&](const std::vector<std::uint64_t>& values) {
    return values[random() % values.size()];
  };
  std::optional<OddClient> client;
  for (int round = 0; round < 300; ++round) {
    const Blob& subject = round % 3 == 0 ? *blob : *fresh;
    const auto kind = static_cast<Request::Kind>(
        any_of({Request::LIST, Request::READ, Request::OFFER, Request::WRITE, Request::WRITE, 99}));
    Request request =
        request_for(kind, {subject.ref.hash, any_of({subject.ref.size, subject.ref.size, 0, MiB})});
    request.set_offset(any_of({0, 1, chunk_bytes - 10, chunk_bytes, random()}));
    request.set_length(any_of({1, 10, chunk_bytes}));
    request.set_ticket(random() % 4);
    if (!client || !client->open) client.emplace(origin.endpoint);
    client->send(request, kind == Request::OFFER ? subject.chunk_list : std::string(request.length(), 'x'));
    client->await_reply();
  }
  EXPECT_FALSE(origin.holds(fresh));
  EXPECT_TRUE(User(origin.endpoint).download(blob).gives(blob));
  EXPECT_EQ(origin.damaged, 0);
}

TEST_F(OddRequests, AnotherVersionIsToldSo) {
  Request request = request_for(Request::LIST, blob->ref);
  request.set_version(protocol_version + 1);
  OddClient client(origin.endpoint);
  client.send(request);
  const Reply reply = client.await_reply().value();
  EXPECT_EQ(reply.status(), Reply::FAILED);
  EXPECT_EQ(reply.version(), protocol_version);
}

TEST_F(OddRequests, AFalseComplaintOnlyCausesACheck) {
  OddClient client(origin.endpoint);
  client.send(request_for(Request::COMPLAIN, blob_of(1)->ref));
  client.send(request_for(Request::COMPLAIN, blob->ref));
  EXPECT_TRUE(eventually([&] { return origin.ready == 2; }));
  EXPECT_EQ(origin.damaged, 0);
}

TEST_F(OddRequests, TooManyUnansweredRequestsAreCut) {
  // A callback that blocks holds up the keeper's other work on that blob.
  std::promise<void> release;
  origin.keeper.load(blob->ref.hash,
                     [released = release.get_future().share()](const SharedBlob&) { released.wait(); });
  OddClient client(origin.endpoint);
  for (int count = 0; count <= unanswered_requests; ++count)
    client.send(request_for(Request::LIST, blob->ref));
  EXPECT_FALSE(client.await_reply());
  release.set_value();
}

TEST_F(OddRequests, AKeyThatIsNoLongerAdmittedIsCut) {
  origin.serve({.admits = [](int call) { return call <= 2; }});
  OddClient client(origin.endpoint);
  client.send(request_for(Request::LIST, blob->ref));
  EXPECT_TRUE(client.await_reply());
  client.send(request_for(Request::LIST, blob->ref));
  EXPECT_FALSE(client.await_reply());
}

}  // namespace
}  // namespace warmgrid::transfer
