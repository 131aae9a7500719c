#include "address_vector.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <span>
#include <string>

namespace polyrail::fi {
namespace {

const char* name_as_text(fid_av* handle, const void* name, char* buffer,
                         std::size_t* size) noexcept {
  const int result = guarded([&] {
    require(name != nullptr, FI_EINVAL, "the name is null");
    std::string text = "damaged";  // callers print the result without looking
    guarded(
        [&] { text = text_of_name(name_at(name), AddressVector::of(handle).domain->terms.type); });
    std::snprintf(buffer, buffer != nullptr ? given(size) : 0, "%s", text.c_str());
    given(size) = text.size() + 1;
  });
  return result == 0 ? buffer : nullptr;
}

fi_ops_av address_vector_calls{.size = sizeof(fi_ops_av),
                               .insert = guarded_method<&AddressVector::insert>,
                               .insertsvc = guarded_method<&AddressVector::insert_text>,
                               .insertsym = absent,
                               .remove = guarded_method<&AddressVector::remove>,
                               .lookup = guarded_method<&AddressVector::look_up>,
                               .straddr = name_as_text,
                               .av_set = absent};

}  // namespace

AddressVector::AddressVector(Domain& owner, fi_av_attr* attributes, void* context)
    : Object(FI_CLASS_AV, context),
      domain(use(owner)),
      asynchronous_((given(attributes).flags & FI_EVENT) != 0) {
  require(attributes->name == nullptr, FI_ENOSYS, "address vectors are not shared");
  require_known_flags(attributes->flags, FI_EVENT | FI_SYMMETRIC);
  require(attributes->type <= FI_AV_TABLE, FI_EINVAL, "the type of address vector is unknown");
  require(attributes->rx_ctx_bits == 0, FI_EINVAL, "there are no receive contexts to address");
  if (attributes->type == FI_AV_UNSPEC) {
    attributes->type = owner.av_type == FI_AV_MAP ? FI_AV_MAP : FI_AV_TABLE;
  }
  ops = &address_vector_calls;
}

void AddressVector::bind(fid_t other, std::uint64_t flags) {
  require_known_flags(flags, 0);
  const ControlGuard guard(domain->lock);
  bind_event_queue(events_, other);
}

void AddressVector::attach(PeerMap& map) {
  try {
    for (fi_addr_t address = 0; address < names_.size(); ++address) {
      if (names_[address]) map.add(address, *names_[address]);
    }
    maps_.push_back(&map);
  } catch (...) {
    // The application may remove the name that is out of reach, and enable again.
    for (fi_addr_t address = 0; address < names_.size(); ++address) map.remove(address);
    throw;
  }
}

fi_addr_t AddressVector::insert_one(const Name& name) {
  check_name(name, domain->terms.type);
  if (vacant_.empty()) {
    names_.emplace_back();
    vacant_.push(names_.size() - 1);
  }
  const fi_addr_t address = vacant_.top();
  try {
    for (PeerMap* const map : maps_) map->add(address, name);
  } catch (...) {
    for (PeerMap* const map : maps_) map->remove(address);
    throw;
  }
  vacant_.pop();
  names_[address] = name;
  return address;
}

int AddressVector::insert_each(std::size_t count, fi_addr_t* results, std::uint64_t flags,
                               void* context, const std::function<Name(std::size_t)>& name_for) {
  require_known_flags(flags, asynchronous_ ? FI_MORE : FI_MORE | FI_SYNC_ERR);
  require(count <= INT_MAX, FI_EINVAL, "there are too many addresses for one call");
  int* const errors = (flags & FI_SYNC_ERR) != 0 ? &argument_of<int>(context) : nullptr;
  const ControlGuard guard(domain->lock);
  require(!asynchronous_ || events_, FI_ENOEQ, "FI_EVENT needs an event queue to be bound");

  int inserted = 0;
  for (std::size_t i = 0; i < count; ++i) {
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    const int error = -guarded([&] { address = insert_one(name_for(i)); });
    if (results != nullptr) results[i] = address;
    if (errors != nullptr) errors[i] = error;
    if (error == 0) {
      ++inserted;
    } else if (asynchronous_) {
      events_->post_failure({.fid = &fid, .context = context, .data = i}, error);
    }
  }
  if (!asynchronous_) return inserted;
  events_->post(FI_AV_COMPLETE,
                {.fid = &fid, .context = context, .data = static_cast<std::uint64_t>(inserted)});
  return 0;
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* results,
                          std::uint64_t flags, void* context) {
  require(names != nullptr || count == 0, FI_EINVAL, "the names are null");
  return insert_each(count, results, flags, context,
                     [&](std::size_t i) { return static_cast<const Name*>(names)[i]; });
}

int AddressVector::insert_text(const char* node, const char* service, fi_addr_t* result,
                               std::uint64_t flags, void* context) {
  return insert_each(1, result, flags, context, [&](std::size_t) {
    return name_from_text(node, service, domain->terms.type);
  });
}

int AddressVector::remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags) {
  require_known_flags(flags, 0);
  require(addresses != nullptr || count == 0, FI_EINVAL, "the addresses are null");
  const ControlGuard guard(domain->lock);
  const std::span all(addresses, count);
  require(std::ranges::all_of(all, [&](fi_addr_t address) { return holds(address); }), FI_EINVAL,
          "an address is not in the address vector, so none was removed");
  for (const fi_addr_t address : all) {
    if (!holds(address)) continue;  // it is listed twice
    vacant_.push(address);
    names_[address].reset();
    for (PeerMap* const map : maps_) map->remove(address);
  }
  return 0;
}

int AddressVector::look_up(fi_addr_t address, void* name, std::size_t* size) {
  const ControlGuard guard(domain->lock);
  require(holds(address), FI_EINVAL, "the address is not in the address vector");
  copy_name(*names_[address], name, given(size));
  return 0;
}

}  // namespace polyrail::fi
