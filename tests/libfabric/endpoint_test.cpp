// An endpoint's life: binding, enabling, options, and closing it and what it uses.
#include <rdma/fi_collective.h>

#include "libfabric/rig.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

TEST(Endpoints, AreEnabledOnlyWithAQueueAndAddresses) {
  const Site site;
  const auto addresses = site.open_addresses();
  const auto queue = site.open_queue();
  const auto without_queue = site.open_endpoint();
  must(fi_ep_bind(without_queue.get(), &addresses->fid, 0));
  EXPECT_EQ(fi_enable(without_queue.get()), -FI_ENOCQ);
  must(fi_ep_bind(without_queue.get(), &queue->fid, FI_TRANSMIT));
  EXPECT_EQ(fi_enable(without_queue.get()), -FI_ENOCQ);
  must(fi_ep_bind(without_queue.get(), &queue->fid, FI_RECV));
  EXPECT_EQ(fi_enable(without_queue.get()), 0);

  const auto without_addresses = site.open_endpoint();
  must(fi_ep_bind(without_addresses.get(), &queue->fid, FI_TRANSMIT | FI_RECV));
  EXPECT_EQ(fi_enable(without_addresses.get()), -FI_ENOAV);
}

TEST(Endpoints, ThatOnlySendNeedNoReceiveQueue) {
  const Site site({.capabilities = FI_MSG | FI_SEND});
  const auto addresses = site.open_addresses();
  const auto queue = site.open_queue();
  const auto endpoint = site.open_endpoint();
  must(fi_ep_bind(endpoint.get(), &addresses->fid, 0));
  must(fi_ep_bind(endpoint.get(), &queue->fid, FI_TRANSMIT));
  EXPECT_EQ(fi_enable(endpoint.get()), 0);
  EXPECT_LT(fi_recv(endpoint.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
}

TEST(Endpoints, MoveNothingUntilEnabled) {
  const Site site;
  const auto endpoint = site.open_endpoint();
  fid_ep* const ep = endpoint.get();
  std::uint64_t word = 0;
  EXPECT_EQ(fi_send(ep, &word, 8, nullptr, 0, nullptr), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_tinject(ep, &word, 8, 0, 1), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_recv(ep, &word, 8, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_write(ep, &word, 8, nullptr, 0, 0, 1, nullptr), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_atomic(ep, &word, 1, nullptr, 0, 0, 1, FI_UINT64, FI_SUM, nullptr), -FI_EOPBADSTATE);
}

TEST(Endpoints, RefuseABindingThatMakesNoSense) {
  const Site site;
  const Site other;
  const auto foreign = other.open_queue();
  const auto addresses = site.open_addresses();
  const auto queue = site.open_queue();
  const auto counter = site.open_counter();
  const auto endpoint = site.open_endpoint();
  fid_ep* const ep = endpoint.get();
  EXPECT_EQ(fi_ep_bind(ep, &foreign->fid, FI_RECV), -FI_EDOMAIN);
  EXPECT_EQ(fi_ep_bind(ep, &site.fabric->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(ep, &queue->fid, FI_RECV | FI_PEEK), -FI_EBADFLAGS);
  EXPECT_EQ(fi_ep_bind(ep, &queue->fid, FI_SELECTIVE_COMPLETION), -FI_EBADFLAGS);
  EXPECT_EQ(fi_ep_bind(ep, &counter->fid, FI_PEEK), -FI_EBADFLAGS);

  must(fi_ep_bind(ep, &addresses->fid, 0));
  must(fi_ep_bind(ep, &queue->fid, FI_TRANSMIT | FI_RECV));
  must(fi_ep_bind(ep, &counter->fid, FI_WRITE));
  EXPECT_EQ(fi_ep_bind(ep, &site.open_addresses()->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(ep, &site.open_queue()->fid, FI_RECV), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(ep, &site.open_counter()->fid, FI_READ | FI_WRITE), -FI_EINVAL);
  must(fi_enable(ep));
  EXPECT_EQ(fi_ep_bind(ep, &site.open_counter()->fid, FI_SEND), -FI_EOPBADSTATE);
}

TEST(Endpoints, RefuseAttributesThatWereNeverOffered) {
  const Site site;
  fid_ep* endpoint = nullptr;
  const Owned<fi_info> connected(fi_dupinfo(site.info.get()));
  connected->ep_attr->type = FI_EP_MSG;
  EXPECT_EQ(fi_endpoint(site.domain.get(), connected.get(), &endpoint, nullptr), -FI_EINVAL);
  const Owned<fi_info> triggered(fi_dupinfo(site.info.get()));
  triggered->caps |= FI_TRIGGER;
  EXPECT_EQ(fi_endpoint(site.domain.get(), triggered.get(), &endpoint, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_endpoint(site.domain.get(), nullptr, &endpoint, nullptr), -FI_EINVAL);
}

TEST(Endpoints, SayWhichCallsDoNotExist) {
  const Node node;
  fid_ep* endpoint = nullptr;
  fid_pep* passive = nullptr;
  fid_stx* shared = nullptr;
  fid_wait* set = nullptr;
  fid_mc* group = nullptr;
  fi_wait_attr wait{};
  const Buffer name = node.name();
  fid_domain* const domain = node.domain.get();
  EXPECT_EQ(fi_scalable_ep(domain, node.info.get(), &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_passive_ep(node.fabric.get(), node.info.get(), &passive, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_stx_context(domain, nullptr, &shared, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_srx_context(domain, nullptr, &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_wait_open(node.fabric.get(), &wait, &set), -FI_ENOSYS);
  EXPECT_EQ(fi_tx_context(node.ep(), 0, nullptr, &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_connect(node.ep(), name.data(), nullptr, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_shutdown(node.ep(), 0), -FI_ENOSYS);
  EXPECT_EQ(fi_join(node.ep(), name.data(), 0, &group, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_barrier(node.ep(), 0, nullptr), -FI_ENOSYS);
  void* calls = nullptr;
  EXPECT_EQ(fi_open_ops(&domain->fid, "other", 0, &calls, nullptr), -FI_ENOSYS);
}

TEST(Endpoints, GiveTheSizeOfTheirName) {
  const Node node;
  std::size_t size = 0;
  EXPECT_EQ(fi_getname(&node.ep()->fid, nullptr, &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, 64U);

  Buffer start(10);
  size = start.size();
  EXPECT_EQ(fi_getname(&node.ep()->fid, start.data(), &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, 64U);
  EXPECT_TRUE(std::ranges::equal(start, std::span<const std::byte>(node.name()).first(10)));
}

TEST(Endpoints, KeepAnOptionAndRefuseOthers) {
  const Node node;
  fid* const endpoint = &node.ep()->fid;
  std::size_t value = 1234;
  std::size_t size = sizeof value;
  EXPECT_EQ(fi_setopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, size), 0);
  value = 0;
  EXPECT_EQ(fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size), 0);
  EXPECT_EQ(value, 1234U);

  EXPECT_EQ(fi_setopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, 1), -FI_EINVAL);
  EXPECT_EQ(fi_setopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_BUFFERED_MIN, &value, size),
            -FI_ENOPROTOOPT);
  EXPECT_EQ(fi_getopt(endpoint, 77, FI_OPT_MIN_MULTI_RECV, &value, &size), -FI_ENOPROTOOPT);
  size = 1;
  EXPECT_EQ(fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &size),
            -FI_ETOOSMALL);
}

TEST(Closing, AnObjectInUseIsRefusedAndStillWorks) {
  auto [node, other] = Pair({.counted = FI_SEND});
  for (fid* const used : {&node.fabric->fid, &node.domain->fid, &node.addresses->fid,
                          &node.queue->fid, &node.counter->fid}) {
    EXPECT_EQ(fi_close(used), -FI_EBUSY) << "class " << used->fclass;
  }
  greet(node, other);
}

TEST(Closing, ADomainWaitsForEachKindOfChild) {
  const Site site;
  Buffer memory(8);
  const auto expect_busy = [&](auto) { EXPECT_EQ(fi_close(&site.domain->fid), -FI_EBUSY); };
  expect_busy(site.open_addresses());
  expect_busy(site.open_queue());
  expect_busy(site.open_counter());
  expect_busy(site.open_endpoint());
  expect_busy(site.expose(memory, 1));
}

TEST(Closing, AnEndpointDropsItsOperationsSilently) {
  Buffer unmatched = pattern(bulk, 1);
  Buffer unfilled(8);
  auto [node, other] = Pair();
  node.send(unmatched, 1);
  node.receive(unfilled, 2);
  other.arrival(1);
  const auto start = Clock::now();
  node.endpoint.reset();
  EXPECT_LT(Clock::now() - start, 5s) << "it waited for a match until the peer timeout";
  EXPECT_TRUE(node.idle());
}

TEST(Closing, LeavesNoThreadAndNoDescriptor) {
  const auto use = [] {
    auto [node, other] = Pair({.wait = FI_WAIT_FD, .counted = FI_SEND});
    greet(node, other);
  };
  use();  // libfabric and the sanitizers keep some of their own
  const auto descriptors = open_descriptors();
  const auto threads = thread_ids().size();
  use();
  EXPECT_EQ(open_descriptors(), descriptors);
  await("the threads to end", [&] { return thread_ids().size() <= threads; });
}

}  // namespace
}  // namespace polyrail::test
