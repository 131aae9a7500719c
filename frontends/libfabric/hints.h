// Holds what the caller asks for against the offer.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>

namespace polyrail::fi {

template <typename Attributes>
Attributes or_empty(const Attributes* hints) {
  return hints != nullptr ? *hints : Attributes{};
}

// Throws a Refusal with `error` if `wanted` asks for anything that we do not offer.
void require_offered(const fi_info& wanted, int error);
// The same, with FI_ENODATA, for the fields that came with versions after 1.17.
void require_no_newer_wishes(const fi_domain_attr* hints, std::uint32_t version);

}  // namespace polyrail::fi
