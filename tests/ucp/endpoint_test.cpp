// Endpoints: making, flushing and closing them, and the death of their peers.
#include <gmock/gmock.h>
#include <unistd.h>

#include <optional>
#include <vector>

#include "support/process.h"
#include "ucp/inbox.h"
#include "ucp/message.h"
#include "ucp/rig.h"

// The library notes this call, and finds no MPI here to pass it on to.
extern "C" int MPI_Comm_disconnect(void* comm);  // NOLINT(readability-identifier-naming)

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpEndpoint);
OVER_EACH_RAIL(UcpDeath);

ucs_status_t close(ucp_ep_h ep, std::uint32_t flags) {
  return finish(ucp_ep_close_nbx(ep, With().flags(flags)));
}

void expect_to_carry(ucp_ep_h ep, const Node& to, std::size_t size = 100) {
  const Buffer out = pattern(size, 1);
  Buffer in(size);
  void* const receiving = to.receive(in, 77);
  EXPECT_EQ(finish(send(ep, out, 77)), UCS_OK);
  EXPECT_EQ(finish(receiving), UCS_OK);
  EXPECT_TRUE(in == out);
}

TEST_P(UcpEndpoint, LeadsToItsOwnWorker) {
  Node node;
  ucp_ep_h ep = node.connect(node.address()).ep;
  expect_to_carry(ep, node);
  expect_to_carry(ep, node, bulk);
  Buffer target(kib);
  const Mapping mapping(node, target);
  const Key key(ep, mapping.key());
  must(finish(ucp_put_nbx(ep, pattern(kib, 2).data(), kib, mapping.at(), key.handle, With())));
  must(flush(ep));
  EXPECT_TRUE(holds(target, 2));
}

TEST_P(UcpEndpoint, IsMadeFromTheOlderKindOfAddressWithNoHandler) {
  const Pair pair;
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  must(ucp_worker_get_address(pair.near.worker, &address, &size));
  auto params = with_mask<ucp_ep_params_t>(UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
  params.address = address;
  ucp_ep_h back = nullptr;
  must(ucp_ep_create(pair.far.worker, &params, &back));
  ucp_worker_release_address(pair.near.worker, address);
  expect_to_carry(back, pair.near);
}

TEST_P(UcpEndpoint, ThatIsUnusedFlushesAndCloses) {
  const Pair pair;
  EXPECT_EQ(flush(pair.ep), UCS_OK);
  EXPECT_EQ(finish(ucp_worker_flush_nbx(pair.near.worker, With())), UCS_OK);
  EXPECT_EQ(close(pair.ep, 0), UCS_OK);
}

TEST_P(UcpEndpoint, DeliversEverythingBeforeAGracefulCloseEnds) {
  const std::array<ucs_status_ptr_t (*)(ucp_ep_h), 3> ways{
      [](ucp_ep_h ep) { return ucp_ep_close_nbx(ep, With()); },
      [](ucp_ep_h ep) { return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH); }, ucp_disconnect_nb};
  const Buffer out = pattern(4 * kib, 1);
  constexpr int count = 2000;
  for (const auto way : ways) {
    Node far;
    {
      Node near;
      ucp_ep_h ep = near.connect(far.address()).ep;
      for (int sent = 0; sent < count; ++sent) {
        if (void* const request = send(ep, out, 1); UCS_PTR_IS_PTR(request))
          ucp_request_free(request);
      }
      void* const closing = way(ep);
      Buffer in(out.size());
      for (int received = 0; received < count - 1; ++received) must(finish(far.receive(in, 1)));
      EXPECT_EQ(finish(closing), UCS_OK);
    }
    Buffer last(out.size());
    must(finish(far.receive(last, 1)));
    EXPECT_EQ(last, out);
  }
}

// The link is not up yet, so none of these messages leaves within its call.
TEST_P(UcpEndpoint, HasSentItsShortMessagesOnceAFlushOrAGracefulCloseEnds) {
  for (const bool flushes : {true, false}) {
    for (const Shape shape : every_shape) {
      const Pair pair;
      Message out(shape, 10 * kib, 1);
      void* const sending = out.send(pair.ep, 1);
      must(flushes ? flush(pair.ep) : close(pair.ep, 0));
      EXPECT_FALSE(is_pending(sending));
      must(finish(sending));
    }
  }
  const Pair pair;
  Inbox inbox(pair.far, 1);
  void* const sending = send_active(pair.ep, 1, {}, pattern(100, 1));
  must(finish(ucp_worker_flush_nbx(pair.near.worker, With())));
  must(close(pair.ep, UCP_EP_CLOSE_FLAG_FORCE));
  must(finish(sending));
  EXPECT_TRUE(holds(inbox.next().payload, 1));
}

TEST_P(UcpEndpoint, ClosesGracefullyWithMoreUnreceivedThanItsCredit) {
  const Pair pair;
  const Buffer out = pattern(10 * kib, 1);
  std::vector<void*> sends(500);
  for (void*& sending : sends) sending = send(pair.ep, out, 1);
  must(close(pair.ep, 0));
  for (void* const sending : sends) must(finish(sending));
}

// NIXL frees the request of a close at once.
TEST_P(UcpEndpoint, CompletesItsPutsThoughNobodyWaitsForItsClose) {
  const Pair pair;
  const Buffer source = pattern(bulk, 1);
  Buffer target(bulk);
  const Mapping mapping(pair.far, target);
  const Key key(pair.ep, mapping.key());
  void* const put = ucp_put_nbx(pair.ep, source.data(), bulk, mapping.at(), key.handle, With());
  if (void* const closing = ucp_ep_close_nbx(pair.ep, With()); UCS_PTR_IS_PTR(closing))
    ucp_request_free(closing);
  EXPECT_EQ(finish(put), UCS_OK);
  must(finish(ucp_worker_flush_nbx(pair.near.worker, With())));
  progress_for();
  EXPECT_TRUE(target == source);
}

TEST_P(UcpEndpoint, ThatIsClosedByForceEndsItsOwnRequestsAlone) {
  Pair pair;
  ucp_ep_h second = pair.near.connect(pair.far.address()).ep;
  expect_to_carry(pair.ep, pair.far);
  const Buffer out = pattern(bulk, 1);
  Calls calls;
  void* const doomed = ucp_tag_send_sync_nbx(pair.ep, out.data(), bulk, 1, With().on_sent(calls));
  void* const spared = send(second, out, 2);
  progress_for();
  EXPECT_EQ(close(pair.ep, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(finish(doomed), UCS_ERR_CANCELED);
  EXPECT_EQ(calls.count, 1);
  EXPECT_EQ(pair.connection.failures, 0);

  Buffer in(bulk);
  EXPECT_EQ(finish(pair.far.receive(in, 2)), UCS_OK);
  EXPECT_EQ(finish(spared), UCS_OK);
  EXPECT_TRUE(in == out);
}

TEST_P(UcpEndpoint, ThatIsClosedByForceEndsAShortSynchronousSendThatNobodyReceives) {
  const Pair pair;
  expect_to_carry(pair.ep, pair.far);
  const Buffer out(8);
  void* const doomed = ucp_tag_send_sync_nbx(pair.ep, out.data(), out.size(), 1, With());
  progress_for();
  EXPECT_EQ(close(pair.ep, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
  EXPECT_EQ(finish(doomed), UCS_ERR_CANCELED);
}

TEST_P(UcpEndpoint, CanBeMadeAgainAfterEitherClose) {
  Pair pair;
  ucp_ep_h ep = pair.ep;
  for (const std::uint32_t flags : {0U, unsigned{UCP_EP_CLOSE_FLAG_FORCE}, 0U}) {
    expect_to_carry(ep, pair.far);
    EXPECT_EQ(close(ep, flags), UCS_OK);
    ep = pair.near.connect(pair.far.address()).ep;
  }
  expect_to_carry(ep, pair.far, bulk);
}

// The sanitizers judge this too.
TEST_P(UcpEndpoint, GoesWithItsWorkerWhateverIsUnderWay) {
  const Buffer out = pattern(bulk, 1);
  Buffer in(bulk);
  Node far;
  {
    Node near;
    ucp_ep_h ep = near.connect(far.address()).ep;
    expect_to_carry(ep, far);
    ucp_request_free(send(ep, out, 1));
    ucp_request_free(near.receive(in, 2));
    progress_for();
  }
  // The message was withdrawn, so it fails its receive or never matches.
  void* const receiving = far.receive(in, 1);
  progress_for();
  ucp_request_cancel(far.worker, receiving);
  EXPECT_NE(finish(receiving), UCS_OK);
  EXPECT_TRUE(blank(in));
}

// A peer in a process of its own, which has mapped memory and taken one message.
struct Victim {
  static void live(Line& line) {
    const Node node;
    Buffer memory(bulk);
    const Mapping mapping(node, memory);
    line.put_bytes(node.address());
    line.put_bytes(mapping.key());
    line.put(mapping.at());
    must(finish(node.receive({}, 1)));
    progress_for(patience);
  }

  explicit Victim(const NodeOptions& options = {}) : node(options) {
    must(finish(ucp_tag_send_sync_nbx(connection.ep, nullptr, 0, 1, With())));
  }

  void await_handler() const {
    progress_until("the error handler", [&] { return connection.failures > 0; });
  }

  Child child{live};
  Node node;
  Connection& connection = node.connect(child.line().get_bytes());
  Key key{connection.ep, child.line().get_bytes()};
  std::uint64_t memory = child.line().get();
};

// NIXL takes these three to mean that its peer has gone.
const auto means_a_lost_peer =
    testing::AnyOf(UCS_ERR_CONNECTION_RESET, UCS_ERR_ENDPOINT_TIMEOUT, UCS_ERR_NOT_CONNECTED);

TEST_P(UcpDeath, OfAnIdlePeerReachesEachOfItsHandlersOnce) {
  Victim victim;
  victim.child.kill();
  victim.await_handler();
  EXPECT_THAT(victim.connection.failure, means_a_lost_peer);
  EXPECT_NE(finish(send(victim.connection.ep, pattern(bulk, 1), 2)), UCS_OK);
  progress_for();
  EXPECT_EQ(victim.connection.failures, 1);
  EXPECT_EQ(close(victim.connection.ep, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
}

TEST_P(UcpDeath, FailsALaterFlushAndTheRequestOfAGracefulClose) {
  Victim victim;
  victim.child.kill();
  victim.await_handler();
  EXPECT_THAT(flush(victim.connection.ep), means_a_lost_peer);
  void* const closing = ucp_disconnect_nb(victim.connection.ep);
  EXPECT_TRUE(UCS_PTR_IS_PTR(closing));
  EXPECT_THAT(finish(closing), means_a_lost_peer);
}

TEST_P(UcpDeath, FailsWhatIsUnderWayButNoReceive) {
  Victim victim;
  ucp_ep_h ep = victim.connection.ep;
  Buffer bytes(bulk);
  Buffer in(8);
  const std::uint64_t one = 1;
  std::uint64_t old = 0;
  victim.child.stop();
  void* const receiving = victim.node.receive(in, 3);
  const std::array doomed{
      send(ep, bytes, 2), ucp_tag_send_sync_nbx(ep, nullptr, 0, 2, With()),
      ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, victim.memory, victim.key.handle,
                        With().datatype(ucp_dt_make_contig(8)).reply(&old)),
      ucp_ep_flush_nbx(ep, With())};
  progress_for();
  victim.child.kill();
  for (void* const request : doomed) EXPECT_THAT(finish(request), means_a_lost_peer);
  victim.await_handler();
  EXPECT_NE(finish(ucp_get_nbx(ep, bytes.data(), bulk, victim.memory, victim.key.handle, With())),
            UCS_OK);

  EXPECT_TRUE(is_pending(receiving));
  Node other;
  must(finish(send(other.connect(victim.node.address()).ep, pattern(8, 1), 3)));
  EXPECT_EQ(finish(receiving), UCS_OK);
}

TEST_P(UcpDeath, LetsTheHandlerCloseItsEndpoint) {
  Victim victim;
  void* closing = nullptr;
  victim.connection.on_failure = [&] {
    closing = ucp_ep_close_nbx(victim.connection.ep, With().flags(UCP_EP_CLOSE_FLAG_FORCE));
  };
  void* const sending = ucp_tag_send_sync_nbx(victim.connection.ep, nullptr, 0, 2, With());
  victim.child.kill();
  victim.await_handler();
  EXPECT_NE(finish(sending), UCS_OK);
  EXPECT_EQ(finish(closing), UCS_OK);
}

TEST_P(UcpDeath, EndsAGracefulClose) {
  Victim victim;
  const Buffer out(bulk);
  victim.child.stop();
  void* const sending = send(victim.connection.ep, out, 2);
  void* const closing = ucp_ep_close_nbx(victim.connection.ep, With());
  victim.child.kill();
  EXPECT_NE(finish(sending), UCS_OK);
  EXPECT_NE(finish(closing), UCS_INPROGRESS);
}

void remove_handler(ucp_ep_h ep) {
  auto params = with_mask<ucp_ep_params_t>(UCP_EP_PARAM_FIELD_ERR_HANDLER);
  params.err_handler = {};
  must(finish(ucp_ep_modify_nb(ep, &params)));
}

// MPICH sets no error handler, and sees only a truncated receive and a call that is refused.
TEST_P(UcpDeath, InAJobFailsReceivesProbesAndSendsInWaysThatMpichSees) {
  Victim victim({.is_job = true});
  remove_handler(victim.connection.ep);
  const Node other;
  ucp_ep_h to_other = victim.node.connect(other.address()).ep;
  Buffer in(8);
  void* const receiving = victim.node.receive(in, 3);
  victim.child.kill();
  EXPECT_EQ(finish(receiving), UCS_ERR_MESSAGE_TRUNCATED);
  EXPECT_EQ(finish(victim.node.receive(in, 3)), UCS_ERR_MESSAGE_TRUNCATED);
  EXPECT_THAT(UCS_PTR_STATUS(send(to_other, in, 3)), means_a_lost_peer);
  ucp_tag_recv_info_t info{};
  ucp_tag_message_h message = victim.node.probe(3, true, info);
  EXPECT_EQ(finish(ucp_tag_msg_recv_nbx(victim.node.worker, in.data(), in.size(), message, With())),
            UCS_ERR_MESSAGE_TRUNCATED);
}

// MPICH connects to its two ranks first, and closes no endpoint in MPI_Comm_disconnect. With a
// second worker it has twice the peers, and Open MPI may connect to a rank at any time.
TEST_P(UcpDeath, OfAProcessThatMpichHasDisconnectedFromSparesTheJob) {
  enum class Mpi : std::uint8_t { mpich, mpich_still_connected, mpich_with_two_workers, open_mpi };
  for (const Mpi mpi :
       {Mpi::mpich, Mpi::mpich_still_connected, Mpi::mpich_with_two_workers, Mpi::open_mpi}) {
    Child third(Victim::live);
    Node node({.is_job = true, .masks_senders = mpi == Mpi::open_mpi});
    std::optional<Node> second;
    if (mpi == Mpi::mpich_with_two_workers) second.emplace(NodeOptions{.context = node.context});
    const Node rank;
    node.connect(node.address());
    ucp_ep_h to_rank = node.connect(rank.address()).ep;
    ucp_ep_h ep = node.connect(third.line().get_bytes()).ep;
    remove_handler(ep);
    must(finish(ucp_tag_send_sync_nbx(ep, nullptr, 0, 1, With())));
    if (mpi != Mpi::mpich_still_connected) MPI_Comm_disconnect(nullptr);
    third.kill();
    progress_until("the endpoint to fail", [&] { return flush(ep) != UCS_OK; });
    if (mpi == Mpi::mpich) {
      expect_to_carry(to_rank, rank);
    } else {
      EXPECT_EQ(finish(node.receive({}, 3)), UCS_ERR_MESSAGE_TRUNCATED);
    }
  }
}

}  // namespace
}  // namespace polyrail::test
