// fi_tagged(3): matching by tag and source, peeking, claiming, discarding and cancelling.
#include <array>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Tagged);

void post_empty(Node& node, fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, int number) {
  node.post(fi_trecv, nullptr, 0, nullptr, from, tag, ignore, context(number));
}

// With FI_CLAIM, and perhaps FI_DISCARD.
ssize_t redeem(const Node& node, fi_context& claim, Buffer& into, std::uint64_t flags = 0) {
  const iovec whole = part(into);
  const fi_msg_tagged message{&whole, nullptr, 1, FI_ADDR_UNSPEC, 0, 0, &claim, 0};
  return fi_trecvmsg(node.ep(), &message, FI_CLAIM | flags);
}

TEST_P(Tagged, EveryFormOfSendReachesEveryFormOfReceive) {
  auto [sender, receiver] = Pair();
  constexpr std::uint64_t tag = 0x8000'0000'0000'0000;
  Buffer out = pattern(200, 1);
  const std::array from{part(std::span(out).first(9)), part(std::span(out).subspan(9))};
  const fi_msg_tagged message{from.data(), nullptr, 2, sender.peer, tag + 5, 0, context(1), 50};
  sender.post(fi_tsend, out.data(), 200, nullptr, sender.peer, tag, context(1));
  sender.post(fi_tsendv, from.data(), nullptr, 2, sender.peer, tag + 1, context(1));
  sender.post(fi_tinject, out.data(), 200, sender.peer, tag + 2);
  sender.post(fi_tsenddata, out.data(), 200, nullptr, 30, sender.peer, tag + 3, context(1));
  sender.post(fi_tinjectdata, out.data(), 200, 40, sender.peer, tag + 4);
  sender.post(fi_tsendmsg, &message, FI_REMOTE_CQ_DATA);

  for (std::uint64_t index = 6; index-- > 0;) {
    Buffer in(200);
    const std::array into{part(std::span(in).first(77)), part(std::span(in).subspan(77))};
    void* const mark = context(tag + index);
    if (index % 3 == 0) receiver.receive(in, tag + index);
    if (index % 3 == 1)
      receiver.post(fi_trecv, in.data(), 200, nullptr, receiver.peer, tag + index, 0, mark);
    if (index % 3 == 2)
      receiver.post(fi_trecvv, into.data(), nullptr, 2, receiver.peer, tag + index, 0, mark);
    const Entry entry = receiver.done(mark, received_tagged | (index >= 3 ? FI_REMOTE_CQ_DATA : 0));
    EXPECT_EQ(entry.tag, tag + index);
    EXPECT_EQ(entry.len, 200U);
    EXPECT_TRUE(index < 3 || entry.data == index * 10);
    EXPECT_EQ(in, out);
  }
  for (int count = 0; count < 4; ++count) sender.done(context(1), sent_tagged);
  EXPECT_TRUE(sender.idle());
}

TEST_P(Tagged, AMessageGoesToTheEarliestReceiveWhoseMaskFits) {
  auto [sender, receiver] = Pair();
  post_empty(receiver, FI_ADDR_UNSPEC, 0x200, 0xFF, 1);
  post_empty(receiver, FI_ADDR_UNSPEC, 0x1FF, 0xFF, 2);
  post_empty(receiver, FI_ADDR_UNSPEC, 0x142, 0, 3);
  for (const std::uint64_t tag : {0x142, 0x142, 0x2AB})
    sender.post(fi_tinject, nullptr, 0, sender.peer, tag);
  for (const auto& [number, tag] : {std::pair{2, 0x142U}, {3, 0x142U}, {1, 0x2ABU}}) {
    const Entry entry = receiver.next();
    EXPECT_EQ(entry.op_context, context(number));
    EXPECT_EQ(entry.tag, tag);
  }
}

TEST_P(Tagged, AndUntaggedMessagesNeverMatchEachOther) {
  auto [sender, receiver] = Pair();
  post_empty(receiver, FI_ADDR_UNSPEC, 0, ~0ULL, 1);
  sender.post(fi_inject, nullptr, 0, sender.peer);
  sender.post(fi_tinject, nullptr, 0, sender.peer, 7);
  sender.post(fi_tinject, nullptr, 0, sender.peer, 0);
  EXPECT_EQ(receiver.done(context(1), received_tagged).tag, 7U);
  for (const int number : {2, 3})
    receiver.post(fi_recv, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(number));
  receiver.done(context(2), received);
  EXPECT_TRUE(receiver.idle());
}

TEST_P(Tagged, ADirectedReceiveWaitsForItsSource) {
  auto [sender, receiver] = Pair();
  Node third;
  third.peer = third.insert(receiver.name());
  const fi_addr_t from_third = receiver.insert(third.name());
  post_empty(receiver, from_third, 5, 0, 1);
  post_empty(receiver, FI_ADDR_UNSPEC, 5, 0, 2);
  sender.post(fi_tinject, nullptr, 0, sender.peer, 5);
  EXPECT_EQ(receiver.done(context(2), received_tagged).source, receiver.peer);
  third.post(fi_tinject, nullptr, 0, third.peer, 5);
  EXPECT_EQ(receiver.done(context(1), received_tagged).source, from_third);
}

TEST(Tag, TheSourceIsIgnoredWithoutDirectedReceive) {
  auto [sender, receiver] = Pair({.capabilities = FI_TAGGED});
  post_empty(receiver, 12345, 5, 0, 1);
  sender.post(fi_tinject, nullptr, 0, sender.peer, 5);
  receiver.done(context(1), received_tagged);
}

TEST_P(Tagged, APeekDescribesAMessageAndLeavesIt) {
  auto [sender, receiver] = Pair();
  const fi_msg_tagged nothing{nullptr, nullptr, 0, receiver.peer, 5, 0, context(9), 0};
  receiver.post(fi_trecvmsg, &nothing, FI_PEEK);
  EXPECT_EQ(receiver.failed(context(9), FI_ENOMSG).flags, received_tagged);

  const Buffer out = pattern(bulk, 2);
  sender.post(fi_tsenddata, out.data(), bulk, nullptr, 77, sender.peer, 5, context(1));
  for (int round = 0; round < 2; ++round) {
    const Entry entry = receiver.arrival(5);
    EXPECT_EQ(entry.flags, received_tagged | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(entry.len, bulk);
    EXPECT_EQ(entry.tag, 5U);
    EXPECT_EQ(entry.data, 77U);
    EXPECT_EQ(entry.buf, nullptr);
    EXPECT_EQ(entry.source, receiver.peer);
  }
  Buffer in(bulk);
  receiver.receive(in, 5);
  receiver.done(context(5), received_tagged | FI_REMOTE_CQ_DATA);
  sender.done(context(1), sent_tagged);
  EXPECT_TRUE(holds(in, 2));
}

TEST_P(Tagged, AClaimedMessageGoesOnlyToItsClaim) {
  auto [sender, receiver] = Pair();
  for (const std::size_t size : {100UL, bulk}) {
    const std::array out{pattern(size, 1), pattern(size, 2), pattern(size, 3)};
    std::array in{Buffer(size), Buffer(size), Buffer(size)};
    std::array<fi_context, 2> claims{};
    for (const Buffer& message : out) sender.send(message, 5);
    for (fi_context& claim : claims) EXPECT_EQ(receiver.arrival(5, FI_CLAIM, &claim).len, size);
    receiver.receive(in[2], 5);
    receiver.done(context(5), received_tagged);
    for (const int index : {1, 0}) {
      must(redeem(receiver, claims[index], in[index]));
      const Entry entry = receiver.done(&claims[index], received_tagged);
      EXPECT_EQ(entry.tag, 5U);
      EXPECT_EQ(entry.len, size);
      EXPECT_EQ(entry.source, receiver.peer);
    }
    for (int count = 0; count < 3; ++count) sender.done(context(5), sent_tagged);
    EXPECT_TRUE(in == out);
    EXPECT_EQ(redeem(receiver, claims[0], in[0]), -FI_EINVAL) << "a claim is good for one receive";
  }
}

TEST_P(Tagged, ADiscardedMessageIsGoneAndCountsAsMatched) {
  auto [sender, receiver] = Pair();
  for (const std::size_t size : {100UL, bulk}) {
    const Buffer out = pattern(size, 4);
    Buffer in(size);
    sender.send(out, 5, FI_MATCH_COMPLETE);
    EXPECT_EQ(receiver.arrival(5, FI_DISCARD).err, 0);
    sender.done(context(5), sent_tagged);

    sender.send(out, 5, FI_MATCH_COMPLETE);
    fi_context claim{};
    receiver.arrival(5, FI_CLAIM, &claim);
    must(redeem(receiver, claim, in, FI_DISCARD));
    receiver.done(&claim, received_tagged);
    sender.done(context(5), sent_tagged);
    EXPECT_TRUE(blank(in));
  }
  post_empty(receiver, FI_ADDR_UNSPEC, 5, 0, 2);
  EXPECT_TRUE(receiver.idle());
}

TEST(Tag, ClaimsAndDiscardsNeedAMessage) {
  const Node node;
  fi_msg_tagged message{nullptr, nullptr, 0, FI_ADDR_UNSPEC, 5, 0, nullptr, 0};
  EXPECT_EQ(fi_trecvmsg(node.ep(), &message, FI_PEEK | FI_CLAIM), -FI_EINVAL);
  EXPECT_EQ(fi_trecvmsg(node.ep(), &message, FI_CLAIM), -FI_EINVAL);
  fi_context never_claimed{};
  message.context = &never_claimed;
  EXPECT_EQ(fi_trecvmsg(node.ep(), &message, FI_CLAIM), -FI_EINVAL);
  EXPECT_EQ(fi_trecvmsg(node.ep(), &message, FI_CLAIM | FI_DISCARD), -FI_EINVAL);
  EXPECT_EQ(fi_trecvmsg(node.ep(), &message, FI_DISCARD), -FI_EBADFLAGS);
}

TEST_P(Tagged, ACancelledReceiveFailsAndTakesNoMessage) {
  auto [sender, receiver] = Pair();
  Buffer spared(8);
  Buffer in(8);
  receiver.post(fi_trecv, spared.data(), 8, nullptr, receiver.peer, 5, 0, context(1));
  receiver.receive(in, 5);
  EXPECT_EQ(fi_cancel(&receiver.ep()->fid, context(1)), 0);
  EXPECT_EQ(receiver.failed(context(1), FI_ECANCELED).flags, received_tagged);

  const Buffer out = pattern(8, 6);
  sender.send(out, 5);
  receiver.done(context(5), received_tagged);
  EXPECT_EQ(in, out);
  EXPECT_TRUE(blank(spared));
}

TEST(Tag, CancellingEndsOneOperationOfAContextAndNothingThatIsOver) {
  auto [sender, receiver] = Pair();
  fid* const endpoint = &receiver.ep()->fid;
  for (int count = 0; count < 3; ++count) post_empty(receiver, FI_ADDR_UNSPEC, 5, 0, 1);
  for (int count = 0; count < 2; ++count) must(fi_cancel(endpoint, context(1)));
  for (int count = 0; count < 2; ++count) receiver.failed(context(1), FI_ECANCELED);

  sender.post(fi_tinject, nullptr, 0, sender.peer, 5);
  greet(sender, receiver);
  fi_cancel(endpoint, context(1));
  fi_cancel(endpoint, context(2));
  receiver.done(context(1), received_tagged);
  EXPECT_TRUE(receiver.idle());
}

TEST_P(Tagged, ASendThatNobodyMatchedCanBeCancelled) {
  auto [sender, receiver] = Pair();
  const Buffer out = pattern(bulk, 7);
  sender.send(out, 5);
  receiver.arrival(5);
  EXPECT_EQ(fi_cancel(&sender.ep()->fid, context(5)), 0);
  EXPECT_EQ(sender.failed(context(5), FI_ECANCELED).flags, sent_tagged);
}

TEST_P(Tagged, ALoopOfPeeksHidesNoOtherCompletion) {
  auto [sender, receiver] = Pair();
  greet(sender, receiver);
  Buffer nothing;
  receiver.receive(nothing, 1);
  sender.post(fi_tinject, nullptr, 0, sender.peer, 1);
  const fi_msg_tagged absent{nullptr, nullptr, 0, receiver.peer, 5, 0, context(9), 0};
  await("the receive", [&] {
    must(fi_trecvmsg(receiver.ep(), &absent, FI_PEEK));
    return take(receiver.queue.get()).value().op_context == context(1);
  });
}

}  // namespace
}  // namespace polyrail::test
