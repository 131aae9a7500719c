#include "rail/shm/far_memory.h"

#include <algorithm>
#include <array>

namespace polyrail::rail::shm {

Reach best_of(Methods methods, ShmCopy setting) noexcept {
  Method method = Method::none;
  if (methods.mapped) {
    method = Method::mapped;
  } else if (methods.knem && (setting == ShmCopy::knem || !methods.attach)) {
    method = Method::knem;
  } else if (methods.attach) {
    method = Method::attach;
  }
  return {.method = method,
          .cost = cost_of(method),
          .forced = setting != ShmCopy::automatic,
          .refused = method == Method::none || (methods.should_map && !methods.mapped),
          .forgone = cost_of(methods.should_map ? Method::mapped : Method::attach)};
}

FarBuffer::FarBuffer(Shared& shared, std::uint64_t address, std::uint64_t length,
                     std::span<const wire::RailKey> keys)
    : shared_(&shared) {
  shared.cookie_has_gone = false;
  wire::RailKey allocation;
  wire::RailKey cookie;
  for (const wire::RailKey& key : keys) {
    if (key.covers(address, length)) {
      if (key.kind == wire::rail_key::store) allocation = key;
      if (key.kind == wire::rail_key::knem) cookie = key;
    } else if (key.kind == wire::rail_key::knem && shared.can_use_knem()) {
      shared.knem_error = static_cast<int>(key.key);  // the peer could not pin the buffer
    }
  }
  if (allocation.kind != 0) mapping_ = shared.peer_store.map(allocation);
  key_ = mapping_ ? allocation : cookie;
  reach_ =
      best_of({.mapped = mapping_ != nullptr,
               .attach = shared.attach.can_read(),
               .knem = cookie.kind != 0 && shared.can_use_knem() && shared.is_still_pinned(cookie),
               .should_map = allocation.kind != 0},
              shared.setting);
}

void FarBuffer::copy_mapped(CopyMode mode, std::span<const Stretch> stretches) const noexcept {
  copy_scattered(stretches.size(), mode.cache_hint, [&](std::size_t i) {
    const Stretch& stretch = stretches[i];
    std::byte* const far = mapped(stretch.remote);
    return mode.direction == Direction::out ? Move{far, stretch.local, stretch.length}
                                            : Move{stretch.local, far, stretch.length};
  });
}

bool FarBuffer::copy_by_knem(Direction direction,
                             std::span<const Stretch> stretches) const noexcept {
  const bool writes = direction == Direction::out;
  std::array<Bytes, max_stretches> local;
  CookieUse use(shared_->connection.own_guest());
  while (!stretches.empty()) {
    os::Extent far{stretches[0].remote, stretches[0].remote};
    std::size_t count = 0;
    for (; count < stretches.size() && stretches[count].remote == far.end;
         far.end += stretches[count++].length) {
      local[count] = {stretches[count].local, stretches[count].length};
    }
    use.announce(writes ? far : os::Extent{});
    if (!shared_->is_still_pinned(key_)) return false;
    if (const int error = shared_->knem.device->copy(
            writes, std::span(local).first(count), key_.key, far.begin - key_.base, key_.length)) {
      shared_->knem_error = error;
      shared_->cookie_has_gone = error == EINVAL;
      return false;
    }
    stretches = stretches.subspan(count);
  }
  return shared_->is_still_pinned(key_);
}

bool FarBuffer::copy(CopyMode mode, std::span<const Stretch> stretches) const noexcept {
  switch (reach_.method) {
    case Method::mapped:
      copy_mapped(mode, stretches);
      return true;
    case Method::attach:
      return shared_->attach.copy(mode.direction, stretches);
    case Method::knem:  // a setting may have chosen it although attach works
      return copy_by_knem(mode.direction, stretches) ||
             shared_->attach.copy(mode.direction, stretches);
    case Method::none:
      break;
  }
  return false;
}

FarMemory::FarMemory(std::shared_ptr<Shared> shared, std::span<const wire::Place> places)
    : shared_(std::move(shared)) {
  reach = {.method = Method::mapped, .cost = cost_of(Method::mapped)};
  buffers_.reserve(places.size());
  for (const wire::Place& place : places) {
    const Reach& each =
        buffers_.emplace_back(*shared_, place.address, place.length, place.rails).reach();
    if (std::pair(each.method, each.refused) >= std::pair(reach.method, reach.refused))
      reach = each;
  }
}

FarMemory::FarMemory(std::shared_ptr<Shared> shared, FarBuffer buffer)
    : shared_(std::move(shared)) {
  reach = buffers_.emplace_back(std::move(buffer)).reach();
}

// After an exit or an exec, a pid or a cookie means other memory. So the peer has to be there just
// before we write, and just after we have read.
CopyResult FarMemory::copy(CopyMode mode, std::span<const Stretch> stretches) noexcept {
  const bool by_kernel = reach.method != Method::mapped;
  if (by_kernel && mode.direction == Direction::out && !shared_->is_present())
    return CopyResult::shut;
  while (!stretches.empty()) {
    const FarBuffer& first = buffers_[stretches[0].place];
    const auto alike = [&](const Stretch& stretch) {
      return stretch.place == stretches[0].place ||
             (first.reach().method == Method::attach &&
              buffers_[stretch.place].reach().method == Method::attach);
    };
    const std::size_t count = std::ranges::find_if_not(stretches, alike) - stretches.begin();
    if (!first.copy(mode, stretches.first(count))) {
      return shared_->is_present() ? CopyResult::refused : CopyResult::shut;
    }
    stretches = stretches.subspan(count);
  }
  if (by_kernel && mode.direction == Direction::in && !shared_->is_present())
    return CopyResult::shut;
  return CopyResult::done;
}

}  // namespace polyrail::rail::shm
