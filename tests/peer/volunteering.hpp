// A local grid of one peer, with a volunteer's PC beside it.
#pragma once

#include <nlohmann/json.hpp>

#include "protocol/errors.hpp"
#include "protocol/limits.hpp"
#include "tests/grid/workload.hpp"
#include "tests/support/volunteer.hpp"

namespace warmgrid::test {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Volunteering : public testing::Test {
 protected:
  void SetUp() override {
    if (!grid_.peer(1).sandboxed) GTEST_SKIP() << "namespaces are forbidden here";
  }
  void TearDown() override {
    if (HasFailure()) std::cerr << pc_.run({"status"}).out;
  }

  void start(const Words& flags = {}) {
    pc_.start(flags);
    ASSERT_TRUE(pc_.becomes("ready")) << pc_.agent().err();
  }
  // So that every task runs on the volunteer's PC.
  void start_alone(const Words& flags = {}) {
    grid_.ok({"peer", "drain", "peer-1"});
    start(flags);
  }
  // Under a name that no other process has, so that all of its own can be found.
  [[nodiscard]] App deploy_unruly(const Grid& grid) const {
    std::filesystem::copy_file(built("tests/bin/unruly_app"), grid_.files() / app_name_,
                               std::filesystem::copy_options::skip_existing);
    return grid.deploy(grid_.files() / app_name_);
  }
  [[nodiscard]] std::vector<pid_t> unruly_processes() const { return processes_with(app_name_); }

  LocalGrid grid_{{"--peers", "1"}};
  Volunteer pc_{grid_};
  std::string app_name_ = "unruly-" + std::to_string(std::random_device{}());
};

}  // namespace warmgrid::test
