#include "memory_region.h"

#include <polyrail/endpoint.h>

#include <cstring>
#include <span>

#include "buffers.h"
#include "datagram_endpoint.h"
#include "endpoint.h"

namespace polyrail::fi {
namespace {

constexpr std::uint64_t known_access =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
// Programs pass their capabilities as the access, and other providers let them.
constexpr std::uint64_t harmless_access = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE;

// libfabric has no right for atomics, and they change memory.
Access access_for(std::uint64_t flags) {
  return ((flags & FI_REMOTE_READ) != 0 ? Access::read : Access::none) |
         ((flags & FI_REMOTE_WRITE) != 0 ? Access::write | Access::atomic : Access::none);
}

// An application that has not asked for FI_HMEM may have attributes that end before `iface`.
MemoryKind memory_for(const Domain& domain, const fi_mr_attr& attributes) {
  if (!domain.device_memory || attributes.iface == FI_HMEM_SYSTEM) return MemoryKind::detect;
  require(attributes.iface == FI_HMEM_CUDA, FI_ENOSYS, "the only device memory is CUDA's");
  return MemoryKind::cuda;
}

int register_by_attributes(fid_t domain, const fi_mr_attr* attributes, std::uint64_t flags,
                           fid_mr** result) noexcept {
  return MemoryRegion::open_for(result, Domain::of(domain), attributes, flags);
}

int register_parts(fid_t domain, const iovec* parts, std::size_t count, std::uint64_t access,
                   std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** result,
                   void* context) noexcept {
  fi_mr_attr attributes{};
  attributes.mr_iov = parts;
  attributes.iov_count = count;
  attributes.access = access;
  attributes.offset = offset;
  attributes.requested_key = key;
  attributes.context = context;
  return register_by_attributes(domain, &attributes, flags, result);
}

int register_buffer(fid_t domain, const void* buffer, std::size_t size, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** result,
                    void* context) noexcept {
  const iovec part = part_at(buffer, size);
  return register_parts(domain, &part, 1, access, offset, key, flags, result, context);
}

}  // namespace

fi_ops_mr registration_calls{.size = sizeof(fi_ops_mr),
                             .reg = register_buffer,
                             .regv = register_parts,
                             .regattr = register_by_attributes};

MemoryRegion::MemoryRegion(Domain& owner, const fi_mr_attr* attributes, std::uint64_t flags)
    : Object(FI_CLASS_MR, given(attributes).context),
      domain(use(owner)),
      counted_(owner.counts_remote_access || (flags & FI_RMA_EVENT) != 0) {
  constexpr std::uint64_t about_devices = FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC;
  require_known_flags(flags, FI_RMA_EVENT | (owner.device_memory ? about_devices : 0));
  const MemoryKind memory = memory_for(owner, *attributes);
  require((attributes->access & ~(known_access | harmless_access)) == 0, FI_EINVAL,
          "the access has unknown bits");
  require(attributes->offset == 0, FI_EINVAL, "the offset is reserved, and must be 0");
  const std::span parts = list_at(attributes->mr_iov, attributes->iov_count);
  mem_desc = this;
  key = attributes->requested_key;

  const ControlGuard guard(domain->lock);
  const Access access = access_for(attributes->access);
  try {
    if (access != Access::none) expose(spans_of<Bytes>(parts), access, memory);
    if (domain->announces_registrations) {
      domain->events->post(FI_MR_COMPLETE, {.fid = &fid, .context = fid.context, .data = 0});
    }
  } catch (...) {
    withdraw();
    if (exposed_) domain->regions.erase(key);
    throw;
  }
}

void MemoryRegion::expose(std::span<const Bytes> buffers, Access access, MemoryKind memory) {
  // An atomic that fetches also reads. libfabric asks for no alignment, and MPI keeps to none.
  RegionOptions options{.counted = counted_,
                        .memory = memory,
                        .remappable = !domain->stays_allocated,
                        .blind_atomics = (access | Access::read) != access,
                        .unaligned_atomics = true};
  if (!domain->our_keys) {
    require(key != FI_KEY_NOTAVAIL, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is no key");
    require(!domain->regions.contains(key), FI_ENOKEY, "the requested key is in use");
    options.id = key;
  }
  if (domain->virtual_addresses && !buffers.empty()) {
    options.addressing = Addressing::address;
    base_address_ = reinterpret_cast<std::uintptr_t>(buffers.front().data());
  }
  region = domain->context.expose(buffers, access, options);
  key = region.id();
  domain->regions.emplace(key, this);
  exposed_ = true;
  if (domain->counting_endpoint != nullptr) domain->counting_endpoint->follow(region);
}

void MemoryRegion::withdraw() noexcept {
  for (const Use<Counter>& counter : counters_) counter->stop_following(region, Counter::to_region);
  if (domain->counting_endpoint != nullptr) domain->counting_endpoint->stop_following(region);
}

// Other threads go on while we wait for the memory to be quiet. Until then the key stays taken.
void MemoryRegion::close() {
  if (!exposed_) return;
  {
    const ControlGuard guard(domain->lock);
    withdraw();
    domain->regions.at(key) = nullptr;
  }
  region.revoke(forever);
  const ControlGuard guard(domain->lock);
  domain->regions.erase(key);
}

// Every endpoint of the domain serves every region, so binding to one changes nothing.
void MemoryRegion::bind(fid_t other, std::uint64_t flags) {
  if (member_of<Endpoint>(*domain, other) != nullptr ||
      member_of<DatagramEndpoint>(*domain, other) != nullptr) {
    return require_known_flags(flags, 0);
  }
  auto* const counter = member_of<Counter>(*domain, other);
  require(counter != nullptr, FI_EINVAL, "a region binds to a counter or an endpoint");
  require_known_flags(flags, FI_REMOTE_READ | FI_REMOTE_WRITE);
  require(counted_, FI_ENOSYS, "a counter needs FI_RMA_EVENT, for the domain or the registration");
  const ControlGuard guard(domain->lock);
  if (!exposed_) return;
  counters_.push_back(use(*counter));
  counter->follow(region, Counter::to_region, flags);
}

void MemoryRegion::control(int command, void* argument) const {
  // A region is enabled from the start, and follows its pages by itself where they may change.
  if (command == FI_ENABLE || command == FI_REFRESH) return;
  require(command == FI_GET_RAW_MR, FI_ENOSYS, "a region has no such command");
  const auto& request = argument_of<struct fi_mr_raw_attr>(argument);
  require_known_flags(request.flags, 0);
  const std::size_t room = std::exchange(given(request.key_size), sizeof key);
  require(room >= sizeof key, FI_ETOOSMALL, "a raw key has 8 bytes");
  std::memcpy(&given(request.raw_key), &key, sizeof key);
  given(request.base_addr) = base_address_;
}

}  // namespace polyrail::fi
