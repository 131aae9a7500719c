// What we offer, and how fi_getinfo() fits it to the caller's hints.
#pragma once

#include <polyrail/operation.h>
#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::fi {

// The provider, its fabric and its domain all have this name.
inline constexpr const char* our_name = "polyrail";

inline constexpr std::uint64_t interfaces = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
inline constexpr std::uint64_t transmit_capabilities =
    interfaces | FI_HMEM | FI_SEND | FI_READ | FI_WRITE;
inline constexpr std::uint64_t receive_capabilities =
    interfaces | FI_HMEM | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |
    FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;
// Open MPI insists on both kinds of reach, even where there is only loopback.
inline constexpr std::uint64_t domain_capabilities = FI_LOCAL_COMM | FI_REMOTE_COMM;
inline constexpr std::uint64_t all_capabilities =
    transmit_capabilities | receive_capabilities | domain_capabilities;

// Without the driver FI_HMEM is not offered.
bool has_cuda_driver() noexcept;

inline constexpr std::uint64_t free_orders = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR |
                                             FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
                                             FI_ORDER_ATOMIC_WAW;

inline constexpr std::size_t queue_size = std::size_t{1} << 16U;
inline constexpr std::size_t most_objects = std::size_t{1} << 16U;
inline constexpr std::size_t most_regions = std::size_t{1} << 20U;
inline constexpr std::size_t largest_message = PTRDIFF_MAX;

inline constexpr std::uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
// An endpoint may have these as its default flags.
inline constexpr std::uint64_t transmit_defaults = FI_COMPLETION | FI_INJECT | completion_levels;
inline constexpr std::uint64_t receive_defaults =
    FI_COMPLETION | FI_MULTI_RECV | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

// These orders cost a fence on every read, write and atomic, and so hold only if asked for.
inline constexpr std::uint64_t fenced_orders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR |
                                               FI_ORDER_WAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                               FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;

// The terms are what differs between the two types of endpoint.
struct Terms {
  fi_ep_type type;
  const char* domain_name;
  std::uint32_t protocol;
  std::uint64_t capabilities;
  std::uint64_t transmit_flags;  // that may be defaults
  std::uint64_t receive_flags;
  std::uint64_t orders;
  std::size_t message_bytes;
  std::size_t inject_bytes;
  std::size_t data_bytes;
  std::size_t parts;
  std::size_t receives;  // unless the application asks for another number
  std::size_t most_receives;
};

inline constexpr Terms reliable_terms{.type = FI_EP_RDM,
                                      .domain_name = our_name,
                                      .protocol = FI_PROV_SPECIFIC | 0x706cU,
                                      .capabilities = all_capabilities,
                                      .transmit_flags = transmit_defaults,
                                      .receive_flags = receive_defaults,
                                      .orders = free_orders | fenced_orders,
                                      .message_bytes = largest_message,
                                      .inject_bytes = max_inject_bytes,
                                      .data_bytes = sizeof(std::uint64_t),
                                      .parts = max_parts,
                                      .receives = queue_size,
                                      .most_receives = std::size_t{1} << 20U};

// The rail sets a lower limit on both sizes.
inline constexpr Terms datagram_terms{
    .type = FI_EP_DGRAM,
    .domain_name = "polyrail-dgram",
    .protocol = FI_PROV_SPECIFIC | 0x7064U,
    .capabilities = FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | domain_capabilities,
    .transmit_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE,
    .receive_flags = receive_defaults & ~FI_MULTI_RECV,
    .orders = FI_ORDER_NONE,
    .message_bytes = UINT16_MAX,
    .inject_bytes = UINT16_MAX,
    .data_bytes = 0,
    .parts = 4,
    .receives = 256,
    .most_receives = 16384};

// Gives the terms for the type of endpoint that `info` names, if it names one of the two.
const Terms& terms_for(const fi_info& info, const Terms& otherwise) noexcept;

// Adds what `capabilities` implies by leaving it out: FI_MSG alone also means FI_SEND and FI_RECV.
std::uint64_t with_implied(std::uint64_t capabilities) noexcept;

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept;

}  // namespace polyrail::fi
