// Managed memory on a host where direct copies need KNEM.
#include "system/gpu/gpu.h"
#include "system/knem/party.h"

namespace polyrail::test {
namespace {

TEST(KnemManagedMemory, IsNeverPinned) {
  run(
      [](Party& party) {
        const Bytes ours = gpu().patterned(Place::managed, mib, 1);
        party.send_from(ours, 1);
        const Remote remote = party.import();
        EXPECT_EQ(party.outcome(party.endpoint.read(ours, remote, 0)), Status::ok);
        EXPECT_TRUE(holds(ours, 2));
        gpu().fill(ours, 3);
        EXPECT_EQ(party.outcome(party.endpoint.write(ours, remote, 0)), Status::ok);
        party.meet();
        EXPECT_EQ(knem_counts().created, party.line.get());
      },
      [](Party& party) {
        const std::uint64_t probes = knem_counts().created;
        const Bytes ours = gpu().buffer(Place::managed, mib);
        EXPECT_EQ(party.outcome(party.endpoint.receive(party.peer, 1, ours)), Status::ok);
        EXPECT_TRUE(holds(ours, 1));
        gpu().fill(ours, 2);
        const Region region = party.publish(ours);
        party.meet();
        // This call also orders the service thread's writes before our reads, for ThreadSanitizer.
        EXPECT_EQ(party.direct(), 0U);
        EXPECT_TRUE(holds(ours, 3));
        party.line.put(probes);
      },
      {.strict = true});
}

}  // namespace
}  // namespace polyrail::test
