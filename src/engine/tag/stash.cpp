#include "engine/tag/stash.h"

#include "engine/bulk/chunks.h"
#include "engine/core/confine.h"
#include "engine/core/naming.h"
#include "engine/core/protocol.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t most_fetches = 1024;
constexpr Duration between_looks_for_room = std::chrono::milliseconds(100);

// Gives a payload that has landed whole to its stored message.
void end_stash(Engine& engine, Op& stash) {
  Channel& channel = *stash.channel;
  const std::uint64_t send = stash.remote_id;
  const ConstBytes payload(stash.base, stash.capacity);
  std::unique_ptr<std::byte[]> room = std::move(stash.stored);
  cancel_stash(engine, channel, send);
  fill_rts(engine, channel, find_rts(channel, send), payload, std::move(room));
}

// If a stash fails, its message stays an RTS and waits for a receive.
constexpr Protocol stash_protocol{.landed = end_stash,
                                  .fail = [](Engine& engine, Op& stash, Status) noexcept {
                                    cancel_stash(engine, *stash.channel, stash.remote_id);
                                  }};

std::unique_ptr<std::byte[]> room_for(const Engine& engine, const Channel& channel,
                                      std::size_t length) noexcept {
  if (!channel.tag.stash.parting && !may_store_more(engine, length)) return nullptr;
  if (stash_cost(length) > engine.options.stash_limit - engine.tag.stashed_bytes) return nullptr;
  return std::unique_ptr<std::byte[]>(new (std::nothrow) std::byte[length]);
}

void await_room(Engine& engine, Channel& channel) {
  engine.wake(channel, engine.now + between_looks_for_room);
  if (std::exchange(engine.tag.told_of_no_room, true)) return;
  engine.log.write(LogLevel::warn,
                   "{} has to wait until we receive: there is no room for another unmatched "
                   "message, of which we store up to {} bytes",
                   PeerName{channel.record}, engine.options.stash_limit);
}

bool is_offered_from_gpu(const Found& found) noexcept {
  if (found.op == nullptr)
    return wire::rail_key::is_gpu(found.packed->read(found.index).offer_key.kind);
  return found.op->transfer && wire::rail_key::is_gpu(found.op->transfer->offer_key.kind);
}

// Counts and logs the fall-back of fetching what a receive could have copied between GPUs, and
// returns whether it is allowed. Strict mode leaves the message to its receive, since failing it
// would punish a receive for being late. A peer that is parting may be unable to wait for that.
bool fall_back_to_fetch(Engine& engine, Channel& channel) {
  const bool allowed = !engine.options.strict || channel.tag.stash.parting;
  const std::string_view what = allowed ? "are staged through host memory, to free their sender"
                                        : "wait for their receives in strict mode";
  channel.fallbacks += allowed ? 1 : 0;
  if (engine.told_of.is_new(what))
    engine.log.write(LogLevel::warn, "cuda_ipc: unmatched messages from GPU memory {}", what);
  return allowed;
}

void begin_fetch(Engine& engine, Channel& channel, const Heading& heading,
                 std::unique_ptr<std::byte[]> room) {
  engine.ops.reserve();
  Op*& slot = channel.tag.stash.fetches[heading.send];
  Op& stash = *(slot = &engine.ops.acquire_spare());
  stash.protocol = &stash_protocol;
  stash.state = State::stashing;
  stash.hold_for(channel, heading.send, std::move(room), heading.length);
  const std::uint64_t cost = stash_cost(heading.length);
  engine.tag.stashed_bytes += cost;
  engine.tag.fetching_bytes += cost;
  channel.tag.stash.fetching_bytes += cost;
  engine.ops.need_transfer(stash);
  pull(engine, channel, stash);
}

}  // namespace

void on_parting(Engine& engine, Channel& channel) {
  if (std::exchange(channel.tag.stash.parting, true)) return;
  channel.tag.stash.wanted.clear();  // Whatever is still wanted is found again below.
  channel.tag.stash.next = 0;
  const PeerRecord& record = *channel.record;
  record.tag.messages.for_each([&](const Op& message) {
    if (message.rts && message.channel != nullptr)
      queue_for_stash(engine, channel, message.remote_id);
  });
  if (!record.tag.packed) return;
  const PackedMessages& store = *record.tag.packed;
  for (auto index = store.first(); index != PackedMessages::none; index = store.next(index)) {
    const Unexpected message = store.read(index);
    if (message.rts && !message.orphan) queue_for_stash(engine, channel, message.heading.send);
  }
}

[[gnu::noinline]] void queue_for_stash(Engine& engine, Channel& channel, std::uint64_t send) {
  require(channel.tag.stash.wanted.size() < 2 * std::size_t{wire::max_unanswered},
          "it goes on sending although it is parting");
  channel.tag.stash.wanted.push_back(send);
  engine.schedule(channel);
}

bool stash_some(Engine& engine, Channel& channel) {
  Stash& stash = channel.tag.stash;
  const std::size_t start = stash.next;
  for (; stash.next < stash.wanted.size() && stash.fetches.size() < most_fetches && !channel.ended;
       ++stash.next) {
    const std::uint64_t send = stash.wanted[stash.next];
    const Found found = find_rts(channel, send);
    if (!found || stash.fetches.contains(send)) continue;
    const Heading heading = heading_of(engine, found);
    std::unique_ptr<std::byte[]> room = room_for(engine, channel, heading.length);
    if (!room) {
      await_room(engine, channel);
      break;
    }
    if (is_offered_from_gpu(found) && !fall_back_to_fetch(engine, channel)) continue;
    if (heading.length == 0) {
      fill_rts(engine, channel, found, {}, std::move(room));
    } else {
      begin_fetch(engine, channel, heading, std::move(room));
    }
  }
  const bool worked = stash.next != start;
  if (stash.next == stash.wanted.size()) {
    stash.wanted.clear();
    stash.next = 0;
  }
  return worked;
}

bool cancel_stash(Engine& engine, Channel& channel, std::uint64_t send) noexcept {
  if (channel.tag.stash.fetches.empty()) return false;
  const auto fetch = channel.tag.stash.fetches.extract(send);
  if (fetch.empty()) return false;
  Op& stash = *fetch.mapped();
  withdraw_from_links(channel, stash);
  const std::uint64_t cost = stash_cost(stash.capacity);
  engine.tag.stashed_bytes -= cost;
  engine.tag.fetching_bytes -= cost;
  channel.tag.stash.fetching_bytes -= cost;
  engine.ops.release(stash);
  engine.schedule(channel);
  return true;
}

void cancel_stashes(Engine& engine, Channel& channel) noexcept {
  while (!channel.tag.stash.fetches.empty())
    cancel_stash(engine, channel, channel.tag.stash.fetches.begin()->first);
}

}  // namespace polyrail::engine
