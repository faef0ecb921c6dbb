#include "bench/rivals/uneven.hpp"
#include "tests/grid/grid_app.hpp"
#include "warmgrid/worker.hpp"

int main() {
  warmgrid::Worker worker;
  worker.on("work", [slow = warmgrid::test::is_marked()](const warmgrid::Shard&) {
    warmgrid::bench::uneven_task(slow);
  });
  return worker.serve();
}
