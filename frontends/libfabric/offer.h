// What we offer, and how fi_getinfo() fits it to the caller's hints.
#pragma once

#include <polyrail/operation.h>
#include <rdma/fabric.h>

#include <cstdint>

namespace polyrail::fi {

// Of the provider, its fabric and its domain.
inline constexpr const char* our_name = "polyrail";

inline constexpr std::uint64_t completion_levels =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
// What an endpoint may have as its default flags.
inline constexpr std::uint64_t transmit_defaults = FI_COMPLETION | FI_INJECT | completion_levels;
inline constexpr std::uint64_t receive_defaults =
    FI_COMPLETION | FI_MULTI_RECV | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

// Orders that cost a fence on every read, write and atomic, and so hold only if asked for.
inline constexpr std::uint64_t fenced_orders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR |
                                               FI_ORDER_WAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                               FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;

// Adds what `capabilities` implies by leaving it out: FI_MSG alone also means FI_SEND and FI_RECV.
std::uint64_t with_implied(std::uint64_t capabilities) noexcept;

// Throws a Refusal with `error` if `wanted` asks for anything that we do not offer.
void require_offered(const fi_info& wanted, int error);

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept;

}  // namespace polyrail::fi
