// grid_driver APP DATASET OPERATION NUMBER ROUNDS FOLD_MS: a driver to be profiled.
#include <iostream>
#include <thread>

#include "warmgrid/driver.hpp"

int main(int argc, char** argv) try {
  if (argc != 7) return 2;
  const warmgrid::Grid grid = warmgrid::connect();
  const warmgrid::Dataset data = grid.dataset(argv[2]);
  const warmgrid::Operation op = grid.deploy(argv[1]).op(argv[3]);
  for (int left = std::stoi(argv[5]); left > 0; --left) {
    warmgrid::Round round = data.start(op, warmgrid::encode(std::stoi(argv[4])));
    while (round.next()) std::this_thread::sleep_for(std::chrono::milliseconds(std::stoi(argv[6])));
  }
  std::cout << "done\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 3;
}
