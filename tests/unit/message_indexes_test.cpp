// What a search among stored messages costs, counted in the keys that it reads.
#include "engine/tag/message_indexes.h"

#include <gtest/gtest.h>

namespace polyrail::engine {
namespace {

using Slot = MessageIndexes::Slot;

// A message's tag is its slot, above 16 low bits that the masks cover.
struct CountingStore {
  static constexpr Slot size = 20'000;

  [[nodiscard]] static Key key_of_slot(Slot slot) {
    return {.tag = std::uint64_t{slot} << 16U, .tagged = true};
  }
  [[nodiscard]] Key key_at(Slot slot) const {
    ++reads;
    return key_of_slot(slot);
  }
  [[nodiscard]] static Slot first() { return 0; }
  [[nodiscard]] static Slot next(Slot slot) { return slot + 1 < size ? slot + 1 : SlotIndex::none; }

  mutable std::uint64_t reads = 0;
};

class MaskedSearches : public testing::Test {
 protected:
  // Searches for the message in `slot` with each of the masks in turn.
  std::uint64_t reads_per_search(Slot slot, unsigned first_mask, unsigned masks,
                                 unsigned searches) {
    store_.reads = 0;
    for (unsigned i = 0; i < searches; ++i) {
      const std::uint64_t ignore = std::uint64_t{1} << (first_mask + (i % masks));
      EXPECT_EQ(indexes_.find(store_, CountingStore::key_of_slot(slot), ignore), slot);
    }
    return store_.reads / searches;
  }

 private:
  CountingStore store_;
  MessageIndexes indexes_;
};

TEST_F(MaskedSearches, CostTheSameAtAnyDepth) {
  reads_per_search(100, 0, 4, 4);
  EXPECT_LT(reads_per_search(CountingStore::size - 1, 0, 4, 100), 10U);
}

TEST_F(MaskedSearches, WithMoreMasksThanIndexesCostNoMoreThanTheirDepth) {
  reads_per_search(100, 0, 12, 12);
  EXPECT_LT(reads_per_search(100, 0, 12, 600), 100U);
}

TEST_F(MaskedSearches, WithANewMaskGetAnIndexInTheEnd) {
  reads_per_search(100, 0, 8, 8);
  reads_per_search(CountingStore::size - 1, 8, 1, 40);
  EXPECT_LT(reads_per_search(CountingStore::size - 1, 8, 1, 100), 10U);
}

}  // namespace
}  // namespace polyrail::engine
