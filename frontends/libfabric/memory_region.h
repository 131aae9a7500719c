// Registered memory. Its key is the id of a polyrail region, which a peer can use on every rail.
#pragma once

#include <polyrail/region.h>
#include <rdma/fi_domain.h>

#include <cstdint>
#include <span>
#include <vector>

#include "counter.h"
#include "domain.h"
#include "object.h"

namespace polyrail::fi {

extern fi_ops_mr registration_calls;

class MemoryRegion : public Object<MemoryRegion, fid_mr> {
 public:
  MemoryRegion(Domain& owner, const fi_mr_attr* attributes, std::uint64_t flags);

  void bind(fid_t other, std::uint64_t flags);
  void control(int command, void* argument) const;
  void close();

  const Use<Domain> domain;
  // The region is empty unless peers may access the memory: local buffers need no registration.
  Region region;

 private:
  void expose(std::span<const Bytes> buffers, Access access, MemoryKind memory);
  void withdraw() noexcept;

  const bool counted_;
  bool exposed_ = false;
  std::uint64_t base_address_ = 0;
  std::vector<Use<Counter>> counters_;
};

}  // namespace polyrail::fi
