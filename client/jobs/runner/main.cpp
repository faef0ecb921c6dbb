// The first process of every seat. It comes with the job, and does what the job's user signed.
#include <unistd.h>

#include <iostream>

#include "client/jobs/orders.pb.h"
#include "client/jobs/spawn.hpp"
#include "protocol/errors.hpp"
#include "protocol/messages.hpp"
#include "protocol/tree.hpp"

namespace warmgrid::jobs {
namespace {

[[noreturn]] void run_orders() {
  const std::string kit = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  // Empty in a sandbox. With none, the job's files lie below this.
  const std::string root = kit.substr(0, kit.size() - kit_folder.size());
  pb::Orders orders;
  if (!parse(orders, read_file(kit + "/orders", limits::job_order_bytes)))
    fail("the job's orders are malformed");

  Command command{.words = {orders.rank().arguments().begin(), orders.rank().arguments().end()},
                  .program = root + orders.rank().program(),
                  .variables = {orders.environment().begin(), orders.environment().end()},
                  .folder = root + orders.folder()};
  command.variables.insert(command.variables.end(),
                           {"LD_LIBRARY_PATH=" + kit + "/lib", "LD_PRELOAD=resilient-mpi.so"});
  ::close(4);
  become(command);
}

}  // namespace
}  // namespace warmgrid::jobs

int main() {
  try {
    warmgrid::jobs::run_orders();
  } catch (const std::exception& error) {
    std::cerr << "warmgrid: " << error.what() << '\n';
    return 127;
  }
}
