// Requests: whose memory they are, when they call back, and freeing them early.
#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "ucp/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpRequest);

// Memory for a request, of the size that the library asks for, and aligned only for a pointer.
class OwnRequest {
 public:
  explicit OwnRequest(const Node& node) {
    auto attributes = with_mask<ucp_context_attr_t>(UCP_ATTR_FIELD_REQUEST_SIZE);
    must(ucp_context_query(node.context, &attributes));
    memory_.resize(sizeof(void*) + attributes.request_size, std::byte{0xa5});
  }

  void* handle() { return memory_.data() + memory_.size(); }
  ucs_status_t wait() {
    progress_until("the caller's request", [&] { return !is_pending(handle()); });
    return ucp_request_check_status(handle());
  }

 private:
  Buffer memory_;
};

constexpr std::size_t callers_size = 100;
std::set<void*> initialised;

// Open MPI builds its own request in the caller's part, once, and relies on finding it again.
TEST_P(UcpRequest, TheCallersPartIsInitialisedOnceAndLeftAlone) {
  {
    const Node node(
        {.request_size = callers_size,
         .request_init =
             [](void* request) {
               EXPECT_TRUE(initialised.insert(request).second);
               fill({static_cast<std::byte*>(request), callers_size}, 1);
             },
         .request_cleanup = [](void* request) { EXPECT_EQ(initialised.erase(request), 1U); }});
    for (int round = 0; round < 3; ++round) {
      std::vector<void*> requests(300);
      for (void*& request : requests) request = node.receive({}, 1);
      for (void* const request : requests) {
        ASSERT_TRUE(initialised.contains(request));
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(request) % alignof(std::max_align_t), 0U);
        ucp_request_cancel(node.worker, request);
        ASSERT_TRUE(holds({static_cast<std::byte*>(request), callers_size}, 1));
        ucp_request_free(request);
      }
    }
    EXPECT_LT(initialised.size(), 900U) << "freed requests are not used again";
  }
  EXPECT_TRUE(initialised.empty());
}

TEST_P(UcpRequest, InTheCallersMemoryIsUsedAgainAndAgain) {
  const Pair pair;
  OwnRequest sending(pair.near);
  OwnRequest receiving(pair.far);
  for (const std::size_t size : {std::size_t{8}, bulk, std::size_t{0}, 70 * kib}) {
    const Buffer out = pattern(size, size);
    Buffer in(size);
    EXPECT_EQ(pair.far.receive(in, 1, With().request(receiving.handle())), receiving.handle());
    if (void* const given = send(pair.ep, out, 1, With().request(sending.handle()))) {
      ASSERT_EQ(given, sending.handle());
      EXPECT_EQ(sending.wait(), UCS_OK);
    }
    EXPECT_EQ(receiving.wait(), UCS_OK);
    ucp_tag_recv_info_t info{};
    EXPECT_EQ(ucp_tag_recv_request_test(receiving.handle(), &info), UCS_OK);
    EXPECT_EQ(info.length, size);
    EXPECT_TRUE(in == out);
  }
}

TEST_P(UcpRequest, InTheCallersMemoryGoesByTheOlderCalls) {
  const Pair pair;
  OwnRequest sending(pair.near);
  OwnRequest receiving(pair.far);
  for (const std::size_t size : {std::size_t{8}, bulk}) {
    const Buffer out = pattern(size, size);
    Buffer in(size);
    const ucs_status_t sent =
        ucp_tag_send_nbr(pair.ep, out.data(), size, ucp_dt_make_contig(1), 1, sending.handle());
    ucp_tag_recv_info_t info{};
    pair.far.probe(1, false, info);
    must(ucp_tag_recv_nbr(pair.far.worker, in.data(), size, ucp_dt_make_contig(1), 1, whole_tag,
                          receiving.handle()));
    EXPECT_EQ(receiving.wait(), UCS_OK);
    EXPECT_EQ(sent == UCS_INPROGRESS ? sending.wait() : sent, UCS_OK);
    EXPECT_TRUE(in == out);
  }
}

TEST_P(UcpRequest, CallsBackIfAndOnlyIfItIsHandedOut) {
  const Pair pair;
  Buffer bytes(8);
  for (int round = 0; round < 20; ++round) {
    const std::uint32_t always = round % 2 == 0 ? 0 : UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    const auto check = [&](void* request, const Calls& calls) {
      EXPECT_TRUE(always == 0 || request != nullptr);
      must(finish(request));
      EXPECT_EQ(calls.count, request != nullptr ? 1 : 0);
      EXPECT_EQ(calls.request, request);
    };
    std::array<Calls, 3> calls;
    check(send(pair.ep, bytes, 1, With().on_sent(calls[0]).attribute(always)), calls[0]);
    ucp_tag_recv_info_t info{};
    pair.far.probe(1, false, info);
    check(pair.far.receive(bytes, 1, With().on_received(calls[1]).attribute(always)), calls[1]);
    check(ucp_ep_flush_nbx(pair.ep, With().on_sent(calls[2]).attribute(always)), calls[2]);
  }
}

TEST_P(UcpRequest, ThatMustEndAtOnceIsRefusedIfItCannot) {
  const Pair pair;
  const With at_once = With().attribute(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
  EXPECT_EQ(UCS_PTR_STATUS(send(pair.ep, Buffer(bulk), 1, at_once)), UCS_ERR_NO_RESOURCE);
  must(finish(send(pair.ep, {}, 2)));
  ucp_tag_recv_info_t info{};
  pair.far.probe(2, false, info);
  EXPECT_EQ(ucp_tag_probe_nb(pair.far.worker, 1, whole_tag, 0, &info), nullptr);
}

TEST_P(UcpRequest, ThatIsFreedEarlyGoesOnWithNoCallback) {
  const Pair pair;
  const Buffer out = pattern(bulk, 1);
  Buffer in(bulk);
  Calls calls;
  ucp_request_free(pair.far.receive(in, 1, With().on_received(calls)));
  ucp_request_free(send(pair.ep, out, 1, With().on_sent(calls)));
  // These would get the same memory, if it had been given back too soon.
  Buffer second(bulk);
  void* const receiving = pair.far.receive(second, 1);
  must(finish(send(pair.ep, out, 1)));
  must(finish(receiving));
  progress_for();
  EXPECT_TRUE(in == out && second == out);
  EXPECT_EQ(calls.count, 0);
}

// MPICH relies on this.
TEST_P(UcpRequest, ThatIsReleasedEarlyStillCallsBack) {
  const Pair pair;
  Calls calls;
  ucp_request_release(pair.far.receive({}, 1, With().on_received(calls)));
  must(finish(send(pair.ep, {}, 1)));
  progress_until("the callback", [&] { return calls.count == 1; });
}

// Open MPI does both.
TEST_P(UcpRequest, IsFreedAndFollowedInsideItsCallback) {
  for (const auto mode : {UCS_THREAD_MODE_SINGLE, UCS_THREAD_MODE_MULTI}) {
    const Pair pair({.mode = mode});
    constexpr int count = 200;
    const Buffer out = pattern(100, 1);
    Buffer in(100);
    Calls sends;
    Calls receives;
    const auto send_next = [&] {
      ucp_tag_send_sync_nbx(pair.ep, out.data(), out.size(), sends.count,
                            With().on_sent(sends).attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    };
    const auto receive_next = [&] {
      pair.far.receive(in, receives.count,
                       With().on_received(receives).attribute(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
    };
    const auto chain = [](Calls& calls, const std::function<void()>& next) {
      calls.then = [&calls, next] {
        EXPECT_EQ(calls.status, UCS_OK);
        ucp_request_free(calls.request);
        if (calls.count < count) next();
      };
      next();
    };
    chain(receives, receive_next);
    chain(sends, send_next);
    progress_until("the chain", [&] { return sends.count == count && receives.count == count; });
    EXPECT_EQ(receives.info.sender_tag, count - 1U);
    EXPECT_EQ(in, out);
  }
}

TEST_P(UcpRequest, IsCancelledInsideTheCallbackOfAnother) {
  const Pair pair;
  Calls first;
  Calls second;
  void* const receiving = pair.far.receive({}, 1, With().on_received(first));
  void* const spurned = pair.far.receive({}, 2, With().on_received(second));
  first.then = [&] { ucp_request_cancel(pair.far.worker, spurned); };
  must(finish(send(pair.ep, {}, 1)));
  EXPECT_EQ(finish(receiving), UCS_OK);
  EXPECT_EQ(finish(spurned), UCS_ERR_CANCELED);
  EXPECT_EQ(first.count + second.count, 2);
}

TEST_P(UcpRequest, OfAnOlderReceiveTellsOfATruncationThatItsCallDoesNot) {
  const Pair pair;
  OwnRequest receiving(pair.far);
  must(finish(send(pair.ep, pattern(8, 1), 1)));
  ucp_tag_recv_info_t info{};
  pair.far.probe(1, false, info);
  EXPECT_EQ(ucp_tag_recv_nbr(pair.far.worker, nullptr, 0, ucp_dt_make_contig(1), 1, whole_tag,
                             receiving.handle()),
            UCS_OK);
  EXPECT_EQ(receiving.wait(), UCS_ERR_MESSAGE_TRUNCATED);
}

}  // namespace
}  // namespace polyrail::test
