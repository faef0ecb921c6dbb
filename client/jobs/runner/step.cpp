#include "client/jobs/runner/step.hpp"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <set>

#include "client/jobs/runner/input_feed.hpp"
#include "client/jobs/runner/pmi.hpp"
#include "protocol/batch.hpp"

namespace warmgrid::jobs {
namespace {

class StepRun {
 public:
  StepRun(const Seat& seat, const Step& step, const std::string& tool)
      : seat_(seat),
        step_(step),
        tool_(tool),
        pmi_(step.nodes,
             [this](std::uint32_t task, const std::string& line) { send_data(task, pmi_fd, line); }),
        feed_(
            seat.root + std::string(backlog_folder),
            [this](std::uint32_t task, const std::string& bytes) { send_data(task, 0, bytes); },
            [&tool](const std::string& text) { std::cerr << tool + ": warning: " + text + '\n'; }),
        open_(step.nodes.size()) {
    sigset_t passed;
    ::sigemptyset(&passed);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) ::sigaddset(&passed, signal);
    ::sigprocmask(SIG_BLOCK, &passed, nullptr);
    signals_ = Fd(::signalfd(-1, &passed, SFD_CLOEXEC));
    for (std::uint32_t task = 0; task < step.nodes.size(); ++task) {
      if (step.only_reader.value_or(task) == task) feed_.connect(task, path_for(task, step.input));
    }
    std::map<std::uint32_t, std::uint32_t> on_node;
    for (std::uint32_t task = 0; task < step.nodes.size(); ++task) start(task, on_node[step.nodes[task]]++);
    feed_.start();
  }

  int run() {
    while (open_ > 0) {
      if (!link_.in) return 1;  // the job has ended
      Poller poller;
      link_.out.watch(poller);
      poller.add(link_.in.get(), POLLIN,
                 [&] { link_.read([&](SeatNumber, std::string_view body) { take(body); }); });
      poller.add(signals_.get(), POLLIN, [&] {
        if (signalfd_siginfo news{}; ::read(signals_.get(), &news, sizeof news) > 0)
          signal_all(static_cast<int>(news.ssi_signo));
      });
      feed_.watch(poller);
      poller.wait();
    }
    return status_;
  }

 private:
  [[nodiscard]] pb::Relay to_task(std::uint32_t task) const {
    pb::Relay relay;
    relay.set_task(task);
    relay.set_task_node(step_.nodes[task]);
    return relay;
  }

  void start(std::uint32_t task, std::uint32_t local) {
    pb::Relay relay = to_task(task);
    pb::Relay::Start& start = *relay.mutable_start();
    start.mutable_words()->Assign(step_.command.begin(), step_.command.end());
    start.set_folder(seat_.job_path(step_.folder));
    start.set_wants_input(feed_.feeds(task));
    for (char** variable = environ; *variable != nullptr; ++variable) start.add_environment(*variable);
    for (const std::string& variable : step_.variables) start.add_environment(variable);
    const auto set = [&](const char* name, const auto& value) {
      start.add_environment(fmt::format("{}={}", name, value));
    };
    set("PMI_FD", pmi_fd);
    set("PMI_RANK", task);
    set("PMI_SIZE", step_.nodes.size());
    if (tool_ == "srun") {
      for (const char* name : {"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"})
        set(name, step_.nodes.size());
      set("SLURM_PROCID", task);
      set("SLURM_LOCALID", local);
      set("SLURM_NODEID", step_.nodes[task]);
      set("SLURM_STEP_ID", 0);
      set("SLURMD_NODENAME", node_name(seat_.node(step_.nodes[task]).name()));
    }
    link_.out.add(packet_to(0, relay));
    for (const int fd : {1, 2}) sink_for(task, fd);
  }

  void send_data(std::uint32_t task, int fd, const std::string& bytes) {
    pb::Relay relay = to_task(task);
    relay.mutable_data()->set_fd(fd);
    relay.mutable_data()->set_bytes(bytes);
    link_.out.add(packet_to(0, relay));
  }

  void signal_all(int signal) {
    pb::Relay relay;
    relay.set_signal(signal);
    for (const std::uint32_t node : std::set(step_.nodes.begin(), step_.nodes.end())) {
      relay.set_task_node(node);
      link_.out.add(packet_to(0, relay));
    }
  }

  [[nodiscard]] std::string path_for(std::uint32_t task, const std::string& pattern) const {
    UnitNames names = seat_.names();
    names.task = task;
    names.node_number = step_.nodes[task];
    names.node = node_name(seat_.node(step_.nodes[task]).name());
    return names.expand_slurm(pattern);
  }

  int sink_for(std::uint32_t task, int fd) {
    const std::string& pattern = fd == 2 && !step_.error.empty() ? step_.error : step_.output;
    if (pattern.empty()) return fd;
    // Opened anew, these would cut the job's own output short.
    if (pattern == "/dev/stdout") return STDOUT_FILENO;
    if (pattern == "/dev/stderr") return STDERR_FILENO;
    const std::string path = path_for(task, pattern);
    if (!files_.contains(path)) {
      std::error_code ignored;
      std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
      files_[path] = open_file(path, O_WRONLY | O_CREAT | O_APPEND | (step_.append ? 0 : O_TRUNC), 0644);
    }
    return files_.at(path).get();
  }

  // Whole lines, so that tasks do not cut into each other's.
  void print(std::uint32_t task, int fd, const std::string& bytes, bool to_the_end) {
    std::string& text = unprinted_[{task, fd}] += bytes;
    const bool at_once = to_the_end || text.size() > 64 * KiB || (step_.nodes.size() == 1 && !step_.label);
    std::string lines = text.substr(0, at_once ? text.size() : text.rfind('\n') + 1);
    text.erase(0, lines.size());
    if (step_.label) {
      std::string labelled;
      for (std::size_t at = 0, end = 0; at < lines.size(); at = end) {
        end = std::min(lines.find('\n', at), lines.size() - 1) + 1;
        labelled += fmt::format("{:>{}}: {}", task, std::to_string(step_.nodes.size() - 1).size(),
                                lines.substr(at, end - at));
      }
      lines = labelled;
    }
    write_all(sink_for(task, fd), lines, "the output");
  }

  void end_all(int status) {
    if (std::exchange(ending_, true)) return;
    status_ = status;
    signal_all(SIGKILL);
  }

  void take(std::string_view body) {
    pb::Relay relay;
    if (!parse(relay, body) || relay.task() >= step_.nodes.size()) return;
    const std::uint32_t task = relay.task();
    if (relay.has_input_taken()) feed_.on_taken(task);
    if (relay.has_data() && relay.data().fd() == pmi_fd) pmi_.take(task, relay.data().bytes());
    if (relay.has_data() && relay.data().fd() != pmi_fd)
      print(task, relay.data().fd() == 1 ? 1 : 2, relay.data().bytes(), false);
    if (const auto code = pmi_.abort_code()) end_all(*code % 256 == 0 ? 1 : *code & 0xff);
    if (relay.has_exit()) on_exit(task, static_cast<int>(relay.exit()));
    if (quitter_ && pmi_.is_used()) end_all(std::max(status_, 1));
  }

  void on_exit(std::uint32_t task, int status) {
    --open_;
    feed_.forget(task);
    for (const int fd : {1, 2}) print(task, fd, "", true);
    if (ending_) return;
    const bool left_early = !pmi_.has_finalized(task) && pmi_.is_used();
    if (status != 0 || left_early) {
      std::cerr << fmt::format("{}: error: {}: task {} {}\n", tool_,
                               node_name(seat_.node(step_.nodes[task]).name()), task,
                               status != 0 ? describe_status(status) : "exited without calling MPI_Finalize");
    }
    status_ = std::max(status_, status);
    quitter_ |= !pmi_.has_finalized(task);
    if (status != 0 && step_.ends_together && !pmi_.has_finalized(task)) end_all(status);
  }

  const Seat& seat_;
  const Step& step_;
  const std::string& tool_;
  Link link_ = reach_runner();
  PmiServer pmi_;
  InputFeed feed_;
  std::size_t open_;
  Fd signals_;
  bool ending_ = false;
  bool quitter_ = false;  // a task has ended without MPI_Finalize
  int status_ = 0;
  std::map<std::string, Fd> files_;
  std::map<std::pair<std::uint32_t, int>, std::string> unprinted_;
};

}  // namespace

Link reach_runner() {
  const std::string meeting = meeting_folder();
  const std::string name = std::to_string(::getpid());
  const std::string path = meeting + '/' + name;
  for (const char* end : {".up", ".down"}) ::mkfifo((path + end).c_str(), 0600);
  Link link(open_file(path + ".down", O_RDONLY | O_NONBLOCK), open_file(path + ".up", O_RDWR));
  write_all(open_file(meeting + "/door", O_WRONLY).get(), name + '\n', "the runner's door");
  return link;
}

int run_step(const Seat& seat, const Step& step, const std::string& tool) {
  return StepRun(seat, step, tool).run();
}

}  // namespace warmgrid::jobs
