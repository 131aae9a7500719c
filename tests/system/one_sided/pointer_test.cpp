// Pointers into imported regions: where there are any, and how long they last.
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

constexpr std::size_t size = 64 * kib;

WAY_SUITE(PointerRoutes, every_route());

TEST_P(PointerRoutes, OnlyMappedMemoryAndOurOwnHaveOne) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    const bool expected = route() == Route::mapped || route() == Route::self;
    for (const Remote remote : {target.remote, me.endpoint.import(owner.peer, target.id)}) {
      EXPECT_EQ(me.endpoint.pointer(remote, 0) != nullptr, expected);
    }
    owner.expect_usable();
  });
}

WAY_SUITE(Pointers, idle({Route::mapped, Route::self}));

TEST_P(Pointers, LoadsAndStoresReachTheOwnersBytesInEachBuffer) {
  run([](Party& me, Other& owner) {
    const auto buffers = owner(
        [](Party& party) { return std::array{party.buffer(size).subspan(3), party.buffer(size)}; });
    const Target target = owner.import(owner([=](Party& party) { return party.expose(buffers); }));
    std::byte* const first = me.endpoint.pointer(target.remote, 0);
    std::byte* const second = me.endpoint.pointer(target.remote, buffers[0].size());
    ASSERT_TRUE(first != nullptr && second != nullptr);
    EXPECT_EQ(me.endpoint.pointer(target.remote, 5), first + 5);

    fill({first, buffers[0].size()}, 1);
    EXPECT_TRUE(owner.holds(buffers[0], 1));
    owner.fill(buffers[1], 2);
    EXPECT_TRUE(holds({second, size}, 2));
  });
}

TEST_P(Pointers, NeedBothRightsALiveRegionAndAPlaceInIt) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    for (const Access access : {Access::read, Access::write | Access::atomic}) {
      const Target target = owner.expose(size, access);
      EXPECT_EQ(endpoint.pointer(target.remote, 0), nullptr);
      EXPECT_EQ(endpoint.pointer(endpoint.import(owner.peer, target.id), 0), nullptr);
    }
    const Target target =
        owner.expose(size, Access::read_write, {.addressing = Addressing::address});
    const std::uint64_t start = address_of(target.bytes);
    EXPECT_NE(endpoint.pointer(target.remote, start + size - 1), nullptr);
    for (const std::uint64_t outside : {std::uint64_t{0}, start - 1, start + size, UINT64_MAX})
      EXPECT_EQ(endpoint.pointer(target.remote, outside), nullptr);

    owner.revoke(target);
    EXPECT_EQ(endpoint.pointer(target.remote, start), nullptr);
    EXPECT_EQ(endpoint.release(target.remote), Status::ok);
    EXPECT_EQ(endpoint.pointer(target.remote, start), nullptr);
  });
}

TEST_P(Pointers, OutlastTheRegionItsMemoryAndItsOwner) {
  run([](Party& me, Other& owner) {
    Memory* const memory =
        owner([](Party& party) { return new Memory(party.context.allocate(size)); });
    const Target target =
        owner.import(owner([=](Party& party) { return party.expose(memory->bytes()); }));
    std::byte* const pointer = me.endpoint.pointer(target.remote, 0);
    ASSERT_NE(pointer, nullptr);
    owner.revoke(target);
    owner([=](Party&) { delete memory; });
    EXPECT_EQ(me.endpoint.pointer(target.remote, 0), nullptr);

    const Bytes later = owner([](Party& party) { return party.allocated(size); });
    fill({pointer, size}, 1);
    EXPECT_TRUE(owner.blank(later));

    if (owner.process != nullptr) {
      owner.process->kill();
      EXPECT_EQ(me.failure(), Status::peer_dead);
    }
    me.endpoint.close(patience);
    fill({pointer, size}, 2);
    EXPECT_TRUE(holds({pointer, size}, 2));
  });
}

TEST_P(Pointers, AnotherEndpointOfOurContextGivesTheAddressItself) {
  run([](Party& me, Other&) {
    const Endpoint sibling(me.context);
    const Target target = me.expose(me.ordinary(size));
    const Remote remote = me.endpoint.import(me.endpoint.add_peer(sibling.address()), target.id);
    EXPECT_EQ(me.endpoint.pointer(remote, 7), target.bytes.data() + 7);
  });
}

}  // namespace
}  // namespace polyrail::test
