// For tests on the model: it starts empty, and ends with nothing open and no violation.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "models/rdma/controls.h"

namespace polyrail::test::rdma {

// Declare it before anything that uses a device.
class FreshModel {
 public:
  explicit FreshModel(std::uint64_t seed = 1) { controls().reset(seed); }
  ~FreshModel() {
    controls().reset();
    EXPECT_THAT(controls().take_violations(), testing::IsEmpty());
  }
  FreshModel(const FreshModel&) = delete;
  FreshModel& operator=(const FreshModel&) = delete;
};

}  // namespace polyrail::test::rdma
