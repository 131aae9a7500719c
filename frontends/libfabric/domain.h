// A domain: one polyrail context, with all its rails.
#pragma once

#include <polyrail/context.h>
#include <rdma/fi_domain.h>

#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "event_queue.h"
#include "fabric.h"
#include "object.h"
#include "offer.h"

namespace polyrail::fi {

class Endpoint;
class MemoryRegion;

class Domain : public Object<Domain, fid_domain> {
 public:
  Domain(Fabric& owner, const fi_info* info, void* user_context);

  void bind(fid_t other, std::uint64_t flags);
  void control(int command, void* argument);

  // All endpoints of a domain are of one type, which these terms describe.
  const Terms& terms;
  // Guards the domain and all its objects.
  Lock lock;
  const Use<Fabric> fabric;
  const fi_av_type av_type;
  const bool virtual_addresses;
  const bool our_keys;
  const bool stays_allocated;  // the pages of registered memory are not replaced
  const bool counts_remote_access;
  const bool device_memory;
  const Context context;

  Use<EventQueue> events;
  bool announces_registrations = false;

  // These are the regions that peers can reach, by key. One that is being closed is null.
  std::unordered_map<std::uint64_t, MemoryRegion*> regions;
  std::size_t endpoints = 0;
  // Regions count what peers do to them, but not through which endpoint. So an endpoint that has
  // a counter for that must be the only one.
  Endpoint* counting_endpoint = nullptr;

 private:
  std::unordered_multiset<std::uint64_t> mapped_keys_;
};

// Gives the object behind `any` if it is a `Kind`, else null. Throws if it is another domain's.
template <typename Kind>
Kind* member_of(const Domain& domain, fid_t any) {
  Kind* const object = Kind::if_ours(any);
  require(object == nullptr || object->domain.get() == &domain, FI_EDOMAIN,
          "the two objects belong to different domains");
  return object;
}

}  // namespace polyrail::fi
