// An address vector. Map or table, an fi_addr_t is the index of a name.
#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <vector>

#include "domain.h"
#include "event_queue.h"
#include "name.h"
#include "object.h"
#include "peer_map.h"

namespace polyrail::fi {

class AddressVector : public Object<AddressVector, fid_av> {
 public:
  AddressVector(Domain& owner, fi_av_attr* attributes, void* context);

  void bind(fid_t other, std::uint64_t flags);

  int insert(const void* names, std::size_t count, fi_addr_t* results, std::uint64_t flags,
             void* context);
  int insert_text(const char* node, const char* service, fi_addr_t* result, std::uint64_t flags,
                  void* context);
  int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t address, void* name, std::size_t* size);

  // These need the domain's lock. An attached map follows every insertion and removal.
  void attach(PeerMap& map);
  void detach(PeerMap& map) noexcept { std::erase(maps_, &map); }

  const Use<Domain> domain;

 private:
  // `name_for` gives the name for each of `count` places, or throws Error.
  int insert_each(std::size_t count, fi_addr_t* results, std::uint64_t flags, void* context,
                  const std::function<Name(std::size_t)>& name_for);
  fi_addr_t insert_one(const Name& name);
  [[nodiscard]] bool holds(fi_addr_t address) const noexcept {
    return address < names_.size() && names_[address];
  }

  const bool asynchronous_;
  Use<EventQueue> events_;
  std::vector<std::optional<Name>> names_;
  // A table's next address is the lowest that is free.
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> vacant_;
  std::vector<PeerMap*> maps_;
};

}  // namespace polyrail::fi
