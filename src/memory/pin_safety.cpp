#include "memory/pin_safety.h"

#include "memory/registrar.h"
#include "os/backing.h"

namespace polyrail::memory {
namespace {

// Pins that together bring in less than this are not weighed against the memory that is left.
constexpr std::uint64_t negligible_bytes = std::uint64_t{1} << 20U;

bool writes(Access access) noexcept { return !allows(Access::read, access); }

// The kernel learns that a device has written a page only when that is unpinned, so msync and
// fsync would miss it. It may also drop a page from the file's cache under a pin.
bool is_shared_disk_file(const os::MappedArea& mapping) noexcept {
  return mapping.shared && !os::keeps_files_in_memory(mapping.device);
}

int objection_to(const os::MappedArea& mapping, Access access) noexcept {
  if (!mapping.readable || (writes(access) && !mapping.writable)) return objection::inaccessible;
  if (is_shared_disk_file(mapping)) return objection::on_disk;
  return mapping.shared || mapping.writable ? 0 : objection::read_only;
}

// Tells whether the pages that pins would bring in take at most half of the memory that is left.
class Allowance {
 public:
  bool admits(const os::MappedArea& mapping, os::Extent part) noexcept {
    // Even the resident pages of a private file mapping would be copied.
    const bool all_new = !mapping.shared && !mapping.anonymous();
    for (std::uint64_t at = part.begin; at < part.end; at += step) {
      const os::Extent some{at, std::min(at + step, part.end)};
      needed_ += all_new ? some.size() : os::absent_bytes(some);
      if (needed_ <= negligible_bytes) continue;
      if (allowed_ == 0) allowed_ = os::spare_memory() / 2;
      if (needed_ > allowed_) return false;
    }
    return true;
  }

 private:
  static constexpr std::uint64_t step = std::uint64_t{1} << 30U;

  std::uint64_t needed_ = 0;
  std::uint64_t allowed_ = 0;  // found when it is first needed
};

}  // namespace

std::string_view explain_objection(int error) noexcept {
  switch (error) {
    case objection::on_disk:
      return "the memory is a shared mapping of a file on disk, which is not safe to pin; use "
             "anonymous memory or allocate()";
    case objection::read_only:
      return "the memory is private and read-only, so a later store would leave a pin behind; map "
             "it writable";
    case objection::inaccessible:
      return "a part of the memory is unmapped or protected, or /proc cannot be read; expose only "
             "what is accessible";
    case objection::untouched:
      return "pinning the region's untouched pages would take over half of the memory that is "
             "left; expose less at a time";
    case objection::remappable:
      return "the region is remappable or in managed memory, so it keeps no pin";
    default:
      return {};
  }
}

// Memory that is not mapped is left for the device to refuse.
int vet_brief_pin(os::Extent buffer, Access access) noexcept {
  bool on_disk = false;
  const auto accepts = [&](const os::MappedArea& mapping) {
    on_disk = is_shared_disk_file(mapping);
    return !on_disk;
  };
  if (writes(access)) os::all_mappings(buffer, std::ref(accepts));
  return on_disk ? objection::on_disk : 0;
}

// No page is touched until all mappings have passed.
int vet_lasting_pin(os::Extent buffer, Access access) noexcept {
  int verdict = 0;
  Allowance allowance;
  const auto accepts = [&](const os::MappedArea& mapping) {
    verdict = objection_to(mapping, access);
    if (verdict == 0 && !allowance.admits(mapping, buffer.within(mapping.extent)))
      verdict = objection::untouched;
    return verdict == 0;
  };
  if (!os::all_mappings(buffer, std::ref(accepts)))
    return verdict != 0 ? verdict : objection::inaccessible;
  const auto readies = [&](const os::MappedArea& mapping) {
    return mapping.shared || make_pages_own(buffer.within(mapping.extent), access);
  };
  return os::all_mappings(buffer, std::ref(readies)) ? 0 : objection::inaccessible;
}

// A mapping that cannot be pinned at all weighs nothing.
int vet_untouched_pages(std::span<const os::Extent> buffers, Access access) noexcept {
  Allowance allowance;
  bool admitted = true;
  for (const os::Extent buffer : buffers) {
    const auto accepts = [&](const os::MappedArea& mapping) {
      return admitted = objection_to(mapping, access) != 0 ||
                        allowance.admits(mapping, buffer.within(mapping.extent));
    };
    os::all_mappings(buffer, std::ref(accepts));
    if (!admitted) return objection::untouched;
  }
  return 0;
}

bool make_pages_own(os::Extent buffer, Access access) noexcept {
  return writes(access) || os::unshare_pages(buffer);
}

}  // namespace polyrail::memory
