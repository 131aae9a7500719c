// Tagged messages: matching, synchronous sends, probes, cancellation and order.
#include <array>
#include <vector>

#include "ucp/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpTagged);

constexpr std::array<std::size_t, 6> sizes{0, 8, 3000, 70'000, 600'000, bulk};
constexpr ucp_datatype_t of_bytes = ucp_dt_make_contig(1);

// Gives what a receive took, whether it ended within its call or later.
ucp_tag_recv_info_t receive(const Node& node, std::span<std::byte> bytes, ucp_tag_t tag,
                            ucp_tag_t mask = whole_tag) {
  Calls calls;
  must(finish(node.receive(bytes, tag, With().on_received(calls).info(calls.info), mask)));
  return calls.info;
}

TEST_P(UcpTagged, ArriveWholeWhicheverSideIsFirst) {
  const Pair pair;
  for (const std::size_t size : sizes) {
    SCOPED_TRACE(size);
    const Buffer out = pattern(size, size);
    Buffer early(size + 9);
    Calls calls;
    void* const receiving = pair.far.receive(early, size, With().on_received(calls));
    EXPECT_EQ(finish(send(pair.ep, out, size)), UCS_OK);
    EXPECT_EQ(finish(receiving), UCS_OK);
    EXPECT_EQ(calls.count, 1);
    EXPECT_EQ(calls.request, receiving);
    EXPECT_EQ(calls.info.length, size);
    EXPECT_TRUE(holds(std::span(early).first(size), size) && blank(std::span(early).last(9)));

    void* const sending = send(pair.ep, out, size);
    ucp_tag_recv_info_t probed{};
    pair.far.probe(size, false, probed);
    EXPECT_EQ(probed.length, size);
    Buffer late(size);
    EXPECT_EQ(receive(pair.far, late, size).length, size);
    EXPECT_EQ(finish(sending), UCS_OK);
    EXPECT_TRUE(late == out);
  }
}

TEST_P(UcpTagged, MatchOnAllSixtyFourBitsUnderAMask) {
  const Pair pair;
  constexpr ucp_tag_t top = ucp_tag_t{1} << 63U;
  for (const ucp_tag_t tag : {whole_tag, top | 5, ucp_tag_t{5}, ucp_tag_t{0}, ucp_tag_t{0x106}})
    must(finish(send(pair.ep, {}, tag)));
  EXPECT_EQ(receive(pair.far, {}, 0xf06, 0xff).sender_tag, 0x106U);
  EXPECT_EQ(receive(pair.far, {}, 5).sender_tag, 5U);
  EXPECT_EQ(receive(pair.far, {}, 0, top).sender_tag, 0U);
  EXPECT_EQ(receive(pair.far, {}, 123, 0).sender_tag, whole_tag);
  EXPECT_EQ(receive(pair.far, {}, 123, 0).sender_tag, top | 5);
}

TEST_P(UcpTagged, CountElementsOfTheirDatatype) {
  const Pair pair;
  const Buffer out = pattern(120, 1);
  Buffer in(120);
  Calls calls;
  void* const receiving =
      ucp_tag_recv_nbx(pair.far.worker, in.data(), 15, 1, whole_tag,
                       With().datatype(ucp_dt_make_contig(8)).on_received(calls));
  must(finish(
      ucp_tag_send_nbx(pair.ep, out.data(), 10, 1, With().datatype(ucp_dt_make_contig(12)))));
  must(finish(receiving));
  EXPECT_EQ(calls.info.length, 120U);
  EXPECT_EQ(in, out);
}

TEST_P(UcpTagged, SynchronousSendsEndOnlyOnceTheyAreReceived) {
  const Pair pair;
  for (const std::size_t size : {std::size_t{0}, std::size_t{8}, bulk}) {
    const Buffer out = pattern(size, 1);
    void* const sending = ucp_tag_send_sync_nbx(pair.ep, out.data(), size, 1, With());
    ucp_tag_recv_info_t info{};
    pair.far.probe(1, false, info);
    progress_for();
    EXPECT_TRUE(is_pending(sending));
    Buffer in(size);
    receive(pair.far, in, 1);
    EXPECT_EQ(finish(sending), UCS_OK);
    EXPECT_TRUE(in == out);
  }
}

TEST_P(UcpTagged, AProbeMakesNoProgress) {
  const Pair pair;
  Buffer bytes(8);
  void* const greeting = send(pair.ep, bytes, 1);
  receive(pair.far, bytes, 1);
  must(finish(greeting));
  void* const sending = send(pair.ep, bytes, 2);
  ucp_tag_recv_info_t info{};
  for (int pass = 0; pass < 100; ++pass) {
    ucp_worker_progress(pair.near.worker);
    ASSERT_EQ(ucp_tag_probe_nb(pair.far.worker, 0, 0, 0, &info), nullptr);
  }
  pair.far.probe(2, false, info);
  EXPECT_EQ(info.sender_tag, 2U);
  must(finish(sending));
}

TEST_P(UcpTagged, ARemovingProbeKeepsItsMessageFromOtherReceives) {
  const Pair pair;
  for (const std::size_t size : sizes) {
    SCOPED_TRACE(size);
    ucp_tag_recv_info_t info{};
    EXPECT_EQ(ucp_tag_probe_nb(pair.far.worker, 0, 0, 1, &info), nullptr);
    const Buffer first = pattern(size, 1);
    const Buffer second = pattern(16, 2);
    const std::array sends{ucp_tag_send_sync_nbx(pair.ep, first.data(), size, 7, With()),
                           send(pair.ep, second, 7)};
    ucp_tag_message_h message = pair.far.probe(7, true, info);
    EXPECT_EQ(info.sender_tag, 7U);
    EXPECT_EQ(info.length, size);

    Buffer in(16);
    receive(pair.far, in, 7);
    EXPECT_EQ(in, second);
    in.assign(size, {});
    Calls calls;
    must(finish(ucp_tag_msg_recv_nbx(pair.far.worker, in.data(), size, message,
                                     With().on_received(calls).info(calls.info))));
    EXPECT_EQ(calls.info.sender_tag, 7U);
    EXPECT_EQ(calls.info.length, size);
    EXPECT_TRUE(in == first);
    for (void* const sending : sends) EXPECT_EQ(finish(sending), UCS_OK);
  }
}

TEST_P(UcpTagged, ThatAreTooLongAreTruncatedAndSpoilNothing) {
  const Pair pair;
  for (const std::size_t size : std::span(sizes).subspan(1)) {
    for (const bool is_expected : {true, false}) {
      SCOPED_TRACE(testing::Message() << size << (is_expected ? ", expected" : ""));
      const Buffer out = pattern(size, 1);
      Buffer in(size);
      const auto room = std::span(in).first(size / 2);
      void* receiving = is_expected ? pair.far.receive(room, 1) : nullptr;
      void* const sending = send(pair.ep, out, 1);
      if (ucp_tag_recv_info_t info{}; !is_expected) {
        pair.far.probe(1, false, info);
        receiving = pair.far.receive(room, 1);
      }
      EXPECT_EQ(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED);
      EXPECT_EQ(finish(sending), UCS_OK);
      EXPECT_TRUE(blank(std::span(in).subspan(room.size())));
    }
  }
}

// MPICH looks at the outcome as soon as the call to cancel returns.
TEST_P(UcpTagged, ACancelledReceiveEndsAtOnceAndTakesNothing) {
  const Pair pair;
  Buffer spurned(8);
  Calls calls;
  void* const receiving = pair.far.receive(spurned, 1, With().on_received(calls));
  ucp_request_cancel(pair.far.worker, receiving);
  EXPECT_EQ(ucp_request_check_status(receiving), UCS_ERR_CANCELED);
  EXPECT_EQ(calls.status, UCS_ERR_CANCELED);
  ucp_request_free(receiving);

  must(finish(send(pair.ep, pattern(8, 1), 1)));
  Buffer in(8);
  receive(pair.far, in, 1);
  EXPECT_TRUE(holds(in, 1) && blank(spurned));
  EXPECT_EQ(calls.count, 1);
}

TEST_P(UcpTagged, CancellingLosesNoMessage) {
  const Pair pair;
  for (int round = 0; round < 60; ++round) {
    const Buffer out = pattern(round % 2 == 0 ? 8 : 600'000, round);
    Buffer in(out.size());
    void* const receiving = pair.far.receive(in, 1);
    void* const sending = send(pair.ep, out, 1);
    for (int turn = 0; turn < round / 4; ++turn) progress();
    ucp_request_cancel(pair.far.worker, receiving);
    if (UCS_PTR_IS_PTR(sending)) ucp_request_cancel(pair.near.worker, sending);
    const ucs_status_t status = finish(receiving);
    if (status == UCS_ERR_CANCELED) {
      receive(pair.far, in, 1);
    } else {
      EXPECT_EQ(status, UCS_OK);
    }
    EXPECT_EQ(finish(sending), UCS_OK);
    ASSERT_TRUE(in == out) << round;
  }
}

// There are more than the rings, the credit and the table of operations hold.
TEST_P(UcpTagged, KeepTheirOrderUnderBackPressure) {
  const Pair pair;
  constexpr std::size_t count = sanitized ? 8000 : 80'000;
  const auto size_of = [](std::size_t index) { return index % 100 == 0 ? 70'000 : index % 200; };
  const Buffer out = pattern(70'000, 1);
  std::vector<void*> sends;
  for (std::size_t index = 0; index < count; ++index) {
    sends.push_back(send(pair.ep, std::span(out).first(size_of(index)), index));
    // Room comes free while earlier messages still wait for it.
    if (index % 1000 == 999) ucp_worker_progress(pair.far.worker);
  }
  Buffer in(out.size());
  for (std::size_t index = 0; index < count; ++index) {
    const ucp_tag_recv_info_t info = receive(pair.far, in, 0, 0);
    ASSERT_EQ(info.sender_tag, index);
    ASSERT_EQ(info.length, size_of(index));
  }
  for (void* const sending : sends) ASSERT_EQ(finish(sending), UCS_OK);
}

TEST_P(UcpTagged, ManyReceivesAreFilledInTheOrderPosted) {
  const Pair pair;
  std::vector<std::uint32_t> in(sanitized ? 8000 : 80'000);
  std::vector<void*> requests;
  for (std::uint32_t& each : in)
    requests.push_back(ucp_tag_recv_nbx(pair.far.worker, &each, 4, 1, whole_tag, With()));
  for (std::uint32_t index = 0; index < in.size(); ++index)
    must(finish(ucp_tag_send_nbx(pair.ep, &index, 4, 1, With())));
  for (std::uint32_t index = 0; index < in.size(); ++index) {
    must(finish(requests[index]));
    ASSERT_EQ(in[index], index);
  }
}

// The older calls give no argument to their callbacks.
int sent_count = 0;
std::size_t received_bytes = 0;
void count_sent(void* /*request*/, ucs_status_t status) { sent_count += status == UCS_OK ? 1 : 0; }
void count_received(void* /*request*/, ucs_status_t /*status*/, ucp_tag_recv_info_t* info) {
  received_bytes += info->length;
}

TEST_P(UcpTagged, GoByTheOlderCalls) {
  const Pair pair;
  sent_count = 0;
  received_bytes = 0;
  const Buffer out = pattern(bulk, 1);
  Buffer in(bulk);
  void* const large = ucp_tag_send_nb(pair.ep, out.data(), bulk, of_bytes, 1, count_sent);
  void* const small = ucp_tag_send_sync_nb(pair.ep, out.data(), 8, of_bytes, 2, count_sent);
  ucp_tag_recv_info_t info{};
  ucp_tag_message_h message = pair.far.probe(1, true, info);
  must(finish(
      ucp_tag_msg_recv_nb(pair.far.worker, in.data(), bulk, of_bytes, message, count_received)));
  EXPECT_TRUE(in == out);

  // This call gives a request, and calls back, even for a message that is already there.
  pair.far.probe(2, false, info);
  void* const receiving =
      ucp_tag_recv_nb(pair.far.worker, in.data(), bulk, of_bytes, 2, whole_tag, count_received);
  ASSERT_TRUE(UCS_PTR_IS_PTR(receiving));
  progress_until("the receive", [&] { return ucp_request_is_completed(receiving) != 0; });
  for (const auto test : {ucp_request_test, ucp_tag_recv_request_test}) {
    info = {};
    EXPECT_EQ(test(receiving, &info), UCS_OK);
    EXPECT_EQ(info.sender_tag, 2U);
    EXPECT_EQ(info.length, 8U);
  }
  ucp_request_release(receiving);
  must(finish(large));
  must(finish(small));
  EXPECT_EQ(sent_count, 2);
  EXPECT_EQ(received_bytes, bulk + 8);
}

}  // namespace
}  // namespace polyrail::test
