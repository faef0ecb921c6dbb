// A grid of four peers for `warmgrid mpirun --resilient`.
#pragma once

#include "tests/jobs/mpi/running_job.hpp"

namespace warmgrid::test {

class Resilient : public testing::Test {
 protected:
  [[nodiscard]] Words mpirun(int ranks, const Words& rest) const {
    Words words{"mpirun", "--resilient", "-n", std::to_string(ranks)};
    words.insert(words.end(), rest.begin(), rest.end());
    return from_work_folder(grid_, words);
  }

  [[nodiscard]] std::vector<pid_t> ranks_on(int peer) const {
    std::vector<pid_t> family{grid_.peer(peer).pid};
    for (std::size_t i = 0; i < family.size(); ++i) {
      std::istringstream children(run({"pgrep", "-P", std::to_string(family[i])}).out);
      for (pid_t child = 0; children >> child;) family.push_back(child);
    }
    std::erase_if(family, [](pid_t pid) {
      return run({"grep", "-q", "resilient-mpi", fmt::format("/proc/{}/maps", pid)}).status != 0;
    });
    return family;
  }

  // What the MPI's own launcher makes it print. `program` is one of the tests'.
  [[nodiscard]] std::string natively(int ranks, Words program) const {
    const Words launcher =
        program[0].ends_with("_openmpi")
            ? Words{"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"}
            : Words{"mpiexec.mpich"};
    std::filesystem::create_directories(grid_.files() / "native");
    program.insert(program.begin(), {"-n", std::to_string(ranks)});
    program.insert(program.begin(), launcher.begin(), launcher.end());
    program.insert(program.begin(), {"env", "-C", grid_.files() / "native"});
    const Finished end = run(program);
    EXPECT_EQ(end.status, 0) << end.err;
    return end.out;
  }

  void replace_peer(int number) const {
    kill_now(grid_.peer(number).pid);
    grid_.up();
  }

  LocalGrid grid_{{"--peers", "4", "--cpus", "1", "--heartbeat", "1s"}};
  const std::string search_ = built("examples/mpi-search");
  const std::string odd_ = built("tests/bin/odd_program");
  const std::string size_ = std::to_string(test_mebibytes());
};

}  // namespace warmgrid::test
