// What a one-sided operation needs beyond its Op, at its initiator or at its target.
#pragma once

#include <polyrail/transfer.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/counted.h"
#include "base/list.h"
#include "base/time.h"
#include "engine/core/roles.h"
#include "memory/atomics.h"
#include "memory/local_region.h"
#include "rail/direct.h"

namespace polyrail::engine {

struct RmaOp : Hook<Leasing> {
  RmaOp() noexcept {}  // NOLINT(*-use-equals-default): that would first zero all of it

  // Copies the lists of pages, if they are still the caller's.
  void keep_pages() {
    here.pages.keep();
    there.pages.keep();
  }

  // Copies an atomic's inputs.
  void keep_operands(ConstBytes given, ConstBytes expected) {
    const std::size_t length = given.size() + expected.size();
    if (length > short_operands.size())
      long_operands = std::make_unique_for_overwrite<std::byte[]>(length);
    operands = {long_operands ? long_operands.get() : short_operands.data(), length};
    copy_bytes(operands.data(), given.data(), given.size());
    copy_bytes(operands.data() + given.size(), expected.data(), expected.size());
  }

  Op* op = nullptr;
  wire::Verb verb{};
  std::optional<std::uint64_t> notification;

  // This side's memory: a region's parts, or `buffer`, or for a batch on a GPU `buffers`.
  memory::Layout here;
  memory::Space space;
  memory::Part buffer;
  std::vector<memory::Part> buffers;
  std::shared_ptr<memory::LocalRegion> region;
  memory::Lease lease;

  // The other side's memory, of which a target that serves needs nothing.
  memory::Layout there;
  std::shared_ptr<const memory::RegionDescriptor> far;
  rail::Pieces pieces;            // of a direct copy
  std::uint64_t pieces_done = 0;  // by this side

  std::size_t weight = 0;  // of its request, while that is open

  // Only the initiator uses the rest.
  Counted<Import> import;
  std::uint64_t generation = 0;  // not 0 once it is bound to one region, whatever the import says
  std::uint64_t flushes = 0;     // posted before it
  std::uint64_t serial = 0;      // among all operations to its peer, from 1
  std::optional<std::uint64_t> cancelled_after;  // the last serial that there was by then
  // A lone or fenced notification keeps here a failure that was untold when it was posted.
  Status untold = Status::ok;
  Time quiet_at{};  // once its channel has ended: when the target's lease is over
  Counter* counter = nullptr;
  memory::Arithmetic arithmetic;
  Bytes operands;  // in one of the next two
  std::array<std::byte, 16> short_operands;
  std::unique_ptr<std::byte[]> long_operands;
  std::shared_ptr<const rail::Window> window;
  std::uint32_t awaited_bytes = 0;  // in the answer to its request
  bool fence = false;
  // Its notification counts among the untaken ones, although the target does not have it.
  bool holds_notification = false;
  bool travels_inline = false;
  bool is_short = false;       // short_request.h has made it, and has set only a few fields
  bool is_reusable = false;    // it is short, and its answer has come with no other field changed
  bool bounces = false;        // it takes the ring, although it could be copied directly
  bool taking_back = false;    // its target has been told to land no more, and may not have stopped
  bool awaits_target = false;  // it might have bounced, had its target not been away
  bool restarting = false;     // that target is back, and its help has to end first
  bool invites_later = false;
  bool refused = false;  // its direct copy failed, and it waits to be requested instead
  bool landed = false;   // a read that only awaits the target's count
  bool aborted = false;  // it touches none of our memory, and only awaits its answer
};

}  // namespace polyrail::engine
