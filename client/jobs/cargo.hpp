// Packs what a job needs on the peers, and sends it to the coordinator, which keeps it while this lives.
#pragma once

#include <deque>
#include <set>

#include "client/jobs/orders.pb.h"
#include "client/jobs/program.hpp"
#include "client/session.hpp"
#include "protocol/tree.hpp"

namespace warmgrid::jobs {

class Cargo {
 public:
  using Say = std::function<void(const std::string&)>;
  Cargo(client::Session& session, Say say);

  // These go below the kit folder. Each returns the path that the job sees.
  std::string add_tool(const std::filesystem::path& file, const std::string& name);
  std::string add_program(const std::filesystem::path& file, const Program& program);

  // As its original files. Call it before add_folder(), which then leaves those out.
  void add_dataset(const std::string& name);
  // Says what goes. `named` has the words of the job's command or script.
  void add_folder(const std::filesystem::path& folder, const std::vector<std::string>& named,
                  std::size_t variables);

  // Returns when the coordinator has everything.
  pb::JobOrder seal(const std::string& name, const pb::Orders& orders);

 private:
  Packer new_packer();
  void store(SharedBlob blob);
  void settle_one();
  void add_tree(const pb::Tree& tree);

  client::Session& session_;
  Say say_;
  std::set<Hash> seen_;
  std::deque<std::pair<client::Ticket, std::uint64_t>> pins_;
  std::size_t settled_ = 0;
  std::uint64_t sending_bytes_ = 0;
  std::vector<client::Ticket> datasets_;

  Packer kit_;
  std::set<std::string> placed_;  // the paths of the kit's and the datasets' files
  pb::JobGrant grant_;
  pb::JobOrder order_;
};

}  // namespace warmgrid::jobs
