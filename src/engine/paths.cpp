#include "engine/paths.h"

#include <array>

#include "engine/asking.h"
#include "engine/dialling.h"
#include "engine/direct.h"
#include "engine/guard.h"
#include "engine/importing.h"
#include "engine/routing.h"

namespace polyrail::engine {
namespace {

using rail::Method;

Path failed_path(const Engine& engine, Peer peer, Status status) {
  const PeerRecord* const record = engine.peers.find(peer);
  return {.status = status,
          .fallback = status == Status::slow_path,
          .reason = record != nullptr && record->detail ? *record->detail : std::string()};
}

// Sets `channel` if it has a link.
Status find_link(Engine& engine, Peer peer, Channel*& channel) {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr) return Status::unknown_peer;
  if (record->status != Status::ok) return record->status;
  Channel& found = need_channel(engine, *record);
  if (found.primary == nullptr) return Status::busy;
  channel = &found;
  return Status::ok;
}

// `able` is the method that could have been chosen.
std::string why_no_quicker(const Channel& channel, Route route, Method able, bool is_inline) {
  const rail::DirectPath* const path = channel.primary->direct();
  if (!channel.detour.empty()) return "a quicker rail failed: " + channel.detour;
  if (route.fallback) return path->why_refused();
  if (route.method == Method::mapped) return {};
  if (route.method != Method::none) return "the memory is not from allocate(), so it is not mapped";
  if (channel.rings != nullptr && (path == nullptr || path->peer_declines())) {
    return path == nullptr ? "POLYRAIL_SHM_COPY is bounce"
                           : "the peer's POLYRAIL_SHM_COPY is bounce";
  }
  if (path == nullptr) return {};
  return is_inline || able != Method::knem
             ? "at this size, the ring costs less than a direct copy"
             : "at this size, the ring costs less than registering and copying by KNEM";
}

Path describe_path(const Engine& engine, const Channel& channel, Route route, Method able,
                   bool is_inline) {
  constexpr std::array names{"mapped", "attach", "knem", "chunks"};
  const bool direct = route.method != Method::none;
  const bool fallback = route.fallback || !channel.detour.empty();
  return {.status = fallback && engine.options.strict ? Status::slow_path : Status::ok,
          .rail = channel.traffic->name,
          .method = !direct && is_inline ? "inline" : names[static_cast<std::size_t>(route.method)],
          .direct = direct,
          .fallback = fallback,
          .reason = why_no_quicker(channel, route, able, is_inline)};
}

}  // namespace

Path path_of_message(Engine& engine, Peer to, ConstBytes buffer) {
  Channel* channel = nullptr;
  if (const Status status = find_link(engine, to, channel); status != Status::ok) {
    return failed_path(engine, to, status);
  }
  const bool eager = buffer.size() <= channel->eager_limit;
  rail::DirectPath* const direct = eager ? nullptr : channel->primary->direct();
  const rail::Terms terms = direct != nullptr ? direct->terms(buffer, Access::read) : rail::Terms{};
  const Route route = route_of_message(*channel, terms, buffer.size());
  Path path = describe_path(engine, *channel, route, terms.reach.method, eager);
  if (route.method == Method::attach && !terms.reach.forced) {
    path.reason += "; the receiver takes chunks instead while they measure faster";
  }
  return path;
}

Path path_of_job(Engine& engine, Remote remote, wire::Verb verb, std::uint64_t bytes,
                 std::uint64_t pieces, std::uint64_t asker) {
  const std::shared_ptr<Import>* const found = engine.imports.find(remote);
  if (found == nullptr) return {.status = Status::unknown_region};
  const Import& import = **found;
  Channel* channel = nullptr;
  Status status = find_link(engine, import.peer, channel);
  if (status == Status::ok && !has_one_sided(*channel)) status = Status::unsupported;
  if (status == Status::ok) {
    status = Status::busy;
    guarded(engine, *channel, [&] { status = confirm(engine, *channel, *found, asker); });
  }
  if (status == Status::ok && !memory::allows(import.shape->key.access, memory::right_for(verb))) {
    status = Status::access_denied;
  }
  if (status != Status::ok) return failed_path(engine, import.peer, status);
  const std::size_t layout_bytes = memory::Layout().encoded_bytes() + (pieces > 1 ? 4 * pieces : 0);
  Path path = describe_path(engine, *channel, route_for(*channel, import, verb, bytes, pieces),
                            Method::none, travels_inline(*channel, verb, bytes, layout_bytes));
  if (verb == wire::Verb::atomic && import.window && !path.direct && !path.fallback) {
    path.reason = "the memory is not mapped here, so the target's CPU has to apply it";
  }
  return path;
}

}  // namespace polyrail::engine
