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
  auto import = std::make_shared<Import>();
  import->peer = owner;
  import->name = name;
  import->descriptor = std::move(descriptor);
  return engine.rma.imports.add(std::move(import));
}

// Whether the import is as ready as the link lets it be, with no lookup.
bool open_window(Channel& channel, Import& import, bool from_gpu) {
  if (rail::GpuPath* const gpus = gpu_path_of(channel);
      gpus != nullptr && (import.descriptor ? import.descriptor->on_gpu : from_gpu)) {
    return import.descriptor && channel.rma.admitted &&
           gpus->look(*import.descriptor) != rail::CopyResult::stale;
  }
  if (import.descriptor && import.descriptor->on_gpu) return true;
  rail::DirectPath* const path = channel.stream.primary->direct;
  if (path == nullptr || path->peer_declines()) return true;
  if (!import.descriptor || !channel.rma.admitted) return false;
  if (!import.listed()) {
    import.window = path->open(*import.descriptor);
    channel.rma.windows.push(import);
  }
  return !import.window || import.window->current();
}

Status look_up(Engine& engine, Channel& channel, const std::shared_ptr<Import>& import,
               std::uint64_t asker) {
  if (import->looking) return Status::busy;
  channel.rma.lookups.push(import);
  import->looking = true;
  import->asker = asker;
  notify(engine, channel, wire::Lookup{.region = import->name});
  return Status::busy;
}

// Returns whether the link has any way for the peer to copy by itself.
bool admit(const Channel& channel, const memory::LocalRegion& region) {
  rail::DirectPath* const path = channel.stream.primary->direct;
  rail::GpuPath* const gpus = region.placement ? gpu_path_of(channel) : nullptr;
  if (path != nullptr) path->admit();
  if (gpus != nullptr) gpus->admit();
  return path != nullptr || gpus != nullptr;
}

bool is_answered(const Import& import, std::uint64_t asker) {
  return !import.looking && import.asker == asker;
}

// Whether only its owner's engine may touch the region. A direct copy would pin managed memory, and
// a misaligned value is atomic only under a lock in its owner's process.
bool needs_its_owner(const memory::RegionDescriptor& descriptor, wire::Verb verb) noexcept {
  return descriptor.on_gpu || descriptor.key.migrates ||
         (verb == wire::Verb::atomic && descriptor.key.unaligned_atomics);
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

// A refusal counts only for the one who asked: the id may name a region by the time of the next.
Status locate(Engine& engine, Channel& channel, const std::shared_ptr<Import>& import,
              std::uint64_t asker, bool from_gpu) {
  if (is_answered(*import, asker) && import->verdict != Status::ok) return import->verdict;
  return open_window(channel, *import, from_gpu) ? Status::ok
                                                 : look_up(engine, channel, import, asker);
}

Status confirm(Engine& engine, Channel& channel, const std::shared_ptr<Import>& import,
               std::uint64_t asker) {
  const Status status = locate(engine, channel, import, asker);
  if (status != Status::ok || import->window || is_answered(*import, asker)) return status;
  return look_up(engine, channel, import, asker);
}

void close_window(Import& import) noexcept {
  leave<Owned>(import);
  import.window.reset();
}

void forget_imports(Channel& channel) noexcept {
  RmaChannel& state = channel.rma;
  while (!state.windows.empty()) close_window(*state.windows.first());
  for (; !state.lookups.empty(); state.lookups.pop()) {
    state.lookups.front()->looking = false;
    state.lookups.front()->asker = 0;
  }
}

void on_lookup(Engine& engine, Channel& channel, const wire::Lookup& lookup) {
  const memory::RegionTable::Found found = find_region(engine, channel, lookup.region);
  const bool admitted =
      found.region && channel.stream.primary != nullptr && admit(channel, *found.region);
  std::vector<std::byte> key;
  if (found.region) {
    rail::DirectPath* const path = admitted ? channel.stream.primary->direct : nullptr;
    key = path != nullptr ? path->key_for(*found.region) : found.region->key;
  }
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
    const std::vector<std::byte> stable(key.begin(), key.end());
    try {
      import.descriptor = std::make_shared<const memory::RegionDescriptor>(stable);
    } catch (const Error&) {
      require(false, "it sent a damaged key");
    }
    state.admitted |= found.admitted != 0;
  }
  close_window(import);
  import.looking = false;
  state.lookups.pop();
  engine.schedule(channel);
}

Route route_for(const Channel& channel, const Import& import, wire::Verb verb, std::uint64_t bytes,
                std::uint64_t pieces) noexcept {
  const rail::DirectPath* const path = channel.stream.primary->direct;
  if (path == nullptr || path->peer_declines() ||
      (import.descriptor && needs_its_owner(*import.descriptor, verb)))
    return {};
  const rail::Reach reach = import.window ? import.window->reach() : path->reach_without_window();
  if (verb != wire::Verb::atomic)
    return weigh(*channel.stream.primary, {.reach = reach}, bytes, pieces);
  // Only a CPU can apply one.
  if (reach.method == rail::Method::mapped) return {.method = reach.method};
  const auto allocated = [](const wire::Place& place) {
    return std::ranges::count(place.rails, wire::rail_key::store, &wire::RailKey::kind) != 0;
  };
  return {.fallback =
              import.descriptor && std::ranges::all_of(import.descriptor->key.places, allocated)};
}

}  // namespace polyrail::engine
