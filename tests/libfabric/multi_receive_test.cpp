// FI_MULTI_RECV: one buffer for many messages.
#include <array>
#include <map>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(MultiReceive);

void post_many(Node& node, Buffer& buffer, std::size_t least, std::uint64_t flags = 0) {
  must(fi_setopt(&node.ep()->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
  const iovec whole = part(buffer);
  const fi_msg message{&whole, nullptr, 1, FI_ADDR_UNSPEC, &buffer, 0};
  node.post(fi_recvmsg, &message, FI_MULTI_RECV | flags);
}

// The messages that the buffer took before it was released, in either way that fi_cq(3) allows.
std::vector<Buffer> messages_in(Node& node, Buffer& buffer) {
  std::map<const std::byte*, std::size_t> places;  // they may complete in any order
  for (Entry entry{}; (entry.flags & FI_MULTI_RECV) == 0;) {
    entry = node.next(&buffer);
    EXPECT_EQ(entry.err, 0);
    if (entry.flags == FI_MULTI_RECV) break;
    EXPECT_EQ(entry.flags & ~FI_MULTI_RECV, received);
    places.emplace(static_cast<std::byte*>(entry.buf), entry.len);
  }
  std::vector<Buffer> messages;
  for (const auto& [start, size] : places) {
    EXPECT_TRUE(start >= buffer.data() && start + size <= buffer.data() + buffer.size());
    messages.emplace_back(start, start + size);
  }
  return messages;
}

TEST_P(MultiReceive, PacksMessagesUntilLittleRoomIsLeft) {
  for (const std::size_t size : {96UL, 64 * kib}) {
    auto [sender, receiver] = Pair();
    std::array buffers{Buffer((3 * size) + 8), Buffer((3 * size) + 8)};
    std::vector<Buffer> out;
    post_many(receiver, buffers[0], size);
    for (int index = 0; index < 6; ++index) {
      out.push_back(pattern(size, index));
      sender.post(fi_send, out.back().data(), size, nullptr, sender.peer, context(1));
    }
    EXPECT_TRUE(messages_in(receiver, buffers[0]) == std::vector(out.begin(), out.begin() + 3));
    greet(sender, receiver);  // so the rest wait before their buffer comes
    post_many(receiver, buffers[1], size);
    EXPECT_TRUE(messages_in(receiver, buffers[1]) == std::vector(out.begin() + 3, out.end()));
    for (int index = 0; index < 6; ++index) sender.done(context(1), sent);
  }
}

TEST_P(MultiReceive, LeavesAMessageThatDoesNotFitToTheNextBuffer) {
  auto [sender, receiver] = Pair();
  std::array buffers{Buffer(256), Buffer(200)};
  for (Buffer& buffer : buffers) post_many(receiver, buffer, 8);
  const std::array out{pattern(200, 1), pattern(200, 2)};
  for (const Buffer& message : out) sender.post(fi_inject, message.data(), 200, sender.peer);
  EXPECT_THAT(messages_in(receiver, buffers[0]), testing::ElementsAre(out[0]));
  EXPECT_THAT(messages_in(receiver, buffers[1]), testing::ElementsAre(out[1]));
}

TEST(MultiReceiveBuffer, IsTheDefaultIfTheEndpointSaysSo) {
  auto [sender, receiver] = Pair({}, {.receive_flags = FI_MULTI_RECV});
  const std::size_t least = 8;
  must(
      fi_setopt(&receiver.ep()->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
  Buffer buffer(16);
  receiver.post(fi_recv, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, &buffer);
  const Buffer out = pattern(8, 3);
  for (int count = 0; count < 2; ++count) sender.post(fi_inject, out.data(), 8, sender.peer);
  EXPECT_THAT(messages_in(receiver, buffer), testing::ElementsAre(out, out));

  receiver.post(fi_trecv, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, 5, 0, context(5));
  sender.send(out, 5);
  receiver.done(context(5), received_tagged);
  EXPECT_TRUE(receiver.idle()) << "a tagged receive takes one message";
}

TEST(MultiReceiveBuffer, IsReleasedAloudEvenIfCompletionsAreSelective) {
  auto [sender, receiver] = Pair({}, {.selective = true, .counted = FI_RECV});
  Buffer buffer(16);
  post_many(receiver, buffer, 8);
  const Buffer out = pattern(8, 4);
  for (int count = 0; count < 2; ++count) sender.post(fi_inject, out.data(), 8, sender.peer);
  EXPECT_NE(receiver.next().flags & FI_MULTI_RECV, 0U);
  EXPECT_EQ(fi_cntr_read(receiver.counter.get()), 2U);
}

TEST(MultiReceiveBuffer, CanBeCancelledAfterSomeMessages) {
  auto [sender, receiver] = Pair();
  Buffer buffer(kib);
  post_many(receiver, buffer, 8);
  sender.post(fi_inject, "1234567", 8, sender.peer);
  receiver.done(&buffer, received);
  must(fi_cancel(&receiver.ep()->fid, &buffer));
  EXPECT_NE(receiver.failed(&buffer, FI_ECANCELED).flags & FI_MULTI_RECV, 0U);
  EXPECT_TRUE(receiver.idle());
}

TEST(MultiReceiveBuffer, IsOnePiece) {
  const Node node;
  Buffer buffer(kib);
  const std::array parts{part(std::span(buffer).first(512)), part(std::span(buffer).last(512))};
  const fi_msg message{parts.data(), nullptr, 2, FI_ADDR_UNSPEC, nullptr, 0};
  EXPECT_EQ(fi_recvmsg(node.ep(), &message, FI_MULTI_RECV), -FI_EINVAL);
}

}  // namespace
}  // namespace polyrail::test
