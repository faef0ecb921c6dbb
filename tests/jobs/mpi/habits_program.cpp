// Workers with the habits of real programs. They send whatever the system tells them, so a rerun that is told
// otherwise is caught. Rank 0 waits for a file "go" halfway. The argument names what the workers do with
// files.
#include <fcntl.h>
#include <mpi.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <random>
#include <set>
#include <thread>
#include <vector>

namespace {

constexpr int steps = 40;

struct Answer {
  char mark;
  std::array<long, 16> facts;
  char end;
  std::array<char, 200> text;  // mostly unset, like the padding
};

[[gnu::noinline]] void answer(int rank, int step, long early) {
  Answer reply;
  utsname names{};
  rusage usage{};
  ::uname(&names);
  ::getrusage(RUSAGE_SELF, &usage);
  const std::vector<char> small(100 + step);
  const std::vector<char> large(300'000);
  reply.mark = reply.end = 'x';
  reply.facts = {::getpid(),
                 early,
                 std::time(nullptr),
                 std::clock(),
                 usage.ru_utime.tv_usec,
                 std::chrono::steady_clock::now().time_since_epoch().count(),
                 std::random_device()(),
                 reinterpret_cast<long>(small.data()),
                 reinterpret_cast<long>(large.data()),
                 reinterpret_cast<long>(&reply)};
  if (::getrandom(&reply.facts[10], sizeof(long), 0) < 0) std::abort();
  std::ifstream("/dev/urandom").read(reinterpret_cast<char*>(&reply.facts[11]), sizeof(long));
  std::thread([&] { reply.facts[12] = std::random_device()(); }).join();
  std::snprintf(reply.text.data(), reply.text.size(), "%s", names.nodename);
  std::printf("rank %d, step %d, at %ld\n", rank, step, reply.facts[5]);
  std::fflush(stdout);
  MPI_Send(&reply, sizeof reply, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

void write_files(int rank, const std::string& habit) {
  const std::string own = std::to_string(rank);
  if (habit == "own") {
    std::ofstream("result" + own) << std::string(100'000 * std::size_t(rank), 'r');
    std::ofstream("log", std::ios::app) << own;
    std::ofstream("/tmp/scratch") << own;
    std::ofstream(".hidden" + own) << own;
    std::ofstream("same") << "alike";
    std::ofstream("contested") << own;
    if (rank == 1) std::remove("doomed");
  }
  if (habit == "read-back" || habit == "abort") std::ofstream("result" + own) << own;
}

void lead(int size) {
  std::set<long> pids;
  std::set<long> draws;
  for (int step = 0; step < steps; ++step) {
    if (step == steps / 2) std::puts("halfway"), std::fflush(stdout);
    while (step == steps / 2 && ::access("go", F_OK) != 0) ::usleep(10'000);
    MPI_Bcast(&step, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int worker = 1; worker < size; ++worker) {
      Answer reply{};
      MPI_Recv(&reply, sizeof reply, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      pids.insert(reply.facts[0]);
      draws.insert({reply.facts[10], reply.facts[11]});
    }
  }
  std::printf("%zu pids, %zu draws\n", pids.size(), draws.size());
}

}  // namespace

int main(int argc, char** argv) {
  const long early = std::chrono::system_clock::now().time_since_epoch().count() ^ std::random_device()();
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::string habit = argc > 1 ? argv[1] : "";
  rank == 0 ? lead(size) : write_files(rank, habit);
  for (int step = 0, told = 0; rank != 0 && step < steps; ++step) {
    MPI_Bcast(&told, 1, MPI_INT, 0, MPI_COMM_WORLD);
    answer(rank, told, early);
  }
  if (rank == 0 && habit == "read-back") std::printf("read %d\n", std::ifstream("result1").get());
  if (rank == 0 && habit == "abort") MPI_Abort(MPI_COMM_WORLD, 5);
  return MPI_Finalize();
}
