// A member that does not follow the protocol, and nonsense for it to send.
#pragma once

#include "protocol/messages/results.hpp"
#include "sim/world/world.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {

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
    message.set_wants_receipt(random.chance(0.5));
    pb::Position& awaited = *message.add_awaited();
    awaited.set_round(number());
    awaited.set_shard(number());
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
    results.mutable_large(0)->set_count(number());
    if (random.chance(0.5)) add_result(results, {number(), number()}, "");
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
    submit.set_fold("mix");
    if (random.chance(0.2)) submit.add_broadcasts()->set_hash(hash());
    while (random.chance(0.5)) submit.add_shards(number());
    if (random.chance(0.5)) message.add_releases(number());
    message.set_acknowledged_bytes(number());
    submit.set_result_window(number());
    pb::Position& taken = *message.add_taken();
    taken.set_round(number());
    taken.set_shard(number());
    message.add_unattended(number());
    message.set_goodbye(random.chance(0.01));
    return message.SerializeAsString();
  }

  sim::Random random;
  const sim::Handle& data;
  pb::GrantProof proof;
};

// Says that it holds all of `data`, and has room without end.
inline std::string boastful_hello(const sim::Handle& data) {
  pb::PeerHello hello;
  hello.mutable_facts()->set_memory(~0ULL);
  hello.mutable_facts()->set_disk(~0ULL);
  for (const BlobRef& shard : data.shards) {
    hello.add_holdings()->set_hash(shard.hash.str());
    hello.mutable_holdings()->rbegin()->set_state(pb::Holding::RESIDENT);
  }
  return hello.SerializeAsString();
}

inline std::string driver_hello() {
  pb::DriverHello hello;
  hello.set_session(SessionId{}.str());
  return hello.SerializeAsString();
}

}  // namespace warmgrid::test
