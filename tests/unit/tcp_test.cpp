// How a TCP link lays out its stream.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include "os/fd.h"
#include "rail/tcp/outbox.h"

namespace polyrail::rail::tcp {
namespace {

TEST(TcpOutbox, AlignsALongPayloadInTheWriteWhateverPrecedesIt) {
  std::array<int, 2> ends{};
  const os::Fd near = os::Fd::open(
      [&] { return socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0 ? ends[0] : -1; });
  ASSERT_TRUE(near);
  const os::Fd far = os::Fd::open([&] { return ends[1]; });
  std::vector<std::byte> payload(std::size_t{16} << 10U, std::byte{1});
  std::vector<std::byte> stream(2 * payload.size());
  for (std::size_t size = 1; size <= payload_alignment; ++size) {
    Outbox outbox;
    outbox.add_frame(std::vector<std::byte>(size));
    outbox.add_chunk({}, std::array{Bytes(payload)}, 1);
    ASSERT_EQ(outbox.write(near.get()), 0);
    const ssize_t written = recv(far.get(), stream.data(), stream.size(), 0);
    ASSERT_GT(written, std::ssize(payload));
    EXPECT_EQ((written - payload.size()) % payload_alignment, 0U) << size;
  }
}

}  // namespace
}  // namespace polyrail::rail::tcp
