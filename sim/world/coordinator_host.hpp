// The coordinator's real core, in a simulated shell.
#pragma once

#include <set>

#include "coordinator/core/core.hpp"
#include "sim/world/disk.hpp"
#include "sim/world/network.hpp"

namespace warmgrid::sim {

class CoordinatorHost : public Hub {
 public:
  CoordinatorHost(Network& network, Credentials credentials, const coordinator::Settings& settings,
                  const Line& line);

  void start();
  void stop(bool silently);
  // The copy goes bad, and is found so when it is read, or after `found_after`.
  void damage(const Hash& blob, Duration found_after);
  [[nodiscard]] std::size_t blob_count() const { return blobs_.size(); }

  [[nodiscard]] bool admits(const LinkKey& key) const override { return admitted_.contains(key); }
  void on_opened(const SharedWire& wire, const LinkKey& key) override;
  void on_message(ConnectionId connection, std::string_view bytes) override;
  void on_closed(ConnectionId connection) override;
  Read read(const LinkKey& reader, const Hash& blob, SharedBlob& content) override;
  [[nodiscard]] bool may_read(const LinkKey& reader, const Hash& blob) const override {
    return core_->may_read(reader, blob);
  }
  [[nodiscard]] bool has(const Hash& blob) const override {
    return blobs_.contains(blob) && !damaged_.contains(blob);
  }
  void receive(const LinkKey& sender, SharedBlob blob,
               std::function<void(const std::string& error)> done) override;

  Disk disk;

 private:
  Time flush() override;
  void handle(const coordinator::Event& event);
  void check(const Hash& blob);
  void persist(const coordinator::RecordChanges& changes);
  void remove(const Hash& blob);
  // The catalog must hold a version of each dataset that was acknowledged, and no older one.
  void check_promises(const Hash* removed);

  Network& network_;
  Credentials credentials_;
  coordinator::Settings settings_;
  std::optional<coordinator::Core> core_;
  std::unordered_map<ConnectionId, SharedWire> wires_;
  std::set<LinkKey> admitted_;
  coordinator::Records catalog_;
  std::map<Hash, SharedBlob> blobs_;
  std::set<Hash> damaged_;
};

}  // namespace warmgrid::sim
