#include "base/scattered.h"

#include <gtest/gtest.h>

#include <random>

namespace polyrail::scattered {
namespace {

TEST(Scattered, EveryKernelCopiesAnyLengthToAnyAlignmentAndNothingMore) {
  std::mt19937 random(1);
  std::vector<std::byte> source(20'000);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
  const std::vector<std::byte> original = source;
  for (const Kernel& kernel : kernels()) {
    for (const CopyLines copy : {kernel.warm, kernel.cold}) {
      for (const std::size_t length : {128, 129, 191, 192, 576, 4096, 4159, 4225, 16'001}) {
        for (std::size_t offset = 0; offset < line; ++offset) {
          std::vector<std::byte> got(length + (3 * line));
          std::vector<std::byte> wanted = got;
          std::copy_n(&original[3], length, &wanted[line + offset]);
          copy({.to = &got[line + offset], .from = &source[3], .length = length}, {},
               offset % 3 == 0 ? Source::dirtied : Source::clean);
          end_streaming();
          ASSERT_EQ(got, wanted) << length << " bytes at " << offset;
        }
      }
    }
  }
}

}  // namespace
}  // namespace polyrail::scattered
