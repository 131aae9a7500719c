#include "memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <compare>
#include <cstdio>
#include <memory>
#include <system_error>
#include <tuple>

#include "base/hash.h"
#include "envelope.h"
#include "ep.h"
#include "errors.h"
#include "fields.h"
#include "newer.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

Access access_of(const ucp_mem_map_params_t& params) noexcept {
  if (!has(params, UCP_MEM_MAP_PARAM_FIELD_PROT)) return Access::all;
  const bool reads = (params.prot & UCP_MEM_MAP_PROT_REMOTE_READ) != 0;
  if ((params.prot & UCP_MEM_MAP_PROT_REMOTE_WRITE) == 0)
    return reads ? Access::read : Access::none;
  return reads ? Access::all : Access::write;
}

}  // namespace

namespace polyrail::ucp {

void Keys::add(ucp_rkey& key) noexcept {
  const std::scoped_lock lock(mutex_);
  live_.push(key);
}

void Keys::retire(ucp_rkey& key) noexcept {
  const std::scoped_lock lock(mutex_);
  live_.remove(key);
  retired_.push(key);
  has_retired_.store(true, std::memory_order_relaxed);
}

void Keys::release_retired(ucp_worker& worker) noexcept {
  List<ucp_rkey, Keys> taken;
  {
    const std::scoped_lock lock(mutex_);
    taken.take_all(retired_);
    has_retired_.store(false, std::memory_order_relaxed);
  }
  worker.post_gathers();
  while (const ucp_rkey* const key = taken.pop()) {
    if (key->importer != nullptr) worker.endpoint.release(key->remote);
    delete key;
  }
}

void Keys::detach_all(ucp_worker& worker) noexcept {
  release_retired(worker);
  const std::scoped_lock lock(mutex_);
  while (ucp_rkey* const key = live_.pop()) key->importer = key->worker = nullptr;
}

}  // namespace polyrail::ucp

Remote ucp_rkey::imported() {
  if (importer == nullptr && !bytes.empty()) remote = worker->endpoint.import(peer, bytes);
  importer = worker;
  return remote;
}

struct ucp_mem {
  struct Unmap {
    std::size_t length;
    void operator()(void* start) const noexcept { munmap(start, length); }
  };

  ucp_mem(const Context& library, const ucp_mem_map_params_t& params);

  Memory allocated;
  std::unique_ptr<void, Unmap> fixed{nullptr, Unmap{0}};
  Bytes bytes;
  ucs_memory_type_t type = UCS_MEMORY_TYPE_HOST;
  Region region;  // last, so that it is revoked before its memory is freed
};

ucp_mem::ucp_mem(const Context& library, const ucp_mem_map_params_t& params) {
  if (has(params, newer::map_exported_handle))
    throw Error(Status::unsupported, "polyrail imports no memory handles");
  if (!has(params, UCP_MEM_MAP_PARAM_FIELD_LENGTH))
    throw Error(Status::invalid_argument, "the parameters name no length");
  if (params.length == 0) return;

  void* address = has(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS) ? params.address : nullptr;
  const unsigned flags = has(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS) ? params.flags : 0;
  const bool allocates = (flags & UCP_MEM_MAP_ALLOCATE) != 0;
  const bool is_fixed = (flags & UCP_MEM_MAP_FIXED) != 0;
  if (allocates && has(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE) &&
      (params.memory_type == UCS_MEMORY_TYPE_CUDA ||
       params.memory_type == UCS_MEMORY_TYPE_CUDA_MANAGED))
    throw Error(Status::unsupported, "polyrail allocates no GPU memory. Map memory from CUDA");
  if (allocates && !is_fixed) {
    allocated = library.allocate(params.length);
    address = allocated.bytes().data();
  } else if (address == nullptr || allocates != is_fixed) {
    throw Error(Status::invalid_argument, "the address does not agree with the flags");
  } else if (is_fixed) {
    // OpenSHMEM asks for its heap at the same address in every process.
    if (mmap(address, params.length, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
      throw Error(Status::invalid_argument,
                  "cannot allocate at that address: " + std::system_category().message(errno));
    }
    fixed = {address, Unmap{params.length}};
  }
  bytes = {static_cast<std::byte*>(address), params.length};
  if (library.memory_kind(bytes) == MemoryKind::cuda) {
    type = UCS_MEMORY_TYPE_CUDA;
  } else if (library.is_managed(bytes)) {
    type = UCS_MEMORY_TYPE_CUDA_MANAGED;
  }
  region = library.expose(bytes, access_of(params), {.addressing = Addressing::address});
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p) {
  return guarded(__func__, [&] {
    *memh_p = new ucp_mem(context->library, *params);
    return UCS_OK;
  });
}

ucs_status_t ucp_mem_unmap(ucp_context_h /*context*/, ucp_mem_h memh) {
  delete memh;
  return UCS_OK;
}

ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t* attr) {
  if (has(*attr, UCP_MEM_ATTR_FIELD_ADDRESS)) attr->address = memh->bytes.data();
  if (has(*attr, UCP_MEM_ATTR_FIELD_LENGTH)) attr->length = memh->bytes.size();
  if (has(*attr, UCP_MEM_ATTR_FIELD_MEM_TYPE)) attr->mem_type = memh->type;
  return UCS_OK;
}

// Advice changes no result, and the library pins pages when a transfer needs them.
ucs_status_t ucp_mem_advise(ucp_context_h /*context*/, ucp_mem_h /*memh*/,
                            ucp_mem_advise_params_t* /*params*/) {
  return UCS_OK;
}

void ucp_mem_print_info(const char* /*mem_spec*/, ucp_context_h /*context*/, FILE* stream) {
  std::fputs("# polyrail allocates shared memory, which peers on this host map.\n", stream);
}

ucs_status_t ucp_rkey_pack(ucp_context_h /*context*/, ucp_mem_h memh, void** rkey_buffer_p,
                           std::size_t* size_p) {
  return guarded(__func__, [&] {
    const Envelope envelope = seal(Contents::key, memh->region.key());
    *rkey_buffer_p = envelope.start;
    *size_p = envelope.size;
    return UCS_OK;
  });
}

void ucp_rkey_buffer_release(void* rkey_buffer) { free_envelope(rkey_buffer); }

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void* rkey_buffer, ucp_rkey_h* rkey_p) {
  return guarded(__func__, [&] {
    const ConstBytes bytes = unseal(Contents::key, rkey_buffer);
    if (!bytes.empty() && checked_body(bytes).empty())
      throw Error(Status::damaged_key, "the key is damaged: its checksum is wrong");
    auto key = std::make_unique<ucp_rkey>();
    key->worker = &ep->worker;
    key->peer = ep->peer;
    key->bytes.assign(bytes.begin(), bytes.end());
    ep->worker.keys.add(*key);
    *rkey_p = key.release();
    return UCS_OK;
  });
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, std::uint64_t raddr, void** addr_p) {
  if (rkey->worker == nullptr) return UCS_ERR_UNREACHABLE;
  const Turn turn(*rkey->worker);
  return guarded(__func__, [&] {
    void* const pointer = rkey->worker->endpoint.pointer(rkey->imported(), raddr);
    if (pointer == nullptr) return UCS_ERR_UNREACHABLE;
    *addr_p = pointer;
    return UCS_OK;
  });
}

void ucp_rkey_destroy(ucp_rkey_h rkey) {
  ucp_worker* const worker = rkey->worker;
  if (worker == nullptr) return delete rkey;
  worker->keys.retire(*rkey);
  // Only in this mode may another thread be in the worker with no lock of ours.
  if (worker->thread_mode == UCS_THREAD_MODE_SERIALIZED) return;
  const Turn turn(*worker);
  worker->keys.release_retired(*worker);
}

namespace polyrail::ucp::newer {

ucs_status_t memh_pack(ucp_mem_h memh, const PackParameters* params, void** buffer_p,
                       std::size_t* size_p) {
  if (has(*params, PackParameters::has_flags) && (params->flags & pack_export) != 0)
    return complain(UCS_ERR_UNSUPPORTED, "ucp_memh_pack", "polyrail exports no memory handles");
  return ucp_rkey_pack(nullptr, memh, buffer_p, size_p);
}

void memh_buffer_release(void* buffer, const void* /*params*/) { free_envelope(buffer); }

// Keys that compare equal may stand for each other, which needs the same peer too.
ucs_status_t rkey_compare(ucp_worker_h /*worker*/, ucp_rkey_h one, ucp_rkey_h other,
                          const void* /*params*/, int* result) {
  const auto first = std::tie(one->peer.index, one->bytes);
  const auto second = std::tie(other->peer.index, other->bytes);
  *result = first < second ? -1 : static_cast<int>(first != second);
  return UCS_OK;
}

}  // namespace polyrail::ucp::newer
