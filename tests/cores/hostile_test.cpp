// Nothing that a member sends may bring a core down, or harm the others.
#include <rapidcheck.h>

#include "protocol/messages.hpp"
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

// Has a member's key, and sends what it is told to.
class Impostor : public sim::Member {
 public:
  Impostor(sim::Network& network, const Credentials& keys, std::string details,
           std::uint32_t protocol = protocol_version)
      : Member(network, keys, {}), details_(std::move(details)), protocol_(protocol) {
    begin_life();
    dial();
  }
  using Member::send;

  std::string last_heard;

 private:
  void on_connected() override {
    pb::Hello hello;
    hello.set_protocol(protocol_);
    hello.set_nonce(Nonce{}.str());
    hello.set_details(details_);
    hello.set_party(credentials().self.is_invitation() ? pb::Hello::NEWCOMER
                    : credentials().self.may_drive()   ? pb::Hello::DRIVER
                                                       : pb::Hello::PEER);
    send(hello.SerializeAsString());
  }
  void on_message(std::string_view bytes) override { last_heard = bytes; }
  void on_lost() override {}
  Time flush() override { return never; }

  std::string details_;
  std::uint32_t protocol_;
};

// Small numbers and real hashes, so that the nonsense is about things that exist.
struct Nonsense {
  std::uint32_t number() {
    return static_cast<std::uint32_t>(random.chance(0.9) ? random.below(12) : random.bits());
  }
  std::string hash() {
    return random.chance(0.9) ? data.shards[random.below(data.shards.size())].hash.str()
                              : seeded_bytes(random.below(40), 1);
  }

  std::string from_peer() {
    pb::FromPeer message;
    pb::Holding& holding = *message.add_holdings();
    holding.set_hash(hash());
    holding.set_state(static_cast<pb::Holding::State>(random.below(8)));
    pb::Results& results = *message.add_results();
    results.set_round(number());
    results.set_busy_micros(random.bits());
    pb::TaskFailure& failure = *results.add_failures();
    failure.set_shard(number());
    failure.set_kind(static_cast<pb::TaskFailure::Kind>(random.below(4)));
    results.add_large()->set_shard(number());
    if (random.chance(0.02)) results.add_sizes(number());
    message.add_probe_answers(number());
    message.set_leaving(random.chance(0.02));
    message.mutable_vitals()->set_round_trip_micros(number());
    return message.SerializeAsString();
  }

  std::string from_driver() {
    pb::FromDriver message;
    pb::Call& call = *message.add_calls();
    call.set_number(number());
    switch (random.below(7)) {
      case 0:
        call.mutable_open()->set_version(number());
        break;
      case 1:
        call.mutable_pin()->set_hash(hash());
        break;
      case 2:
      case 3:
        *call.mutable_grant() = proof;
        break;
      case 4:
        call.set_await_resident(number());
        break;
      case 5:
        call.mutable_commit()->set_name(hash());
        break;
      default:
        call.set_remove("d");
    }
    pb::Submit& submit = *message.add_submits();
    submit.set_number(number());
    submit.set_grant(number());
    submit.set_version(random.chance(0.9) ? raw(data.version) : number());
    submit.set_operation("answer");
    while (random.chance(0.5)) submit.add_shards(number());
    if (random.chance(0.5)) message.add_releases(number());
    message.set_acknowledged_bytes(number());
    message.set_goodbye(random.chance(0.01));
    return message.SerializeAsString();
  }

  sim::Random random;
  const Handle& data;
  pb::GrantProof proof;
};

TEST_F(Cores, NonsenseFromAPeerAndADriverHarmsNobodyElse) {
  join_many(3);
  const Handle data = put(12);
  pb::PeerHello peer_hello;
  peer_hello.mutable_facts()->set_memory(~0ULL);
  peer_hello.mutable_facts()->set_disk(~0ULL);
  for (const BlobRef& shard : data.shards) {
    peer_hello.add_holdings()->set_hash(shard.hash.str());
    peer_hello.mutable_holdings()->rbegin()->set_state(pb::Holding::RESIDENT);
  }
  Impostor peer(network, add_peer("impostor").credentials(), peer_hello.SerializeAsString());
  pb::DriverHello driver_hello;
  driver_hello.set_session(SessionId{}.str());
  Impostor user(network, add_driver("mallory").credentials(), driver_hello.SerializeAsString());

  Nonsense nonsense{{1, 1}, data, sign_grant(user.credentials(), Blob::of("the app").ref, "d", "")};
  int rounds = 0;
  for (int step = 0; step < 20'000; ++step) {
    if (step % 2000 == 0)
      driver_.round(data, tasks_of(20ms), [&](const RoundReport& report) { rounds += report.error ? 0 : 1; });
    const bool garbage = nonsense.random.chance(0.005);
    peer.send(garbage ? seeded_bytes(1 + step % 50, step) : nonsense.from_peer());
    user.send(garbage ? seeded_bytes(1 + step % 50, step) : nonsense.from_driver());
    run_for(1ms);
  }
  peer.island = user.island = 1;
  run_for(10min);
  EXPECT_EQ(rounds, 10);
  EXPECT_THAT(round(data).failures, testing::IsEmpty());
  EXPECT_EQ(min_replicas(), 2);
}

TEST_F(Cores, AnotherProtocolVersionGetsASignedRefusal) {
  const Impostor peer(network, add_peer("newer").credentials(), "", protocol_version + 1);
  run_for(1s);
  pb::Signed envelope;
  pb::Welcome welcome;
  ASSERT_TRUE(parse(envelope, peer.last_heard) && parse(welcome, envelope.payload()));
  EXPECT_TRUE(is_signed_by(peer.credentials().coordinator.signing_key, peer.credentials().grid,
                           Purpose::welcome, envelope));
  EXPECT_THAT(welcome.refusal(), testing::HasSubstr("upgrade the older one"));
  EXPECT_EQ(state_of(0), "gone");
}

TEST_F(Cores, ANewcomerCannotClaimAnothersKeysOrTerms) {
  const Credentials invitation = issue(admin.credentials(), pb::ROLE_USER_INVITATION, "open");
  pb::Call admit;
  *admit.mutable_admit() = invitation.stored.chain();
  ask(admit);
  std::deque<Impostor> newcomers;
  const auto refusal_of = [&](const std::function<void(pb::Certificate&)>& alter) {
    pb::Chain chain = issue(invitation, pb::ROLE_USER, "new").stored.chain();
    pb::Certificate certificate;
    EXPECT_TRUE(parse(certificate, chain.certificates(2).payload()));
    alter(certificate);
    *chain.mutable_certificates(2) =
        invitation.signer.sign(invitation.grid, Purpose::certificate, certificate.SerializeAsString());
    const Impostor& newcomer = newcomers.emplace_back(network, invitation, chain.SerializeAsString());
    run_for(1s);
    pb::Signed envelope;
    pb::Welcome welcome;
    EXPECT_TRUE(parse(envelope, newcomer.last_heard) && parse(welcome, envelope.payload()) &&
                !welcome.nonce().empty());
    return welcome.refusal();
  };
  const Identity& victim = driver_.credentials().self;
  EXPECT_EQ(refusal_of([](pb::Certificate&) {}), "");
  EXPECT_EQ(refusal_of([&](pb::Certificate& own) { own.set_signing_key(victim.signing_key.str()); }),
            "the new key is another member's");
  EXPECT_EQ(refusal_of([&](pb::Certificate& own) { own.set_link_key(victim.link_key.str()); }),
            "the new key is another member's");
  EXPECT_EQ(refusal_of([](pb::Certificate& own) { own.set_expires(1); }),
            "a member's certificate cannot have terms");
}

TEST(Answers, ComeOutOnceEachAndInOrderHoweverTheyArrive) {
  EXPECT_TRUE(rc::check([](const std::vector<std::uint8_t>& arrivals) {
    client::Answers answers({1, 3, 4, 9}, 10);
    std::map<ShardIndex, std::string> first;
    std::vector<std::pair<ShardIndex, std::string>> taken;
    std::vector<std::uint8_t> all = arrivals;
    all.insert(all.end(), {9, 4, 3, 1});
    for (std::size_t i = 0; i < all.size(); ++i) {
      first.try_emplace(all[i] % 12, std::to_string(i));
      answers.add(all[i] % 12, std::to_string(i));
      for (; answers.next() != nullptr; answers.pop())
        taken.emplace_back(answers.next_shard(), std::get<std::string>(*answers.next()));
    }
    RC_ASSERT(taken == (decltype(taken){{1, first[1]}, {3, first[3]}, {4, first[4]}, {9, first[9]}}));
  }));
}

}  // namespace
}  // namespace warmgrid::test
