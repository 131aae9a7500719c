#include "engine/lending.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/bulk.h"
#include "engine/guard.h"
#include "engine/recovery.h"
#include "engine/routing.h"
#include "engine/staging.h"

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

  std::shared_ptr<memory::Exposure> region;
  memory::Lease lease;
  memory::PinSet own;
  std::vector<Device> devices;
  bool forbidden = false;
};

namespace {

using Range = PinnedMemory::Range;

// Estimates, from what a look-up in the cache, a request and a copy cost.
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

std::uint64_t payload_of(const Op& op) noexcept {
  return receives(op) ? op.result.bytes : op.capacity;
}

std::vector<Buffer> buffers_of_region(const Job& job) {
  std::vector<Buffer> buffers;
  const device::Placement* const placement = job.region->placement.get();
  for (const memory::Part& part : memory::parts_under(job.here, job.space)) {
    const device::Allocation* const allocation =
        placement != nullptr ? &placement->allocations[&part - job.space.data()] : nullptr;
    buffers.push_back({{memory::pointer_to(part.address), part.length},
                       allocation != nullptr && allocation->bytes != 0 ? allocation : nullptr});
  }
  return buffers;
}

// Whole allocations, and whichever pieces are the host's.
std::vector<Buffer> buffers_on_gpu(Engine& engine, const Op& op) {
  const device::Placement& placement = *op.gpu->use.placement;
  std::vector<Buffer> buffers;
  buffers.reserve(placement.allocations.size());
  for (const device::Allocation& each : placement.allocations)
    buffers.push_back({{memory::pointer_to(each.base), each.bytes}, &each});
  if (placement.uniform) return buffers;
  op.slice(0, payload_of(op), engine.scratch);
  for (const Bytes part : engine.scratch) {
    const auto holds = [&](const device::Allocation& each) {
      return each.key().covers(memory::address_of(part.data()), part.size());
    };
    if (std::ranges::none_of(placement.allocations, holds)) buffers.push_back({.bytes = part});
  }
  return buffers;
}

// What has to be pinned; or nothing, if copying is cheaper.
std::vector<Buffer> buffers_of(Engine& engine, const Op& op) {
  const std::uint64_t bytes = payload_of(op);
  const Job* const job = op.job.get();
  const std::uint64_t pieces =
      job != nullptr ? job->here.runs : std::max<std::size_t>(op.parts.size(), 1);
  if (!is_worth_lending(bytes, pieces, op.gpu != nullptr)) return {};
  if (job != nullptr && job->region) return buffers_of_region(*job);
  if (op.gpu) return buffers_on_gpu(engine, op);
  if (job != nullptr && !job->here.pages.empty()) {
    const std::uint64_t span = job->here.highest - job->here.lowest;
    if (span / most_pinned_per_byte > bytes) return {};
    return {
        {{memory::pointer_to(job->buffer.address + job->here.lowest - job->buffer.start), span}}};
  }
  if (bytes / pieces < least_pinned) return {};
  op.slice(0, bytes, engine.scratch);
  std::vector<Buffer> buffers;
  buffers.reserve(engine.scratch.size());
  for (const Bytes part : engine.scratch) buffers.push_back({.bytes = part});
  return buffers;
}

// One pin serves all that a region allows.
Access access_for(const Op& op) noexcept {
  const Access own = receives(op) ? Access::write : Access::read;
  if (!op.job || !op.job->region) return own;
  const Access rights = op.job->region->shape.key.access;
  return own | (memory::allows(rights, Access::read) ? Access::read : Access::none) |
         (memory::allows(rights, Access::write) ? Access::write : Access::none);
}

void note_refusal(Engine& engine, const Port& port, const Op& op, std::string why) {
  Channel& channel = *port.channel;
  channel.unpinned = std::move(why);
  if (fall_back_as(engine, channel, port.link->traffic->name,
                   op.gpu ? "transfers with GPU memory" : "large transfers", channel.unpinned) ||
      op.transfer->all_left) {
    return;
  }
  channel.forbidden.push_back(op.id());
  op.transfer->pinned->forbidden = true;
  request_tending(engine, channel);
}

std::vector<Range> pin_op(Engine& engine, const Port& port, const Op& op, memory::Pinner* pinner) {
  const std::vector<Buffer> buffers = buffers_of(engine, op);
  PinnedMemory& pinned = *op.transfer->pinned;
  if (buffers.empty()) return {};
  if (pinner == nullptr) {
    note_refusal(engine, port, op, std::string(port.link->why_no_pinner()));
    return {};
  }
  if (op.job && op.job->region && !pinned.region) {
    if (!pinned.lease.take(*op.job->region)) return {};
    pinned.region = op.job->region;
  }
  const auto verify = [&](device::Copier& copier) { verify_memory(copier, op); };
  if (op.gpu && on_gpu(engine, verify) != Status::ok) return {};  // staging fails it
  const memory::ExportDmabuf export_dmabuf = [&](const device::Allocation& of, ConstBytes pages) {
    return engine.options.copier->export_dmabuf(of, pages);
  };
  memory::PinSet& pins = pinned.region ? pinned.region->pins : pinned.own;
  std::vector<Range> ranges;
  for (const auto& [bytes, allocation] : buffers) {
    Range& range = ranges.emplace_back(Range{.begin = memory::address_of(bytes.data())});
    range.end = range.begin + bytes.size();
    const int error =
        pins.pin(*pinner, bytes, allocation, access_for(op), export_dmabuf, range.key);
    if (error == 0) continue;
    note_refusal(engine, port, op,
                 pinner->host.registrar().explain(bytes.size(), allocation != nullptr, error));
    return {};
  }
  port.channel->unpinned.clear();
  // Of those that overlap, each is kept only if it reaches further.
  std::ranges::sort(ranges, {}, &Range::begin);
  std::uint64_t reached = 0;
  std::erase_if(ranges, [&](const Range& range) {
    return range.end <= std::exchange(reached, std::max(reached, range.end));
  });
  return ranges;
}

const std::vector<Range>& ranges_of(Engine& engine, const Port& port, const Op& op) {
  static const std::vector<Range> none;
  memory::Pinner* const pinner = port.link->pinner();
  if (pinner == nullptr && port.link->why_no_pinner().empty()) return none;
  std::shared_ptr<PinnedMemory>& pinned = op.transfer->pinned;
  if (!pinned) pinned = std::make_shared<PinnedMemory>();
  const memory::Registrar* const registrar =
      pinner != nullptr ? &pinner->host.registrar() : nullptr;
  const auto known =
      std::ranges::find(pinned->devices, registrar, &PinnedMemory::Device::registrar);
  if (known != pinned->devices.end()) return known->ranges;
  pinned->devices.push_back({.registrar = registrar, .ranges = pin_op(engine, port, op, pinner)});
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

bool lends(Engine& engine, const Port& port, const Op& op) {
  return is_rdma(port) && !ranges_of(engine, port, op).empty();
}

std::size_t ready_for(Engine& engine, const Port& port, const Op& op, std::uint64_t offset,
                      std::size_t length) {
  const bool lent = lends(engine, port, op);
  if (is_forbidden(op)) return 0;
  if (!lent) return ready_to_leave(engine, *port.channel, op, offset, length);
  const std::size_t cuts = std::min(ranges_of(engine, port, op).size(), rail::max_lent_parts / 2);
  if ((op.job ? op.job->here.runs : op.parts.size()) + cuts <= rail::max_lent_parts) return length;
  for (;; length = round_up(length / 2, wire::chunk_unit)) {
    op.slice(offset, length, engine.scratch);
    find_keys(ranges_of(engine, port, op), engine.scratch, engine.pins.keys);
    if (engine.scratch.size() <= rail::max_lent_parts) return length;
  }
}

bool hand_over(Engine& engine, Port& port, const Op& op, const wire::Chunk& chunk,
               std::size_t length) {
  const std::uint64_t offset = chunk.offset & ~wire::wants_receipt;
  port.lent_last = (op.gpu || length >= least_lent_chunk) && lends(engine, port, op);
  if (!port.lent_last) {
    const std::uint64_t owner = slice_for_link(engine, *port.channel, op, offset, length);
    return port.link->send_chunk(chunk, engine.scratch, owner);
  }
  op.slice(offset, length, engine.scratch);
  find_keys(ranges_of(engine, port, op), engine.scratch, engine.pins.keys);
  engine.pins.hold = op.transfer->pinned;
  const bool taken = port.link->lend_chunk(chunk, engine.scratch, engine.pins);
  engine.pins.hold.reset();
  return taken;
}

bool land_pinned(Engine& engine, const Port& port, const Op& op, std::uint64_t offset,
                 std::size_t length, rail::Landing& landing) {
  if (!lends(engine, port, op)) return false;
  op.slice(offset, length, landing.parts);
  find_keys(ranges_of(engine, port, op), landing.parts, landing.pins.keys);
  landing.pins.hold = op.transfer->pinned;
  return true;
}

void fence_loans(Engine& engine, Channel& channel) noexcept {
  guarded(engine, channel, [&] {
    channel.ports.for_each([&](Port& port) {
      if (is_rdma(port))
        lose_link(engine, port, rail::Loss::broken, "a send failed while it was lent");
    });
  });
}

bool is_forbidden(const Op& op) noexcept {
  return op.transfer->pinned && op.transfer->pinned->forbidden;
}

void end_forbidden(Engine& engine, Channel& channel) noexcept {
  for (const std::uint64_t id : std::exchange(channel.forbidden, {})) {
    Op* const op = engine.ops.find(id);
    if (op != nullptr && !channel.ended && op->transfer && is_forbidden(*op))
      fail_transfer(engine, *op, Status::slow_path);
  }
}

}  // namespace polyrail::engine
