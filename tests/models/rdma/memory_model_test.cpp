// The model's regions: on the host, on the NIC and on the model of a GPU.
#include "models/cuda/driver.h"
#include "models/rdma/node.h"
#include "support/pages.h"

namespace polyrail::test::rdma {
namespace {

struct MemoryModel : testing::Test {
  FreshModel model;
  Node a;
  Node b;

  MemoryModel() { connect(a, b); }

  ibv_wc_status write(std::uint64_t address, std::uint32_t size, const ibv_mr* region) {
    EXPECT_EQ(a.post({address, size, region->lkey}, IBV_WR_RDMA_WRITE), 0);
    return a.next().status;
  }
};

int error_of(const void* made) { return made == nullptr ? errno : 0; }

TEST_F(MemoryModel, ChargesWholePagesAgainForEachOverlap) {
  const Pages pages(2);
  controls().limit_locked_memory(controls().held(a.port.device).locked_bytes + 3 * page);
  ibv_mr* const first = ibv_reg_mr(a.pd, &pages.all()[page - 1], 2, all_access);
  EXPECT_EQ(error_of(ibv_reg_mr(a.pd, &pages.all()[page - 1], 2, all_access)), ENOMEM);
  ibv_dereg_mr(first);
}

TEST_F(MemoryModel, RefusesRightsThatThePagesOrTheFlagsLack) {
  const Pages pages(1);
  EXPECT_EQ(error_of(ibv_reg_mr(a.pd, pages.all().data(), 1, +IBV_ACCESS_REMOTE_WRITE)), EINVAL);
  mprotect(pages.all().data(), page, PROT_READ);
  EXPECT_EQ(error_of(ibv_reg_mr(a.pd, pages.all().data(), 1, all_access)), EFAULT);
  ibv_mr* const region = ibv_reg_mr(a.pd, pages.all().data(), 8, 0);
  a.post({pages.address(), 8, region->lkey}, IBV_WR_RDMA_READ);
  EXPECT_EQ(a.next().status, IBV_WC_LOC_PROT_ERR);
  ibv_dereg_mr(region);
}

TEST_F(MemoryModel, ObjectsToARegionWhoseAddressesWereMappedAnew) {
  const Pages pages(1);
  ibv_mr* const old = ibv_reg_mr(a.pd, pages.all().data(), page, all_access);
  EXPECT_EQ(write(pages.address(), 8, old), IBV_WC_SUCCESS);
  map_at(pages.all());
  ibv_mr* const fresh = ibv_reg_mr(a.pd, pages.all().data(), page, all_access);
  EXPECT_EQ(write(pages.address(), 8, fresh), IBV_WC_SUCCESS);
  EXPECT_NE(write(pages.address(), 8, old), IBV_WC_SUCCESS);
  expect_violation("unmapped");
  ibv_dereg_mr(old);
  ibv_dereg_mr(fresh);
}

TEST_F(MemoryModel, ServesAPeerOnlyByTheRemoteKeyAndWithinTheBytesAtTheIova) {
  const Pages pages(1);
  constexpr std::uint64_t iova = 0xf123'4567'0000'0008;
  for (int mistake = 0; mistake < 5; ++mistake) {
    Node reader;
    Node owner;
    connect(reader, owner);
    ibv_mr* const region =
        ibv_reg_mr_iova2(owner.pd, &pages.all()[8], 16, iova, IBV_ACCESS_REMOTE_READ);
    const std::array addresses{iova, iova - 1, iova + 1, pages.address() + 8, iova};
    reader.peer_memory = {addresses.at(mistake), 0, mistake == 4 ? region->lkey : region->rkey};
    reader.post(reader.part(0, 16), IBV_WR_RDMA_READ);
    EXPECT_EQ(reader.next().status, mistake == 0 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
    ibv_dereg_mr(region);
  }
  EXPECT_EQ(error_of(ibv_reg_mr_iova2(a.pd, &pages.all()[8], 16, iova + 1, 0)), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_mr_iova2(a.pd, &pages.all().back(), 2, UINT64_MAX, 0)), EINVAL);
}

TEST_F(MemoryModel, ObjectsToAReadOnlyRegionThatBecameWritable) {
  const Pages pages(1);
  mprotect(pages.all().data(), page, PROT_READ);
  ibv_mr* const region = ibv_reg_mr(a.pd, pages.all().data(), page, 0);
  EXPECT_EQ(write(pages.address(), 8, region), IBV_WC_SUCCESS);
  mprotect(pages.all().data(), page, PROT_READ | PROT_WRITE);
  EXPECT_NE(write(pages.address(), 8, region), IBV_WC_SUCCESS);
  expect_violation("made writable");
  ibv_dereg_mr(region);
}

TEST_F(MemoryModel, ObjectsToDeregisteringWhatPostedWorkUses) {
  a.receive(0, 8);
  ibv_dereg_mr(std::exchange(a.mr, nullptr));
  expect_violation("deregistered");
}

TEST_F(MemoryModel, SendsFromDeviceMemoryByOffset) {
  ibv_alloc_dm_attr wanted{.length = 100 * kib, .log_align_req = 0, .comp_mask = 0};
  ibv_dm* const memory = ibv_alloc_dm(a.context, &wanted);
  EXPECT_EQ(error_of(ibv_alloc_dm(a.context, &wanted)), ENOMEM);
  EXPECT_EQ(error_of(ibv_alloc_dm(Node({.device_memory = 0}).context, &wanted)), EOPNOTSUPP);
  const Buffer bytes = pattern(100, 1);
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 100 * kib - 2, bytes.data(), 3), EFAULT);
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 64, bytes.data(), 99), EINVAL);
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 64, bytes.data(), 100), 0);
  EXPECT_EQ(error_of(ibv_reg_dm_mr(a.pd, memory, 0, kib, 0)), EINVAL);
  ibv_mr* const region = ibv_reg_dm_mr(a.pd, memory, 0, kib, IBV_ACCESS_ZERO_BASED);
  b.receive(0, 100);
  a.post({64, 100, region->lkey});
  a.next();
  EXPECT_TRUE(holds(b.at(0, 100), 1));
  EXPECT_EQ(controls().counters(a.port.device).device_memory_sends, 1);
  EXPECT_EQ(ibv_free_dm(memory), EBUSY);
  expect_violation("before its region");
  ibv_dereg_mr(region);
  EXPECT_EQ(ibv_free_dm(memory), 0);
}

TEST_F(MemoryModel, ReachesAGpuOnlyThroughADmabuf) {
  using cuda::must;
  const cuda::Driver& cu = cuda::driver();
  cuda::ContextHandle context{};
  must(cu.init(0));
  must(cu.retain_primary(&context, 0));
  must(cu.set_context(context));
  cuda::Pointer neighbour = 0;
  cuda::Pointer start = 0;
  must(cu.allocate(&neighbour, 100));
  must(cu.allocate(&start, 5000));
  must(cu.copy(start, cuda::pointer_to(pattern(5000, 1).data()), 5000));
  must(cu.synchronize_context());
  EXPECT_EQ(error_of(ibv_reg_mr(a.pd, reinterpret_cast<void*>(start), 5000, 0)), EFAULT);

  int file = -1;
  const auto export_range = [&](cuda::Pointer from, std::size_t size) {
    return cu.export_range(&file, from, size, cuda::as_dmabuf, 0);
  };
  EXPECT_EQ(export_range(start, page), cuda::Result::invalid_value);
  EXPECT_EQ(export_range(neighbour, 3 * page), cuda::Result::invalid_value);
  must(export_range(neighbour, 2 * page));
  EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(a.pd, 0, 5000, start, file, 0)), EINVAL);
  ibv_mr* const region = ibv_reg_dmabuf_mr(a.pd, start - neighbour, 5000, start, file, 0);
  close(file);
  EXPECT_EQ(write(start, 5000, region), IBV_WC_SUCCESS);
  EXPECT_TRUE(holds(b.at(0, 5000), 1));
  must(cu.deallocate(start));
  EXPECT_NE(write(start, 5000, region), IBV_WC_SUCCESS);
  expect_violation("freed");
  ibv_dereg_mr(region);
  must(cu.release_primary(0));
}

}  // namespace
}  // namespace polyrail::test::rdma
