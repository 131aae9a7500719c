// fi_cq(3): formats, error entries, selective completion and the levels.
#include <array>
#include <cstring>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Levels);

// Each format is a prefix of the next, so one set of values serves for all.
template <typename Format>
void expect_format(fi_cq_format format) {
  auto [sender, receiver] = Pair({}, {.format = format});
  std::array<std::uint64_t, 3> in{};
  for (std::uint64_t tag = 1; tag <= in.size(); ++tag) {
    receiver.post(fi_trecv, &in[tag - 1], 8, nullptr, FI_ADDR_UNSPEC, tag, 0, context(tag));
    sender.post(fi_tinjectdata, "1234567", tag, 10 * tag, sender.peer, tag);
  }
  std::array<Format, 4> entries{};
  std::size_t count = 0;
  await("three entries", [&] {
    const ssize_t result = fi_cq_read(receiver.queue.get(), &entries[count], 3 - count);
    if (result != -FI_EAGAIN) must(result);
    return (count += std::max<ssize_t>(result, 0)) == 3;
  });
  for (std::uint64_t tag = 1; tag <= 3; ++tag) {
    fi_cq_tagged_entry expected{
        context(tag), received_tagged | FI_REMOTE_CQ_DATA, tag, nullptr, 10 * tag, tag};
    if constexpr (requires { entries[0].buf; }) expected.buf = entries[tag - 1].buf;
    EXPECT_EQ(std::memcmp(&entries[tag - 1], &expected, sizeof(Format)), 0) << format;
  }
  EXPECT_TRUE(blank(std::as_bytes(std::span(entries).last(1))));
}

TEST(Queues, FillEntriesOfEachFormat) {
  expect_format<fi_cq_entry>(FI_CQ_FORMAT_CONTEXT);
  expect_format<fi_cq_msg_entry>(FI_CQ_FORMAT_MSG);
  expect_format<fi_cq_data_entry>(FI_CQ_FORMAT_DATA);
  expect_format<fi_cq_tagged_entry>(FI_CQ_FORMAT_TAGGED);
  expect_format<fi_cq_entry>(FI_CQ_FORMAT_UNSPEC);
}

TEST(Queues, RefuseAttributesThatTheyLack) {
  const Site site;
  const auto open = [&](const auto& set) {
    auto attributes = with<fi_cq_attr>(set);
    fid_cq* queue = nullptr;
    return fi_cq_open(site.domain.get(), &attributes, &queue, nullptr);
  };
  EXPECT_EQ(open([](auto& wanted) { wanted.format = static_cast<fi_cq_format>(7); }), -FI_EINVAL);
  EXPECT_EQ(open([](auto& wanted) { wanted.flags = FI_PEEK; }), -FI_EBADFLAGS);
  EXPECT_EQ(open([](auto& wanted) { wanted.wait_obj = FI_WAIT_SET; }), -FI_ENOSYS);
  EXPECT_EQ(open([](auto& wanted) { wanted.wait_obj = FI_WAIT_MUTEX_COND; }), -FI_ENOSYS);
}

TEST(Queues, KeepAnErrorInItsPlaceAmongSuccesses) {
  auto [sender, receiver] = Pair({}, {.two_queues = true});
  fid_cq* const queue = receiver.receive_queue.get();
  std::array in{Buffer(8), Buffer(4), Buffer(8)};
  const Buffer out = pattern(8, 1);
  for (std::uint64_t tag = 1; tag <= 3; ++tag) {
    receiver.receive(in[tag - 1], tag);
    sender.send(out, tag, FI_MATCH_COMPLETE);
    sender.done(context(tag), sent_tagged);
  }
  std::array<fi_cq_tagged_entry, 3> entries{};
  fi_cq_err_entry error{};
  ASSERT_EQ(fi_cq_read(queue, entries.data(), 3), 1);
  for (int count = 0; count < 2; ++count)
    EXPECT_EQ(fi_cq_read(queue, entries.data(), 3), -FI_EAVAIL);
  ASSERT_EQ(fi_cq_readerr(queue, &error, 0), 1);
  EXPECT_EQ(error.op_context, context(2));
  EXPECT_EQ(error.tag, 2U);
  EXPECT_EQ(fi_cq_readerr(queue, &error, 0), -FI_EAGAIN);
  ASSERT_EQ(fi_cq_read(queue, entries.data(), 3), 1);
  EXPECT_EQ(entries[0].op_context, context(3));
  EXPECT_EQ(fi_cq_read(queue, entries.data(), 3), -FI_EAGAIN);
}

TEST(Queues, PutAnErrorIntoWordsWithinTheGivenRoom) {
  Node node;
  fid_cq* const queue = node.queue.get();
  Buffer nothing;
  node.receive(nothing, 1);
  must(fi_cancel(&node.ep()->fid, context(1)));
  fi_cq_tagged_entry entry{};
  await("the error", [&] { return fi_cq_read(queue, &entry, 1) == -FI_EAVAIL; });

  std::array<char, 4> detail{};
  fi_cq_err_entry error{};
  error.err_data = detail.data();
  error.err_data_size = detail.size();
  ASSERT_EQ(fi_cq_readerr(queue, &error, 0), 1);
  EXPECT_EQ(error.err_data, detail.data());
  EXPECT_LE(error.err_data_size, detail.size());
  EXPECT_THAT(fi_cq_strerror(queue, error.prov_errno, nullptr, nullptr, 0),
              testing::HasSubstr("cancel"));
  std::array<char, 5> words{'x', 'x', 'x', 'x', 'x'};
  fi_cq_strerror(queue, error.prov_errno, error.err_data, words.data(), words.size());
  EXPECT_STREQ(words.data(), "canc");
  EXPECT_NE(fi_cq_strerror(queue, -12345, nullptr, nullptr, 0), nullptr);
}

TEST(Queues, LoseNothingBeyondTheirSize) {
  auto [sender, receiver] = Pair({.queue_size = 4});
  constexpr std::uint64_t count = 5000;
  Buffer nothing;
  for (std::uint64_t tag = 0; tag < count; ++tag) receiver.receive(nothing, tag);
  for (std::uint64_t tag = 0; tag < count; ++tag) sender.send(nothing, tag);
  for (std::uint64_t tag = 0; tag < count; ++tag) ASSERT_EQ(sender.next().op_context, context(tag));
  for (std::uint64_t tag = 0; tag < count; ++tag)
    ASSERT_EQ(receiver.next().op_context, context(tag));
}

TEST(Queues, ThatNobodyReadsFillUpAndThenSayTryAgain) {
  Node node;
  const fi_msg_tagged peek{nullptr, nullptr, 0, FI_ADDR_UNSPEC, 1, 0, context(1), 0};
  std::size_t count = 0;
  while (count <= mib && fi_trecvmsg(node.ep(), &peek, FI_PEEK) == 0) ++count;
  EXPECT_EQ(count, mib);
  EXPECT_EQ(fi_trecvmsg(node.ep(), &peek, FI_PEEK), -FI_EAGAIN);
  node.failed(context(1), FI_ENOMSG);
  EXPECT_EQ(fi_trecvmsg(node.ep(), &peek, FI_PEEK), 0);
}

TEST(Queues, GetOnlyTheDirectionThatTheyAreBoundTo) {
  Node node({.two_queues = true});
  node.peer = node.insert(node.name());
  Buffer nothing;
  node.receive(nothing, 1);
  node.send(nothing, 1);
  for (const auto& [queue, flags] :
       {std::pair{node.receive_queue.get(), received_tagged}, {node.queue.get(), sent_tagged}}) {
    std::optional<Entry> entry;
    await("an entry", [&] { return (entry = take(queue)).has_value(); });
    EXPECT_EQ(entry->flags, flags);
  }
  EXPECT_TRUE(node.idle());
}

TEST(Queues, ServeSeveralEndpointsWithoutStarvingOne) {
  auto [node, other] = Pair();
  auto second = node.open_endpoint();
  must(fi_ep_bind(second.get(), &node.addresses->fid, 0));
  must(fi_ep_bind(second.get(), &node.queue->fid, FI_TRANSMIT | FI_RECV));
  must(fi_enable(second.get()));
  must(fi_trecv(second.get(), nullptr, 0, nullptr, node.peer, 7, 0, context(7)));
  other.post(fi_tinject, nullptr, 0, other.insert(name_of(second.get())), 7);

  // The first endpoint always has a completion ready.
  const fi_addr_t self = node.insert(node.name());
  Entry entry{};
  for (const Deadline deadline("the second endpoint's turn"); entry.op_context != context(7);
       deadline.check()) {
    node.post(fi_tinject, nullptr, 0, self, 1);
    node.post(fi_trecv, nullptr, 0, nullptr, self, 1, 0, context(1));
    entry = node.next();
  }
  EXPECT_EQ(entry.source, node.peer);
  second.reset();
  greet(node, other);
}

TEST(Selective, ReportsOnlyWhatAsksForItOrFails) {
  auto [sender, receiver] = Pair({.selective = true});
  const Buffer out = pattern(8, 2);
  std::array in{Buffer(8), Buffer(8), Buffer(4)};
  receiver.post(fi_trecv, in[0].data(), 8, nullptr, FI_ADDR_UNSPEC, 1, 0, context(1));
  receiver.receive(in[1], 2, FI_COMPLETION);
  receiver.receive(in[2], 3);
  sender.post(fi_tsend, out.data(), 8, nullptr, sender.peer, 1, context(1));
  sender.send(out, 2);
  sender.send(out, 3, FI_COMPLETION);
  receiver.done(context(2), received_tagged);
  receiver.failed(context(3), FI_ETRUNC);
  sender.done(context(3), sent_tagged);
  EXPECT_TRUE(sender.idle() && receiver.idle());
  EXPECT_EQ(in[0], out);
}

TEST(Selective, TakesItsDefaultFromTheEndpointButNotForCallsWithFlags) {
  Node node({.transmit_flags = FI_COMPLETION, .selective = true});
  node.peer = node.insert(node.name());
  fid* const endpoint = &node.ep()->fid;
  const Buffer nothing;
  node.send(nothing, 1);
  node.post(fi_tinject, nullptr, 0, node.peer, 2);
  node.post(fi_tsend, nullptr, 0, nullptr, node.peer, 3, context(3));
  node.done(context(3), sent_tagged);

  std::uint64_t flags = FI_TRANSMIT;
  must(fi_control(endpoint, FI_GETOPSFLAG, &flags));
  EXPECT_EQ(flags & ~FI_TRANSMIT, FI_COMPLETION);
  flags = FI_TRANSMIT;
  must(fi_control(endpoint, FI_SETOPSFLAG, &flags));
  node.post(fi_tsend, nullptr, 0, nullptr, node.peer, 4, context(4));
  EXPECT_TRUE(node.idle());
  flags = FI_TRANSMIT | FI_RECV;
  EXPECT_EQ(fi_control(endpoint, FI_SETOPSFLAG, &flags), -FI_EINVAL);
  flags = FI_TRANSMIT | FI_COMMIT_COMPLETE;
  EXPECT_EQ(fi_control(endpoint, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
}

TEST(Selective, ASilentReceiveCanBeCancelled) {
  Node node({.selective = true});
  Buffer nothing;
  node.receive(nothing, 1);
  must(fi_cancel(&node.ep()->fid, context(1)));
  node.failed(context(1), FI_ECANCELED);
}

TEST_P(Levels, BelowMatchingNeedNoReceive) {
  auto [sender, receiver] = Pair();
  const Buffer out = pattern(100, 3);
  for (const std::uint64_t level :
       {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    sender.send(out, 1, level);
    sender.done(context(1), sent_tagged);
  }
}

TEST_P(Levels, DeliveryMeansThatThePostedBufferIsFilled) {
  auto [sender, receiver] = Pair({.transmit_flags = FI_DELIVERY_COMPLETE}, {});
  greet(sender, receiver);
  for (const std::size_t size : {100UL, bulk}) {
    const Buffer out = pattern(size, 4);
    Buffer in(size);
    receiver.receive(in, 1);
    sender.post(fi_tsend, out.data(), size, nullptr, sender.peer, 1, context(1));
    sender.done(context(1), sent_tagged);
    receiver.progress();  // orders the bytes for the thread sanitizer
    EXPECT_TRUE(holds(in, 4));
    receiver.done(context(1), received_tagged);
  }
}

TEST_P(Levels, MatchingWaitsForTheReceive) {
  auto [sender, receiver] = Pair();
  const Buffer out = pattern(100, 5);
  sender.send(out, 1, FI_MATCH_COMPLETE);
  receiver.arrival(1);
  EXPECT_TRUE(sender.idle());
  Buffer in(100);
  receiver.receive(in, 1);
  sender.done(context(1), sent_tagged);
  receiver.done(context(1), received_tagged);
}

}  // namespace
}  // namespace polyrail::test
