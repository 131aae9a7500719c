// fi_av(3): inserting, removing, looking up and printing addresses, and FI_SOURCE.
#include <array>
#include <cstring>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

using testing::ElementsAre;

Buffer joined(std::initializer_list<Buffer> names) {
  Buffer all;
  for (const Buffer& name : names) all.insert(all.end(), name.begin(), name.end());
  return all;
}

Buffer damaged(Buffer name) {
  name[20] ^= std::byte{1};
  return name;
}

std::string text_of(const Node& node, const Buffer& name) {
  std::size_t size = 0;
  fi_av_straddr(node.addresses.get(), name.data(), nullptr, &size);
  std::string text(size, 'x');
  EXPECT_EQ(fi_av_straddr(node.addresses.get(), name.data(), text.data(), &size), text.data());
  EXPECT_EQ(std::strlen(text.c_str()) + 1, size);
  text.pop_back();
  return text;
}

TEST(Addresses, OfEachTypeReachTheirEndpoint) {
  for (const fi_av_type type : {FI_AV_MAP, FI_AV_TABLE, FI_AV_UNSPEC}) {
    auto [sender, receiver] = Pair({.av_type = type});
    greet(sender, receiver);
  }
  const Site site;
  fi_av_attr attributes{};
  fid_av* opened = nullptr;
  must(fi_av_open(site.domain.get(), &attributes, &opened, nullptr));
  const Owned<fid_av> addresses(opened);
  EXPECT_NE(attributes.type, FI_AV_UNSPEC);
}

TEST(Addresses, InATableTakeTheLowestFreeIndex) {
  const std::array<Node, 4> nodes;
  fid_av* const table = nodes[0].addresses.get();
  const Buffer three = joined({nodes[0].name(), nodes[1].name(), nodes[2].name()});
  EXPECT_EQ(fi_av_insert(table, three.data(), 3, nullptr, FI_MORE, nullptr), 3);
  EXPECT_EQ(nodes[0].insert(nodes[3].name()), 3U);
  std::array<fi_addr_t, 3> indices{0, 2, 1};
  must(fi_av_remove(table, indices.data(), 3, 0));
  EXPECT_EQ(fi_av_insert(table, three.data(), 3, indices.data(), 0, nullptr), 3);
  EXPECT_THAT(indices, ElementsAre(0, 1, 2));
  EXPECT_EQ(fi_av_insert(table, nullptr, 0, nullptr, 0, nullptr), 0);
}

TEST(Addresses, ThatAreDamagedFailOneByOne) {
  const std::array<Node, 2> nodes;
  const Buffer names =
      joined({Buffer(64), nodes[0].name(), damaged(nodes[1].name()), nodes[1].name()});
  std::array<fi_addr_t, 4> indices{};
  std::array<int, 4> errors{7, 7, 7, 7};
  EXPECT_EQ(fi_av_insert(nodes[0].addresses.get(), names.data(), 4, indices.data(), FI_SYNC_ERR,
                         errors.data()),
            2);
  EXPECT_THAT(indices, ElementsAre(FI_ADDR_NOTAVAIL, 0, FI_ADDR_NOTAVAIL, 1));
  EXPECT_THAT(errors, ElementsAre(FI_EINVAL, 0, FI_EINVAL, 0));
}

TEST(Addresses, AreLookedUpWholeOrInPart) {
  auto [node, other] = Pair();
  Buffer name(100);
  std::size_t size = 10;
  EXPECT_EQ(fi_av_lookup(node.addresses.get(), node.peer, name.data(), &size), 0);
  EXPECT_EQ(size, 64U);
  EXPECT_TRUE(blank(std::span(name).subspan(10)));
  size = name.size();
  EXPECT_EQ(fi_av_lookup(node.addresses.get(), node.peer, name.data(), &size), 0);
  name.resize(size);
  EXPECT_EQ(name, other.name());
  EXPECT_EQ(fi_av_lookup(node.addresses.get(), 1, name.data(), &size), -FI_EINVAL);
}

TEST(Addresses, HaveATextThatCanBeInsertedOrResolved) {
  auto [sender, receiver] = Pair();
  const std::string text = text_of(sender, receiver.name());
  must(fi_av_remove(sender.addresses.get(), &sender.peer, 1, 0));
  EXPECT_EQ(
      fi_av_insertsvc(sender.addresses.get(), text.c_str(), nullptr, &sender.peer, 0, nullptr), 1);
  greet(sender, receiver);

  fi_info* found = nullptr;
  must(fi_getinfo(api_version, text.c_str(), nullptr, 0, hints_for(FI_MSG).get(), &found));
  const Owned<fi_info> info(found);
  const auto* const destination = static_cast<const std::byte*>(info->dest_addr);
  EXPECT_EQ(Buffer(destination, destination + info->dest_addrlen), receiver.name());

  std::array<char, 8> start{};
  std::size_t size = start.size();
  fi_av_straddr(sender.addresses.get(), receiver.name().data(), start.data(), &size);
  EXPECT_EQ(start.data(), text.substr(0, 7));
  EXPECT_EQ(size, text.size() + 1);
  EXPECT_NE(text_of(sender, Buffer(64)), text);

  fi_addr_t index = 0;
  EXPECT_LE(fi_av_insertsvc(sender.addresses.get(), "127.0.0.1", "4711", &index, 0, nullptr), 0);
}

TEST(Addresses, TheSourceInAnEntryIsTheEndpointItself) {
  Node node;
  const auto* const source = static_cast<const std::byte*>(node.info->src_addr);
  node.peer = node.insert(Buffer(source, source + node.info->src_addrlen));
  greet(node, node);
}

TEST(Addresses, RefuseWhatTheyLack) {
  const Node node;
  const auto open = [&](const auto& set) {
    auto attributes = with<fi_av_attr>(set);
    fid_av* addresses = nullptr;
    return fi_av_open(node.domain.get(), &attributes, &addresses, nullptr);
  };
  EXPECT_EQ(open([](auto& wanted) { wanted.name = "shared"; }), -FI_ENOSYS);
  EXPECT_EQ(open([](auto& wanted) { wanted.flags = FI_PEEK; }), -FI_EBADFLAGS);
  EXPECT_EQ(open([](auto& wanted) { wanted.type = static_cast<fi_av_type>(3); }), -FI_EINVAL);
  fid_av* const table = node.addresses.get();
  fi_addr_t index = 0;
  EXPECT_EQ(fi_av_insert(table, node.name().data(), 1, &index, FI_PEEK, nullptr), -FI_EBADFLAGS);
  EXPECT_EQ(fi_av_remove(table, &index, 1, 0), -FI_EINVAL);
  index = node.insert(node.name());
  EXPECT_EQ(fi_av_remove(table, &index, 1, FI_MORE), -FI_EBADFLAGS);
}

OVER_EACH_RAIL(Peers);

TEST_P(Peers, AReusedIndexReachesOnlyItsNewEndpoint) {
  auto [sender, old] = Pair();
  greet(sender, old);
  must(fi_av_remove(sender.addresses.get(), &sender.peer, 1, 0));
  EXPECT_EQ(fi_tinject(sender.ep(), nullptr, 0, sender.peer, 1), -FI_EINVAL);

  Node fresh;
  fresh.partner = &sender;
  EXPECT_EQ(sender.insert(fresh.name()), sender.peer);
  greet(sender, fresh);
}

TEST_P(Peers, ThatWereRemovedCanBeInsertedAgain) {
  auto [node, other] = Pair();
  for (int round = 0; round < 6; ++round) {
    greet(node, other);
    greet(other, node);
    must(fi_av_remove(node.addresses.get(), &node.peer, 1, 0));
    if (round % 2 == 1) std::this_thread::sleep_for(a_while);  // until they have disconnected
    node.peer = node.insert(other.name());
  }
}

TEST_P(Peers, HaveASourceOnlyOnceInserted) {
  Node sender;
  Node receiver;
  sender.peer = sender.insert(receiver.name());
  receiver.partner = &sender;
  receiver.insert(receiver.name());
  for (const std::uint64_t tag : {1, 2, 3}) sender.post(fi_tinject, nullptr, 0, sender.peer, tag);
  receiver.arrival(3);
  Buffer nothing;
  receiver.receive(nothing, 1);
  EXPECT_EQ(receiver.done(context(1), received_tagged).source, FI_ADDR_NOTAVAIL);

  const fi_addr_t source = receiver.insert(sender.name());
  receiver.receive(nothing, 2);
  EXPECT_EQ(receiver.done(context(2), received_tagged).source, source);
  receiver.peer = source;
  receiver.receive(nothing, 3);
  EXPECT_EQ(receiver.done(context(3), received_tagged).source, source);
}

TEST(Addresses, InsertedBeforeAnEndpointExistsServeIt) {
  Node other;
  const Site site;
  const auto addresses = site.open_addresses();
  ASSERT_EQ(fi_av_insert(addresses.get(), other.name().data(), 1, nullptr, 0, nullptr), 1);
  const auto queue = site.open_queue();
  const auto endpoint = site.open_endpoint();
  must(fi_ep_bind(endpoint.get(), &addresses->fid, 0));
  must(fi_ep_bind(endpoint.get(), &queue->fid, FI_TRANSMIT | FI_RECV));
  must(fi_enable(endpoint.get()));
  must(fi_tsend(endpoint.get(), nullptr, 0, nullptr, 0, 1, nullptr));
  EXPECT_EQ(other.arrival(1).err, 0);
}

TEST_P(Peers, ThatAreGoneAndRemovedKeepTheirMessages) {
  for (const bool claimed : {false, true}) {
    auto [sender, receiver] = Pair();
    greet(sender, receiver);
    sender.post(fi_tinject, nullptr, 0, sender.peer, 5);
    fi_context claim{};
    receiver.arrival(5, claimed ? FI_CLAIM : 0, &claim);
    Buffer nothing;
    receiver.receive(nothing, 6);
    receiver.partner = nullptr;
    sender.endpoint.reset();
    receiver.failed(context(6), FI_ECONNRESET);

    // So many removals that the provider forgets the peers which it can.
    for (int round = 0; round < 200; ++round) {
      must(fi_av_remove(receiver.addresses.get(), &receiver.peer, 1, 0));
      receiver.peer = receiver.insert(receiver.name());
    }
    const fi_msg_tagged message{nullptr, nullptr, 0, FI_ADDR_UNSPEC, 5, 0, &claim, 0};
    receiver.post(fi_trecvmsg, &message, claimed ? FI_CLAIM : 0);
    receiver.done(&claim, received_tagged);
  }
}

}  // namespace
}  // namespace polyrail::test
