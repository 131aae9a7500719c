// Active messages: eager and by rendezvous, data that is kept, replies and order.
#include <vector>

#include "ucp/inbox.h"
#include "ucp/message.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpActiveMessage);

constexpr std::array<std::size_t, 6> sizes{0, 8, 3000, 70'000, 600'000, bulk};

std::size_t longest_header(const Node& node) {
  auto attributes = with_mask<ucp_worker_attr_t>(UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER);
  must(ucp_worker_query(node.worker, &attributes));
  return attributes.max_am_header;
}

TEST_P(UcpActiveMessage, BringsItsHeaderAndPayloadByTheProtocolThatIsAskedFor) {
  const Pair pair;
  Inbox inbox(pair.far, 3);
  for (const std::uint32_t flags :
       {0U, unsigned{UCP_AM_SEND_FLAG_EAGER}, unsigned{UCP_AM_SEND_FLAG_RNDV}}) {
    for (const std::size_t header_size : {0UL, 13UL, longest_header(pair.near)}) {
      for (const std::size_t size : sizes) {
        SCOPED_TRACE(testing::PrintToString(std::tuple(flags, header_size, size)));
        const Buffer header = pattern(header_size, 1);
        const Buffer payload = pattern(size, 2);
        void* const sending = send_active(pair.ep, 3, header, payload, flags);
        const Arrival arrival = inbox.next_whole();
        EXPECT_EQ(finish(sending), UCS_OK);
        EXPECT_TRUE(arrival.header == header && arrival.payload == payload);
        EXPECT_EQ(arrival.reply, nullptr);
        // NIXL asserts that none of its notifications comes by rendezvous.
        if (flags != 0 && size != 0) {
          EXPECT_EQ(arrival.is_rendezvous(), flags == UCP_AM_SEND_FLAG_RNDV);
        }
      }
    }
  }
}

TEST_P(UcpActiveMessage, WithTooLongAHeaderIsRefused) {
  const Pair pair;
  const Buffer header(longest_header(pair.near) + 1);
  EXPECT_EQ(finish(send_active(pair.ep, 3, header, {})), UCS_ERR_INVALID_PARAM);
}

TEST_P(UcpActiveMessage, ReachesOnlyTheHandlerOfItsIdAndOnlyDuringProgress) {
  const Pair pair;
  Inbox low(pair.far, 0);
  Inbox high(pair.far, 0xfffe);
  void* const any_tag = pair.far.receive({}, 0, With(), 0);
  must(finish(send_active(pair.ep, 0, pattern(8, 1), {})));
  EXPECT_TRUE(holds(low.next().header, 1));

  const Buffer header = pattern(8, 2);
  const std::array sends{send_active(pair.ep, 7, header, header),
                         send_active(pair.ep, 0xfffe, header, {})};
  std::this_thread::sleep_for(a_while);
  EXPECT_TRUE(high.arrivals.empty());
  EXPECT_EQ(high.next().header, header);
  EXPECT_TRUE(low.arrivals.empty());
  for (void* const sending : sends) must(finish(sending));
  ucp_request_cancel(pair.far.worker, any_tag);
  EXPECT_EQ(finish(any_tag), UCS_ERR_CANCELED);
}

TEST_P(UcpActiveMessage, IsSentFromAndFetchedIntoEveryDatatype) {
  const Pair pair;
  Inbox inbox(pair.far, 1);
  for (const Shape from : every_shape) {
    for (const std::size_t size : {100UL, 70'000UL, 2 * mib + 1}) {
      SCOPED_TRACE(testing::PrintToString(std::tuple(from, size)));
      Message out(from, size, 1);
      const auto post = [&](std::uint32_t flags) {
        return ucp_am_send_nbx(pair.ep, 1, nullptr, 0, out.buffer(), out.count(),
                               out.with().flags(flags));
      };
      must(finish(post(UCP_AM_SEND_FLAG_EAGER)));
      EXPECT_TRUE(inbox.next().payload == out.contents());
      for (const Shape to : every_shape) {
        void* const sending = post(UCP_AM_SEND_FLAG_RNDV);
        Message in(to, size);
        Calls calls;
        must(
            finish(ucp_am_recv_data_nbx(pair.far.worker, inbox.next().data, in.buffer(), in.count(),
                                        in.with().on_payload(calls).length(calls.info.length))));
        must(finish(sending));
        EXPECT_EQ(calls.info.length, size);
        EXPECT_TRUE(holds(in.contents(), 1));
      }
    }
  }
}

TEST_P(UcpActiveMessage, ByRendezvousIsFetchedInsideItsHandlerOrInAnyOrderLater) {
  const Pair pair;
  Inbox inbox(pair.far, 1);
  const std::array out{pattern(bulk, 0), pattern(bulk, 1), pattern(bulk, 2)};
  std::array in{Buffer(bulk), Buffer(bulk), Buffer(bulk)};
  std::vector<void*> requests;
  const auto fetch = [&](std::size_t index) {
    requests.push_back(ucp_am_recv_data_nbx(pair.far.worker, inbox.arrivals[index].data,
                                            in.at(index).data(), bulk, With()));
  };
  inbox.verdict = [&](const Arrival&) {
    if (inbox.arrivals.size() == 3) fetch(2);
    return UCS_INPROGRESS;
  };
  for (const Buffer& each : out)
    requests.push_back(send_active(pair.ep, 1, {}, each, UCP_AM_SEND_FLAG_RNDV));
  progress_until("three messages", [&] { return inbox.arrivals.size() == 3; });
  fetch(1);
  fetch(0);
  for (void* const request : requests) EXPECT_EQ(finish(request), UCS_OK);
  EXPECT_TRUE(in == out);
}

TEST_P(UcpActiveMessage, ByRendezvousThatIsDeclinedStillEndsForItsSender) {
  const Pair pair;
  Inbox inbox(pair.far, 1);
  const Buffer out(bulk);
  void* const released = send_active(pair.ep, 1, {}, out, UCP_AM_SEND_FLAG_RNDV);
  ucp_am_data_release(pair.far.worker, inbox.next().data);
  EXPECT_EQ(finish(released), UCS_OK);

  inbox.verdict = [](const Arrival&) { return UCS_OK; };
  EXPECT_EQ(finish(send_active(pair.ep, 1, {}, out, UCP_AM_SEND_FLAG_RNDV)), UCS_OK);
}

TEST_P(UcpActiveMessage, KeepsPersistentDataUntilItIsReleasedOrFetched) {
  const Pair pair;
  Inbox inbox(pair.far, 1, UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA);
  inbox.verdict = [](const Arrival& arrival) {
    EXPECT_NE(arrival.flags & UCP_AM_RECV_ATTR_FLAG_DATA, 0U);
    return UCS_INPROGRESS;
  };
  constexpr std::size_t count = 300;
  const auto size_of = [](std::size_t index) { return index % 50 == 0 ? 600'000 : 1 + 9 * index; };
  for (std::size_t index = 0; index < count; ++index) {
    must(finish(send_active(pair.ep, 1, pattern(5, 0), pattern(size_of(index), index),
                            UCP_AM_SEND_FLAG_EAGER)));
  }
  progress_until("all the messages", [&] { return inbox.arrivals.size() == count; });
  for (std::size_t index = 0; index < count; ++index) {
    const Arrival arrival = inbox.next();
    ASSERT_EQ(arrival.length, size_of(index));
    Buffer in(arrival.length);
    if (index % 3 == 0) {
      must(finish(
          ucp_am_recv_data_nbx(pair.far.worker, arrival.data, in.data(), in.size(), With())));
    } else {
      in = copy_of(arrival.data, arrival.length);
      ucp_am_data_release(pair.far.worker, arrival.data);
    }
    ASSERT_TRUE(holds(in, index)) << index;
  }
}

TEST_P(UcpActiveMessage, IsAnsweredFromItsHandlerWithoutAnEndpointOfOnesOwn) {
  const Pair pair;
  Node third;
  Inbox questions(pair.far, 1);
  std::array answers{Inbox(pair.near, 2), Inbox(third, 2)};
  std::vector<void*> requests;
  questions.verdict = [&](const Arrival& arrival) {
    requests.push_back(send_active(arrival.reply, 2, arrival.header, {}));
    return UCS_OK;
  };
  const std::array eps{pair.ep, third.connect(pair.far.address()).ep};
  for (std::size_t round = 0; round < 4; ++round) {
    const Buffer header = pattern(8, round);
    must(finish(send_active(eps.at(round % 2), 1, header, {}, UCP_AM_SEND_FLAG_REPLY)));
    EXPECT_EQ(answers.at(round % 2).next().header, header);
  }
  for (void* const request : requests) EXPECT_EQ(finish(request), UCS_OK);
}

// MPICH's one-sided operations rely on the order.
TEST_P(UcpActiveMessage, KeepsItsOrderAmongAllSizesUnderBackPressure) {
  const Pair pair;
  Inbox inbox(pair.far, 1);
  std::vector<std::uint32_t> numbers(sanitized ? 3000 : 30'000);
  const auto size_of = [](std::size_t index) { return index % 300 == 0 ? 200'000 : index % 500; };
  const Buffer payload = pattern(200'000, 1);
  std::vector<void*> sends;
  for (std::uint32_t index = 0; index < numbers.size(); ++index) {
    numbers[index] = index;
    sends.push_back(send_active(pair.ep, 1, std::as_bytes(std::span(&numbers[index], 1)),
                                std::span(payload).first(size_of(index)),
                                index % 600 == 0 ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER));
  }
  for (const std::uint32_t& number : numbers) {
    const Arrival arrival = inbox.next_whole();
    ASSERT_EQ(arrival.header, copy_of(&number, sizeof number));
    ASSERT_TRUE(arrival.length == size_of(number) && holds(arrival.payload, 1));
  }
  for (void* const sending : sends) ASSERT_EQ(finish(sending), UCS_OK);
}

// Together these exceed the eager credit, and the longer ones exceed the eager limit too.
TEST_P(UcpActiveMessage, KeepsEachSendersOrderForAReceiverThatIsLate) {
  Pair pair;
  Node third;
  const std::array eps{pair.ep, third.connect(pair.far.address()).ep};
  constexpr std::array<std::size_t, 5> lengths{16 * kib, 8, 16 * kib + 1, 0, 9000};
  constexpr std::size_t count = sanitized ? 1000 : 4000;
  const Buffer payload = pattern(17 * kib, 1);
  std::vector<Buffer> headers;
  std::vector<void*> sends;
  for (std::size_t index = 0; index < count; ++index) {
    const Buffer& header = headers.emplace_back(pattern(index % 7 == 0 ? 16 * kib : 8, index));
    sends.push_back(send_active(eps.at(index % 2), index % 2, header,
                                std::span(payload).first(lengths.at(index % lengths.size())),
                                UCP_AM_SEND_FLAG_EAGER));
  }
  progress_for();
  std::array inboxes{Inbox(pair.far, 0), Inbox(pair.far, 1)};
  for (std::size_t index = 0; index < count; ++index) {
    const Arrival arrival = inboxes.at(index % 2).next();
    ASSERT_TRUE(arrival.header == headers[index]) << index;
    ASSERT_TRUE(arrival.payload.size() == lengths.at(index % lengths.size()) &&
                holds(arrival.payload, 1));
  }
  for (void* const sending : sends) ASSERT_EQ(finish(sending), UCS_OK);
}

TEST_P(UcpActiveMessage, MayBeLongerThanOneFragment) {
  const Pair pair;
  Inbox inbox(pair.far, 1);
  const Buffer out = pattern(17 * mib, 1);
  for (const std::uint32_t flags : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
    void* const sending = send_active(pair.ep, 1, {}, out, flags);
    EXPECT_TRUE(inbox.next_whole().payload == out);
    EXPECT_EQ(finish(sending), UCS_OK);
  }
}

TEST_P(UcpActiveMessage, WhosePayloadIsLostToAForcedCloseFailsItsFetch) {
  Pair pair;
  Inbox inbox(pair.far, 1);
  for (const std::size_t size : {bulk, 17 * mib}) {
    Buffer bytes(size);
    ucp_ep_h ep = pair.near.connect(pair.far.address()).ep;
    void* const sending = send_active(ep, 1, {}, bytes, UCP_AM_SEND_FLAG_RNDV);
    const Arrival arrival = inbox.next();
    must(finish(ucp_ep_close_nbx(ep, With().flags(UCP_EP_CLOSE_FLAG_FORCE))));
    EXPECT_EQ(finish(sending), UCS_ERR_CANCELED);
    progress_for();
    EXPECT_EQ(
        finish(ucp_am_recv_data_nbx(pair.far.worker, arrival.data, bytes.data(), size, With())),
        UCS_ERR_CONNECTION_RESET);
  }
}

TEST_P(UcpActiveMessage, WhosePayloadIsLostToAForcedCloseHoldsUpNoLaterOne) {
  Pair pair;
  const Buffer out = pattern(bulk, 1);
  void* const sending = send_active(pair.ep, 1, {}, out, UCP_AM_SEND_FLAG_EAGER);
  progress_for();
  must(finish(ucp_ep_close_nbx(pair.ep, With().flags(UCP_EP_CLOSE_FLAG_FORCE))));
  EXPECT_EQ(finish(sending), UCS_ERR_CANCELED);
  progress_for();
  Inbox inbox(pair.far, 1);
  const Buffer later = pattern(8, 2);
  must(finish(send_active(pair.near.connect(pair.far.address()).ep, 1, {}, later)));
  EXPECT_EQ(inbox.next().payload, later);
}

TEST_P(UcpActiveMessage, GoesByTheOlderCalls) {
  const Pair pair;
  std::vector<Buffer> arrived;
  const auto take = [](void* list, void* data, std::size_t length, ucp_ep_h, unsigned) {
    static_cast<std::vector<Buffer>*>(list)->push_back(copy_of(data, length));
    return UCS_OK;
  };
  must(ucp_worker_set_am_handler(pair.far.worker, 4, take, &arrived, UCP_AM_FLAG_WHOLE_MSG));
  for (const std::size_t size : sizes) {
    const Buffer out = pattern(size, 1);
    must(finish(ucp_am_send_nb(
        pair.ep, 4, out.data(), size, ucp_dt_make_contig(1), [](void*, ucs_status_t) {}, 0)));
    progress_until("the message", [&] { return !arrived.empty(); });
    EXPECT_TRUE(arrived.size() == 1 && arrived.front() == out) << size;
    arrived.clear();
  }
}

TEST_P(UcpActiveMessage, IsKeptThoughItArrivedInsideAHandlerThatHadReleasedItsOwnData) {
  const Pair pair;
  Inbox inbox(pair.far, 1, UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA);
  const Buffer second = pattern(600, 2);
  inbox.verdict = [&](const Arrival& arrival) {
    if (inbox.arrivals.size() != 1) return UCS_INPROGRESS;
    void* const sending = send_active(pair.ep, 1, {}, second);
    ucp_am_data_release(pair.far.worker, arrival.data);
    must(finish(sending));
    progress_until("the second message", [&] { return inbox.arrivals.size() == 2; });
    return UCS_OK;
  };
  must(finish(send_active(pair.ep, 1, {}, pattern(600, 1))));
  progress_until("both messages", [&] { return inbox.arrivals.size() == 2; });
  Buffer in(second.size());
  must(finish(ucp_am_recv_data_nbx(pair.far.worker, inbox.arrivals.back().data, in.data(),
                                   in.size(), With())));
  EXPECT_EQ(in, second);
}

}  // namespace
}  // namespace polyrail::test
