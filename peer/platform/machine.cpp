#include "peer/platform/machine.hpp"

#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <sstream>

#include "peer/platform/kernel_files.hpp"

namespace warmgrid::peer {

std::uint32_t usable_cpus() {
  cpu_set_t set;
  return ::sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
}

std::uint64_t physical_memory() {
  std::uint64_t bytes = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  // In a container, the limit of its control group.
  if (std::uint64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    bytes = std::min(bytes, limit);
  return bytes;
}

std::uint64_t free_memory() { return labelled_number(kernel_text("/proc/meminfo"), "MemAvailable:") * 1024; }

ProcessorTimes processor_times() {
  std::istringstream line(kernel_text("/proc/stat"));
  std::string label;
  std::array<std::uint64_t, 8> ticks{};
  line >> label;
  for (std::uint64_t& count : ticks) line >> count;
  const auto [user, nice, system, idle, waiting, interrupts, soft_interrupts, stolen] = ticks;
  const std::uint64_t busy = user + nice + system + interrupts + soft_interrupts;
  timespec own{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  return {clock_ticks(busy + idle + waiting + stolen), clock_ticks(busy), clock_ticks(nice),
          std::chrono::seconds(own.tv_sec) + std::chrono::nanoseconds(own.tv_nsec)};
}

std::uint64_t free_disk(const std::filesystem::path& folder) {
  return std::filesystem::space(folder).available;
}

std::string host_name() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string machine_identity() {
  // PCs installed from one disk image can share a machine id, so the host name counts too.
  std::string identity;
  std::ifstream("/etc/machine-id") >> identity;
  return identity + ' ' + host_name();
}

void keep_heap_small() {
  // Left to itself, glibc raises this threshold to 32 MiB once a shard's buffer has been freed.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

}  // namespace warmgrid::peer
