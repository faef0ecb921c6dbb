// A worker process, as its peer sees it through worker/wire.hpp.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "sim/world/app.hpp"
#include "sim/world/oracle.hpp"
#include "warmgrid/fold_tree.hpp"
#include "worker/wire.hpp"

namespace warmgrid::sim {

class WorkerModel : public std::enable_shared_from_this<WorkerModel> {
 public:
  struct Surroundings {
    Host& host;
    Oracle& oracle;
    const double& speed;
    const bool& fails_everything;
    std::function<bool(const Hash& shard)> goes_wrong;  // asked once for each task
    std::function<double()> crowding;  // how many running tasks the PC has for each core, and at least 1
    std::function<void(std::string_view)> on_output;
    std::function<void(const std::string& how, std::vector<std::uint64_t> doing)> on_exit;
  };
  explicit WorkerModel(Surroundings around) : the_(std::move(around)) {}

  void write(std::string bytes);
  void end(const std::string& how);
  // Frozen, it does nothing. Held, it works but cannot write.
  void set_frozen(bool frozen);
  void set_held(bool held);

  [[nodiscard]] std::size_t running() const { return running_.size(); }

  std::set<Hash> folder;  // the blobs that it can map

 private:
  struct Shard {
    Hash blob;
    wire::Attach attach;
    bool mapped;
    std::map<std::uint64_t, std::pair<std::uint64_t, std::uint64_t>> states = {};  // marks, and values
  };
  // Of one Run. What is left of it is sent when its last task has ended, or has taken a while.
  struct Fold {
    wire::Fold terms;
    std::vector<Span> blocks;
    std::size_t open_tasks = 0;
    struct Node {
      Span span;
      std::uint64_t task;
      std::uint32_t micros;
      std::string value;
    };
    std::map<ShardIndex, Node> nodes = {};
  };
  struct Task {
    std::uint64_t number;
    std::optional<Shard> shard;
    Order order;
    bool alone;
    std::optional<wire::Step> step;
    std::shared_ptr<Fold> fold;
    std::vector<std::string> operands;
  };

  void later(Duration delay, std::function<void()> work);
  void take(wire::Type type, std::string_view body);
  void enqueue(const wire::Run& run, std::string_view rest);
  void cancel(const wire::Cancel& cancel);
  void start_tasks();
  void finish(std::uint64_t number, std::uint32_t micros);
  void take_step(const Task& task);
  void fold(Fold& fold, Fold::Node node);
  void end_task(const Task& task);
  void send_nodes(Fold& fold);
  void write_out();

  Surroundings the_;
  bool ended_ = false;
  bool frozen_ = false;
  bool held_ = false;
  std::vector<std::function<void()>> deferred_;
  std::uint32_t threads_ = 0;
  std::map<std::uint32_t, Shard> shards_;
  std::optional<wire::Step> step_;
  std::shared_ptr<Fold> fold_;
  std::vector<std::string> operands_;
  std::map<std::uint64_t, Order> broadcasts_;
  std::optional<Order> used_;
  std::deque<Task> queue_;
  std::map<std::uint64_t, std::uint64_t> deferred_tasks_;  // the ranges' first tasks, by their ends
  std::map<std::uint64_t, Task> running_;
  std::string output_;
};

}  // namespace warmgrid::sim
