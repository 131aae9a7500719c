// Each fuzz target on its seeds and on seeded mutations of them, with no libFuzzer.
#include "fuzz/fuzz.h"

#include <gtest/gtest.h>

#include <string>

namespace polyrail::fuzz {
namespace {

Buffer mutated(Buffer bytes, std::mt19937& random) {
  for (auto changes = 1 + (random() % 4); changes != 0; --changes) {
    bytes[random() % bytes.size()] = static_cast<std::byte>(random() >> (random() % 32));
  }
  if (random() % 4 == 0) bytes.resize(random() % (bytes.size() + 8));
  return bytes;
}

class Fuzz : public testing::TestWithParam<const Target*> {};

TEST_P(Fuzz, SurvivesItsSeedsAndTheirMutations) {
  const std::vector<Buffer> seeds = GetParam()->seeds();
  std::mt19937 random(1);
  for (std::size_t run = 0; run < seeds.size() + MUTATIONS; ++run) {
    const Buffer& seed = seeds[run % seeds.size()];
    ASSERT_NO_THROW(GetParam()->run(run < seeds.size() ? seed : mutated(seed, random)))
        << "in run " << run;
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::ValuesIn(targets),
                         [](const auto& each) { return std::string(each.param->name); });

}  // namespace
}  // namespace polyrail::fuzz
