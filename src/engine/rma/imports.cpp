#include "engine/rma/imports.h"

#include <fmt/core.h>

#include "engine/bulk/gpu_mapping.h"
#include "engine/core/confine.h"
#include "engine/core/regions.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

Remote add_import(Engine& engine, Peer owner, wire::RegionName name,
                  std::shared_ptr<const memory::RegionDescriptor> descriptor) {
  const PeerRecord* const record = engine.peers.find(owner);
  if (record == nullptr || record->standing == Standing::vacant) {
    throw Error(Status::unknown_peer, "the peer was removed, or belongs to another endpoint");
  }
  if (engine.rma.imports.full()) {
    throw Error(Status::out_of_resources,
                fmt::format("an endpoint takes {} imports; release some first", max_imports));
  }
  auto import = Counted<Import>::make();
  import->peer = owner;
  import->name = name;
  import->descriptor = std::move(descriptor);
  return engine.rma.imports.add(std::move(import));
}

[[gnu::noinline]] Status look_up(Engine& engine, Channel& channel, const Counted<Import>& import,
                                 std::uint64_t asker) {
  if (import->looking) return Status::busy;
  channel.rma.lookups.push(import);
  import->looking = true;
  import->asker = asker;
  notify(engine, channel, wire::Lookup{.region = import->name});
  return Status::busy;
}

bool is_answered(const Import& import, std::uint64_t asker) {
  return !import.looking && import.asker == asker;
}

}  // namespace

Remote import_key(Engine& engine, Peer owner, ConstBytes key) {
  auto descriptor = std::make_shared<const memory::RegionDescriptor>(key);
  const wire::RegionName name{.id = descriptor->key.id, .generation = descriptor->key.generation};
  return add_import(engine, owner, name, std::move(descriptor));
}

Remote import_id(Engine& engine, Peer owner, std::uint64_t id) {
  return add_import(engine, owner, {.id = id}, nullptr);
}

bool open_window(Channel& channel, Import& import, bool from_gpu) {
  if (rail::GpuPath* const gpus = gpu_path_of(channel);
      gpus != nullptr && (import.descriptor ? import.descriptor->on_gpu : from_gpu)) {
    return import.descriptor && channel.rma.admitted &&
           gpus->look(*import.descriptor) != rail::CopyResult::stale;
  }
  if (import.descriptor && import.descriptor->on_gpu) return true;
  rail::DirectPath* const path = channel.stream.primary->direct;
  if (path == nullptr || channel.stream.primary->neighbour->declines()) return true;
  if (!import.descriptor || !channel.rma.admitted) return false;
  if (!import.listed()) {
    import.window = path->open(*import.descriptor);
    import.requested = {};
    channel.rma.windows.push(import);
  }
  return !import.window || import.window->current();
}

// A refusal counts only for the one who asked: the id may name a region by the time of the next.
Status locate(Engine& engine, Channel& channel, const Counted<Import>& import, std::uint64_t asker,
              bool from_gpu) {
  if (is_answered(*import, asker) && import->verdict != Status::ok) return import->verdict;
  return open_window(channel, *import, from_gpu) ? Status::ok
                                                 : look_up(engine, channel, import, asker);
}

Status confirm_region(Engine& engine, Channel& channel, const Counted<Import>& import,
                      std::uint64_t asker) {
  const Status status = locate(engine, channel, import, asker);
  if (status != Status::ok || import->window || is_answered(*import, asker)) return status;
  return look_up(engine, channel, import, asker);
}

void close_window(Import& import) noexcept {
  leave<Owned>(import);
  import.window.reset();
  import.part = {};
  import.requested = {};
}

void close_windows(Channel& channel) noexcept {
  while (Import* const import = channel.rma.windows.first()) close_window(*import);
}

void forget_imports(Channel& channel) noexcept {
  RmaChannel& state = channel.rma;
  close_windows(channel);
  for (; !state.lookups.empty(); state.lookups.pop()) {
    state.lookups.front()->looking = false;
    state.lookups.front()->asker = 0;
  }
}

// The peer may still be able to change the frame, so a copy is checked and read.
std::shared_ptr<const memory::RegionDescriptor> read_region_key(ConstBytes key) try {
  return std::make_shared<const memory::RegionDescriptor>(std::vector(key.begin(), key.end()));
} catch (const Error&) {
  throw_violation("it sent a damaged key");
}

void on_lookup(Engine& engine, Channel& channel, const wire::Lookup& lookup) {
  const FoundRegion found = find_region(engine, channel, lookup.region);
  rail::Link* const link = found.region ? channel.stream.primary : nullptr;
  rail::DirectPath* path = link != nullptr ? link->direct : nullptr;
  const rail::GpuPath* const gpus =
      link != nullptr && found.region->placement ? gpu_path_of(channel) : nullptr;
  const bool admitted = path != nullptr || gpus != nullptr;
  if (path == nullptr && gpus != nullptr) path = gpus->host;
  std::vector<std::byte> key;
  if (found.region) key = path != nullptr ? path->share(*found.region) : found.region->key;
  post_frame(engine, channel,
             wire::Found{.verdict = wire::verdict_of(found.status), .admitted = admitted ? 1U : 0U},
             key.size(), [&](std::byte* to) { copy_bytes(to, key.data(), key.size()); });
}

void on_found(Engine& engine, Channel& channel, const wire::Found& found, ConstBytes key) {
  RmaChannel& state = channel.rma;
  require(!state.lookups.empty(), "it answered a lookup that was not made");
  Import& import = *state.lookups.front();
  import.verdict = wire::status_of(found.verdict);
  if (import.verdict == Status::ok) {
    import.descriptor = read_region_key(key);
    state.admitted |= found.admitted != 0;
  }
  close_window(import);
  import.looking = false;
  state.lookups.pop();
  engine.schedule(channel);
}

// What may be done at once is the same for every part, so it is chosen only for the first.
bool turn_to_other_part(Engine& engine, Import& import, std::uint64_t at) noexcept {
  const memory::RegionDescriptor& region = *import.descriptor;
  const memory::Part* const found = memory::find_part(region.parts, at);
  Channel* const channel = engine.peers.find_channel(import.peer);
  if (found == nullptr || channel == nullptr || channel->stream.primary == nullptr) return false;
  MappedPart& part = import.part;
  const auto choose = [&](wire::Verb verb, bool fetches) {
    std::uint64_t& length = part.length_for[mapped_use(verb, fetches)];
    const bool direct = part.length != 0 ? length != 0
                                         : region.permits(verb, fetches) &&
                                               route_for(*channel, import, verb, 1, 1).method ==
                                                   rail::Method::mapped;
    length = direct ? found->length : 0;
  };
  choose(wire::Verb::write, false);
  choose(wire::Verb::read, false);
  choose(wire::Verb::atomic, false);
  choose(wire::Verb::atomic, true);
  part.start = found->start;
  part.length = found->length;
  part.base = import.window->mapped[found - region.parts.data()];
  part.channel = channel;
  return true;
}

}  // namespace polyrail::engine
