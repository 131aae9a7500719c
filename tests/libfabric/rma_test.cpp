// fi_rma(3): reads and writes, in every form of the calls.
#include <array>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Rma);

constexpr std::uint64_t key = 77;
constexpr std::uint64_t written = FI_RMA | FI_WRITE;
constexpr std::uint64_t fetched = FI_RMA | FI_READ;
constexpr std::uint64_t announced = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;

TEST_P(Rma, MovesEverySizeWhileTheTargetMakesNoCall) {
  auto [origin, target] = Pair();
  origin.partner = nullptr;
  Buffer memory(bulk + 3);
  const auto region = target.expose(memory, key);
  for (const std::size_t size : {0UL, 1UL, 300UL, 64 * kib, bulk}) {
    const Buffer out = pattern(size, size);
    origin.post(fi_write, out.data(), size, nullptr, origin.peer, 3, key, context(1));
    origin.done(context(1), written);
    Buffer in(size);
    origin.post(fi_read, in.data(), size, nullptr, origin.peer, 3, key, context(2));
    origin.done(context(2), fetched);
    EXPECT_TRUE(holds(in, size)) << size;
  }
  EXPECT_TRUE(target.idle());
  EXPECT_TRUE(holds(std::span(memory).subspan(3), bulk));
}

TEST_P(Rma, GathersAndScatters) {
  auto [origin, target] = Pair();
  Buffer memory(200);
  const auto region = target.expose(memory, key);
  Buffer out = pattern(100, 1);
  Buffer in(100);
  const std::array from{part(std::span(out).first(7)), iovec{}, part(std::span(out).subspan(7))};
  const std::array into{part(std::span(in).first(60)), part(std::span(in).subspan(60))};
  const fi_rma_iov second_half{100, 100, key};
  const fi_msg_rma write{from.data(), nullptr, 3, origin.peer, &second_half, 1, context(1), 0};
  const fi_msg_rma read{into.data(), nullptr, 2, origin.peer, &second_half, 1, context(2), 0};

  origin.post(fi_writev, from.data(), nullptr, 3, origin.peer, 0, key, context(1));
  origin.post(fi_writemsg, &write, FI_DELIVERY_COMPLETE | FI_MORE);
  for (int count = 0; count < 2; ++count) origin.done(context(1), written);
  origin.post(fi_readv, into.data(), nullptr, 2, origin.peer, 0, key, context(2));
  origin.done(context(2), fetched);
  EXPECT_EQ(in, out);
  fill(in, 2);
  origin.post(fi_readmsg, &read, 0);
  origin.done(context(2), fetched);
  EXPECT_EQ(in, out);
}

TEST_P(Rma, AnInjectedWriteFreesItsBufferAtOnce) {
  auto [origin, target] = Pair({.counted = FI_WRITE}, {});
  Buffer memory(512);
  const auto region = target.expose(memory, key);
  Buffer out = pattern(257, 1);
  EXPECT_EQ(fi_inject_write(origin.ep(), out.data(), 257, origin.peer, 0, key), -FI_EMSGSIZE);
  origin.post(fi_inject_write, out.data(), 256, origin.peer, 0, key);
  fill(out, 2);
  const std::array parts{part(std::span(out).first(6)), part(std::span(out).subspan(6, 250))};
  const fi_rma_iov there{256, 256, key};
  const fi_msg_rma message{parts.data(), nullptr, 2, origin.peer, &there, 1, context(1), 0};
  origin.post(fi_writemsg, &message, FI_INJECT);
  fill(out, 3);
  origin.done(context(1), written);
  EXPECT_EQ(fi_cntr_wait(origin.counter.get(), 2, patience_ms), 0);
  EXPECT_TRUE(origin.idle());
  EXPECT_TRUE(holds(std::span(memory).first(256), 1));
  EXPECT_TRUE(holds(std::span(memory).last(256), 2));
}

TEST_P(Rma, DataReachesTheTargetsQueueAfterTheBytesAndTakesNoReceive) {
  auto [origin, target] = Pair({}, {.selective = true, .two_queues = true});
  Buffer memory(bulk);
  const auto region = target.expose(memory, key);
  target.post(fi_recv, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(9));
  const auto expect = [&](std::uint64_t data, std::size_t size) {
    std::optional<Entry> entry;
    await("the data", [&] { return (entry = take(target.receive_queue.get())).has_value(); });
    EXPECT_EQ(entry->op_context, nullptr);
    EXPECT_EQ(entry->flags, announced);
    EXPECT_EQ(entry->data, data);
    EXPECT_EQ(entry->len, size);
    EXPECT_EQ(entry->source, target.peer);
    EXPECT_TRUE(holds(std::span(memory).first(size), data));
  };
  Buffer out = pattern(bulk, ~0ULL);
  origin.post(fi_writedata, out.data(), bulk, nullptr, ~0ULL, origin.peer, 0, key, context(1));
  expect(~0ULL, bulk);
  origin.done(context(1), written);
  fill(out, 0);
  origin.post(fi_inject_writedata, out.data(), 8, 0, origin.peer, 0, key);
  expect(0, 8);
  const fi_rma_iov nowhere{0, 0, key};
  const fi_msg_rma message{nullptr, nullptr, 0, origin.peer, &nowhere, 1, context(1), 5};
  origin.post(fi_writemsg, &message, FI_REMOTE_CQ_DATA);
  expect(5, 0);
  origin.done(context(1), written);
}

TEST_P(Rma, ASilentOperationReportsOnlyItsFailure) {
  auto [origin, target] = Pair({.selective = true, .counted = FI_WRITE}, {});
  Buffer memory(8);
  const auto region = target.expose(memory, key);
  const Buffer out = pattern(8, 1);
  origin.post(fi_write, out.data(), 8, nullptr, origin.peer, 0, key, context(1));
  EXPECT_EQ(fi_cntr_wait(origin.counter.get(), 1, patience_ms), 0);
  origin.post(fi_writedata, out.data(), 8, nullptr, 5, origin.peer, 1, key, context(2));
  EXPECT_EQ(origin.failed(context(2), FI_EACCES).flags, written);
  origin.post(fi_inject_write, out.data(), 8, origin.peer, 0, key + 1);
  EXPECT_EQ(origin.next().err, FI_ENOKEY);
  EXPECT_EQ(fi_cntr_readerr(origin.counter.get()), 2U);
  EXPECT_TRUE(origin.idle() && target.idle());
}

TEST_P(Rma, KeepsTheOrderThatWasAskedFor) {
  auto [origin, target] = Pair({.order = FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW});
  EXPECT_GE(origin.info->ep_attr->max_order_raw_size, bulk);
  Buffer memory(bulk);
  const auto region = target.expose(memory, key);
  const Buffer large = pattern(bulk, 1);
  const std::array words{pattern(8, 2), pattern(8, 3)};
  Buffer in(bulk);
  origin.post(fi_write, large.data(), bulk, nullptr, origin.peer, 0, key, nullptr);
  origin.post(fi_write, words[0].data(), 8, nullptr, origin.peer, bulk - 8, key, nullptr);
  origin.post(fi_read, in.data(), bulk, nullptr, origin.peer, 0, key, nullptr);
  origin.post(fi_write, words[1].data(), 8, nullptr, origin.peer, bulk - 8, key, nullptr);
  for (int count = 0; count < 4; ++count) EXPECT_EQ(origin.next().err, 0);
  EXPECT_TRUE(holds(std::span(in).first(bulk - 8), 1));
  EXPECT_TRUE(holds(std::span(in).last(8), 2));
  EXPECT_TRUE(holds(std::span(memory).last(8), 3));
}

TEST(Transfer, ReachesItsOwnEndpoint) {
  Node node;
  Buffer memory(bulk);
  const auto region = node.expose(memory, key);
  const Buffer out = pattern(bulk, 1);
  node.post(fi_writedata, out.data(), bulk, nullptr, 5, node.insert(node.name()), 0, key,
            context(1));
  node.done(context(1), written);
  EXPECT_EQ(node.done(nullptr, announced).data, 5U);
  EXPECT_TRUE(holds(memory, 1));
}

TEST(Transfer, WithBadArgumentsIsNotPosted) {
  auto [origin, target] = Pair();
  Buffer bytes(8);
  const iovec whole = part(bytes);
  const std::vector<fi_rma_iov> places(origin.info->tx_attr->rma_iov_limit + 1, {0, 4, key});
  fi_msg_rma message{&whole, nullptr, 1, origin.peer, places.data(), places.size(), nullptr, 0};
  EXPECT_EQ(fi_writemsg(origin.ep(), &message, 0), -FI_EINVAL);
  message.rma_iov_count = 0;
  EXPECT_EQ(fi_readmsg(origin.ep(), &message, 0), -FI_EINVAL);
  message.rma_iov_count = 1;
  EXPECT_EQ(fi_writemsg(origin.ep(), &message, 0), -FI_EINVAL) << "8 bytes do not fit in 4";
  const fi_rma_iov fitting{0, 8, key};
  message.rma_iov = &fitting;
  EXPECT_EQ(fi_writemsg(origin.ep(), &message, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
  EXPECT_EQ(fi_readmsg(origin.ep(), &message, FI_PEEK), -FI_EBADFLAGS);
  EXPECT_EQ(fi_read(origin.ep(), bytes.data(), 8, nullptr, 5, 0, key, nullptr), -FI_EINVAL);
  EXPECT_TRUE(origin.idle());
}

}  // namespace
}  // namespace polyrail::test
