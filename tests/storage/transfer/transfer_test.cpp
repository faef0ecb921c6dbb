#include <deque>

#include "protocol/messages/window.hpp"
#include "storage/server/partial_uploads.hpp"
#include "tests/storage/faults.hpp"
#include "tests/storage/transfer/nodes.hpp"

namespace warmgrid::transfer {
namespace {

using namespace test;
using limits::chunk_bytes;
using testing::HasSubstr;

Node::Rule first(int count) {
  return [count](int call) { return call <= count; };
}

void damage(const Node& node, const SharedBlob& blob) {
  flip_bit(node.keeper.path_of(blob->ref.hash), 8 * (blob->ref.size / 2));
}

TEST(Transfer, BlobsOfEverySizeGoUpAndComeDown) {
  Node origin;
  User user(origin.endpoint);
  std::uint64_t total = 0;
  for (const std::size_t size : {0UL, 1UL, chunk_bytes - 1, chunk_bytes, chunk_bytes + 1, 5 * MiB + 7}) {
    const auto blob = blob_of(size);
    ASSERT_TRUE(user.upload(blob).gives(blob)) << size;
    ASSERT_TRUE(user.download(blob).gives(blob)) << size;
    total += size;
  }
  EXPECT_EQ(origin.server->bytes_received(), total);
  EXPECT_EQ(origin.server->bytes_sent(), total);
  EXPECT_EQ(user.progress, total);
}

TEST(Transfer, ManyRunAtOnce) {
  Node origin({}, {.upload_bytes = 16 * MiB});
  User user(origin.endpoint);
  std::vector<SharedBlob> blobs(100);
  std::vector<Pending> pending(blobs.size());
  for (std::size_t at = 0; at < blobs.size(); ++at) blobs[at] = blob_of(at * 4000, at);
  for (std::size_t at = 0; at < blobs.size(); ++at) pending[at] = user.upload(blobs[at]);
  for (std::size_t at = 0; at < blobs.size(); ++at) {
    ASSERT_TRUE(pending[at].gives(blobs[at]));
    pending[at] = user.download(blobs[at]);
  }
  for (std::size_t at = 0; at < blobs.size(); ++at) EXPECT_TRUE(pending[at].gives(blobs[at]));
}

TEST(Transfer, WaitsForTheOriginAndCanBeCancelled) {
  const auto blob = blob_of(MiB);
  const Node origin({blob});
  Client client(new_keys());
  std::atomic<bool> called = false;
  client.cancel(client.download(blob->ref, {}, [&](const Outcome&) { called = true; }));
  Pending kept;
  client.download(blob->ref, {}, User::fulfil(kept));
  client.set_origin(origin.endpoint);
  EXPECT_TRUE(kept.gives(blob));
  EXPECT_FALSE(called);
}

TEST(Download, HoldersShareTheWorkAndTheOriginRests) {
  const auto blob = blob_of(8 * MiB);
  // Each holder keeps its first piece back until all three have been asked for one.
  std::atomic<int> asked = 0;
  const Node::Rules rules{.may_read = [&](int call) {
    if (call == 2) ++asked;
    return call != 2 || eventually([&] { return asked == 3; });
  }};
  const Node origin({blob});
  const std::array holders{Node({blob}, rules), Node({blob}, rules), Node({blob}, rules)};
  User user(origin.endpoint);
  ASSERT_TRUE(
      user.download(blob, {holders[0].endpoint, holders[1].endpoint, holders[2].endpoint}).gives(blob));
  for (const Node& holder : holders) EXPECT_TRUE(eventually([&] { return holder.server->bytes_sent() > 0; }));
  EXPECT_EQ(user.progress, blob->ref.size);
  EXPECT_EQ(origin.admissions, 0);
}

TEST(Download, WaitsForAPermissionThatComesLate) {
  const auto blob = blob_of(MiB);
  const Node origin({blob});
  const Node::Rule late = [](int call) { return call > 3; };
  const Node holder({blob}, {.admits = late, .may_read = late});
  EXPECT_TRUE(User(origin.endpoint).download(blob, {holder.endpoint}).gives(blob));
  EXPECT_EQ(origin.admissions, 0);
}

TEST(Download, FallsBackWhenNoHolderIsOfUse) {
  const auto blob = blob_of(MiB);
  const Node origin({blob});
  const Node empty;
  const Node refusing({blob}, {.admits = first(0)});
  const Node denying({blob}, {.may_read = first(0)});
  const link::Endpoint impostor{empty.endpoint.address, new_keys().key};
  EXPECT_TRUE(User(origin.endpoint)
                  .download(blob, {empty.endpoint, refusing.endpoint, denying.endpoint, impostor})
                  .gives(blob));
  EXPECT_EQ(origin.server->bytes_sent(), blob->ref.size);
}

TEST(Download, RemembersAHolderThatWasUnreachable) {
  const auto blob = blob_of(MiB);
  const Node origin({blob});
  Node holder({blob});
  holder.server.reset();
  User user(origin.endpoint);
  ASSERT_TRUE(user.download(blob, {holder.endpoint}).gives(blob));
  // The origin has served it meanwhile, and the holder is dialled for a second in all.
  std::this_thread::sleep_for(3s);
  holder.serve({}, holder.endpoint.address.port);
  ASSERT_TRUE(user.download(blob, {holder.endpoint}).gives(blob));
  EXPECT_EQ(holder.admissions, 0);
}

TEST(Download, ADamagedHolderIsPassedOverAndFindsItsDamage) {
  const auto blob = blob_of(4 * MiB);
  const Node origin({blob});
  Node holder({blob});
  damage(holder, blob);
  EXPECT_TRUE(User(origin.endpoint).download(blob, {holder.endpoint}).gives(blob));
  EXPECT_TRUE(eventually([&] { return holder.damaged > 0; }));
}

TEST(Download, FailsWhenTheOriginHasNoGoodCopy) {
  const auto blob = blob_of(MiB);
  Node origin({blob});
  damage(origin, blob);
  User user(origin.endpoint);
  EXPECT_THAT(user.download(blob).error(), HasSubstr("damaged"));
  EXPECT_THAT(user.download(blob_of(10)).error(), HasSubstr("the origin does not have it"));
}

TEST(Download, KeepsItsChunksWhenTheOriginRestartsOrMoves) {
  const auto blob = blob_of(16 * MiB);
  for (const bool moves : {false, true}) {
    Node origin({blob}, {.may_read = first(30)});
    User user(origin.endpoint);
    const Pending pending = user.download(blob);
    ASSERT_TRUE(eventually([&] { return user.progress > 0; }));
    origin.server.reset();
    const std::uint64_t had = user.progress;
    origin.serve({}, moves ? 0 : origin.endpoint.address.port);
    user.client.set_origin(origin.endpoint);
    ASSERT_TRUE(pending.gives(blob));
    EXPECT_LE(origin.server->bytes_sent(), blob->ref.size - had);
    EXPECT_EQ(user.progress, blob->ref.size);
  }
}

TEST(Upload, SendsNothingThatTheOriginHasAndStillRaisesReady) {
  const auto blob = blob_of(MiB);
  const Node origin({blob});
  ASSERT_TRUE(User(origin.endpoint).upload(blob).gives(blob));
  EXPECT_EQ(origin.ready, 2);
  EXPECT_EQ(origin.server->bytes_received(), 0U);
}

TEST(Upload, ResumesAfterABreakOrARestartOfTheSender) {
  const auto blob = blob_of(16 * MiB);
  for (const bool restarts : {false, true}) {
    std::atomic<bool> healed = false;
    Node origin({}, {.admits = [&](int call) { return call <= 50 || healed; }});
    const LinkKeyPair keys = new_keys();
    std::optional<User> user(std::in_place, origin.endpoint, keys);
    Pending pending = user->upload(blob);
    ASSERT_TRUE(eventually([&] { return origin.admissions > 51; }));
    EXPECT_GT(origin.server->bytes_received(), 2 * chunk_bytes);
    EXPECT_FALSE(pending.ended());
    if (restarts) pending = user.emplace(origin.endpoint, keys).upload(blob);
    healed = true;
    ASSERT_TRUE(pending.gives(blob));
    EXPECT_LT(origin.server->bytes_received(), blob->ref.size + chunk_bytes);
    EXPECT_TRUE(origin.holds(blob));
  }
}

TEST(Upload, SendersOfOneBlobAllSucceed) {
  const auto blob = blob_of(8 * MiB);
  Node origin;
  const LinkKeyPair shared = new_keys();
  std::array users{User(origin.endpoint, shared), User(origin.endpoint, shared), User(origin.endpoint)};
  const std::array pending{users[0].upload(blob), users[0].upload(blob), users[1].upload(blob),
                           users[2].upload(blob)};
  for (const Pending& one : pending) EXPECT_TRUE(one.gives(blob));
  EXPECT_TRUE(origin.holds(blob));
}

TEST(Upload, RepairsADamagedBlob) {
  const auto blob = blob_of(MiB);
  Node origin({blob});
  std::filesystem::permissions(origin.keeper.path_of(blob->ref.hash), std::filesystem::perms::owner_all);
  std::filesystem::resize_file(origin.keeper.path_of(blob->ref.hash), MiB / 2);
  ASSERT_TRUE(User(origin.endpoint).upload(blob).gives(blob));
  EXPECT_TRUE(origin.holds(blob));
}

TEST(Upload, TheSenderLearnsWhyItFailed) {
  const auto blob = blob_of(MiB);
  const Node origin;
  std::filesystem::remove_all(origin.scratch / "blobs");
  (void)origin.scratch.write("blobs", "a file where the folder was");
  EXPECT_THAT(User(origin.endpoint).upload(blob).error(), HasSubstr("Not a directory"));

  Blob wrong = *blob;
  wrong.bytes[chunk_bytes] ^= 1;
  EXPECT_THAT(User(origin.endpoint).upload(std::make_shared<Blob>(wrong)).error(),
              HasSubstr("does not match"));

  const Node peer({}, {.takes_uploads = false});
  EXPECT_THAT(User(peer.endpoint).upload(blob).error(), HasSubstr("takes no uploads"));
}

TEST(PartialUploads, SharesItsRoomAndEvictsOnlyTheAbandoned) {
  storage::PartialUploads uploads(4 * MiB);
  const auto begin = [&](unsigned char key, unsigned char name, Duration at) {
    auto* upload = uploads.begin(LinkKey{{key}}, {Hash{{name}}, MiB}, "", Time{} + at);
    if (upload != nullptr) upload->sender = ConnectionId{key};
    return upload != nullptr;
  };
  const auto has = [&](unsigned char key) {
    return uploads.find(LinkKey{{key}}, {Hash{{1}}, MiB}) != nullptr;
  };
  EXPECT_TRUE(begin(1, 1, 0s));
  EXPECT_FALSE(begin(1, 2, 0s)) << "over the key's share";
  for (const unsigned char key : {2, 3, 4}) EXPECT_TRUE(begin(key, 1, 1s));
  EXPECT_FALSE(begin(5, 1, 1s)) << "over the total";

  uploads.on_closed(ConnectionId{3});
  EXPECT_TRUE(has(3));
  EXPECT_TRUE(begin(5, 1, 2s));
  EXPECT_FALSE(has(3));
  EXPECT_TRUE(begin(6, 1, 1min));
  EXPECT_TRUE(!has(1) && has(2));
  uploads.expire(Time{} + 1h);
  EXPECT_TRUE(uploads.empty());
}

struct Line {
  double used;     // share of its rate
  Duration queue;  // the longest wait in it, once settled
};

// Keeps a window full for 20 s of virtual time, over a line with one first-come queue.
Line saturate(double bytes_per_second, Duration round_trip) {
  Window window;
  std::deque<std::pair<Time, Window::Flight>> flights;
  Time now;
  Time free_at;
  Duration queue{};
  double bytes = 0;
  while (now < Time{} + 20s) {
    while (const std::uint64_t piece = window.room()) {
      const std::chrono::duration<double> sending(static_cast<double>(piece) / bytes_per_second);
      free_at = std::max(free_at, now) + std::chrono::duration_cast<Duration>(sending);
      flights.emplace_back(free_at + round_trip, window.start(piece, now));
      if (now > Time{} + 5s) queue = std::max(queue, free_at - now);
    }
    now = flights.front().first;
    bytes += static_cast<double>(flights.front().second.bytes);
    window.deliver(flights.front().second, now);
    flights.pop_front();
  }
  return {bytes / 20 / bytes_per_second, queue};
}

TEST(Window, FillsALineAndKeepsItsQueueShort) {
  for (const double rate : {1.25e6, 12.5e6, 125e6}) {
    for (const Duration round_trip : {1ms, 20ms}) {
      const Line line = saturate(rate, round_trip);
      EXPECT_GT(line.used, 0.9) << rate;
      EXPECT_LT(line.queue, 80ms) << rate;
    }
  }
  EXPECT_GT(saturate(12.5e6, 100ms).used, 0.8);
  EXPECT_LT(saturate(125e3, 20ms).queue, 600ms);
}

}  // namespace
}  // namespace warmgrid::transfer
