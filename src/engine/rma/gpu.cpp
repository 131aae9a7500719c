#include "engine/rma/gpu.h"

#include <algorithm>

#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/staging.h"
#include "engine/rma/completion.h"

namespace polyrail::engine {
namespace {

using memory::Layout;
using memory::Part;
using memory::Space;

// The GPU works on one list while the next is made.
constexpr std::size_t moves_per_list = 32768;
// Up to so many runs of neighbouring pages are better copied as runs.
constexpr std::uint64_t few_runs = 4;

struct End {
  const Layout& layout;
  Space space;
};

// Where page 0 of a layer would be, if all the layer's pages lie in one buffer.
std::optional<std::uint64_t> origin_of(const End& end, std::uint64_t layer) noexcept {
  const Layout& layout = end.layout;
  const std::uint64_t start = layout.layer_start(layer);
  const Part* const part = memory::find_part(end.space, start + layout.pages_from);
  if (part == nullptr || !part->holds(start + layout.pages_to - 1)) return std::nullopt;
  return part->address + (start - part->start);
}

// Hands the two lists of pages over as they are. False if they have to be walked instead.
bool add_pages(std::vector<Move>& moves, device::Copies& copies, const End& to, const End& from) {
  const Layout& layout = to.layout;
  if (layout.pages.empty() || layout.layers > moves_per_list ||
      std::max(layout.runs, from.layout.runs) <= few_runs) {
    return false;
  }
  moves.clear();
  for (std::uint64_t layer = 0; layer < layout.layers; ++layer) {
    const auto to_origin = origin_of(to, layer);
    const auto from_origin = origin_of(from, layer);
    if (!to_origin || !from_origin) return false;
    moves.push_back(
        {memory::pointer_to(*to_origin), memory::pointer_to(*from_origin), layout.piece_bytes});
  }
  copies.add({.layers = moves,
              .to_pages = layout.pages.list(),
              .from_pages = from.layout.pages.list(),
              .to_stride = layout.page_stride,
              .from_stride = from.layout.page_stride});
  return true;
}

void add_runs(std::vector<Move>& moves, device::Copies& copies, const End& to, const End& from) {
  memory::Walk writing(to.layout, to.space, 0);
  memory::Walk reading(from.layout, from.space, 0);
  for (std::uint64_t left = to.layout.bytes; left != 0;) {
    moves.clear();
    while (left != 0 && moves.size() < moves_per_list) {
      const memory::Walk::Run written = writing.peek(left);
      const memory::Walk::Run read = reading.peek(written.length);
      moves.push_back(
          {memory::pointer_to(written.address), memory::pointer_to(read.address), read.length});
      writing.pass(read.length);
      reading.pass(read.length);
      left -= read.length;
    }
    copies.add(moves, nullptr);
  }
}

// Gives ok once the op holds every buffer that it may touch, and else what reach_allocation() does.
Status map_region(Engine& engine, Channel& channel, Op& op) {
  const memory::RegionDescriptor& descriptor = *op.rma->far;
  std::size_t count = 0;
  if (!gpu_path_of(channel)->same_process()) watch_region(engine, channel, op.rma->far);
  for (const Part& part : memory::parts_under(op.rma->there, descriptor.parts)) {
    const auto place = static_cast<std::size_t>(&part - descriptor.parts.data());
    const Status status = reach_allocation(
        engine, channel, op, ++count, descriptor.gpu_keys[place],
        {.region = {descriptor.key.id, descriptor.key.generation}, .place = place});
    if (status != Status::ok) return status;
  }
  return Status::ok;
}

constexpr std::string_view no_directory =
    "the peer's shared memory did not arrive; see ulimit -n and ulimit -f on both sides";

}  // namespace

bool may_cross(const Channel& channel, const Import& import) noexcept {
  return gpu_path_of(channel) != nullptr && import.descriptor &&
         !import.descriptor->gpu_keys.empty();
}

std::string_view obstacle_to_region(const Channel& channel,
                                    const memory::RegionDescriptor& descriptor) noexcept {
  rail::GpuPath& path = *gpu_path_of(channel);
  for (const wire::RailKey& allocation : descriptor.gpu_keys) {
    const std::string_view obstacle = obstacle_to(path, allocation);
    if (!obstacle.empty()) return obstacle;
    const Unmapped* const unmapped = channel.bulk.gpu.unmapped.get();
    if (unmapped != nullptr && allocation == unmapped->theirs) return unmapped->why;
  }
  return path.look(descriptor) == rail::CopyResult::refused ? no_directory : std::string_view();
}

Status prepare_crossing(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  GpuSide& side = *op.gpu;
  if (side.declined || rma.here.bytes == 0 || !may_cross(channel, *rma.import)) return Status::ok;
  if (waits_to_merge(engine, side, device::Way::across, rma.here.bytes)) return Status::busy;
  if (rma.far != rma.import->descriptor) {  // its id may have come to name another region
    const Status verdict = rma.import->descriptor->judge(rma.verb, rma.there);
    if (verdict != Status::ok) return verdict;
    rma.far = rma.import->descriptor;
    side.holds.clear();
    side.wanted = {};
  }
  rail::GpuPath& path = *gpu_path_of(channel);
  const rail::CopyResult result = path.look(*rma.far);
  if (result == rail::CopyResult::shut) return Status::ok;  // the link's end will say why
  if (result == rail::CopyResult::refused) side.refusal = obstacle_to_region(channel, *rma.far);
  const Status status = map_region(engine, channel, op);
  if (status == Status::slow_path) {
    return decline_crossing(engine, channel, op, side.refusal) ? Status::ok : status;
  }
  if (status != Status::ok) return status;
  side.visit = path.visit(*rma.far);
  if (!side.visit) await_gpu(engine);
  return side.visit ? Status::ok : Status::busy;
}

void begin_crossing(Engine& engine, Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  GpuSide& side = *op.gpu;
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    const Space under = memory::parts_under(rma.there, rma.far->parts);
    std::vector<Part> far(under.begin(), under.end());
    for (std::size_t i = 0; i < side.holds.size(); ++i) {
      const wire::RailKey& allocation = rma.far->gpu_keys[&under[i] - rma.far->parts.data()];
      far[i].address = side.holds[i]->address + (far[i].address - allocation.base);
    }
    verify_memory(copier, op);
    side.copies = copier.begin_merged(device::Way::across, *side.use.placement, side.near);
    const End here{rma.here, rma.space};
    const End there{rma.there, far};
    const End& to = rma.verb == wire::Verb::write ? there : here;
    const End& from = rma.verb == wire::Verb::write ? here : there;
    if (!add_pages(engine.moves, *side.copies, to, from)) {
      add_runs(engine.moves, *side.copies, to, from);
    }
  });
  if (status == Status::ok) {
    wait_for(engine, side, GpuSide::Wait::to_cross);
  } else {
    end_rma(engine, op, status);
  }
}

}  // namespace polyrail::engine
