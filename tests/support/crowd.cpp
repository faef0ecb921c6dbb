#include "tests/support/crowd.hpp"

#include <deque>
#include <set>

#include "client/driver/session.hpp"
#include "peer/core/core.hpp"
#include "protocol/messages/messages.hpp"
#include "worker/wire.hpp"

namespace warmgrid::test {
namespace {

template <class Fields>
Fields take_fields(std::string_view& bytes) {
  Fields fields{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&fields), sizeof fields));
  return fields;
}

std::string answer_as_a_worker(std::string_view messages) {
  std::string answers;
  while (!messages.empty()) {
    const auto header = take_fields<wire::Header>(messages);
    std::string_view body = messages.substr(0, header.size);
    messages.remove_prefix(header.size);
    if (header.type == wire::Type::hello) wire::append(answers, wire::Ready{wire::version});
    if (header.type == wire::Type::ping) wire::append(answers, wire::Pong{});
    if (header.type == wire::Type::attach)
      wire::append(answers, wire::Attached{take_fields<wire::Attach>(body).slot});
    if (header.type != wire::Type::run) continue;
    const auto run = take_fields<wire::Run>(body);
    for (std::uint32_t task = 0; task < run.tasks; ++task)
      wire::append(answers, wire::Result{run.first_task + task, wire::Status::ok, 0});
  }
  return answers;
}

}  // namespace

// Relays and their children reach each other within the process.
class LightPeer {
 public:
  using Directory = std::map<LinkKey, LightPeer*>;

  LightPeer(link::Loop& loop, Directory& others, const Credentials& keys,
            const std::filesystem::path& address, const peer::Startup& startup)
      : key_(keys.link.key),
        others_(others),
        locator_(address, keys.coordinator.link_key),
        core_(keys, startup),
        pump_(loop, [this](Time now) { return flush(now); }),
        dialer_(loop, keys.link, link::control_bounds,
                {.locate = [this] { return locator_.locate(); },
                 .on_opened = [this] { handle(peer::event::Connected{true, {"127.0.0.1"}}); },
                 .on_message = [this](std::string_view bytes) { handle(peer::event::Received{bytes}); },
                 .on_lost = [this](link::Dialer::Loss) { handle(peer::event::Lost{}); }}) {
    others[key_] = this;
  }

 private:
  void handle(const peer::Event& event) {
    core_.handle(event, Time::clock::now());
    pump_.request();
  }

  void attach_to(Directory::iterator relay) {
    if (relay_ != nullptr) relay_->children_.erase(this);
    relay_ = relay != others_.end() ? relay->second : nullptr;
    if (relay_ == nullptr) return;
    relay_->children_.insert(this);
    handle(peer::event::RelayLink{relay->first, true});
  }

  Time flush(Time now) {
    using namespace peer;
    const Output output = core_.flush(now);
    const Overloaded act{
        [&](const action::Send& send) { dialer_.send(send.bytes); },
        [&](const action::Redial&) { dialer_.redial(); },
        [&](const action::DialRelay& dial) {
          attach_to(dial.relay ? others_.find(dial.relay->key) : others_.end());
        },
        [&](const action::ToRelay& send) {
          if (relay_ != nullptr) relay_->handle(event::FromChild{key_, send.bytes});
        },
        [&](const action::AdmitChild& admit) { handle(event::ChildLink{admit.child, admit.is_admitted}); },
        [&](const action::ToChildren& send) {
          for (LightPeer* child : children_) child->handle(event::FromRelay{send.bytes});
        },
        [&](const action::Fetch& fetch) { handle(event::BlobReady{fetch.blob, 0}); },
        [&](const action::Drop& drop) { handle(event::BlobRemoved{drop.blob}); },
        [&](const action::StartWorker& start) { handle(event::WorkerStarted{start.worker}); },
        [&](const action::KillWorker& kill) { handle(event::WorkerExited{kill.worker}); },
        [&](const action::Show& show) { handle(event::Shown{show.worker, show.blobs}); },
        [&](const action::WriteWorker& write) {
          handle(event::WorkerOutput{write.worker, answer_as_a_worker(write.bytes)});
        },
        [](const auto&) {}};
    // A worker's end comes after all else that concerns it.
    for (const bool kills : {false, true}) {
      for (const Action& action : output.actions) {
        if (std::holds_alternative<action::KillWorker>(action) == kills) std::visit(act, action);
      }
    }
    return output.wake_at;
  }

  LinkKey key_;
  Directory& others_;
  LightPeer* relay_ = nullptr;
  std::set<LightPeer*> children_;
  link::Locator locator_;
  peer::Core core_;
  link::Pump pump_;
  link::Dialer dialer_;
};

struct Crowd::Impl {
  link::Loop loop;
  LightPeer::Directory directory;
  std::deque<LightPeer> peers;
  std::jthread thread;
};

Crowd::Crowd(const std::filesystem::path& home, std::size_t peers, std::uint64_t budget, std::size_t first)
    : impl_(std::make_unique<Impl>()) {
  const auto admin = client::Session::open({.home = home, .on_notice = {}}, client::Session::As::admin);
  const Credentials invitation = issue(admin->credentials(), pb::ROLE_PEER_INVITATION, "crowd");
  std::vector<Credentials> keys;
  std::deque<client::Ticket> admissions;
  for (std::size_t i = 0; i < peers; ++i) {
    pb::Call call;
    *call.mutable_admit() =
        keys.emplace_back(issue(invitation, pb::ROLE_PEER, "crowd-" + std::to_string(first + i)))
            .stored.chain();
    admissions.push_back(admin->call(call));
  }
  for (const client::Ticket& admission : admissions) admission.wait();
  // Real peers check a frame side by side. Here the first does it for all.
  const auto check = [good = std::make_shared<pb::Signed>()](const SigningKey& signer, const SigningKey& grid,
                                                             Purpose purpose, const pb::Signed& message) {
    if (message.signature() == good->signature() && message.payload() == good->payload()) return true;
    return is_signed_by(signer, grid, purpose, message) && (*good = message, true);
  };
  for (const Credentials& key : keys) {
    peer::Startup startup{.entropy = random_bytes<Seed>(), .check_signature = check};
    startup.facts.set_transfer_port(1);
    startup.facts.set_memory(budget);
    startup.facts.set_disk(budget);
    startup.facts.set_machine(key.self.name);
    impl_->peers.emplace_back(impl_->loop, impl_->directory, key, Home::find(home).address_file(), startup);
  }
  impl_->thread = std::jthread([this](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&] { impl_->loop.stop(); });
    impl_->loop.run();
  });
}

Crowd::~Crowd() = default;

}  // namespace warmgrid::test
