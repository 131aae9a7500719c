#include "engine/bulk/staging.h"

#include <algorithm>

namespace polyrail::engine {
namespace {

using device::block_bytes;
using device::Way;

constexpr std::size_t blocks_ahead = 3;
// With two behind the one that is leaving, which the links may still be reading.
constexpr std::size_t blocks_per_channel = blocks_ahead + 3;

// Copies between the parts in engine.scratch and a block that holds them end to end.
void add_scratch(Engine& engine, device::Copies& copies, Way way, device::Block block) {
  std::vector<Move>& moves = engine.moves;
  moves.clear();
  std::byte* at = block->bytes;
  for (const Bytes part : engine.scratch) {
    moves.push_back(way == Way::in ? Move{part.data(), at, part.size()}
                                   : Move{at, part.data(), part.size()});
    at += part.size();
  }
  copies.add(moves, std::move(block));
}

void copy_scratch(Engine& engine, const device::Placement& placement, Way way,
                  const device::Block& block) {
  const auto copies = engine.options.copier->begin(way, placement, true);
  add_scratch(engine, *copies, way, block);
  copies->wait();
}

device::Block take_slice(Engine& engine, const Op& op, std::size_t bytes) {
  return engine.options.copier->take_slice(op.gpu->use.placement->device, bytes);
}

void start_merged(Engine& engine, const Op& op, Way way, const device::Block& slice,
                  std::size_t bytes) {
  device::Copier& copier = *engine.options.copier;
  verify_memory(copier, op);
  auto copies = copier.begin_merged(way, *op.gpu->use.placement, true);
  op.slice(0, bytes, engine.scratch);
  add_scratch(engine, *copies, way, slice);
  op.gpu->copies = std::move(copies);
}

auto is_block_of(const Op& op, std::uint64_t offset) noexcept {
  return [id = op.id(), start = offset - (offset % block_bytes)](const StagedBlock& staged) {
    return staged.op == id && staged.offset == start;
  };
}

// A link that has yet to send some of it keeps a copy of that.
void take_from_links(const Channel& channel, const StagedBlock& staged) noexcept {
  channel.links.for_each(
      [&](const LinkState& link_state) { link_state.link->withdraw(staged.owner); });
}

// Makes the block that holds `offset` the last in the list, and starts its copy if it is new. One
// that is not yet `needed` is left out if the pool has none to spare. Throws Error.
bool fetch_block(Engine& engine, Channel& channel, const Op& op, std::uint64_t offset,
                 bool needed) {
  std::vector<StagedBlock>& outbound = channel.bulk.gpu.outbound;
  if (const auto found = std::ranges::find_if(outbound, is_block_of(op, offset));
      found != outbound.end()) {
    std::rotate(found, found + 1, outbound.end());
    return true;
  }
  if (outbound.size() == blocks_per_channel) {
    take_from_links(channel, outbound.front());
    outbound.erase(outbound.begin());
  }
  device::Copier& copier = *engine.options.copier;
  const device::Placement& placement = *op.gpu->use.placement;
  verify_memory(copier, op);
  // An op's id has an odd number in its upper half, so the two are never the same.
  StagedBlock staged{.op = op.id(),
                     .offset = offset - (offset % block_bytes),
                     .owner = (std::uint64_t{2} << 32U) | ++engine.bulk.gpu.blocks_made,
                     .block = needed ? copier.take_block(placement.device, block_bytes)
                                     : copier.spare_block(placement.device)};
  if (!staged.block) return false;
  staged.copies = copier.begin(Way::out, placement, true);
  op.slice(staged.offset, std::min(block_bytes, op.capacity - staged.offset), engine.scratch);
  add_scratch(engine, *staged.copies, Way::out, staged.block);
  outbound.push_back(std::move(staged));
  await_copies(engine);
  return true;
}

// Fetches the blocks that follow those which the links are at, of this transfer and of the next.
void fetch_ahead(Engine& engine, Channel& channel) noexcept {
  std::size_t left = blocks_ahead + 1;
  const Turns::Queue& queue = channel.bulk.pulled.due();
  // Transfers that take turns would evict each other's blocks.
  if (channel.bulk.pulled.find(
          [&](const Turns::Queue& other) { return &other != &queue && !other.empty(); })) {
    return;
  }
  for (const Transfer* transfer = queue.first(); transfer != nullptr && left != 0;
       transfer = queue.next(*transfer)) {
    const Op& op = *transfer->op;
    if (!op.gpu || op.gpu->failure != Status::ok) return;
    for (std::uint64_t at = transfer->cursor; at < transfer->end && left != 0; --left) {
      bool fetched = false;
      const Status status = on_gpu(
          engine, [&](device::Copier&) { fetched = fetch_block(engine, channel, op, at, false); });
      if (status != Status::ok) fail_soon(engine, *op.gpu, status);
      if (!fetched) return;
      at += block_bytes - (at % block_bytes);
    }
  }
}

// The GPU memory that lies under a layout in a remappable region now. Copies go by address, so
// they follow it, as long as it is of the context that they were planned for.
std::vector<device::Allocation> locate_anew(device::Copier& copier,
                                            const memory::LocalRegion& region,
                                            const memory::Layout& layout) {
  if (layout.bytes == 0) return {};
  std::vector<device::Allocation> found;
  std::map<std::uint64_t, std::size_t> by_end;
  memory::Walk walk(layout, region.descriptor.parts, 0);
  for (std::uint64_t left = layout.bytes; left != 0;) {
    const memory::Walk::Run run = walk.peek(left);
    walk.pass(run.length);
    left -= run.length;
    const device::Allocation& exposed = region.placement->allocations[run.part];
    if (exposed.bytes == 0) continue;
    const auto known = by_end.upper_bound(run.address);
    if (known != by_end.end() && found[known->second].key().covers(run.address, run.length))
      continue;
    auto now = copier.locate({memory::pointer_to(run.address), run.length}, MemoryKind::cuda);
    if (!now || now->context != exposed.context) {
      throw Error(Status::bad_address,
                  "a remappable region now has memory of another kind, GPU or context than when "
                  "it was exposed; expose it again");
    }
    by_end[now->base + now->bytes] = found.size();
    found.push_back(std::move(*now));
  }
  return found;
}

}  // namespace

void verify_region(device::Copier& copier, const memory::LocalRegion& region,
                   const memory::Layout& layout) {
  if (region.remappable) {
    locate_anew(copier, region, layout);
    return;
  }
  const memory::Space all = region.descriptor.parts;
  for (const memory::Part& part : memory::parts_under(layout, all)) {
    const auto address_of = [&](std::uint64_t at) {
      return part.address + (std::clamp(at, part.start, part.start + part.length) - part.start);
    };
    copier.verify(region.placement->allocations[&part - all.data()], address_of(layout.lowest),
                  address_of(layout.highest));
  }
}

void verify_memory(device::Copier& copier, const Op& op) {
  if (op.gpu->verified) return;
  if (op.rma && op.rma->region && op.rma->region->remappable) {
    auto now = std::make_shared<device::Placement>(*op.gpu->use.placement);
    now->allocations = locate_anew(copier, *op.rma->region, op.rma->here);
    op.gpu->use.placement = std::move(now);
  } else if (op.rma && op.rma->region) {
    verify_region(copier, *op.rma->region, op.rma->here);
  } else {
    for (const device::Allocation& each : op.gpu->use.placement->allocations) {
      copier.verify(each, 0, UINT64_MAX);
    }
  }
  op.gpu->verified = true;
}

void copy_in(Engine& engine, const device::Placement& placement, const std::byte* from) {
  const std::size_t bytes = total_bytes(engine.scratch);
  if (bytes == 0) return;
  const device::Block block = engine.options.copier->take_block(placement.device, bytes);
  copy_bytes(block->bytes, from, bytes);
  copy_scratch(engine, placement, Way::in, block);
}

void copy_out(Engine& engine, const device::Placement& placement, std::byte* to) {
  const std::size_t bytes = total_bytes(engine.scratch);
  if (bytes == 0) return;
  const device::Block block = engine.options.copier->take_block(placement.device, bytes);
  copy_scratch(engine, placement, Way::out, block);
  copy_bytes(to, block->bytes, bytes);
}

void start_copy_in(Engine& engine, const Op& op, ConstBytes payload) {
  const device::Block slice = take_slice(engine, op, payload.size());
  copy_bytes(slice->bytes, payload.data(), payload.size());
  start_merged(engine, op, Way::in, slice, payload.size());
}

void start_copy_out(Engine& engine, const Op& op) {
  op.gpu->fetched = take_slice(engine, op, op.capacity);
  start_merged(engine, op, Way::out, op.gpu->fetched, op.capacity);
}

std::size_t ready_to_leave(Engine& engine, Channel& channel, const Op& op, std::uint64_t offset,
                           std::size_t length) noexcept {
  if (!op.gpu) return length;
  bool ready = false;
  bool first = false;
  const Status status =
      op.gpu->failure != Status::ok ? op.gpu->failure : on_gpu(engine, [&](device::Copier&) {
        fetch_block(engine, channel, op, offset, true);
        StagedBlock& staged = channel.bulk.gpu.outbound.back();
        first = !std::exchange(staged.demanded, true);
        ready = staged.copies->done();
      });
  if (status != Status::ok) {
    fail_soon(engine, *op.gpu, status);
    return 0;
  }
  if (first) fetch_ahead(engine, channel);
  if (!ready) await_gpu(engine);
  return ready ? std::min(length, block_bytes - (offset % block_bytes)) : 0;
}

std::uint64_t slice_for_link(Engine& engine, const Channel& channel, const Op& op,
                             std::uint64_t offset, std::size_t length) {
  if (!op.gpu) {
    op.slice(offset, length, engine.scratch);
    return op.id();
  }
  const StagedBlock& staged =
      *std::ranges::find_if(channel.bulk.gpu.outbound, is_block_of(op, offset));
  engine.scratch.assign(1, {staged.block->bytes + (offset - staged.offset), length});
  return staged.owner;
}

device::Block land_in_block(Engine& engine, const Op& op, std::size_t length,
                            rail::Landing& landing) {
  device::Block block;
  if (op.gpu->failure != Status::ok) return block;
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    block = copier.take_block(op.gpu->use.placement->device, length);
  });
  if (status == Status::ok) {
    landing.parts.assign(1, {block->bytes, length});
  } else {
    fail_soon(engine, *op.gpu, status);
  }
  return block;
}

bool copy_from_block(Engine& engine, device::Block block, const Op& op, std::uint64_t offset,
                     std::size_t length) noexcept {
  GpuSide& side = *op.gpu;
  if (side.failure != Status::ok) return false;
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    verify_memory(copier, op);
    if (!side.copies) side.copies = copier.begin(Way::in, *side.use.placement, true);
    op.slice(offset, length, engine.scratch);
    add_scratch(engine, *side.copies, Way::in, std::move(block));
  });
  if (status != Status::ok) fail_soon(engine, side, status);
  await_copies(engine);
  return status == Status::ok;
}

void end_staging(Channel& channel, const Op& op) noexcept {
  std::erase_if(channel.bulk.gpu.outbound, [&](const StagedBlock& staged) {
    if (staged.op == op.id()) take_from_links(channel, staged);
    return staged.op == op.id();
  });
  op.gpu->copies.reset();
  leave<Working>(*op.gpu);
}

}  // namespace polyrail::engine
