// Reads a list of rails, and says whether it covers a given one.
#include "base/rail_selection.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <array>

#include "base/words.h"

namespace polyrail {
namespace {

constexpr std::string_view all = "all";
constexpr std::array<std::string_view, 6> kinds{"shm", "tcp", "verbs", "efa", "cuda_ipc", all};
constexpr std::array<std::string_view, 3> kinds_with_devices{"tcp", "verbs", "efa"};

[[noreturn]] void refuse(const std::string& why) { throw Error(Status::invalid_argument, why); }

std::string_view kind_of(std::string_view name) { return name.substr(0, name.find(':')); }

// Only the kind is folded to lower case: to the kernel, eth0 and ETH0 are two interfaces.
std::string canonical_name(std::string_view item) {
  if (item.starts_with('^')) refuse("a ^ goes at the start, and excludes the whole list");

  const std::string_view typed_kind = words::trimmed(kind_of(item));
  std::string kind = words::lower_case(typed_kind);
  if (std::ranges::count(kinds, kind) == 0) {
    refuse(fmt::format("{} is not a kind of rail (the nearest is {})", words::quoted(typed_kind),
                       words::nearest(kind, kinds)));
  }
  const std::size_t colon = item.find(':');
  if (colon == std::string_view::npos) return kind;

  const std::string_view device = words::trimmed(item.substr(colon + 1));
  if (std::ranges::count(kinds_with_devices, kind) == 0) refuse(kind + " takes no device name");
  if (device.empty()) refuse(fmt::format("a device name must follow \"{}:\"", kind));
  if (device.find_first_of(words::blanks) != std::string_view::npos) {
    refuse("put commas between the rails");
  }
  return fmt::format("{}:{}", kind, device);
}

}  // namespace

RailSelection RailSelection::parse(std::string_view text) {
  RailSelection selection;
  selection.excluding = words::trimmed(text).starts_with('^');
  while (!text.empty()) {
    const std::size_t comma = text.find(',');
    std::string_view item = words::trimmed(text.substr(0, comma));
    text.remove_prefix(comma == std::string_view::npos ? text.size() : comma + 1);

    // "^shm,^tcp" can mean only one thing, so it is taken too.
    if (selection.excluding && item.starts_with('^')) item = words::trimmed(item.substr(1));
    if (!item.empty()) selection.names.push_back(canonical_name(item));
  }
  if (selection.names.empty()) refuse("it names no rail");
  if (std::ranges::count(selection.names, all) == 0) return selection;
  if (selection.excluding) refuse("it excludes every rail");
  return {};
}

bool RailSelection::allows(std::string_view rail) const {
  const bool named = std::ranges::any_of(
      names, [&](const std::string& name) { return name == rail || name == kind_of(rail); });
  return named != excluding;
}

std::string RailSelection::text() const {
  if (excluding && names.empty()) return std::string(all);
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
  return excluding ? "^" + list : list;
}

}  // namespace polyrail
