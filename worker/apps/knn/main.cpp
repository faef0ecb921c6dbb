// The built-in app for exact nearest neighbours.
#include "warmgrid/worker.hpp"
#include "worker/apps/knn/search.hpp"

int main() {
  namespace knn = warmgrid::knn;
  warmgrid::Worker worker;
  worker.on(std::string(knn::operation), [](const warmgrid::Shard& shard, const knn::Request& request) {
    return knn::search({shard.text(), shard.element(), shard.row_bytes(), shard.first_row()}, request,
                       [&] { return shard.cancelled(); });
  });
  return worker.serve();
}
