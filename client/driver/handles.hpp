// What stands behind the handles of the driver library.
#pragma once

#include <list>

#include "client/driver/profiling.hpp"
#include "client/driver/session.hpp"
#include "warmgrid/driver.hpp"

namespace warmgrid::client {

struct DatasetState {
  Ticket hold;
  std::string name;
  std::uint64_t version;
  pb::Manifest manifest;
};

struct StateHandle {
  StateHandle(Ticket opened, std::shared_ptr<const AppState> owner, std::uint64_t head)
      : hold(std::move(opened)), app(std::move(owner)), version(head) {}

  const Ticket hold;
  const std::shared_ptr<const AppState> app;
  std::mutex mutex;  // held while a round is numbered and submitted
  std::uint64_t version;
};

struct BroadcastState {
  Ticket pin;
  BlobRef value;
};

Ticket ask_for_checkpoint(StateHandle& state);

void share(Session& session, const std::string& name, const std::vector<std::string>& users, bool undo);

// The current version.
Dataset open_dataset(Session& session, const std::string& name);

// An environment that the coordinator holds while this lives.
struct KeptEnvironment {
  pb::Environment description;
  std::optional<Ticket> hold;  // none if it is used in place
};
using SharedEnvironment = std::shared_ptr<const KeptEnvironment>;

// `environment` may be null.
App deploy(Session& session, const std::filesystem::path& program,
           const std::vector<std::filesystem::path>& files, SharedEnvironment environment);

struct AppState {
  AppState(Ticket stored, const BlobRef& blob, SharedEnvironment kept)
      : pin(std::move(stored)), bundle(blob), environment(std::move(kept)) {}

  // Signs and registers a grant the first time that it is needed.
  std::shared_ptr<const Ticket> grant_for(const std::string& dataset, const std::string& code);

  const Ticket pin;
  const BlobRef bundle;
  const SharedEnvironment environment;

 private:
  struct Registered {
    std::string dataset;
    std::string code;
    std::shared_ptr<const Ticket> ticket;
  };
  std::mutex mutex_;
  std::list<Registered> grants_;  // the latest used first
};

}  // namespace warmgrid::client

namespace warmgrid {

struct Round::Impl {
  std::shared_ptr<const client::DatasetState> dataset;
  std::shared_ptr<client::StateHandle> state;
  std::shared_ptr<const client::Ticket> grant;
  std::optional<client::Ticket> parameters;
  client::Ticket ticket;
  std::size_t tasks;
  bool is_update = false;
  std::vector<Broadcast> broadcasts;
  int lost_results = 0;
  std::thread::id taker = {};                          // guarded with the core
  std::map<BlobRef, client::Download> downloads = {};  // of the next large results

  // While the driver is being profiled. Folding is the time between one call of next() and the next.
  struct Timing {
    pb::ProfiledRound record;
    Time returned = never;
    Duration fold{};
  };
  std::unique_ptr<Timing> timing;

  // Whether the next result, an error or the end has come by then. Meanwhile it fetches the large results
  // ahead.
  bool await_next(Time deadline);
};

}  // namespace warmgrid
