// Contiguous, iov and generic datatypes, in every pairing.
#include <algorithm>
#include <list>

#include "ucp/message.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpDatatype);

constexpr std::size_t huge = 17 * mib + 1;

void for_each_pairing(std::initializer_list<std::size_t> sizes,
                      const std::function<void(Shape, Shape, std::size_t)>& body) {
  for (const Shape from : every_shape) {
    for (const Shape to : every_shape) {
      for (const std::size_t size : sizes) {
        SCOPED_TRACE(testing::PrintToString(std::tuple(from, to, size)));
        body(from, to, size);
      }
    }
  }
}

TEST_P(UcpDatatype, FillsTheStartOfAReceiveThatWaits) {
  const Pair pair;
  for_each_pairing({0, 1, 5000, 70'000, mib, huge}, [&](Shape from, Shape to, std::size_t size) {
    Message out(from, size, size);
    Message in(to, size + 100);
    Calls calls;
    void* const receiving = ucp_tag_recv_nbx(pair.far.worker, in.buffer(), in.count(), 0, 0,
                                             in.with().on_received(calls));
    EXPECT_EQ(finish(out.send(pair.ep, 9)), UCS_OK);
    EXPECT_EQ(finish(receiving), UCS_OK);
    EXPECT_EQ(calls.info.sender_tag, 9U);
    EXPECT_EQ(calls.info.length, size);
    const Buffer got = in.contents();
    EXPECT_TRUE(holds(std::span(got).first(size), size) && blank(std::span(got).last(100)));
  });
}

TEST_P(UcpDatatype, IsProbedWholeAndThenReceivedInEitherWay) {
  const Pair pair;
  for_each_pairing({0, 100, 70'000, 2 * mib + 1}, [&](Shape from, Shape to, std::size_t size) {
    for (const bool remove : {false, true}) {
      Message out(from, size, 1);
      Message in(to, size);
      void* const sending =
          remove ? ucp_tag_send_sync_nbx(pair.ep, out.buffer(), out.count(), 1, out.with())
                 : out.send(pair.ep, 1);
      ucp_tag_recv_info_t info{};
      ucp_tag_message_h message = pair.far.probe(1, remove, info);
      EXPECT_EQ(info.length, size);
      EXPECT_EQ(finish(remove ? ucp_tag_msg_recv_nbx(pair.far.worker, in.buffer(), in.count(),
                                                     message, in.with())
                              : in.receive(pair.far, 1)),
                UCS_OK);
      EXPECT_EQ(finish(sending), UCS_OK);
      EXPECT_TRUE(holds(in.contents(), 1));
      EXPECT_EQ(ucp_tag_probe_nb(pair.far.worker, 0, 0, 0, &info), nullptr);
    }
  });
}

TEST_P(UcpDatatype, IsTruncatedByAShortReceive) {
  const Pair pair;
  for_each_pairing({100, 70'000, 2 * mib}, [&](Shape from, Shape to, std::size_t size) {
    for (const std::size_t room : {std::size_t{10}, size - 1}) {
      Message out(from, size, 1);
      Message in(to, room);
      void* const receiving = in.receive(pair.far, 1);
      EXPECT_EQ(finish(out.send(pair.ep, 1)), UCS_OK);
      EXPECT_EQ(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED);
    }
  });
}

TEST_P(UcpDatatype, KeepsItsPlaceAmongOtherMessages) {
  const Pair pair;
  std::list<Message> outs;
  std::list<Message> ins;
  std::vector<void*> requests;
  for_each_pairing({mib + 5, 8, 70'000}, [&](Shape from, Shape to, std::size_t size) {
    requests.push_back(outs.emplace_back(from, size, outs.size()).send(pair.ep, 1));
    ins.emplace_back(to, size);
  });
  for (Message& in : ins) requests.push_back(in.receive(pair.far, 1));
  for (void* const request : requests) EXPECT_EQ(finish(request), UCS_OK);
  std::uint64_t seed = 0;
  for (const Message& in : ins) EXPECT_TRUE(holds(in.contents(), seed++)) << seed;
}

TEST_P(UcpDatatype, FromTwoSendersUnderOneTagIsNotMixed) {
  const Pair pair;
  Node third;
  std::array outs{Message(Shape::generic, bulk, 1), Message(Shape::generic, bulk, 2)};
  std::array ins{Message(Shape::generic, bulk), Message(Shape::contiguous, bulk)};
  for (void* const request :
       {outs[0].send(pair.ep, 1), outs[1].send(third.connect(pair.far.address()).ep, 1),
        ins[0].receive(pair.far, 1), ins[1].receive(pair.far, 1)})
    EXPECT_EQ(finish(request), UCS_OK);
  const std::uint64_t first = holds(ins[0].contents(), 1) ? 1 : 2;
  EXPECT_TRUE(holds(ins[0].contents(), first) && holds(ins[1].contents(), 3 - first));
}

TEST_P(UcpDatatype, GenericIsNeverStagedWhole) {
  const Pair pair;
  for (const Shape from : {Shape::generic, Shape::contiguous}) {
    SCOPED_TRACE(testing::PrintToString(from));
    Message out(from, 2 * huge, 1);
    Message in(Shape::generic, 2 * huge);
    void* const sending = out.send(pair.ep, 1);
    progress_for();
    std::size_t most_ahead = out.moved;
    void* const receiving = in.receive(pair.far, 1);
    progress_until("the message", [&] {
      most_ahead = std::max(most_ahead, out.moved - std::min(out.moved, in.moved));
      return !is_pending(receiving);
    });
    must(finish(receiving));
    must(finish(sending));
    EXPECT_LT(std::max({most_ahead, out.largest_piece, in.largest_piece}), huge);
    EXPECT_TRUE(holds(in.contents(), 1));
  }
}

TEST_P(UcpDatatype, GenericMayPackLessThanItIsAsked) {
  const Pair pair;
  for (const Shape to : every_shape) {
    Message out(Shape::generic, bulk, 1);
    out.granule = 12;
    Message in(to, bulk);
    void* const receiving = in.receive(pair.far, 1);
    must(finish(out.send(pair.ep, 1)));
    must(finish(receiving));
    EXPECT_TRUE(holds(in.contents(), 1));
  }
}

TEST_P(UcpDatatype, GenericFailsItsReceiveIfItCannotUnpack) {
  const Pair pair;
  for (const std::size_t size : {std::size_t{100}, bulk}) {
    Message out(Shape::generic, size, 1);
    Message in(Shape::generic, size);
    in.unpack_status = UCS_ERR_OUT_OF_RANGE;
    void* const receiving = in.receive(pair.far, 1);
    EXPECT_EQ(finish(out.send(pair.ep, 1)), UCS_OK);
    EXPECT_EQ(finish(receiving), UCS_ERR_OUT_OF_RANGE);
  }
}

TEST_P(UcpDatatype, OfACancelledReceiveIsFinished) {
  const Node node;
  for (const Shape shape : every_shape) {
    Message in(shape, bulk);
    void* const receiving = in.receive(node, 1);
    ucp_request_cancel(node.worker, receiving);
    EXPECT_EQ(ucp_request_check_status(receiving), UCS_ERR_CANCELED);
    ucp_request_free(receiving);
  }
}

}  // namespace
}  // namespace polyrail::test
