// The parsers that scripts/fuzz explores, on their seeds and on seeded damage to those.
#include <random>

#include "tests/fuzz/parsers.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {
namespace {

TEST(Fuzzing, SeedsAreAcceptedAndDamageIsAtWorstRefused) {
  std::mt19937 random(1);
  for (const auto& [name, parser] : all_parsers()) {
    for (const std::string& seed : parser.seeds) {
      EXPECT_NO_THROW(parser.read(seed)) << name << ": " << testing::PrintToString(seed);
      for (int trial = 0; trial < (name == "control" ? 3 : 100); ++trial) {
        std::string input = seed;
        input.replace(random() % input.size(), random() % 3, seeded_bytes(random() % 3, random()));
        const auto read = [&, &reader = parser.read] {
          try {
            reader(input);
          } catch (const Error& error) {
            EXPECT_STRNE(error.what(), "");
          }
        };
        EXPECT_NO_THROW(read()) << name << ": " << testing::PrintToString(input);
      }
    }
  }
}

}  // namespace
}  // namespace warmgrid::test
