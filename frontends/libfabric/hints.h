// Holds what the caller asks for against the offer.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

#include "offer.h"

namespace polyrail::fi {

template <typename Attributes>
Attributes or_empty(const Attributes* hints) {
  return hints != nullptr ? *hints : Attributes{};
}

// Throws a Refusal with `error` if `wanted` asks for anything that we do not offer.
void require_offered(const fi_info& wanted, const Terms& terms, int error);
// Checks the sizes of datagrams likewise, once the rail's limit is known.
void require_datagram_size(const fi_info& wanted, std::size_t most, int error);
// Checks the fields that came with versions after 1.17, and refuses with FI_ENODATA.
void require_no_newer_wishes(const fi_domain_attr* hints, std::uint32_t version);

}  // namespace polyrail::fi
