// FI_EP_DGRAM, here over UDP. tests/system/datagrams has the other rails.
#include <cstring>

#include "base/hash.h"
#include "libfabric/rig.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

constexpr std::size_t most = 1432;

Options datagrams(Options options = {}) {
  options.capabilities = FI_MSG | FI_SOURCE;
  options.type = FI_EP_DGRAM;
  return options;
}

Owned<fi_info> hints_of_type(fi_ep_type type, std::uint64_t capabilities = FI_MSG) {
  auto hints = hints_for(capabilities);
  hints->ep_attr->type = type;
  return hints;
}

// Of our entries, and of any that another provider has put on top of us.
std::vector<std::string> entries(const fi_info* hints) {
  std::vector<std::string> found;
  const auto all = query(hints);
  for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
    const std::string name = info->fabric_attr->prov_name;
    if (!name.starts_with("polyrail")) continue;
    found.push_back(name + " " + fi_tostr(&info->ep_attr->type, FI_TYPE_EP_TYPE));
  }
  return found;
}

void post_receive(Node& node, Buffer& buffer, std::uintptr_t number) {
  node.post(fi_recv, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, context(number));
}

void inject(Node& node, std::size_t size, std::uint64_t seed) {
  node.post(fi_inject, pattern(size, seed).data(), size, node.peer);
}

TEST(Datagram, ComesAfterTheReliableEntryAndNothingIsLayeredOnIt) {
  using testing::ElementsAre;
  const auto both = ElementsAre("polyrail FI_EP_RDM", "polyrail FI_EP_DGRAM");
  const auto reliable = ElementsAre("polyrail FI_EP_RDM");
  EXPECT_THAT(entries(nullptr), both);
  EXPECT_THAT(entries(hints_of_type(FI_EP_UNSPEC).get()), both);
  EXPECT_THAT(entries(hints_of_type(FI_EP_UNSPEC, FI_TAGGED).get()), reliable);
  EXPECT_THAT(entries(hints_of_type(FI_EP_RDM).get()), reliable);
  EXPECT_THAT(entries(hints_of_type(FI_EP_DGRAM).get()), ElementsAre("polyrail FI_EP_DGRAM"));
}

TEST(Datagram, OffersWhatItsRailCarriesAndNoMore) {
  const auto info = query(hints_of_type(FI_EP_DGRAM, 0).get());
  ASSERT_TRUE(info);
  EXPECT_EQ(info->caps, FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM);
  EXPECT_EQ(info->ep_attr->max_msg_size, most);
  EXPECT_EQ(info->tx_attr->inject_size, most);
  EXPECT_EQ(info->tx_attr->msg_order | info->domain_attr->cq_data_size, 0U);
  EXPECT_TRUE(query(info.get()));
  for (void (*const wish)(fi_info&) : std::initializer_list<void (*)(fi_info&)>{
           [](fi_info& hints) { hints.caps |= FI_TAGGED; },
           [](fi_info& hints) { hints.ep_attr->max_msg_size = most + 1; },
           [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAS; },
           [](fi_info& hints) { hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE; },
           [](fi_info& hints) { hints.domain_attr->cq_data_size = 4; }}) {
    const auto hints = hints_of_type(FI_EP_DGRAM);
    wish(*hints);
    EXPECT_FALSE(query(hints.get()));
  }
}

OVER_EACH_RAIL(DatagramOffer);

TEST_P(DatagramOffer, NeedsANetworkRail) {
  EXPECT_EQ(entries(nullptr).size(), GetParam() == "shm" ? 1U : 2U);
}

TEST(Datagram, ADomainKeepsToOneTypeOfEndpointAndName) {
  const Node unreliable(datagrams());
  const Node reliable;
  for (const auto& [node, other] : {std::pair(&unreliable, &reliable), {&reliable, &unreliable}}) {
    fid_ep* endpoint = nullptr;
    EXPECT_EQ(fi_endpoint(node->domain.get(), other->info.get(), &endpoint, nullptr), -FI_EINVAL);
    EXPECT_EQ(
        fi_av_insert(node->open_addresses().get(), other->name().data(), 1, nullptr, 0, nullptr),
        0);
  }
}

TEST(Datagram, ANameOnAnotherKindOfRailIsRefusedAndCanBeRemoved) {
  const Node node(datagrams());
  Buffer on_efa = Node(datagrams()).name();
  on_efa[1] = std::byte{4};
  const std::uint32_t checksum = hash32(std::span(on_efa).first(60));
  std::memcpy(&on_efa[60], &checksum, sizeof checksum);
  int error = 0;
  EXPECT_EQ(fi_av_insert(node.addresses.get(), on_efa.data(), 1, nullptr, FI_SYNC_ERR, &error), 0);
  EXPECT_EQ(error, FI_EHOSTUNREACH);

  const auto addresses = node.open_addresses();
  const auto endpoint = node.open_endpoint();
  std::array<fi_addr_t, 2> both{};
  must(fi_av_insert(addresses.get(), node.name().data(), 1, both.data(), 0, nullptr));
  must(fi_av_insert(addresses.get(), on_efa.data(), 1, &both[1], 0, nullptr));
  must(fi_ep_bind(endpoint.get(), &addresses->fid, 0));
  must(fi_ep_bind(endpoint.get(), &node.queue->fid, FI_TRANSMIT | FI_RECV));
  EXPECT_EQ(fi_enable(endpoint.get()), -FI_EHOSTUNREACH);
  must(fi_av_remove(addresses.get(), both.data(), 2, 0));
  EXPECT_EQ(fi_enable(endpoint.get()), 0);
  EXPECT_EQ(fi_inject(endpoint.get(), nullptr, 0, both[0]), -FI_EINVAL);
}

TEST(Datagram, EachCallMovesItsBytesAndNamesTheSource) {
  auto&& [first, second] = Pair(datagrams({.counted = FI_SEND | FI_RECV}));
  Buffer out = pattern(most, 1);
  const std::array<iovec, 2> from{part(std::span(out).first(9)), part(std::span(out).subspan(9))};
  const fi_msg message{from.data(), nullptr, 2, first.peer, context(3), 0};
  first.post(fi_send, out.data(), most, nullptr, first.peer, context(1));
  first.post(fi_sendv, from.data(), nullptr, 2, first.peer, context(2));
  first.post(fi_sendmsg, &message, FI_TRANSMIT_COMPLETE);
  inject(first, most, 1);
  for (std::uintptr_t number = 1; number <= 4; ++number) {
    Buffer in(most);
    const std::array<iovec, 2> to{part(std::span(in).first(70)), part(std::span(in).subspan(70))};
    const fi_msg room{to.data(), nullptr, 2, FI_ADDR_UNSPEC, context(number), 0};
    if (number == 1) second.post(fi_recvv, to.data(), nullptr, 2, FI_ADDR_UNSPEC, context(1));
    if (number == 2) second.post(fi_recvmsg, &room, 0);
    if (number > 2) post_receive(second, in, number);
    const Entry entry = second.done(context(number), received);
    EXPECT_EQ(entry.len, most);
    EXPECT_EQ(entry.source, second.peer);
    EXPECT_EQ(in, out);
    if (number < 4) first.done(context(number), sent);
  }
  EXPECT_TRUE(first.idle());
  EXPECT_EQ(fi_cntr_read(first.counter.get()), 4U);
  EXPECT_EQ(fi_cntr_read(second.counter.get()), 4U);
}

TEST(Datagram, FailuresGetEntriesEvenWhereSuccessesDoNot) {
  auto&& [first, second] = Pair(datagrams({.selective = true}));
  Buffer in(60);
  const std::array<iovec, 2> to{part(std::span(in).first(7)), part(std::span(in).subspan(7))};
  post_receive(second, in, 1);
  post_receive(second, in, 2);
  second.post(fi_recvv, to.data(), nullptr, 2, FI_ADDR_UNSPEC, context(3));
  post_receive(second, in, 4);
  must(fi_cancel(&second.ep()->fid, context(2)));
  second.failed(context(2), FI_ECANCELED);
  for (const std::uintptr_t number : {1, 3}) {
    inject(first, 100, number);
    const Entry entry = second.failed(context(number), FI_ETRUNC);
    EXPECT_EQ(entry.len, 60U);
    EXPECT_EQ(entry.olen, 40U);
    EXPECT_TRUE(holds(in, number));
  }
  first.post(fi_send, pattern(60, 4).data(), 60, nullptr, first.peer, context(4));
  EXPECT_TRUE(first.idle());
  EXPECT_TRUE(second.idle());
  EXPECT_TRUE(holds(in, 4));
}

TEST(Datagram, RefusesWhatItCannotDo) {
  auto&& [first, second] = Pair(datagrams());
  Buffer bytes(most + 1);
  const std::vector<iovec> parts(5, part(std::span(bytes).first(1000)));
  const fi_msg message{parts.data(), nullptr, 1, first.peer, nullptr, 0};
  fid_ep* const ep = first.ep();
  EXPECT_EQ(fi_inject(ep, bytes.data(), most + 1, first.peer), -FI_EMSGSIZE);
  EXPECT_EQ(fi_sendv(ep, parts.data(), nullptr, 2, first.peer, nullptr), -FI_EMSGSIZE);
  EXPECT_EQ(fi_recvv(ep, parts.data(), nullptr, 5, FI_ADDR_UNSPEC, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_inject(ep, nullptr, 1, first.peer), -FI_EINVAL);
  EXPECT_EQ(fi_inject(ep, bytes.data(), 1, first.peer + 1), -FI_EINVAL);
  EXPECT_EQ(fi_sendmsg(ep, &message, FI_DELIVERY_COMPLETE), -FI_EBADFLAGS);
  EXPECT_EQ(fi_tinject(ep, bytes.data(), 1, first.peer, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_inject_write(ep, bytes.data(), 1, first.peer, 0, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_inject(first.open_endpoint().get(), bytes.data(), 1, 0), -FI_EOPBADSTATE);
  for (std::size_t i = 0; i < first.info->rx_attr->size; ++i) post_receive(first, bytes, 1);
  EXPECT_EQ(fi_recv(ep, bytes.data(), 1, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EAGAIN);
}

TEST(Datagram, ARemovedSenderHasNoAddressUntilItsTextIsInserted) {
  auto&& [first, second] = Pair(datagrams());
  fid_av* const addresses = second.addresses.get();
  std::array<char, 256> text{};
  std::size_t size = text.size();
  fi_av_straddr(addresses, first.name().data(), text.data(), &size);
  must(fi_av_remove(addresses, &second.peer, 1, 0));
  Buffer in(8);
  const auto source = [&, &sender = first, &receiver = second] {
    inject(sender, 8, 1);
    post_receive(receiver, in, 1);
    return receiver.done(context(1), received).source;
  };
  EXPECT_EQ(source(), FI_ADDR_NOTAVAIL);
  EXPECT_EQ(fi_av_insertsvc(addresses, "polyrail:41", nullptr, &second.peer, 0, nullptr), 0);
  ASSERT_EQ(fi_av_insertsvc(addresses, text.data(), nullptr, &second.peer, 0, nullptr), 1);
  EXPECT_EQ(source(), second.peer);
}

TEST(Datagram, AWaitSleepsUntilThereIsBothADatagramAndAReceive) {
  Pair pair(datagrams({.threading = FI_THREAD_SAFE, .wait = FI_WAIT_FD}));
  fid_cq* const queue = pair.second.queue.get();
  fi_cq_tagged_entry entry{};
  Buffer in(8);
  inject(pair.first, 8, 1);
  const auto before = processor_time();
  EXPECT_EQ(fi_cq_sread(queue, &entry, 1, nullptr, 200), -FI_EAGAIN);
  EXPECT_LT(processor_time() - before, 100ms);

  const auto wakes_for = [&](const std::function<void()>& act, std::uint64_t seed) {
    const auto start = Clock::now();
    const std::jthread other([&] {
      std::this_thread::sleep_for(a_while);
      act();
    });
    EXPECT_EQ(fi_cq_sread(queue, &entry, 1, nullptr, patience_ms), 1);
    EXPECT_LT(Clock::now() - start, patience / 2);
    EXPECT_TRUE(holds(in, seed));
  };
  wakes_for([&] { post_receive(pair.second, in, 1); }, 1);
  post_receive(pair.second, in, 2);
  wakes_for([&] { inject(pair.first, 8, 2); }, 2);
}

}  // namespace
}  // namespace polyrail::test
