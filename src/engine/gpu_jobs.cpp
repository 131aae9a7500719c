#include "engine/gpu_jobs.h"

#include <algorithm>

#include "engine/gpu_mapping.h"
#include "engine/job_ending.h"
#include "engine/long_frames.h"
#include "engine/staging.h"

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
              .to_pages = layout.pages,
              .from_pages = from.layout.pages,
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
  const memory::Shape& shape = *op.job->far;
  std::size_t count = 0;
  if (!gpu_path_of(channel)->same_process()) watch_region(engine, channel, op.job->far);
  for (const Part& part : memory::parts_under(op.job->there, shape.parts)) {
    const auto place = static_cast<std::size_t>(&part - shape.parts.data());
    const Status status =
        reach_allocation(engine, channel, op, ++count, shape.gpu_keys[place],
                         {.region = {shape.key.id, shape.key.generation}, .place = place});
    if (status != Status::ok) return status;
  }
  return Status::ok;
}

constexpr std::string_view no_board =
    "the peer's shared memory did not arrive; see ulimit -n and ulimit -f on both sides";

}  // namespace

bool may_cross(const Channel& channel, const Import& import) noexcept {
  return gpu_path_of(channel) != nullptr && import.shape && !import.shape->gpu_keys.empty();
}

std::string_view obstacle_to_region(const Channel& channel, const memory::Shape& shape) noexcept {
  rail::GpuPath& path = *gpu_path_of(channel);
  for (const wire::RailKey& allocation : shape.gpu_keys) {
    const std::string_view obstacle = obstacle_to(path, allocation);
    if (!obstacle.empty()) return obstacle;
    if (allocation == channel.gpu.refused_theirs) return channel.gpu.why_refused;
  }
  return path.look(shape) == rail::Touch::refused ? no_board : std::string_view();
}

Status prepare_crossing(Engine& engine, Channel& channel, Op& op) {
  Job& job = *op.job;
  GpuSide& side = *op.gpu;
  if (side.declined || job.here.bytes == 0 || !may_cross(channel, *job.import)) return Status::ok;
  if (job.far != job.import->shape) {  // its id may have come to name another region
    const Status verdict = job.import->shape->judge(job.verb, job.there);
    if (verdict != Status::ok) return verdict;
    job.far = job.import->shape;
    side.holds.clear();
    side.wanted = {};
  }
  rail::GpuPath& path = *gpu_path_of(channel);
  const rail::Touch touch = path.look(*job.far);
  if (touch == rail::Touch::shut) return Status::ok;  // the link's end will say why
  if (touch == rail::Touch::refused) side.refusal = obstacle_to_region(channel, *job.far);
  const Status status = map_region(engine, channel, op);
  if (status == Status::slow_path) {
    return decline_crossing(engine, channel, op, side.refusal) ? Status::ok : status;
  }
  if (status != Status::ok) return status;
  side.visit = path.visit(*job.far);
  if (!side.visit) await_gpu(engine);
  return side.visit ? Status::ok : Status::busy;
}

void begin_crossing(Engine& engine, Op& op) noexcept {
  const Job& job = *op.job;
  GpuSide& side = *op.gpu;
  const Status status = on_gpu(engine, [&](device::Copier& copier) {
    const Space under = memory::parts_under(job.there, job.far->parts);
    std::vector<Part> far(under.begin(), under.end());
    for (std::size_t i = 0; i < side.holds.size(); ++i) {
      const wire::RailKey& allocation = job.far->gpu_keys[&under[i] - job.far->parts.data()];
      far[i].address = side.holds[i]->address + (far[i].address - allocation.base);
    }
    verify_memory(copier, op);
    side.copies = copier.begin(device::Way::across, *side.use.placement, side.near);
    const End here{job.here, job.space};
    const End there{job.there, far};
    const End& to = job.verb == wire::Verb::write ? there : here;
    const End& from = job.verb == wire::Verb::write ? here : there;
    if (!add_pages(engine.gpu.moves, *side.copies, to, from)) {
      add_runs(engine.gpu.moves, *side.copies, to, from);
    }
  });
  if (status == Status::ok) {
    wait_for(engine, side, GpuSide::Wait::to_cross);
  } else {
    end_job(engine, op, status);
  }
}

void end_crossed_job(Engine& engine, Op& op) {
  Job& job = *op.job;
  const wire::RegionKey& key = job.far->key;
  count_crossed(*op.channel,
                job.verb == wire::Verb::write ? rail::Direction::out : rail::Direction::in,
                job.there.bytes);
  if (key.counted) op.gpu->visit->count(job.verb);
  if (job.note) {
    post_frame(
        engine, *op.channel,
        wire::Note{
            .value = *job.note, .follows_transfer = 1, .region = key.id, .bytes = job.there.bytes});
  }
  job.holds_note = false;
  end_job(engine, op, Status::ok);
}

}  // namespace polyrail::engine
