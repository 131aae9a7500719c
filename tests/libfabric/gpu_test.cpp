// FI_HMEM: CUDA memory through libfabric's calls.
#include "system/gpu/gpu.h"

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(DeviceMemory);

constexpr Options with_gpus{.capabilities = every_capability | FI_HMEM};
constexpr std::array sizes{std::size_t{100}, bulk};
constexpr std::array<std::pair<Place, Place>, 3> mixes{
    {{Place::device, Place::device}, {Place::device, Place::host}, {Place::host, Place::device}}};

int register_as(const Site& site, Bytes bytes, fi_hmem_iface iface, fid_mr** region) {
  const iovec whole = part(bytes);
  const auto attributes = with<fi_mr_attr>([&](fi_mr_attr& set) {
    set.mr_iov = &whole;
    set.iov_count = 1;
    set.access = FI_REMOTE_READ | FI_REMOTE_WRITE;
    set.requested_key = 1;
    set.iface = iface;
  });
  return fi_mr_regattr(site.domain.get(), &attributes, FI_HMEM_DEVICE_ONLY, region);
}

TEST(DeviceHints, GetItOnlyIfTheyAskAndNeedNoMode) {
  EXPECT_NE(query(hints_for(0).get())->caps & FI_HMEM, 0U);
  const Owned<fi_info> hints = hints_for(FI_TAGGED);
  hints->domain_attr->mr_mode = FI_MR_HMEM;
  EXPECT_EQ(query(hints.get())->caps & FI_HMEM, 0U);
  EXPECT_EQ(query(hints.get())->domain_attr->mr_mode, 0);
  hints->caps |= FI_HMEM;
  EXPECT_EQ(query(hints.get())->domain_attr->mr_mode, FI_MR_HMEM);
  hints->domain_attr->mr_mode = 0;
  EXPECT_NE(query(hints.get())->rx_attr->caps & FI_HMEM, 0U);
}

TEST_P(DeviceMemory, IsSentAndReceivedOnEitherSide) {
  auto [sender, receiver] = Pair(with_gpus);
  for (const auto& [from, to] : mixes) {
    for (const std::size_t size : sizes) {
      const Bytes out = gpu().patterned(from, size, 1);
      const std::array in{gpu().buffer(to, size), gpu().buffer(to, size)};
      receiver.post(fi_trecv, in[0].data(), size, nullptr, receiver.peer, 1, 0, context(1));
      sender.post(fi_tsend, out.data(), size, nullptr, sender.peer, 1, context(1));
      receiver.done(context(1), received_tagged);
      sender.done(context(1), sent_tagged);

      const std::array halves{part(out.first(size / 2)), part(out.subspan(size / 2))};
      const iovec whole = part(in[1]);
      sender.post(fi_tsendv, halves.data(), nullptr, 2, sender.peer, 2, context(2));
      fi_context claim{};
      receiver.arrival(2, FI_CLAIM, &claim);
      const fi_msg_tagged claimed{&whole, nullptr, 1, receiver.peer, 2, 0, &claim, 0};
      receiver.post(fi_trecvmsg, &claimed, FI_CLAIM);
      receiver.done(&claim, received_tagged);
      sender.done(context(2), sent_tagged);
      for (const Bytes arrived : in) EXPECT_TRUE(gpu().holds(arrived, 1)) << size;
    }
  }
}

TEST_P(DeviceMemory, IsFreeOnceItIsInjected) {
  auto [sender, receiver] = Pair(with_gpus);
  const Bytes out = gpu().patterned(Place::device, 200, 1);
  sender.post(fi_tinject, out.data(), out.size(), sender.peer, 1);
  gpu().fill(out, 2);
  Buffer in(200);
  receiver.receive(in, 1);
  receiver.done(context(1), received_tagged);
  EXPECT_TRUE(holds(in, 1));
}

TEST_P(DeviceMemory, IsWrittenAndReadOnEitherSide) {
  auto [origin, target] = Pair(with_gpus);
  for (const auto& [ours, theirs] : mixes) {
    for (const std::size_t size : sizes) {
      const Bytes there = gpu().buffer(theirs, size);
      fid_mr* registered = nullptr;
      must(register_as(target, there, theirs == Place::host ? FI_HMEM_SYSTEM : FI_HMEM_CUDA,
                       &registered));
      const Owned<fid_mr> region(registered);
      const Bytes here = gpu().patterned(ours, size, 1);
      origin.post(fi_write, here.data(), size, nullptr, origin.peer, 0, 1, context(1));
      origin.done(context(1), FI_RMA | FI_WRITE);
      EXPECT_TRUE(gpu().holds(there, 1)) << size;
      gpu().fill(there, 2);
      origin.post(fi_read, here.data(), size, nullptr, origin.peer, 0, 1, context(2));
      origin.done(context(2), FI_RMA | FI_READ);
      EXPECT_TRUE(gpu().holds(here, 2)) << size;
    }
  }
}

TEST(DeviceBuffers, AreRefusedWhereTheProviderWouldHaveToTouchThem) {
  auto [node, other] = Pair(with_gpus);
  const Bytes device = gpu().buffer(Place::device, 8);
  const auto region = other.expose(device, 1);
  const std::uint64_t one = 1;
  const iovec whole = part(device);
  const fi_msg message{&whole, nullptr, 1, node.peer, context(1), 0};
  EXPECT_EQ(fi_sendmsg(node.ep(), &message, FI_INJECT), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_inject_write(node.ep(), device.data(), 8, node.peer, 0, 1), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_inject_atomic(node.ep(), device.data(), 1, node.peer, 0, 1, FI_UINT64, FI_SUM),
            -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_fetch_atomic(node.ep(), &one, 1, nullptr, device.data(), nullptr, node.peer, 0, 1,
                            FI_UINT64, FI_SUM, context(1)),
            -FI_EOPNOTSUPP);
  node.post(fi_atomic, &one, 1, nullptr, node.peer, 0, 1, FI_UINT64, FI_SUM, context(2));
  node.failed(context(2), FI_EOPNOTSUPP);
}

TEST(DeviceBuffers, ThatAreFreedOrOfAnotherKindAreRefused) {
  auto [node, other] = Pair(with_gpus);
  const Bytes device = gpu().allocation(4096, 1);
  fid_mr* refused = nullptr;
  EXPECT_EQ(register_as(node, device, FI_HMEM_ROCR, &refused), -FI_ENOSYS);
  gpu().free(device);
  EXPECT_EQ(register_as(node, device, FI_HMEM_CUDA, &refused), -FI_EFAULT);
  EXPECT_EQ(fi_send(node.ep(), device.data(), 8, nullptr, node.peer, context(1)), -FI_EFAULT);
}

TEST(DeviceOptions, OnlyConfirmWhatHappensAnyway) {
  const Node node(with_gpus);
  const auto set = [&](int option, auto value) {
    return fi_setopt(&node.ep()->fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
  };
  constexpr int cuda_api_permitted = 10;
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_PREFERRED}), 0);
  EXPECT_EQ(set(FI_OPT_FI_HMEM_P2P, int{FI_HMEM_P2P_REQUIRED}), -FI_EOPNOTSUPP);
  EXPECT_EQ(set(cuda_api_permitted, true), 0);
  EXPECT_EQ(set(cuda_api_permitted, false), -FI_EOPNOTSUPP);
}

TEST_P(DeviceMemory, IsSentAsASynchronousCopyHasLeftIt) {
  auto [sender, receiver] = Pair(with_gpus);
  for (const Place place : {Place::device, Place::segments}) {
    const Bytes out = gpu().buffer(place, 100);
    for (const std::uint64_t seed : {1, 2}) {
      const Bytes result = gpu().patterned(Place::device, out.size(), seed);
      const Current current(gpu().context());
      const auto slow_kernel = [](void*) { std::this_thread::sleep_for(a_while); };
      cuda::must(cuda::driver().launch_on_host(cuda::StreamHandle::legacy, slow_kernel, nullptr));
      cuda::must(cuda::driver().copy(cuda::pointer_to(out.data()), cuda::pointer_to(result.data()),
                                     out.size()));
      sender.post(fi_tinject, out.data(), out.size(), sender.peer, 1);
      Buffer in(out.size());
      receiver.receive(in, 1);
      receiver.done(context(1), received_tagged);
      EXPECT_TRUE(holds(in, seed)) << testing::PrintToString(place);
    }
  }
}

TEST(DeviceDomain, FlagsTheCurrentContextWhenItOpens) {
  const Current current(gpu().context());
  const auto flagged = [] {
    unsigned flags = 0;
    cuda::must(cuda::driver().context_flags(&flags));
    return (flags & cuda::context_sync_memops) != 0;
  };
  cuda::must(cuda::driver().set_context_flags(0));
  const Node plain;
  EXPECT_FALSE(flagged());
  const Node node(with_gpus);
  EXPECT_TRUE(flagged());
}

TEST_P(DeviceMemory, ThatIsManagedIsInjectedAsASynchronousCopyHasLeftIt) {
  auto [sender, receiver] = Pair(with_gpus);
  const Bytes out = gpu().buffer(Place::managed, 100);
  const Bytes result = gpu().patterned(Place::device, out.size(), 1);
  const Current current(gpu().context());
  cuda::must(cuda::driver().set_context_flags(0));
  const auto slow_kernel = [](void*) { std::this_thread::sleep_for(a_while); };
  cuda::must(cuda::driver().launch_on_host(cuda::StreamHandle::legacy, slow_kernel, nullptr));
  cuda::must(cuda::driver().copy(cuda::pointer_to(out.data()), cuda::pointer_to(result.data()),
                                 out.size()));
  const iovec whole = part(out);
  const fi_msg_tagged message{&whole, nullptr, 1, sender.peer, 1, 0, context(1), 0};
  sender.post(fi_tsendmsg, &message, FI_INJECT);
  Buffer in(out.size());
  receiver.receive(in, 1);
  receiver.done(context(1), received_tagged);
  EXPECT_TRUE(holds(in, 1));
}

}  // namespace
}  // namespace polyrail::test
