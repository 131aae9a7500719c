// What a helping peer writes to by cross-memory attach, which this file watches.
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "system/gpu/scene.h"

namespace {

std::atomic<std::uintptr_t> highest_written{0};

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
ssize_t process_vm_writev(pid_t target, const iovec* local, unsigned long local_count,
                          const iovec* remote, unsigned long remote_count,
                          unsigned long flags) noexcept {
  for (const iovec& part : std::span(remote, remote_count)) {
    highest_written =
        std::max(highest_written.load(), reinterpret_cast<std::uintptr_t>(part.iov_base));
  }
  return syscall(SYS_process_vm_writev, target, local, local_count, remote, remote_count, flags);
}

namespace polyrail::test {
namespace {

TEST(GpuManagedMemory, IsNotWrittenByAHelperAsALaterPieceOfABatch) {
  Cast cast = cast_for(Via::shm);
  cast.way.polling = true;
  stage(cast, [](Party& me, Other& other) {
    static std::array<std::byte, 4 * kib> lowest;
    const Bytes managed = gpu().buffer(Place::managed, 16 * mib);
    if (std::less()(managed.data(), lowest.data())) throw Skip{"managed memory lies too low"};
    const Target target = expose_at(other, patterned_at(other, Place::host, managed.size(), 1));
    const std::array pieces{ReadPiece{.local = lowest, .at = 0},
                            ReadPiece{.local = managed, .at = 0}};
    for (int time = 0; time < 8; ++time)
      EXPECT_EQ(me.outcome(me.endpoint.read_batch(pieces, target.remote)), Status::ok);
    EXPECT_TRUE(holds(managed, 1));
    EXPECT_LT(other([](Party&) { return highest_written.load(); }),
              reinterpret_cast<std::uintptr_t>(managed.data()));
  });
}

}  // namespace
}  // namespace polyrail::test
