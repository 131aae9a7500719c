// A datagram endpoint copies with the CPU, so it has to refuse GPU memory.
#include <gtest/gtest.h>

#include "support/side.h"
#include "system/gpu/gpu.h"

namespace polyrail::test {
namespace {

TEST(GpuDatagrams, DeviceMemoryIsRefusedAndPinnedMemoryWorks) {
  isolated([] {
    const Bytes on_device = gpu().buffer(Place::device, small);
    const Bytes pinned = gpu().patterned(Place::pinned, small, 1);
    {
      DatagramEndpoint endpoint{Context({.rails = "tcp:lo"})};
      const Peer self = endpoint.add_peer(endpoint.address());
      EXPECT_EQ(endpoint.send(self, on_device), Status::unsupported);
      EXPECT_EQ(endpoint.send(self, pinned), Status::ok);
      EXPECT_EQ(endpoint.receive(on_device, patience).status, Status::unsupported);
      Buffer buffer(small);
      EXPECT_EQ(endpoint.receive(buffer, patience).status, Status::ok);
      EXPECT_TRUE(holds(buffer, 1));
    }
    gpu().finish();
  });
}

}  // namespace
}  // namespace polyrail::test
