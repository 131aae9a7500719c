#include "engine/bulk/zcopy.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/bulk/chunks.h"
#include "engine/bulk/select.h"
#include "engine/bulk/staging.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"

namespace polyrail::engine {

// The pins of one op. The links keep it for as long as they use any.
struct PinnedMemory {
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t key = 0;
  };
  struct Device {
    const memory::Registrar* registrar = nullptr;
    std::vector<Range> ranges{};  // by their start; none if it cannot be used
  };

  std::shared_ptr<memory::LocalRegion> region;
  memory::Lease lease;
  memory::PinSet own;
  std::vector<Device> devices;
  bool forbidden = false;
};

namespace {

using Range = PinnedMemory::Range;

// These are estimates, from what a look-up in the cache, a request and a copy cost.
constexpr std::uint64_t least_pinned = std::uint64_t{32} << 10U;
constexpr std::uint64_t least_lent_chunk = std::uint64_t{16} << 10U;
constexpr std::uint64_t least_lent_piece = std::uint64_t{4} << 10U;
// A buffer that is no region is not pinned for the sake of a few pages in it.
constexpr std::uint64_t most_pinned_per_byte = 4;

struct Buffer {
  ConstBytes bytes;
  const device::Allocation* allocation = nullptr;
};

bool receives(const Op& op) noexcept { return op.transfer->pulled; }

Access access_for(const Op& op) noexcept { return receives(op) ? Access::write : Access::read; }

std::uint64_t payload_of(const Op& op) noexcept {
  return receives(op) ? op.result.bytes : op.capacity;
}

std::vector<Buffer> buffers_of_region(const RmaOp& rma) {
  std::vector<Buffer> buffers;
  const device::Placement* const placement = rma.region->placement.get();
  for (const memory::Part& part : memory::parts_under(rma.here, rma.space)) {
    const device::Allocation* const allocation =
        placement != nullptr ? &placement->allocations[&part - rma.space.data()] : nullptr;
    buffers.push_back({{memory::pointer_to(part.address), part.length},
                       allocation != nullptr && allocation->bytes != 0 ? allocation : nullptr});
  }
  return buffers;
}

// Spans the pages in a buffer that is no region, from the first to the end of the last.
ConstBytes span_of_pages(const RmaOp& rma) noexcept {
  return {memory::pointer_to(rma.buffer.address + rma.here.lowest - rma.buffer.start),
          rma.here.highest - rma.here.lowest};
}

bool has_pages_in_one_buffer(const Op& op) noexcept {
  return op.rma && !op.rma->region && !op.rma->here.pages.empty();
}

std::uint64_t pieces_of(const Op& op) noexcept {
  return op.rma ? op.rma->here.runs : std::max<std::size_t>(op.parts.size(), 1);
}

// Gives each allocation from the op's first byte in it to its last, and whichever pieces are the
// host's. A piece may run on from one allocation into the next, or into the host's memory.
std::vector<Buffer> buffers_on_gpu(Engine& engine, const Op& op) {
  const std::vector<device::Allocation>& allocations = op.gpu->use.placement->allocations;
  std::vector<Buffer> buffers(allocations.size());
  auto holder = allocations.end();
  const auto take_in = [&](os::Extent rest) {
    const auto holds = [&](const device::Allocation& each) {
      return each.key().covers(rest.begin, 1);
    };
    if (holder == allocations.end() || !holds(*holder))
      holder = std::ranges::find_if(allocations, holds);
    if (holder == allocations.end()) {
      for (const device::Allocation& each : allocations) {
        if (each.base > rest.begin) rest.end = std::min(rest.end, each.base);
      }
      buffers.push_back({.bytes = rest.bytes()});
      return rest.end;
    }
    rest.end = std::min(rest.end, holder->base + holder->bytes);
    Buffer& buffer = buffers[holder - allocations.begin()];
    buffer = {(buffer.bytes.empty() ? rest : rest.joined(os::Extent::of(buffer.bytes))).bytes(),
              &*holder};
    return rest.end;
  };
  const auto take_in_all = [&](ConstBytes piece) {
    for (os::Extent rest = os::Extent::of(piece); rest.size() != 0;) rest.begin = take_in(rest);
  };
  if (has_pages_in_one_buffer(op)) {
    take_in_all(span_of_pages(*op.rma));
  } else {
    op.slice(0, payload_of(op), engine.scratch);
    std::ranges::for_each(engine.scratch, take_in_all);
  }
  std::erase_if(buffers, [](const Buffer& buffer) { return buffer.bytes.empty(); });
  return buffers;
}

// Gives what has to be pinned for this transfer alone; or nothing, if copying is cheaper.
std::vector<Buffer> buffers_of_transfer(Engine& engine, const Op& op) {
  const std::uint64_t bytes = payload_of(op);
  if (op.gpu && op.gpu->use.placement) return buffers_on_gpu(engine, op);
  if (has_pages_in_one_buffer(op)) {
    const ConstBytes span = span_of_pages(*op.rma);
    if (span.size() / most_pinned_per_byte > bytes) return {};
    return {{span}};
  }
  if (bytes / pieces_of(op) < least_pinned) return {};
  op.slice(0, bytes, engine.scratch);
  std::vector<Buffer> buffers;
  buffers.reserve(engine.scratch.size());
  for (const Bytes part : engine.scratch) buffers.push_back({.bytes = part});
  return buffers;
}

bool any_migrates(const Engine& engine, const std::vector<Buffer>& buffers) noexcept {
  return std::ranges::any_of(buffers, [&](const Buffer& buffer) {
    return buffer.allocation == nullptr && engine.regions.migrates(buffer.bytes);
  });
}

void note_refusal(Engine& engine, const LinkState& link_state, const Op& op, std::string why) {
  Channel& channel = *link_state.channel;
  channel.bulk.unpinned = std::move(why);
  if (fall_back_as(engine, channel, link_state.link->traffic->name,
                   op.gpu ? "transfers with GPU memory" : "large transfers",
                   channel.bulk.unpinned) ||
      has_all_left(op)) {
    return;  // if the peer may have all of it, failing it would be untrue
  }
  channel.bulk.forbidden.push_back(op.id());
  op.transfer->pinned->forbidden = true;
  engine.request_health_check(channel);
}

struct PinnedRanges {
  std::vector<Range> ranges{};
  std::string refusal{};  // empty if all of it was pinned
};

// `pins` is the region's, or the op's own.
PinnedRanges pin_buffers(Engine& engine, const LinkState& link_state, const Op& op,
                         memory::Pinner& pinner, auto& pins, const std::vector<Buffer>& buffers) {
  const memory::ExportDmabuf export_dmabuf = [&](const device::Allocation& of, ConstBytes pages) {
    return engine.options.copier->export_dmabuf(of, pages);
  };
  std::vector<Range> ranges;
  for (const auto& [bytes, allocation] : buffers) {
    const memory::PinRequest request{
        .buffer = bytes,
        .allocation = allocation,
        .access = access_for(op),
        .peer = memory::Borrower{link_state.channel->record->identity}};
    const auto [key, error] = pins.pin(pinner, request, export_dmabuf);
    if (error != 0)
      return {.refusal = pinner.host.explain(bytes.size(), allocation != nullptr, error)};
    const os::Extent extent = os::Extent::of(bytes);
    ranges.push_back({.begin = extent.begin, .end = extent.end, .key = key});
  }
  // Of those that overlap, each is kept only if it reaches further.
  std::ranges::sort(ranges, {}, &Range::begin);
  std::uint64_t reached = 0;
  std::erase_if(ranges, [&](const Range& range) {
    return range.end <= std::exchange(reached, std::max(reached, range.end));
  });
  return {.ranges = std::move(ranges)};
}

PinnedRanges pin_region(Engine& engine, const LinkState& link_state, const Op& op,
                        memory::Pinner& pinner, const std::vector<Buffer>& buffers) {
  memory::RegionPins& pins = op.rma->region->pins;
  if (buffers.size() > 1) {
    std::vector<ConstBytes> on_host;
    for (const Buffer& buffer : buffers) {
      if (buffer.allocation == nullptr) on_host.push_back(buffer.bytes);
    }
    if (const int error = pins.vet_together(pinner.host, on_host, access_for(op)); error != 0)
      return {.refusal = pinner.host.explain(0, false, error)};
  }
  return pin_buffers(engine, link_state, op, pinner, pins, buffers);
}

// A region that cannot keep a pin has the pieces of each transfer pinned, like any other memory.
std::vector<Range> pin_op(Engine& engine, const LinkState& link_state, const Op& op,
                          memory::Pinner* pinner) {
  if (!is_worth_lending(payload_of(op), pieces_of(op), op.gpu != nullptr)) return {};
  memory::LocalRegion* const region = op.rma ? op.rma->region.get() : nullptr;
  const bool lasting = region != nullptr && !region->remappable;
  // This comes first, since it finds what lies in a remappable region now.
  const auto verify = [&](device::Copier& copier) { verify_memory(copier, op); };
  if (op.gpu && on_gpu(engine, verify) != Status::ok) return {};  // staging fails it
  std::vector<Buffer> buffers =
      lasting ? buffers_of_region(*op.rma) : buffers_of_transfer(engine, op);
  if (buffers.empty() ||
      (lasting ? region->descriptor.key.migrates : any_migrates(engine, buffers)))
    return {};
  if (pinner == nullptr) {
    note_refusal(engine, link_state, op, std::string(link_state.link->lender->refusal()));
    return {};
  }
  PinnedMemory& pinned = *op.transfer->pinned;
  if (region != nullptr && !pinned.region) {
    if (!pinned.lease.take(*region)) return {};
    pinned.region = op.rma->region;
  }
  PinnedRanges made;
  if (lasting) {
    made = pin_region(engine, link_state, op, *pinner, buffers);
    buffers = made.refusal.empty() ? std::vector<Buffer>() : buffers_of_transfer(engine, op);
  }
  if (!buffers.empty()) {
    if (region != nullptr) region->used_caches = true;
    made = pin_buffers(engine, link_state, op, *pinner, pinned.own, buffers);
  }
  if (made.refusal.empty()) {
    link_state.channel->bulk.unpinned.clear();
  } else {
    note_refusal(engine, link_state, op, std::move(made.refusal));
  }
  return std::move(made.ranges);
}

const std::vector<Range>& ranges_of(Engine& engine, const LinkState& link_state, const Op& op) {
  rail::Lender& lender = *link_state.link->lender;
  memory::Pinner* const pinner = lender.refusal().empty() ? &lender.pinner : nullptr;
  std::shared_ptr<PinnedMemory>& pinned = op.transfer->pinned;
  if (!pinned) pinned = std::make_shared<PinnedMemory>();
  const memory::Registrar* const registrar =
      pinner != nullptr ? &pinner->host.registrar() : nullptr;
  const auto known =
      std::ranges::find(pinned->devices, registrar, &PinnedMemory::Device::registrar);
  if (known != pinned->devices.end()) return known->ranges;
  pinned->devices.push_back(
      {.registrar = registrar, .ranges = pin_op(engine, link_state, op, pinner)});
  return pinned->devices.back().ranges;
}

// Neighbours that were merged may lie in two pins, so parts are cut where a range ends.
void find_keys(const std::vector<Range>& ranges, std::vector<Bytes>& parts,
               std::vector<std::uint64_t>& keys) {
  keys.clear();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Bytes part = parts[i];
    const std::uint64_t begin = memory::address_of(part.data());
    const Range& range = std::ranges::upper_bound(ranges, begin, {}, &Range::begin)[-1];
    keys.push_back(range.key);
    if (part.size() <= range.end - begin) continue;
    parts[i] = part.first(range.end - begin);
    parts.insert(parts.begin() + static_cast<std::ptrdiff_t>(i) + 1, part.subspan(parts[i].size()));
  }
}

}  // namespace

bool is_worth_lending(std::uint64_t bytes, std::uint64_t pieces, bool on_gpu) noexcept {
  return (on_gpu || bytes >= least_pinned) && (pieces <= 1 || bytes / pieces >= least_lent_piece);
}

bool lends(Engine& engine, const LinkState& link_state, const Op& op) {
  return link_state.link->lender != nullptr && !ranges_of(engine, link_state, op).empty();
}

std::size_t ready_for(Engine& engine, const LinkState& link_state, const Op& op,
                      std::uint64_t offset, std::size_t length) {
  const bool lent = lends(engine, link_state, op);
  if (is_forbidden(op)) return 0;
  if (!lent) return ready_to_leave(engine, *link_state.channel, op, offset, length);
  const std::size_t cuts =
      std::min(ranges_of(engine, link_state, op).size(), rail::max_lent_parts / 2);
  if ((op.rma ? op.rma->here.runs : op.parts.size()) + cuts <= rail::max_lent_parts) return length;
  for (;; length = round_up(length / 2, wire::chunk_unit)) {
    op.slice(offset, length, engine.scratch);
    find_keys(ranges_of(engine, link_state, op), engine.scratch, engine.bulk.pins.keys);
    if (engine.scratch.size() <= rail::max_lent_parts) return length;
  }
}

bool hand_over(Engine& engine, LinkState& link_state, const Op& op, const wire::Chunk& chunk,
               std::size_t length) {
  const std::uint64_t offset = wire::offset_of(chunk);
  link_state.bulk.lent_last =
      (op.gpu || length >= least_lent_chunk) && lends(engine, link_state, op);
  if (!link_state.bulk.lent_last) {
    const std::uint64_t owner = slice_for_link(engine, *link_state.channel, op, offset, length);
    return link_state.link->send_chunk(chunk, engine.scratch, owner, {});
  }
  op.slice(offset, length, engine.scratch);
  find_keys(ranges_of(engine, link_state, op), engine.scratch, engine.bulk.pins.keys);
  engine.bulk.pins.hold = op.transfer->pinned;
  const bool taken = link_state.link->send_chunk(chunk, engine.scratch, op.id(), engine.bulk.pins);
  engine.bulk.pins.hold.reset();
  return taken;
}

bool land_pinned(Engine& engine, const LinkState& link_state, const Op& op, std::uint64_t offset,
                 std::size_t length, rail::Landing& landing) {
  if (!lends(engine, link_state, op)) return false;
  op.slice(offset, length, landing.parts);
  find_keys(ranges_of(engine, link_state, op), landing.parts, landing.pins.keys);
  landing.pins.hold = op.transfer->pinned;
  return true;
}

bool is_forbidden(const Op& op) noexcept {
  return op.transfer->pinned && op.transfer->pinned->forbidden;
}

void end_forbidden(Engine& engine, Channel& channel) noexcept {
  for (const std::uint64_t id : std::exchange(channel.bulk.forbidden, {})) {
    Op* const op = engine.ops.find(id);
    if (op != nullptr && !channel.ended && op->transfer && is_forbidden(*op))
      op->protocol->fail(engine, *op, Status::slow_path);
  }
}

}  // namespace polyrail::engine
