// Protection domains, regions, and the memory on the device.
#include <algorithm>
#include <cstring>

#include "models/rdma/pages.h"
#include "models/rdma/state.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace polyrail::test::rdma::model {
namespace {

constexpr unsigned plain_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned optional_access = 0x3ff0'0000;  // which a device may ignore

Domain& admit_region(ibv_pd* pd, std::size_t length, unsigned access, unsigned allowed) {
  Domain& domain = state().domains.of(pd);
  const Device& device = *working(*domain.owner).device;
  if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0) {
    require((access & IBV_ACCESS_LOCAL_WRITE) != 0);
  }
  if (device.efa()) {
    const EfaSpec& efa = device.spec.efa;
    require(only(access, optional_access | IBV_ACCESS_LOCAL_WRITE |
                             (efa.read ? IBV_ACCESS_REMOTE_READ : 0) |
                             (efa.write ? IBV_ACCESS_REMOTE_WRITE : 0)),
            EOPNOTSUPP);
  }
  require(only(access, allowed));
  require(length != 0 && length <= device.spec.max_region_bytes);
  require(device.regions.size() < device.spec.max_regions, ENOMEM);
  return domain;
}

Region& make_region(Domain& domain, std::uint64_t start, std::size_t length, unsigned access,
                    std::vector<Extent> extents) {
  Region& region = state().regions.make(*domain.owner);
  region.context = domain.context;
  region.pd = &domain;
  region.length = length;
  region.lkey = ++state().last_key;
  region.rkey = region.lkey ^ remote_key_bit;
  region.start = start;
  region.access = access;
  region.extents = std::move(extents);
  domain.nic().regions[region.lkey] = &region;
  ++domain.nic().counters.registrations;
  ++domain.children;
  return region;
}

std::size_t locked_on(const std::string& host) {
  std::size_t bytes = 0;
  for (const auto& device : state().devices) {
    if (device->spec.host == host) bytes += device->held.locked_bytes;
  }
  return bytes;
}

bool is_posted(const Region& region) {
  const auto uses = [&](const auto& work) {
    return std::ranges::count(work.parts, region.lkey, &ibv_sge::lkey) != 0;
  };
  return std::ranges::any_of(region.nic().pairs, [&](const auto& numbered) {
    QueuePair& pair = *numbered.second;
    return pair.state() != IBV_QPS_ERR && pair.state() != IBV_QPS_RESET &&
           (std::ranges::any_of(pair.requests, uses) ||
            std::ranges::any_of(pair.inbox().posted, uses));
  });
}

std::byte* window_of(ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  std::vector<std::byte>& bytes = state().device_memories.of(dm).bytes;
  require(offset <= bytes.size() && length <= bytes.size() - offset, EFAULT);
  require(offset % 4 == 0 && length % 4 == 0);
  return bytes.data() + offset;
}

int copy_to_device(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) {
  return enter("ibv_memcpy_to_dm", [&] {
    std::memcpy(window_of(dm, offset, length), from, length);
    return 0;
  });
}

int copy_from_device(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  return enter("ibv_memcpy_from_dm", [&] {
    std::memcpy(to, window_of(dm, offset, length), length);
    return 0;
  });
}

std::size_t in_blocks(std::size_t size) { return (size + 63) / 64 * 64; }

ibv_dm* allocate_on_device(ibv_context* context, ibv_alloc_dm_attr* wanted) {
  return enter("ibv_alloc_dm", [&]() -> ibv_dm* {
    Context& owner = working(state().contexts.of(context));
    Device& device = *owner.device;
    const DeviceSpec& spec = device.spec;
    require(!device.efa() && spec.device_memory != 0, EOPNOTSUPP);
    require(wanted->comp_mask == 0 && wanted->length != 0 && wanted->log_align_req <= 12);
    require(wanted->length <= spec.device_memory);
    const std::size_t size = in_blocks(wanted->length);
    require(device.held.device_memory + spec.device_memory_taken + size <= spec.device_memory,
            ENOMEM);
    DeviceMemory& memory = state().device_memories.make(owner);
    memory.context = context;
    memory.memcpy_to_dm = copy_to_device;
    memory.memcpy_from_dm = copy_from_device;
    // The library checks copies against the length that was asked for.
    memory.bytes.resize(wanted->length, std::byte{0xdd});
    device.held.device_memory += size;
    return &memory;
  });
}

int free_on_device(ibv_dm* dm) {
  return enter("ibv_free_dm", [&] {
    DeviceMemory& memory = state().device_memories.of(dm);
    insist(memory.children == 0, "device memory was freed before its region", EBUSY);
    memory.nic().held.device_memory -= in_blocks(memory.bytes.size());
    state().device_memories.destroy(memory);
    return 0;
  });
}

ibv_mr* register_on_device(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length,
                           unsigned access) {
  return enter("ibv_reg_dm_mr", [&]() -> ibv_mr* {
    DeviceMemory& memory = state().device_memories.of(dm);
    Domain& domain = admit_region(pd, length, access, plain_access | IBV_ACCESS_ZERO_BASED);
    require((access & IBV_ACCESS_ZERO_BASED) != 0 && memory.owner == domain.owner);
    require(offset <= memory.bytes.size() && length <= memory.bytes.size() - offset);
    Region& region =
        make_region(domain, 0, length, access, {{.size = length, .data = &memory.bytes[offset]}});
    region.device_memory = &memory;
    ++memory.children;
    return &region;
  });
}

}  // namespace

void offer_device_memory(Context& context) {
  context.alloc_dm = allocate_on_device;
  context.free_dm = free_on_device;
  context.reg_dm_mr = register_on_device;
}

EXPORTED ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return enter("ibv_alloc_pd", [&]() -> ibv_pd* {
    Domain& domain = state().domains.make(working(state().contexts.of(context)));
    domain.context = context;
    return &domain;
  });
}

EXPORTED int ibv_dealloc_pd(ibv_pd* pd) {
  return enter("ibv_dealloc_pd", [&] {
    Domain& domain = state().domains.of(pd);
    insist(domain.children == 0, "a protection domain was freed before all that is in it", EBUSY);
    state().domains.destroy(domain);
    return 0;
  });
}

EXPORTED ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                  unsigned access) {
  return enter("ibv_reg_mr", [&]() -> ibv_mr* {
    Domain& domain = admit_region(pd, length, access, plain_access | optional_access);
    Device& device = domain.nic();
    require((reinterpret_cast<std::uintptr_t>(addr) - iova) % page_bytes == 0);
    require(iova + length > iova);
    const std::size_t locked = in_pages(addr, length);
    require(state().locked_limit != 0, EPERM);
    require(locked_on(device.spec.host) + locked <= state().locked_limit, ENOMEM);
    pin(addr, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
    Region& region = make_region(domain, iova, length, access,
                                 {{.size = length, .data = static_cast<std::byte*>(addr)}});
    region.addr = addr;
    region.read_only = (access & IBV_ACCESS_LOCAL_WRITE) == 0 && !is_writable(addr);
    region.locked_bytes = locked;
    device.held.locked_bytes += locked;
    return &region;
  });
}

EXPORTED ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                 int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORTED ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

EXPORTED ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length,
                                   std::uint64_t iova, int fd, int access) {
  return enter("ibv_reg_dmabuf_mr", [&]() -> ibv_mr* {
    Domain& domain = admit_region(pd, length, access, plain_access | IBV_ACCESS_RELAXED_ORDERING);
    require(domain.nic().spec.dmabuf, EOPNOTSUPP);
    require((offset - iova) % page_bytes == 0 && iova + length > iova);
    Region& region = make_region(domain, iova, length, access, attach_dmabuf(fd, offset, length));
    region.addr = reinterpret_cast<void*>(offset);  // and not the iova, as in the real library
    ++domain.nic().counters.dmabuf_registrations;
    return &region;
  });
}

EXPORTED int ibv_dereg_mr(ibv_mr* mr) {
  return enter("ibv_dereg_mr", [&] {
    Region& region = state().regions.of(mr);
    if (is_posted(region)) violation("a region was deregistered while posted work used it");
    if (region.device_memory != nullptr) --region.device_memory->children;
    --state().domains.of(mr->pd).children;
    region.nic().held.locked_bytes -= region.locked_bytes;
    region.nic().regions.erase(region.lkey);
    state().regions.destroy(region);
    return 0;
  });
}

}  // namespace polyrail::test::rdma::model
