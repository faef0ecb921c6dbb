// The smallest driver: counts the values above 0.5 in the dataset "samples". Run it beside `counter`.
#include <iostream>
#include <warmgrid/driver.hpp>

int main() try {
  auto grid = warmgrid::connect();
  auto data = grid.dataset("samples");
  auto app = grid.deploy("./counter");
  auto above = data.reduce<std::int64_t>(app.op("count"), 0.5, std::plus{});
  std::cout << above << '\n';
} catch (const warmgrid::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
