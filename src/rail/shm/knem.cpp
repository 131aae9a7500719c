#include "rail/shm/knem.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>

#include "rail/shm/knem_abi.h"

namespace polyrail::rail::shm {
namespace {

std::string why_knem_does_not_open(int error) {
  std::string text = os::describe_error(fmt::format("cannot open {}", knem_abi::device), error);
  if (error == ENOENT || error == ENODEV || error == ENXIO) {
    text += " (install KNEM and run modprobe knem; a container must be given the device)";
  } else if (error == EACCES || error == EPERM) {
    text += " (it needs read and write permission; KNEM's udev rule gives that to the group rdma)";
  }
  return text;
}

// The text is empty if the driver can be used.
std::string why_knem_is_unusable(const os::Fd& device) {
  knem_abi::Info info;
  if (::ioctl(device.get(), knem_abi::get_info, &info) != 0) {
    return os::describe_error("/dev/knem does not tell its ABI") + " (reload the knem module)";
  }
  if (info.abi != knem_abi::version) {
    return fmt::format("the KNEM driver has ABI {:#x}, and polyrail needs {:#x} (install KNEM 1.1)",
                       info.abi, knem_abi::version);
  }
  constexpr std::uint32_t harmful =
      knem_abi::async_dma | knem_abi::dma_thread | knem_abi::memcpy_thread | knem_abi::single_use;
  if ((info.forced_flags & harmful) != 0) {
    return fmt::format(
        "the KNEM driver forces the flags {:#x}, which make copies asynchronous or regions "
        "single-use (load the module without forced flags)",
        info.forced_flags & harmful);
  }
  return {};
}

}  // namespace

std::unique_ptr<Knem> Knem::open(std::string& why_not) {
  os::Fd device = os::Fd::open([] { return ::open(knem_abi::device, O_RDWR | O_CLOEXEC); });
  why_not = device ? why_knem_is_unusable(device) : why_knem_does_not_open(errno);
  if (!why_not.empty()) return nullptr;
  std::unique_ptr<Knem> knem(new Knem(std::move(device)));
  if (const int error = knem->try_out(); error != 0) {
    why_not = os::describe_error("a trial copy through /dev/knem failed", error) +
              " (load the module with its default parameters)";
    return nullptr;
  }
  return knem;
}

int Knem::try_out() noexcept {
  const std::array source{std::byte{1}};
  std::array target{std::byte{0}};
  memory::Pin region;
  if (const int error = pin(source, Access::read, region); error != 0) return error;
  const int error = copy(false, std::array{Bytes(target)}, region.key, 0, source.size());
  unpin(region);
  return error == 0 && target != source ? EIO : error;
}

// The cost is the one that UCX assumes. The driver does not charge its pins to RLIMIT_MEMLOCK.
Knem::Facts Knem::facts() const noexcept {
  return {.name = "knem", .cost = {.fixed = 1200, .per_byte = 0.007}, .spoilt_by_fork = true};
}

int Knem::pin(ConstBytes range, Access access, memory::Pin& made) noexcept {
  const knem_abi::Segment segment{reinterpret_cast<std::uintptr_t>(range.data()), range.size()};
  // Read-only memory cannot be pinned with PROT_WRITE.
  knem_abi::CreateRegion request{.segments = reinterpret_cast<std::uintptr_t>(&segment),
                                 .segment_count = 1};
  if (access != Access::write) request.protection |= PROT_READ;
  if (!memory::allows(Access::read, access)) request.protection |= PROT_WRITE;
  if (::ioctl(device_.get(), knem_abi::create_region, &request) != 0) return errno;
  made.key = request.cookie;
  return 0;
}

void Knem::unpin(const memory::Pin& pin) noexcept {
  std::uint64_t cookie = pin.key;
  ::ioctl(device_.get(), knem_abi::destroy_region, &cookie);
}

int Knem::copy(bool write, std::span<const Bytes> local, std::uint64_t cookie, std::uint64_t offset,
               std::uint64_t region_bytes) const noexcept {
  if (local.size() > max_parts) return E2BIG;
  // The driver would cut the copy short at the region's end, and still report success.
  if (offset > region_bytes) return ERANGE;
  std::uint64_t room = region_bytes - offset;
  std::array<knem_abi::Segment, max_parts> segments;  // NOLINT(*-member-init): 16 KiB, most unused
  knem_abi::InlineCopy request{.segments = reinterpret_cast<std::uintptr_t>(segments.data()),
                               .write = write ? 1U : 0U,
                               .cookie = cookie,
                               .offset = offset};
  for (const Bytes part : local) {
    if (part.size() > room) return ERANGE;
    room -= part.size();
    if (part.empty()) continue;
    segments[request.segment_count++] = {reinterpret_cast<std::uintptr_t>(part.data()),
                                         part.size()};
  }
  if (request.segment_count == 0) return 0;
  if (::ioctl(device_.get(), knem_abi::inline_copy, &request) != 0) return errno;
  return request.status == knem_abi::status_success ? 0 : EIO;
}

}  // namespace polyrail::rail::shm
