// Messages that travel as a series of fragments, because they are packed or longer than 16 MiB.
#include <algorithm>

#include "ucp/message.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpSeries);

constexpr std::size_t fragment = 16 * mib;
constexpr std::size_t huge = fragment + mib + 1;

// An iov of that size has too many parts to go unpacked, unless it is coarse.
void for_each_pairing(const std::function<void(Shape, Shape)>& body) {
  constexpr std::array shapes{Shape::contiguous, Shape::coarse_iov, Shape::iov, Shape::generic};
  for (const Shape from : shapes) {
    for (const Shape to : shapes) {
      if (sanitized && from != to && from != Shape::generic && to != Shape::generic) continue;
      SCOPED_TRACE(testing::PrintToString(std::tuple(from, to)));
      body(from, to);
    }
  }
}

void expect_nothing_left(ucp_ep_h ep, const Node& to) {
  Message out(Shape::generic, 100 * kib, 7);
  Message in(Shape::contiguous, 100 * kib);
  void* const receiving = in.receive(to, 1);
  EXPECT_EQ(finish(out.send(ep, 1)), UCS_OK);
  EXPECT_EQ(finish(receiving), UCS_OK);
  EXPECT_TRUE(holds(in.contents(), 7));
  ucp_tag_recv_info_t info{};
  EXPECT_EQ(ucp_tag_probe_nb(to.worker, 0, 0, 0, &info), nullptr);
}

TEST_P(UcpSeries, IsProbedWholeAndItsSynchronousSendWaitsForTheReceive) {
  const Pair pair;
  constexpr std::size_t size = 2 * fragment;
  for_each_pairing([&](Shape from, Shape to) {
    Message out(from, size, 1);
    Message in(to, size);
    void* const sending = ucp_tag_send_sync_nbx(pair.ep, out.buffer(), out.count(), 1, out.with());
    ucp_tag_recv_info_t info{};
    ucp_tag_message_h message = pair.far.probe(1, true, info);
    EXPECT_EQ(info.length, size);
    EXPECT_EQ(ucp_tag_probe_nb(pair.far.worker, 0, 0, 0, &info), nullptr);
    EXPECT_TRUE(is_pending(sending));
    must(
        finish(ucp_tag_msg_recv_nbx(pair.far.worker, in.buffer(), in.count(), message, in.with())));
    must(finish(sending));
    EXPECT_TRUE(holds(in.contents(), 1));
  });
}

TEST_P(UcpSeries, IsTruncatedInAnyFragmentAndSpoilsNothing) {
  const Pair pair;
  for_each_pairing([&](Shape from, Shape to) {
    Message out(from, huge, 1);
    for (const std::size_t room : {std::size_t{0}, fragment - 5, fragment, huge - 1}) {
      if (sanitized && room % fragment == 0) continue;
      Message in(to, room);
      void* const receiving = in.receive(pair.far, 1);
      EXPECT_EQ(finish(out.send(pair.ep, 1)), UCS_OK) << room;
      EXPECT_EQ(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED) << room;
      EXPECT_TRUE(holds(in.contents(), 1)) << room;
    }
    expect_nothing_left(pair.ep, pair.far);
  });
}

// Whether a direct copy beats the close is a race. Either way, success means every byte.
TEST_P(UcpSeries, EndsOnBothSidesIfItsEndpointIsClosedByForce) {
  Pair pair;
  ucp_ep_h ep = pair.ep;
  for_each_pairing([&](Shape from, Shape to) {
    Message out(from, huge, 1);
    Message in(to, huge);
    void* const sending = out.send(ep, 1);
    ucp_tag_recv_info_t info{};
    ucp_tag_message_h message = pair.far.probe(1, true, info);
    void* const receiving =
        ucp_tag_msg_recv_nbx(pair.far.worker, in.buffer(), in.count(), message, in.with());
    progress();
    must(finish(ucp_ep_close_nbx(ep, With().flags(UCP_EP_CLOSE_FLAG_FORCE))));
    const ucs_status_t sent = finish(sending);
    const ucs_status_t received = finish(receiving);
    EXPECT_TRUE(received == UCS_OK ? holds(in.contents(), 1) : sent == UCS_ERR_CANCELED);
    EXPECT_TRUE(from != Shape::generic || received != UCS_OK);
    ep = pair.near.connect(pair.far.address()).ep;
    expect_nothing_left(ep, pair.far);
  });
}

TEST_P(UcpSeries, FailsItsReceiveIfItsSendersWorkerGoes) {
  const Node far;
  for (const Shape to : every_shape) {
    Message out(Shape::iov, huge, 1);
    Message in(to, huge);
    ucp_tag_message_h message = nullptr;
    {
      Node near;
      ucp_request_free(out.send(near.connect(far.address()).ep, 1));
      ucp_tag_recv_info_t info{};
      message = far.probe(1, true, info);
    }
    EXPECT_NE(finish(ucp_tag_msg_recv_nbx(far.worker, in.buffer(), in.count(), message, in.with())),
              UCS_OK);
  }
}

TEST_P(UcpSeries, IsSentWholeBeforeAGracefulCloseEnds) {
  const Pair pair;
  Message out(Shape::generic, bulk, 1);
  Message in(Shape::generic, bulk);
  void* const sending = out.send(pair.ep, 1);
  void* const closing = ucp_ep_close_nbx(pair.ep, With());
  progress_for();
  must(finish(in.receive(pair.far, 1)));
  EXPECT_EQ(finish(closing), UCS_OK);
  EXPECT_EQ(finish(sending), UCS_OK);
  EXPECT_TRUE(holds(in.contents(), 1));
}

// A receive that has matched cannot be cancelled, so freeing it waits for the whole message.
TEST_P(UcpSeries, ACancelledAndFreedReceiveLeavesItsMemoryQuiet) {
  const Pair pair;
  const Buffer out = pattern(huge, 1);
  Buffer in(huge);
  void* const sending = send(pair.ep, out, 1);
  ucp_tag_recv_info_t info{};
  pair.far.probe(1, false, info);
  void* const receiving = pair.far.receive(in, 1);
  ucp_request_cancel(pair.far.worker, receiving);
  ucp_request_free(receiving);
  EXPECT_TRUE(in == out);
  std::ranges::fill(in, std::byte{});
  EXPECT_EQ(finish(sending), UCS_OK);
  progress_for();
  EXPECT_TRUE(blank(in));
}

// The sender packs only while it makes progress, which it cannot during the free.
TEST_P(UcpSeries, ACancelledReceiveOfAJobIsFreedAtOnce) {
  const Pair pair({.is_job = true});
  Message out(Shape::generic, bulk, 1);
  Buffer in(bulk);
  void* const sending = out.send(pair.ep, 1);
  ucp_tag_recv_info_t info{};
  pair.far.probe(1, false, info);
  void* const receiving = pair.far.receive(in, 1);
  ucp_request_cancel(pair.far.worker, receiving);
  ucp_request_free(receiving);
  EXPECT_EQ(finish(sending), UCS_OK);
  progress_until("the message", [&] { return holds(in, 1); });
}

}  // namespace
}  // namespace polyrail::test
