// What UCX has added to its interface between 1.13, whose headers suffice to build this library,
// and 1.22. The names are our own, so that they do not clash with newer headers.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::ucp::newer {

inline constexpr std::uint64_t context_device_counter_size = 1U << 4U;
struct ContextAttributes {
  std::uint64_t field_mask;
  std::size_t request_size;
  ucs_thread_mode_t thread_mode;
  std::uint64_t memory_types;
  char name[UCP_ENTITY_NAME_MAX];  // NOLINT(*-c-arrays)
  std::size_t device_counter_size;
};

inline constexpr std::uint64_t ep_transports = 1U << 3U;
inline constexpr std::uint64_t ep_user_data = 1U << 4U;
struct Transport {
  const char* transport_name;
  const char* device_name;
};
struct EpAttributes {
  std::uint64_t field_mask;
  char name[UCP_ENTITY_NAME_MAX];  // NOLINT(*-c-arrays)
  sockaddr_storage local_sockaddr;
  sockaddr_storage remote_sockaddr;
  std::byte* transports;
  unsigned transport_count;
  std::size_t transport_size;
  void* user_data;
};

inline constexpr std::uint64_t map_exported_handle = 1U << 5U;
inline constexpr std::uint64_t pack_export = 1U << 0U;
struct PackParameters {
  static constexpr std::uint64_t has_flags = 1U << 0U;

  std::uint64_t field_mask;
  std::uint64_t flags;
};

struct DatatypeAttributes {
  static constexpr std::uint64_t has_buffer = 1U << 1U;
  static constexpr std::uint64_t has_count = 1U << 2U;

  std::uint64_t field_mask;
  std::size_t packed_size;
  const void* buffer;
  std::size_t count;
};

// A put may name a list of buffers on each side, with this datatype.
inline constexpr ucp_datatype_t list_datatype = 4;
inline constexpr std::uint32_t has_remote_list = 1U << 10U;
struct LocalList {
  static constexpr std::uint64_t required = 0b00011;
  static constexpr std::uint64_t strided = 0b11000;

  std::uint64_t field_mask;
  void* const* buffers;
  const std::size_t* lengths;
};
struct RemoteList {
  static constexpr std::uint64_t required = 0b101;

  std::uint64_t field_mask;
  const std::uint64_t* addresses;
  const std::size_t* lengths;
  const ucp_rkey_h* keys;
};

// In a request's parameters, the remote list follows the memory handle and the remote datatype.
inline const RemoteList& remote_list_of(const ucp_request_param_t& param) noexcept {
  const auto* const words = reinterpret_cast<const void* const*>(&param.memh);
  return *static_cast<const RemoteList*>(words[2]);
}

// The newer calls get their public names from the assembler.
ucs_status_t memh_pack(ucp_mem_h memh, const PackParameters* params, void** buffer_p,
                       std::size_t* size_p) asm("ucp_memh_pack");
void memh_buffer_release(void* buffer, const void* params) asm("ucp_memh_buffer_release");
ucs_status_t rkey_compare(ucp_worker_h worker, ucp_rkey_h one, ucp_rkey_h other, const void* params,
                          int* result) asm("ucp_rkey_compare");
ucs_status_t dt_query(ucp_datatype_t datatype, DatatypeAttributes* attr) asm("ucp_dt_query");
ucs_status_t local_list_create(const void* params,
                               void* list) asm("ucp_device_local_mem_list_create");
ucs_status_t remote_list_create(const void* params,
                                void* list) asm("ucp_device_remote_mem_list_create");
void list_release(void* list) asm("ucp_device_mem_list_release");
std::uint32_t list_length(const void* list) asm("ucp_device_get_mem_list_length");
ucs_status_t counter_init(ucp_worker_h worker, const void* params,
                          void* counter) asm("ucp_device_counter_init");
std::uint64_t counter_read(ucp_worker_h worker, const void* params,
                           void* counter) asm("ucp_device_counter_read");

}  // namespace polyrail::ucp::newer
