#include "os/address_space.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <optional>
#include <string_view>

#include "os/fd.h"

namespace polyrail::os {
namespace {

constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack

// This is the argument of PROCMAP_QUERY, which Linux has since 6.11.
struct MapsQuery {
  static constexpr std::uint64_t readable = 1;
  static constexpr std::uint64_t writable = 2;
  static constexpr std::uint64_t shared = 8;

  std::uint64_t size, options, address;
  std::uint64_t begin, end, flags, page_bytes, offset, inode;
  std::uint32_t device_major, device_minor;
  std::array<std::uint64_t, 3> unused;
};
constexpr unsigned long query_maps = _IOWR('f', 17, MapsQuery);

// A line reads "7f00-7f80 rw-p 00000000 00:00 0", and perhaps a name.
MappedArea parse_mapping(std::string_view line) noexcept {
  const auto take = [&](char delimiter) {
    const std::string_view field = line.substr(0, line.find(delimiter));
    line.remove_prefix(std::min(line.size(), field.size() + 1));
    return field;
  };
  const auto number = [](std::string_view field) {
    std::uint64_t value = 0;
    std::from_chars(field.data(), field.data() + field.size(), value, 16);
    return value;
  };
  const Extent extent{number(take('-')), number(take(' '))};
  const std::string_view rights = take(' ');
  take(' ');
  const auto device_major = static_cast<unsigned>(number(take(':')));
  const auto device_minor = static_cast<unsigned>(number(take(' ')));
  return {.extent = extent,
          .readable = rights.starts_with('r'),
          .writable = rights.find('w') != std::string_view::npos,
          .shared = !rights.ends_with('p'),
          .device = makedev(device_major, device_minor)};
}

// Finds mappings in rising order: by a query where the kernel has it, else in the text.
class MapsFile {
 public:
  std::optional<MappedArea> at(std::uint64_t address) noexcept {
    if (!file_) return std::nullopt;
    MapsQuery query{};
    query.size = sizeof query;
    query.address = address;
    if (::ioctl(file_.get(), query_maps, &query) == 0) {
      return MappedArea{.extent = {query.begin, query.end},
                        .readable = (query.flags & MapsQuery::readable) != 0,
                        .writable = (query.flags & MapsQuery::writable) != 0,
                        .shared = (query.flags & MapsQuery::shared) != 0,
                        .device = makedev(query.device_major, query.device_minor)};
    }
    if (errno == ENOENT) return std::nullopt;
    for (std::string_view line = next_line(); !line.empty(); line = next_line()) {
      const MappedArea mapping = parse_mapping(line);
      if (mapping.extent.begin > address) break;
      if (mapping.extent.end > address) return mapping;
    }
    return std::nullopt;
  }

 private:
  // Returns only the start of the next line, since a name can be of any length. It is empty at the
  // end of the file.
  std::string_view next_line() noexcept {
    for (std::size_t length = 0;;) {
      if (unread_.empty()) {
        const ssize_t got = ::read(file_.get(), text_.data(), text_.size());
        if (got <= 0) return {};
        unread_ = {text_.data(), static_cast<std::size_t>(got)};
      }
      const std::string_view part = unread_.substr(0, unread_.find('\n'));
      const bool ends = part.size() < unread_.size();
      length += part.copy(line_.data() + length, line_.size() - length);
      unread_.remove_prefix(part.size() + (ends ? 1 : 0));
      if (ends) return {line_.data(), length};
    }
  }

  // /proc/self shows no mappings once the main thread has ended.
  Fd file_ = Fd::open([] { return ::open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC); });
  std::array<char, 4096> text_{};
  std::array<char, 96> line_{};
  std::string_view unread_;
};

// The kernel adds 0 to the word, atomically, and fails where a store would fault.
bool store_nothing(std::uint64_t word) noexcept {
  std::uint32_t unwatched = 0;
  return ::syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, 0, word,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

// Returns whether `test` holds for one aligned word in each page.
bool on_each_page(ConstBytes memory, bool (*test)(std::uint64_t) noexcept) noexcept {
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  for (std::uint64_t at = start; at < start + memory.size(); at = (at | (page_bytes() - 1)) + 1) {
    if (!test(at & ~std::uint64_t{7})) return false;
  }
  return true;
}

}  // namespace

// rt_sigprocmask reads its 8 bytes of mask as the CPU would, and only then rejects its first
// argument.
bool can_read(std::uint64_t address) noexcept {
  const std::uint64_t word = std::max<std::uint64_t>(address & ~std::uint64_t{7}, 8);
  return ::syscall(SYS_rt_sigprocmask, -1, word, nullptr, 8) == 0 || errno != EFAULT;
}

bool is_readable(ConstBytes memory) noexcept { return on_each_page(memory, can_read); }

bool is_writable(ConstBytes memory) noexcept {
  // That call fails for more reasons than a store would.
  if (memory.size() > page_bytes() && unshare_pages(Extent::of(memory))) return true;
  return on_each_page(memory, store_nothing) || errno != EFAULT;
}

std::uint64_t page_bytes() noexcept { return getpagesize(); }

bool all_mappings(Extent extent, const std::function<bool(const MappedArea&)>& accepts) noexcept {
  MapsFile maps;
  for (std::uint64_t at = extent.begin; at < extent.end;) {
    const std::optional<MappedArea> mapping = maps.at(at);
    if (!mapping || !accepts(*mapping)) return false;
    at = mapping->extent.end;
  }
  return true;
}

bool unshare_pages(Extent extent) noexcept {
  const Extent pages = extent.aligned(page_bytes());
  if (::madvise(reinterpret_cast<void*>(pages.begin), pages.size(), populate_write) == 0)
    return true;
  if (errno != EINVAL) return false;
  // Linux has that advice only since 5.14.
  return on_each_page(pages.bytes(), store_nothing);
}

}  // namespace polyrail::os
