#include "os/control_group.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <string>

#include "os/system.h"

namespace polyrail::os {
namespace {

struct Membership {
  std::string mount;
  std::string path;  // below the mount; empty for the root
};

// The line that `marker` is in ends with the path.
std::optional<Membership> find_membership(std::string_view lines, std::string_view marker,
                                          const char* mount) {
  const std::size_t at = lines.find(marker);
  if (at == std::string_view::npos) return std::nullopt;
  std::string_view path = lines.substr(at + marker.size());
  path = path.substr(0, path.find('\n'));
  // A group outside our cgroup namespace is not below the mount.
  if (!path.starts_with('/') || path.starts_with("/..")) return std::nullopt;
  return Membership{.mount = mount, .path = std::string(path == "/" ? "" : path)};
}

// Returns the least value of `file` in the group and those above it. A container may see only its
// own group, at the mount's root.
std::uint64_t least_of(Membership group, const char* file) {
  std::uint64_t least = UINT64_MAX;
  for (;; group.path.resize(group.path.rfind('/'))) {
    const std::string name = group.mount + group.path + file;
    least = std::min(least, read_number(name.c_str()).value_or(UINT64_MAX));
    if (group.path.empty()) return least;
  }
}

std::uint64_t with_swap(std::uint64_t memory, std::uint64_t allowed_swap) {
  struct sysinfo system{};
  if (sysinfo(&system) != 0) return UINT64_MAX;
  const std::uint64_t swap =
      std::min(allowed_swap, std::uint64_t{system.totalswap} * system.mem_unit);
  return memory + std::min(swap, UINT64_MAX - memory);
}

}  // namespace

std::uint64_t group_memory_limit() {
  const std::string lines = "\n" + read_text("/proc/self/cgroup");
  if (const auto group = find_membership(lines, ":memory:", "/sys/fs/cgroup/memory")) {
    return std::min(with_swap(least_of(*group, "/memory.limit_in_bytes"), UINT64_MAX),
                    least_of(*group, "/memory.memsw.limit_in_bytes"));
  }
  const auto group = find_membership(lines, "\n0::", "/sys/fs/cgroup");
  if (!group) return UINT64_MAX;
  return with_swap(least_of(*group, "/memory.max"), least_of(*group, "/memory.swap.max"));
}

}  // namespace polyrail::os
