// crowd HOME COUNT FIRST: keeps that many light peers in a local grid, until its stdin ends.
#include "tests/support/crowd.hpp"

#include <iostream>

#include "protocol/link/loop.hpp"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  warmgrid::link::raise_descriptor_limit();
  const warmgrid::test::Crowd crowd(argv[1], std::stoul(argv[2]), 1 << 30, std::stoul(argv[3]));
  std::cin.get();
  return 0;
}
