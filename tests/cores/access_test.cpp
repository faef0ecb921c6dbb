// What a member gets for knowing a blob's hash.
#include "sim/world/submitter.hpp"
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

class Access : public Cores {
 protected:
  Access() {
    join_many(2);
    secret_ = put(1, 1).shards[0];
    other_.start();
  }

  client::CallState other_calls(const pb::Call& call) {
    std::optional<client::CallState> answer;
    other_.call(call, [&](RequestNumber, const client::CallState& state) { answer = state; });
    EXPECT_TRUE(run_until([&] { return answer.has_value(); }, 1min));
    return answer.value();
  }
  bool may_read(const sim::Member& member) {
    return coordinator.may_read(member.credentials().link.key, secret_.hash);
  }
  void share(bool undo) {
    pb::Call call;
    call.mutable_share()->set_name("d");
    call.mutable_share()->set_undo(undo);
    ask(call);
  }
  PeerHost& stranger() { return peers[peers[0].holds(secret_.hash) ? 1 : 0]; }

  sim::DriverHost& other_ = add_driver("other");
  BlobRef secret_;
};

TEST_F(Access, AHashAloneMakesNoDatasetAndNoJob) {
  pb::Call pin;
  secret_.write_to(*pin.mutable_pin());
  EXPECT_FALSE(other_calls(pin).reply.value().present());

  pb::Call commit;
  commit.mutable_commit()->set_name("mine");
  commit.mutable_commit()->set_replicas(1);
  commit.mutable_commit()->mutable_manifest()->set_format("lines");
  pb::ShardEntry& shard = *commit.mutable_commit()->mutable_manifest()->add_shards();
  secret_.write_to(*shard.mutable_blob());
  shard.set_rows(1);
  EXPECT_TRUE(other_calls(commit).error);

  pb::Batch batch;
  secret_.write_to(*batch.add_blobs());
  pb::Call job;
  *job.mutable_job() = sim::simulated_job(other_, timeline.now(), batch, 100);
  EXPECT_TRUE(other_calls(job).error);
}

TEST_F(Access, OnlyItsReadersAndHoldersFetchAShard) {
  for (int life = 0; life < 2; ++life) {
    EXPECT_TRUE(may_read(driver_));
    EXPECT_TRUE(may_read(admin));
    EXPECT_FALSE(may_read(other_));
    EXPECT_FALSE(may_read(stranger()));
    coordinator.stop(false);
    coordinator.start();
    run_for(20s);
  }
  share(false);
  EXPECT_TRUE(may_read(other_));
  share(true);
  EXPECT_FALSE(may_read(other_));
}

TEST_F(Access, APeerGetsNoShardThroughTheJobOfAUserWhoMayNotReadIt) {
  pb::Call pin;
  secret_.write_to(*pin.mutable_pin());
  other_calls(pin);
  pb::Batch batch;
  batch.add_steps()->mutable_needs()->set_tasks(2);
  pb::Call job;
  *job.mutable_job() = sim::simulated_job(other_, timeline.now(), batch, 100);
  job.mutable_job()->add_datasets("d");
  ASSERT_FALSE(other_calls(job).error);
  run_for(5s);
  EXPECT_FALSE(may_read(stranger()));
  share(false);
  EXPECT_TRUE(may_read(stranger()));
}

}  // namespace
}  // namespace warmgrid::test
