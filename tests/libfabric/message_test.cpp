// fi_msg(3): untagged messages, in every form of the calls.
#include <array>

#include "libfabric/rig.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Messages);

void post_receive(Node& node, Buffer& buffer, std::uintptr_t number) {
  node.post(fi_recv, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, context(number));
}

void post_send(Node& node, const Buffer& buffer, std::uintptr_t number) {
  node.post(fi_send, buffer.data(), buffer.size(), nullptr, node.peer, context(number));
}

TEST_P(Messages, TakeTheChosenRail) {
  auto [sender, receiver] = Pair();
  greet(sender, receiver);
  EXPECT_EQ(tcp_connections().empty(), GetParam() == "shm");
}

TEST_P(Messages, ArriveWholeWhicheverSideIsFirst) {
  auto [sender, receiver] = Pair();
  for (const std::size_t size : {0UL, 1UL, 256UL, 257UL, 16 * kib, 40 * kib, bulk}) {
    for (const bool expected : {true, false}) {
      const Buffer out = pattern(size, size + expected);
      Buffer in(size + 8);
      if (expected) post_receive(receiver, in, 2);
      post_send(sender, out, 1);
      if (!expected) {
        greet(sender, receiver);
        post_receive(receiver, in, 2);
      }
      EXPECT_EQ(receiver.done(context(2), received).len, size);
      sender.done(context(1), sent);
      EXPECT_TRUE(holds(std::span(in).first(size), size + expected)) << size;
      EXPECT_TRUE(blank(std::span(in).last(8)));
    }
  }
}

TEST_P(Messages, MatchInTheOrderSent) {
  auto [sender, receiver] = Pair();
  std::vector<Buffer> out;
  std::vector<Buffer> in;
  for (std::size_t index = 0; index < 60; ++index) {
    out.push_back(pattern(index % 3 == 0 ? 100 * kib : 24, index));
    in.emplace_back(out.back().size());
    if (index % 3 == 1) {
      sender.post(fi_inject, out.back().data(), out.back().size(), sender.peer);
    } else {
      post_send(sender, out.back(), 1);
    }
  }
  for (std::size_t index = 0; index < in.size(); ++index) post_receive(receiver, in[index], index);
  for (std::size_t index = 0; index < in.size(); ++index) receiver.done(context(index), received);
  for (int count = 0; count < 40; ++count) sender.done(context(1), sent);
  EXPECT_EQ(in, out);
}

TEST_P(Messages, AreGatheredAndScattered) {
  auto [sender, receiver] = Pair();
  for (const std::size_t size : {100UL, bulk}) {
    Buffer out = pattern(size, 3);
    Buffer in(size);
    const std::array from{part(std::span(out).first(7)), iovec{}, part(std::span(out).subspan(7))};
    const std::array into{part(std::span(in).first(50)), part(std::span(in).subspan(50))};
    receiver.post(fi_recvv, into.data(), nullptr, into.size(), FI_ADDR_UNSPEC, context(2));
    sender.post(fi_sendv, from.data(), nullptr, from.size(), sender.peer, context(1));
    EXPECT_EQ(receiver.done(context(2), received).len, size);
    sender.done(context(1), sent);
    EXPECT_TRUE(holds(in, 3));
  }
}

TEST_P(Messages, HaveAsManyPartsAsTheLimitSays) {
  auto [sender, receiver] = Pair();
  const std::size_t limit = sender.info->tx_attr->iov_limit;
  ASSERT_EQ(receiver.info->rx_attr->iov_limit, limit);
  Buffer out = pattern(limit + 1, 4);
  Buffer in(limit + 1);
  std::vector<iovec> from;
  std::vector<iovec> into;
  for (std::size_t index = 0; index <= limit; ++index) {
    from.push_back({&out[index], 1});
    into.push_back({&in[index], 1});
  }
  EXPECT_EQ(fi_sendv(sender.ep(), from.data(), nullptr, limit + 1, sender.peer, nullptr),
            -FI_EINVAL);
  EXPECT_EQ(fi_recvv(receiver.ep(), into.data(), nullptr, limit + 1, FI_ADDR_UNSPEC, nullptr),
            -FI_EINVAL);
  receiver.post(fi_recvv, into.data(), nullptr, limit, FI_ADDR_UNSPEC, context(2));
  sender.post(fi_sendv, from.data(), nullptr, limit, sender.peer, context(1));
  EXPECT_EQ(receiver.done(context(2), received).len, limit);
  sender.done(context(1), sent);
  EXPECT_TRUE(holds(std::span(in).first(limit), 4));

  receiver.post(fi_recvv, nullptr, nullptr, 0, FI_ADDR_UNSPEC, context(2));
  sender.post(fi_sendv, nullptr, nullptr, 0, sender.peer, context(1));
  EXPECT_EQ(receiver.done(context(2), received).len, 0U);
}

TEST_P(Messages, ThatAreInjectedFreeTheirBufferAndGiveNoCompletion) {
  auto [sender, receiver] = Pair();
  Buffer out = pattern(257, 5);
  EXPECT_EQ(fi_inject(sender.ep(), out.data(), 257, sender.peer), -FI_EMSGSIZE);
  sender.post(fi_inject, out.data(), 256, sender.peer);
  fill(out, 6);
  Buffer in(256);
  post_receive(receiver, in, 2);
  receiver.done(context(2), received);
  EXPECT_TRUE(holds(in, 5));
  EXPECT_TRUE(sender.idle());
}

TEST_P(Messages, WithTheInjectFlagFreeTheirBufferAndStillComplete) {
  for (const std::uint64_t level : {0ULL, FI_INJECT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    auto [sender, receiver] = Pair();  // with no link yet, nothing can leave at once
    Buffer out = pattern(257, 5);
    std::array parts{part(std::span(out).first(6)), part(std::span(out).subspan(6))};
    const fi_msg message{parts.data(), nullptr, 2, sender.peer, context(1), 0};
    EXPECT_EQ(fi_sendmsg(sender.ep(), &message, FI_INJECT | level), -FI_EMSGSIZE);
    --parts[1].iov_len;
    sender.post(fi_sendmsg, &message, FI_INJECT | level);
    fill(out, 6);
    Buffer in(256);
    post_receive(receiver, in, 2);
    receiver.done(context(2), received);
    sender.done(context(1), sent);
    EXPECT_TRUE(holds(in, 5)) << level;
  }
}

TEST_P(Messages, CarryDataOnlyWhenAskedTo) {
  auto [sender, receiver] = Pair();
  constexpr std::uint64_t data = 0xFEDC'BA98'7654'3210;
  Buffer out = pattern(bulk, 7);
  Buffer in(bulk);
  const auto expect = [&](std::uint64_t flags) {
    post_receive(receiver, in, 2);
    return receiver.done(context(2), received | flags).data;
  };
  const iovec whole = part(out);
  const fi_msg message{&whole, nullptr, 1, sender.peer, context(1), data + 2};
  sender.post(fi_senddata, out.data(), 8, nullptr, data, sender.peer, context(1));
  EXPECT_EQ(expect(FI_REMOTE_CQ_DATA), data);
  sender.post(fi_injectdata, out.data(), 8, 0, sender.peer);
  EXPECT_EQ(expect(FI_REMOTE_CQ_DATA), 0U);
  sender.post(fi_sendmsg, &message, FI_REMOTE_CQ_DATA);
  EXPECT_EQ(expect(FI_REMOTE_CQ_DATA), data + 2);
  sender.post(fi_sendmsg, &message, 0);
  expect(0);
  for (int count = 0; count < 3; ++count) sender.done(context(1), sent);
}

TEST_P(Messages, ThatDoNotFitAreTruncatedAtTheReceiverAlone) {
  auto [sender, receiver] = Pair();
  for (const std::size_t size : {100UL, bulk}) {
    const Buffer out = pattern(size, 8);
    Buffer in(size);
    receiver.post(fi_recv, in.data(), size - 30, nullptr, FI_ADDR_UNSPEC, context(2));
    sender.post(fi_senddata, out.data(), size, nullptr, 9, sender.peer, context(1));
    const Entry entry = receiver.failed(context(2), FI_ETRUNC);
    EXPECT_EQ(entry.flags, received | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(entry.len, size - 30);
    EXPECT_EQ(entry.olen, 30U);
    EXPECT_EQ(entry.data, 9U);
    sender.done(context(1), sent);
    EXPECT_TRUE(holds(std::span(in).first(size - 30), 8));
    EXPECT_TRUE(blank(std::span(in).last(30)));
  }
}

TEST_P(Messages, InABatchArriveEvenIfItsEndNeverComes) {
  auto [sender, receiver] = Pair();
  greet(sender, receiver);
  receiver.partner = nullptr;
  std::array<std::uint64_t, 20> out{};
  for (std::size_t index = 0; index < out.size(); ++index) {
    out[index] = index;
    const iovec word{&out[index], 8};
    const fi_msg message{&word, nullptr, 1, sender.peer, context(1), 0};
    sender.post(fi_sendmsg, &message, FI_MORE);
  }
  for (const std::uint64_t expected : out) {
    std::uint64_t value = 99;
    const iovec word{&value, 8};
    const fi_msg message{&word, nullptr, 1, FI_ADDR_UNSPEC, context(2), 0};
    receiver.post(fi_recvmsg, &message, FI_MORE);
    receiver.done(context(2), received);
    EXPECT_EQ(value, expected);
  }
}

TEST_P(Messages, ThatHaveCompletedOutliveTheirEndpoint) {
  auto [sender, receiver] = Pair();
  const Buffer out = pattern(200, 9);
  for (int count = 0; count < 50; ++count) sender.post(fi_inject, out.data(), 200, sender.peer);
  sender.endpoint.reset();
  for (int count = 0; count < 50; ++count) {
    Buffer in(200);
    post_receive(receiver, in, 2);
    receiver.done(context(2), received);
    EXPECT_EQ(in, out);
  }
}

TEST(Message, ReachesItsOwnEndpoint) {
  Node node;
  node.peer = node.insert(node.name());
  const Buffer out = pattern(bulk, 10);
  Buffer in(bulk);
  post_send(node, out, 1);
  post_receive(node, in, 2);
  EXPECT_EQ(node.done(context(2), received).source, node.peer);
  node.done(context(1), sent);
  EXPECT_TRUE(holds(in, 10));
}

TEST(Message, WithBadFlagsOrABadAddressIsNotPosted) {
  auto [sender, receiver] = Pair();
  fi_msg message{nullptr, nullptr, 0, sender.peer, context(1), 0};
  for (const std::uint64_t flag :
       {FI_PEEK, FI_MULTI_RECV, FI_FENCE, FI_TRIGGER, FI_MULTICAST, FI_COMMIT_COMPLETE}) {
    EXPECT_EQ(fi_sendmsg(sender.ep(), &message, flag), -FI_EBADFLAGS) << flag;
  }
  for (const std::uint64_t flag : {FI_PEEK, FI_CLAIM, FI_DISCARD, FI_TRIGGER}) {
    EXPECT_EQ(fi_recvmsg(sender.ep(), &message, flag), -FI_EBADFLAGS) << flag;
  }
  for (const fi_addr_t address : {fi_addr_t{1}, fi_addr_t{1} << 32U, FI_ADDR_UNSPEC}) {
    EXPECT_EQ(fi_send(sender.ep(), nullptr, 0, nullptr, address, nullptr), -FI_EINVAL);
    EXPECT_EQ(fi_inject(sender.ep(), nullptr, 0, address), -FI_EINVAL);
  }
  EXPECT_EQ(fi_recv(sender.ep(), nullptr, 0, nullptr, 1, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_send(sender.ep(), nullptr, 8, nullptr, sender.peer, nullptr), -FI_EINVAL);
  EXPECT_TRUE(sender.idle());
}

}  // namespace
}  // namespace polyrail::test
