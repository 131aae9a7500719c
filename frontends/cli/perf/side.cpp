// The rare paths of a run: set-up, back-pressure, signals and failure.
#include "perf/side.h"

#include <sched.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "fail.h"

namespace polyrail::cli {
namespace {

constexpr std::chrono::seconds close_patience{10};
// The library can see the peer go a moment before the peer's reason reaches us.
constexpr std::chrono::milliseconds reason_patience{200};
// A peer that shares our core cannot make room until we yield.
constexpr std::uint32_t refusals_per_yield = 256;

Tag tag_of(Signal signal) { return static_cast<std::uint64_t>(signal); }

Endpoint open_endpoint(const Config& config) {
  const Context context{config};
  if (std::ranges::none_of(context.rails(), &RailInfo::available)) {
    fail("no rail is available: check --rails and POLYRAIL_RAILS against 'polyrail info'");
  }
  return Endpoint{context};
}

}  // namespace

Side::Side(const Config& config) : endpoint_(open_endpoint(config)) {}

Side::~Side() {
  // After a failure nothing in flight is worth waiting for.
  if (!closed_) endpoint_.close({});
}

void Side::prepare(const Plan& plan) {
  buffers_ = Buffers{plan};
  // Beyond the window: a ping-pong's send beside its receive, and a slot to poll into when full.
  batch_.resize(plan.window + 2);
  held_.resize(batch_.size());
}

void Side::meet(const Address& address, Bootstrap& bootstrap) {
  peer_ = endpoint_.add_peer(address);
  bootstrap_ = &bootstrap;
}

void Side::withdraw(Request request) {
  // Only a failure of the peer can have ended it first.
  endpoint_.cancel(request);
  const Status status = endpoint_.wait(request).status;
  if (status != Status::cancelled) throw_failure(status);
}

void Side::signal(Signal signal, std::uint64_t data) {
  while (!taken(endpoint_.inject(peer_, tag_of(signal), {}, {.data = data, .has_data = true}))) {
  }
}

std::uint64_t Side::await(Signal signal) {
  while (!taken(endpoint_.receive(peer_, tag_of(signal), {}).status)) {
  }
  const Completion& completion = *next(1).begin();
  check(completion);
  if (completion.tag != tag_of(signal).value()) fail("an operation completed out of turn");
  return completion.data;
}

void Side::close() {
  closed_ = true;
  // The report adds nothing: the client has its results, and a server that misses Signal::finish
  // says so itself.
  endpoint_.close(close_patience);
}

void Side::relieve(Status status) {
  if (status != Status::busy) throw_failure(status);
  const Batch batch = endpoint_.poll(std::span{held_}.subspan(held_count_));
  for (const Completion& completion : batch) check(completion);
  held_count_ += batch.size();
  if (++refusals_ % refusals_per_yield != 0) return;
  if (bootstrap_->hung_up()) bootstrap_->throw_departure();
  sched_yield();
}

Batch Side::next_slowly(std::size_t most) {
  if (held_count_ != 0) {
    batch_.swap(held_);
    return {.first = batch_.data(),
            .count = static_cast<std::uint32_t>(std::exchange(held_count_, 0))};
  }
  while (true) {
    // Look first and wait afterwards: a peer that has finished sent its last message before it
    // left.
    const bool gone = bootstrap_->hung_up();
    const Batch batch = endpoint_.wait({batch_.data(), most}, watch_interval);
    if (!batch.empty()) return batch;
    if (batch.status != Status::timed_out) throw_failure(batch.status);
    if (gone) bootstrap_->throw_departure();
  }
}

void Side::throw_failure(Status status) {
  if (bootstrap_->hung_up(reason_patience)) bootstrap_->throw_departure();
  const std::string detail = endpoint_.peer_info(peer_).detail;
  fail("a transfer with {} failed: {}{}{}", bootstrap_->other(), to_string(status),
       detail.empty() ? "" : ": ", detail);
}

void throw_wrong_length(std::size_t bytes, std::size_t expected) {
  fail("a message of {} bytes arrived with {}", expected, bytes);
}

void check_count(std::uint64_t sent, std::uint64_t received) {
  if (sent != received) fail("{} messages were sent, but {} arrived", sent, received);
}

}  // namespace polyrail::cli
