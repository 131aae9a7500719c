#include "rail/tcp/pacer.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <thread>

#include "os/fd.h"

namespace polyrail::rail::tcp {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t longest = 1 << 20;

// The socket is never connected, so it has no unsent bytes.
class Pacing : public testing::Test {
 protected:
  void send_chunk(std::size_t length, Duration time, bool blocks = false) {
    pacer.begin_chunk(length);
    if (blocks) pacer.after_write(socket.get(), true);
    std::this_thread::sleep_for(time);
    pacer.before_write(socket.get());
    pacer.after_write(socket.get(), false);
  }
  [[nodiscard]] int limit() const {
    int bytes = -1;
    socklen_t size = sizeof bytes;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, &size);
    return bytes;
  }

  os::Fd socket = os::Fd::open([] { return ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  Pacer pacer{longest};
};

TEST_F(Pacing, ASlowLinkGetsShortChunksAndAShortQueue) {
  send_chunk(100'000, 20ms);
  EXPECT_EQ(pacer.chunk_bytes(), 16U << 10U);
  EXPECT_EQ(limit(), 64 << 10);
}

TEST_F(Pacing, BothGrowAgainOnceTheLinkIsQuick) {
  send_chunk(100'000, 20ms);
  for (int i = 0; i < 10'000 && pacer.chunk_bytes() != longest; ++i)
    send_chunk(pacer.chunk_bytes(), {});
  EXPECT_EQ(pacer.chunk_bytes(), longest);
  EXPECT_EQ(limit(), 0);
}

TEST_F(Pacing, AQueueThatRunsDryIsNotShortened) {
  send_chunk(100'000, 20ms, true);
  EXPECT_EQ(pacer.chunk_bytes(), longest);
}

}  // namespace
}  // namespace polyrail::rail::tcp
