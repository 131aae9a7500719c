#include "memory/watches.h"

#include <new>

namespace polyrail::memory {
namespace {

// The kernel merges no new mapping into a watched one, and by default allows a process 65,530.
constexpr std::size_t most_watched_mappings = 16384;

}  // namespace

Watches::Found Watches::ensure(os::Extent buffer) noexcept {
  const os::Extent pages = buffer.aligned(os::page_bytes());
  const Found found = confirm(pages);
  return found.state == os::Watch::missing ? begin(pages) : found;
}

Watches::Found Watches::confirm(os::Extent pages) const noexcept {
  Found found{.state = os::Watch::kept, .mappings = {pages.begin, pages.begin}};
  for (auto each = by_end_.upper_bound(pages.begin);
       found.state == os::Watch::kept && found.mappings.end < pages.end; ++each) {
    if (each == by_end_.end() || each->second.begin > found.mappings.end) return {};
    found = {.state = monitor_.check(pages.within(each->second)),
             .mappings = found.mappings.joined(each->second)};
  }
  return found;
}

// Mappings are watched whole: a watch on a part would split one in two, and the application could
// no longer grow it with mremap.
Watches::Found Watches::begin(os::Extent pages) noexcept {
  Found found{.mappings = pages};
  const auto watch = [&](const os::MappedArea& mapping) {
    forget(mapping.extent);
    // The pages of a file, or of shared memory, can be taken away with no change to any mapping.
    const bool suitable = mapping.anonymous() && by_end_.size() < most_watched_mappings;
    found = {.state = suitable ? monitor_.watch(mapping.extent) : os::Watch::missing,
             .mappings = found.mappings.joined(mapping.extent)};
    if (found.state == os::Watch::kept) record(mapping.extent);
    return found.state == os::Watch::kept;
  };
  const bool whole = os::all_mappings(pages, std::ref(watch));
  return whole || found.state == os::Watch::changing ? found : Found{};
}

void Watches::record(os::Extent mapping) noexcept {
  try {
    by_end_.emplace(mapping.end, mapping);
  } catch (const std::bad_alloc&) {
    // The next use reads the mappings again.
  }
}

void Watches::forget(os::Extent extent) noexcept {
  os::Extent erased = extent;
  for (auto each = by_end_.upper_bound(extent.begin);
       each != by_end_.end() && each->second.begin < extent.end; each = by_end_.erase(each)) {
    erased = erased.joined(each->second);
  }
  if (erased.begin < extent.begin) record({erased.begin, extent.begin});
  if (extent.end < erased.end) record({extent.end, erased.end});
}

}  // namespace polyrail::memory
