#include "system/links/mix.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <numeric>

namespace polyrail::test {
namespace {

constexpr std::size_t page_bytes = 4 * kib;
constexpr std::uint64_t any_tag = UINT64_MAX;

// Mostly eager, with one in eight up to `most`.
std::size_t message_bytes(std::uint64_t number, std::size_t most) {
  const std::uint64_t hash = ((number + 1) * 0x9e3779b97f4a7c15U) >> 20U;
  const std::array<std::size_t, 8> limits{16, 200, 200, 2 * kib, 2 * kib, 8 * kib, 48 * kib, most};
  return (hash / limits.size()) % limits.at(hash % limits.size());
}

std::size_t pages_of(std::uint64_t number, std::size_t most) {
  return number % 4 == 0 ? 1 : 1 + ((number * 37) % (most / page_bytes));
}

void require(bool condition, const char* fault, std::uint64_t number) {
  if (!condition) throw std::runtime_error(fault + (": number " + std::to_string(number)));
}

}  // namespace

Mix::Slot* Mix::Stream::take() {
  Slot& slot = slots.at(posted % window);
  if (slot.busy) return nullptr;
  slot.busy = true;
  slot.number = posted++;
  return &slot;
}

std::uint64_t Mix::Stream::ended() const {
  std::uint64_t count = 0;
  for (const Slot& slot : slots) count += slot.ended;
  return count;
}

Mix::Mix(HostSide& side) : side_(side), exposed_(places * capacity) {
  const std::array<Bytes, 2> parts{exposed_, std::as_writable_bytes(std::span(&sum_, 1))};
  region_ = side.context.expose(parts, Access::all, {.counted = true});
  side.line.put_bytes(region_.key());
  remote_ = side.endpoint.import(side.peer, side.line.get_bytes());
  for (Slot& slot : sends_.slots) slot.buffer.resize(capacity);
  for (Slot& slot : receives_.slots) slot.buffer.resize(capacity);
  for (Place& place : places_) place.buffer.resize(capacity);
}

// After a failure the library still has our buffers.
Mix::~Mix() {
  if (!finished_) side_.endpoint.close(0s);
}

void Mix::run_until(const std::string& awaited, const std::function<bool()>& condition) {
  for (const Deadline deadline(awaited); !condition(); step()) deadline.check();
}

void Mix::run_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) step();
}

void Mix::during(const std::function<void()>& action) {
  std::future<void> done = std::async(std::launch::async, action);
  run_until("an action", [&] { return done.wait_for(0s) == std::future_status::ready; });
  done.get();
}

void Mix::advance() {
  const std::vector<std::uint64_t> before = progress();
  run_until("traffic of every kind", [&] {
    return std::ranges::equal(before, progress(),
                              [](auto then, auto now) { return now >= then + 2; });
  });
}

void Mix::finish() {
  finishing_ = true;
  run_until("our operations to end", [&] {
    return sends_.ended() == sends_.posted && atomics_.ended() == atomics_.posted &&
           std::ranges::none_of(places_, &Slot::busy);
  });
  EXPECT_EQ(counter_.succeeded, (2 * places_ended()) + atomics_.posted);
  EXPECT_EQ(counter_.failed, 0U);

  for (const auto count : {sends_.posted, places_ended(), atomics_.posted}) side_.line.put(count);
  run_until("the peer's operations to end", [&] { return side_.line.ready(); });
  const std::uint64_t messages = side_.line.get();
  const std::uint64_t writes = side_.line.get();
  const std::uint64_t atomics = side_.line.get();
  run_until("the last messages, and the count of the last read",
            [&] { return receives_.ended() >= messages && region_.counts().reads >= writes; });
  run_for(a_while);  // for what might come twice

  EXPECT_EQ(receives_.ended(), messages);
  EXPECT_EQ(std::reduce(notified_.begin(), notified_.end()), writes);
  EXPECT_EQ(region_.counts().writes, writes);
  EXPECT_EQ(region_.counts().reads, writes);
  EXPECT_EQ(region_.counts().atomics, atomics);
  EXPECT_EQ(std::atomic_ref(sum_).load(), atomics);
  for (const Slot& slot : receives_.slots) {
    if (!slot.busy) continue;
    side_.endpoint.cancel(slot.request);
    EXPECT_EQ(side_.outcome(slot.request), Status::cancelled);
  }
  side_.meet();
  finished_ = true;
}

void Mix::follow(HostSide& side) {
  Mix mix(side);
  while (!side.line.ready()) mix.step();
  mix.finish();
}

void Mix::step() {
  post();
  std::array<Completion, 32> completions;
  for (const Completion& completion : side_.endpoint.wait(completions, 1ms)) handle(completion);
}

void Mix::post() {
  Endpoint& endpoint = side_.endpoint;
  // Any tag matches, so only the order of sending gives each receive its own message.
  while (Slot* slot = receives_.take()) {
    slot->request =
        endpoint.receive(side_.peer, 0, slot->buffer, {.context = slot, .ignore = any_tag});
    posted(slot->request, "a receive");
  }
  if (finishing_) return;
  while (Slot* slot = sends_.take()) {
    const Bytes bytes = Bytes(slot->buffer).first(message_bytes(slot->number, capacity));
    fill(bytes, slot->number);
    posted(endpoint.send(side_.peer, slot->number, bytes, {.context = slot}), "a send");
  }
  while (Slot* slot = atomics_.take()) {
    posted(endpoint.atomic(remote_, exposed_.size(), AtomicOp::add, std::uint64_t{1},
                           &slot->previous, {.context = slot, .counter = &counter_}),
           "an atomic");
  }
  for (Place& place : places_) {
    if (!place.busy) write(place);
  }
}

void Mix::write(Place& place) {
  const auto index = static_cast<std::size_t>(&place - places_.data());
  place.busy = true;
  place.number = (place.ended * places) + index;
  std::vector<std::uint32_t> pages(pages_of(place.number, capacity));
  const Bytes bytes = Bytes(place.buffer).first(pages.size() * page_bytes);
  fill(bytes, place.number);
  const TransferOptions options{
      .context = static_cast<Slot*>(&place), .notify = place.number, .counter = &counter_};
  if (place.ended % 2 == 0) {
    posted(side_.endpoint.write(bytes, remote_, index * capacity, options), "a write");
    return;
  }
  std::iota(pages.rbegin(), pages.rend(), 0);  // backwards, so that no two merge
  const PageLayout layout{.page_bytes = page_bytes, .remote = {.start = index * capacity}};
  posted(side_.endpoint.write_pages(bytes, pages, remote_, pages, layout, options), "a page list");
}

void Mix::read_back(Place& place) {
  if (!place.written || !place.checked) return;
  const Bytes bytes = Bytes(place.buffer).first(pages_of(place.number, capacity) * page_bytes);
  fill(bytes, ~place.number);
  posted(side_.endpoint.read(bytes, remote_, (place.number % places) * capacity,
                             {.context = static_cast<Slot*>(&place), .counter = &counter_}),
         "a read");
}

void Mix::handle(const Completion& completion) {
  if (completion.status != Status::ok) posted({.status = completion.status}, "an operation");
  if (completion.operation == Operation::notification) {
    handle_notification(completion);
    return;
  }
  Slot& slot = *static_cast<Slot*>(completion.context);
  const std::uint64_t number = slot.number;
  require(slot.busy, "an operation completed twice", number);
  if (completion.operation == Operation::receive) {
    require(completion.tag == number, "a message is lost, doubled or out of order", number);
    require(completion.bytes == message_bytes(number, capacity) &&
                holds(Bytes(slot.buffer).first(completion.bytes), number),
            "a message is corrupt", number);
  } else if (completion.operation == Operation::atomic) {
    require(slot.previous == number, "an atomic is lost, doubled or out of order", number);
  } else if (completion.operation == Operation::write) {
    Place& place = places_.at(number % places);
    require(!std::exchange(place.written, true), "a write completed twice", number);
    read_back(place);
    return;
  } else if (completion.operation == Operation::read) {
    require(holds(Bytes(slot.buffer).first(pages_of(number, capacity) * page_bytes), number),
            "a read is corrupt", number);
    Place& place = places_.at(number % places);
    place.written = place.checked = false;
  }
  slot.busy = false;
  ++slot.ended;
}

void Mix::handle_notification(const Completion& completion) {
  const std::uint64_t number = completion.data;
  const std::size_t index = number % places;
  if (!completion.tagged) {
    Place& place = places_.at(index);
    require(place.busy && place.number == number && !std::exchange(place.checked, true),
            "a lone notification is doubled", number);
    read_back(place);
    return;
  }
  require(number / places == notified_.at(index)++, "a write's notification is doubled", number);
  const std::size_t bytes = pages_of(number, capacity) * page_bytes;
  require(holds(Bytes(exposed_).subspan(index * capacity, bytes), number),
          "a write is corrupt, or its notification early", number);
  posted(side_.endpoint.notify(side_.peer, number, {.silent = true}), "a notification");
}

void Mix::posted(Request request, const char* what) const {
  if (request) return;
  throw std::runtime_error(std::string(what) + " failed as " + to_string(request.status) + ": " +
                           side_.endpoint.peer_info(side_.peer).detail);
}

std::vector<std::uint64_t> Mix::progress() const {
  std::vector<std::uint64_t> counts(notified_.begin(), notified_.end());
  counts.push_back(region_.counts().atomics / window);
  for (const Stream* stream : {&sends_, &receives_, &atomics_}) {
    for (const Slot& slot : stream->slots) counts.push_back(slot.ended);
  }
  for (const Place& place : places_) counts.push_back(place.ended);
  return counts;
}

std::uint64_t Mix::places_ended() const {
  std::uint64_t count = 0;
  for (const Place& place : places_) count += place.ended;
  return count;
}

}  // namespace polyrail::test
