// k-means by Lloyd's algorithm: the rows stay on the peers, and each iteration is one round.
#include <charconv>
#include <iomanip>
#include <iostream>
#include <limits>
#include <random>
#include <set>
#include <warmgrid/driver.hpp>

#include "kmeans.hpp"

namespace {

using kmeans::Centres;
using kmeans::Tally;
using warmgrid::Element;
using warmgrid::Error;

constexpr std::string_view usage =
    "usage: kmeans DATASET K [ITERATIONS [SEED]]\n"
    "Clusters the rows of a uint8 or float32 dataset, and prints the K centres, one a line.\n"
    "Stops when no centre moves, or after ITERATIONS (default: 100). SEED (default: 1) picks the first "
    "centres.\n";

[[noreturn]] void refuse(const std::string& why) { throw Error(Error::Kind::input, why); }

std::uint64_t number(const std::string& name, const std::string& text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0') refuse(name + " must be a whole number, not \"" + text + '"');
  return value;
}

// The standard fixes this generator's output but not a distribution's, hence the %.
Centres first_centres(const warmgrid::Dataset& data, const warmgrid::App& app, std::size_t k,
                      std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::set<std::uint64_t> rows;
  while (rows.size() < k) rows.insert(random() % data.rows());
  Centres centres;
  for (const Centres& part : data.map<Centres>(app.op("pick"), std::vector(rows.begin(), rows.end())))
    centres.insert(centres.end(), part.begin(), part.end());
  return centres;
}

// Float sums depend on their order. reduce() folds in shard order, so they do not depend on the peers.
Tally add(Tally total, const Tally& next) {
  for (std::size_t i = 0; i < total.sums.size(); ++i) total.sums[i] += next.sums.at(i);
  for (std::size_t c = 0; c < total.counts.size(); ++c) total.counts[c] += next.counts.at(c);
  total.inertia += next.inertia;
  return total;
}

// A centre with no rows stays where it is.
Centres means(Centres centres, const Tally& tally, std::size_t width) {
  for (std::size_t i = 0; i < centres.size(); ++i) {
    if (const std::uint64_t rows = tally.counts.at(i / width); rows > 0)
      centres[i] = tally.sums.at(i) / static_cast<double>(rows);
  }
  return centres;
}

void cluster(const std::string& name, std::size_t k, std::uint64_t iterations, std::uint64_t seed) {
  const auto grid = warmgrid::connect();
  const auto data = grid.dataset(name);
  if (data.element() != Element::uint8 && data.element() != Element::float32)
    refuse('"' + name + "\" holds " + std::string(element_name(data.element())) +
           "; put uint8 or float32 rows");
  if (k == 0 || k > data.rows())
    refuse("K must be from 1 to " + std::to_string(data.rows()) + ", the number of rows");
  const std::size_t width = data.row_bytes() / element_size(data.element());
  const auto app =
      grid.deploy(std::filesystem::read_symlink("/proc/self/exe").replace_filename("kmeans-worker"));

  Centres centres = first_centres(data, app, k, seed);
  for (std::uint64_t iteration = 1; iteration <= iterations; ++iteration) {
    const auto tally = data.reduce<Tally>(app.op("assign"), centres, add);
    std::cerr << "iteration " << iteration << ": inertia " << tally.inertia << '\n';
    Centres moved = means(centres, tally, width);
    if (moved == centres) break;
    centres = std::move(moved);
  }

  std::cout << std::setprecision(std::numeric_limits<double>::max_digits10);
  for (std::size_t i = 0; i < centres.size(); ++i)
    std::cout << centres[i] << ((i + 1) % width == 0 ? '\n' : ' ');
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 5) {
    std::cerr << usage;
    return 2;
  }
  cluster(argv[1], number("K", argv[2]), argc > 3 ? number("ITERATIONS", argv[3]) : 100,
          argc > 4 ? number("SEED", argv[4]) : 1);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr && ours->kind() == Error::Kind::input ? 2 : 1;
}
