#include "engine/stashing.h"

#include "engine/bulk.h"
#include "engine/guard.h"
#include "engine/unmatched.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t most_pulls = 1024;
constexpr Duration between_looks_for_room = std::chrono::milliseconds(100);

std::unique_ptr<std::byte[]> room_for(const Engine& engine, std::size_t length) noexcept {
  if (stash_cost(length) > engine.options.stash_limit - engine.stashed_bytes) return nullptr;
  return std::unique_ptr<std::byte[]>(new (std::nothrow) std::byte[length]);
}

void begin_pull(Engine& engine, Channel& channel, const Heading& heading,
                std::unique_ptr<std::byte[]> room) {
  engine.ops.reserve();
  Op*& slot = channel.stash.pulls[heading.send];
  Op& stash = *(slot = &engine.ops.acquire_spare());
  stash.state = State::stashing;
  stash.channel = &channel;
  stash.remote_id = heading.send;
  stash.result.bytes = heading.length;
  stash.adopt(std::move(room), heading.length);
  engine.stashed_bytes += stash_cost(heading.length);
  stash.need_transfer();
  pull(engine, channel, stash);
}

}  // namespace

void on_parting(Engine& engine, Channel& channel) {
  if (std::exchange(channel.stash.parting, true)) return;
  const PeerRecord& record = *channel.record;
  record.messages.for_each([&](const Op& message) {
    if (message.envelope && message.channel != nullptr)
      queue_for_stash(engine, channel, message.remote_id);
  });
  if (!record.packed) return;
  const PackedMessages& store = *record.packed;
  for (auto index = store.first(); index != PackedMessages::none; index = store.next(index)) {
    const Unmatched message = store.read(index);
    if (message.envelope && !message.orphan) queue_for_stash(engine, channel, message.heading.send);
  }
}

void queue_for_stash(Engine& engine, Channel& channel, std::uint64_t send) {
  if (!channel.stash.parting) return;
  require(channel.stash.wanted.size() < 2 * std::size_t{wire::max_unanswered},
          "it goes on sending although it is parting");
  channel.stash.wanted.push_back(send);
  engine.stir(channel);
}

bool stash_some(Engine& engine, Channel& channel) {
  Stash& stash = channel.stash;
  const std::size_t start = stash.next;
  for (; stash.next < stash.wanted.size() && stash.pulls.size() < most_pulls && !channel.ended;
       ++stash.next) {
    const std::uint64_t send = stash.wanted[stash.next];
    const Found found = find_envelope(channel, send);
    if (!found || stash.pulls.contains(send)) continue;
    const Heading heading = heading_of(engine, found);
    std::unique_ptr<std::byte[]> room = room_for(engine, heading.length);
    if (!room) {
      engine.wake(channel, engine.now + between_looks_for_room);
      break;
    }
    if (heading.length == 0) {
      fill_envelope(engine, channel, found, {}, std::move(room));
    } else {
      begin_pull(engine, channel, heading, std::move(room));
    }
  }
  const bool worked = stash.next != start;
  if (stash.next == stash.wanted.size()) {
    stash.wanted.clear();
    stash.next = 0;
  }
  return worked;
}

void end_stash(Engine& engine, Op& stash) {
  Channel& channel = *stash.channel;
  const std::uint64_t send = stash.remote_id;
  const ConstBytes payload(stash.base, stash.capacity);
  std::unique_ptr<std::byte[]> room = std::move(stash.stored);
  cancel_stash(engine, channel, send);
  fill_envelope(engine, channel, find_envelope(channel, send), payload, std::move(room));
}

bool cancel_stash(Engine& engine, Channel& channel, std::uint64_t send) noexcept {
  if (channel.stash.pulls.empty()) return false;
  const auto pull = channel.stash.pulls.extract(send);
  if (pull.empty()) return false;
  Op& stash = *pull.mapped();
  withdraw_from_links(engine, channel, stash);
  engine.stashed_bytes -= stash_cost(stash.capacity);
  engine.ops.release(stash);
  engine.stir(channel);
  return true;
}

void cancel_stashes(Engine& engine, Channel& channel) noexcept {
  while (!channel.stash.pulls.empty())
    cancel_stash(engine, channel, channel.stash.pulls.begin()->first);
}

}  // namespace polyrail::engine
