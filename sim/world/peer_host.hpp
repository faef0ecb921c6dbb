// A peer's real core, in a simulated shell.
#pragma once

#include "peer/core/core.hpp"
#include "protocol/messages/limits.hpp"
#include "sim/world/disk.hpp"
#include "sim/world/rank_model.hpp"
#include "sim/world/transfers.hpp"
#include "sim/world/worker_model.hpp"

namespace warmgrid::sim {

// A job that is to end with this finds every peer unfit instead.
inline constexpr std::uint32_t unfit_status = 256;

struct PeerSpec {
  std::uint32_t cpus = 1;
  std::uint64_t budget = 4 * GiB;
  double speed = 1;
  std::string machine;  // empty: one of its own
  Line line;
};

class PeerHost : public Member {
 public:
  PeerHost(Network& network, Credentials credentials, PeerSpec spec, peer::SignatureCheck check);

  void start();
  void stop(bool silently);
  void shut_down();                       // as SIGTERM does
  void pause(const std::string& reason);  // empty: resume
  void wipe();                            // while it is stopped
  void damage(const Hash& blob, Duration found_after);
  // Its bytes change in place, and tasks on it go wrong until a check finds that.
  void rot(const Hash& blob);
  void evict(const Hash& blob);
  void kill_workers();
  void set_workers_frozen(bool frozen);

  [[nodiscard]] std::vector<Hash> blobs() const;
  [[nodiscard]] bool holds(const Hash& blob) const {
    return files_.contains(blob) && !files_.at(blob).damaged;
  }
  [[nodiscard]] std::uint64_t tasks_run() const { return tasks_run_; }
  [[nodiscard]] std::uint64_t bytes_fetched() const { return bytes_fetched_; }
  [[nodiscard]] std::size_t children() const { return children_.size(); }
  bool serves(const LinkKey& reader, const Hash& blob) override;
  [[nodiscard]] SharedBlob value(const Hash& name) const override {
    return values_.contains(name) ? values_.find(name)->second : nullptr;
  }
  [[nodiscard]] std::size_t values() const { return values_.size(); }

  PeerSpec spec;
  Disk disk;
  bool fails_everything = false;
  bool lies = false;
  bool garbles_relayed = false;  // what it passes on as a relay, in either direction
  double share_of_lies = 1;      // while it lies

 private:
  struct File {
    std::uint64_t size = 0;
    bool damaged = false;
    bool rotten = false;
    std::set<LinkKey> readers;
  };

  void on_connected() override {
    handle(peer::event::Connected{.hosts = {line().behind_nat ? "192.168.1.2" : address()}});
  }
  void on_message(std::string_view bytes) override {
    handle(peer::event::Received{bytes, unix_time_at(now())});
  }
  void on_lost() override { handle(peer::event::Lost{}); }
  void on_awake_changed() override;
  Time flush() override;
  void handle(const peer::Event& event);
  void count_copy(const Hash& blob, int change);
  void store(const BlobRef& blob);
  void erase(const Hash& blob);
  void verify(const Hash& blob, bool only_bad_news);
  void launch(peer::WorkerId id);
  WorkerModel* worker(peer::WorkerId id);

  void act(peer::action::Send& send);
  void act(peer::action::Redial& redial);
  void act(peer::action::Welcomed& welcomed);
  void act(peer::action::Exit& exit);
  void act(peer::action::Log& log);
  void act(peer::action::Refused& refused);
  void act(peer::action::Save& save);
  void act(peer::action::Check& check);
  void act(peer::action::RunDiagnostic&) {}
  void act(peer::action::StartSlot& start);
  void act(peer::action::WriteSlot& write);
  void act(peer::action::HoldSlot&) {}
  void act(peer::action::LinkSlot& order);
  void act(peer::action::PeekSlot&) {}
  void act(peer::action::SaveSlot&) {}
  void act(peer::action::FinishSlot& finish);
  void act(peer::action::ClearSlot& clear);
  void end_slot(peer::WorkerId id, std::uint32_t status);
  void act(peer::action::Fetch& fetch);
  void act(peer::action::FetchPart& fetch);
  void act(peer::action::Verify& verify);
  void act(peer::action::Drop& drop);
  void act(peer::action::Permit& permit);
  void act(peer::action::Restore& restore);
  void act(peer::action::LoadParameters& load);
  void act(peer::action::ServeValue& serve) { values_.emplace(serve.value->ref.hash, serve.value); }
  void act(peer::action::DropValue& drop) { values_.erase(values_.find(drop.value)); }
  static void act(peer::action::Meet&) {}
  // These are in peer_relaying.cpp.
  void act(peer::action::DialRelay& dial);
  void act(peer::action::ToRelay& message);
  void act(peer::action::AdmitChild& admit);
  void act(peer::action::ToChildren& message);
  void dial_relay(const LinkKey& relay, std::uint64_t attempt);
  void cut_relay_link(bool tells_relay);
  void leave_tree(bool silently);
  void send_to(PeerHost& other, std::size_t bytes, Time& last_arrival, std::function<void()> arrive);
  std::string garbled(std::string bytes);
  void act(peer::action::Upload& upload);
  void act(peer::action::StartWorker& start);
  void act(peer::action::WriteWorker& write);
  void act(peer::action::KillWorker& kill);
  void act(peer::action::Show& show);
  void act(peer::action::Hide& hide);
  void act(peer::action::HoldWorker& hold);

  // A connection from a child to its relay.
  struct TreeLink {
    PeerHost* child;
    PeerHost* relay;
    std::uint64_t relay_life;
    Time last_down = {};
    Time last_up = {};
    bool is_open = true;
  };
  std::shared_ptr<TreeLink> to_relay_;
  std::uint64_t relay_attempt_ = 0;
  std::map<LinkKey, std::shared_ptr<TreeLink>> children_;  // null until one has attached

  peer::SignatureCheck check_;
  std::optional<peer::Core> core_;
  std::map<Hash, File> files_;
  std::multimap<Hash, SharedBlob> values_;
  std::map<std::string_view, std::string> saved_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t bytes_fetched_ = 0;  // in all its lives
  std::uint64_t tasks_run_ = 0;
  bool counted_online_ = false;
  std::map<Hash, std::shared_ptr<Download>> fetches_;
  std::map<peer::WorkerId, std::shared_ptr<WorkerModel>> workers_;  // null while it starts
  std::map<peer::WorkerId, pb::Allocation> slots_;
  std::map<peer::WorkerId, std::shared_ptr<RankModel>> ranks_;
  // An app's bundle stands for its environment too, and so spreads as a part of one does.
  struct App {
    BlobRef blob;
    std::vector<peer::WorkerId> waiting;
    bool is_fetching = false;
    bool is_here = false;
    std::set<LinkKey> readers;
  };
  std::map<Hash, App> apps_;
};

}  // namespace warmgrid::sim
