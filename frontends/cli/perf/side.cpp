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
// A polling target yields too, but should spend nearly all of its time polling.
constexpr std::uint32_t polls_per_yield = 4096;
constexpr Tag setup_tag{UINT64_MAX};
constexpr std::size_t max_setup_bytes = std::size_t{64} << 10U;

Tag tag_of(Signal signal) { return static_cast<std::uint64_t>(signal); }

Context open_context(const Config& config) {
  Context context{config};
  if (std::ranges::none_of(context.rails(), &RailInfo::available)) {
    fail("no rail is available: check --rails and POLYRAIL_RAILS against 'polyrail info'");
  }
  return context;
}

}  // namespace

Side::Side(const Config& config) : context_(open_context(config)), endpoint_(context_) {}

Side::~Side() {
  // After a failure nothing in flight is worth waiting for.
  if (closed_) return;
  if (aside_) aside_->close({});
  endpoint_.close({});
}

void Side::prepare(const Plan& plan) {
  buffers_ = Buffers{context_, plan};
  idle_target_ = plan.idle_target;
  // The window needs two more: a ping-pong's send beside its receive, and a slot to poll into when
  // full.
  batch_.resize(plan.window + 2);
  held_.resize(batch_.size());
}

void Side::meet(const Address& address, Bootstrap& bootstrap) {
  peer_ = endpoint_.add_peer(address);
  bootstrap_ = &bootstrap;
}

void Side::expose() {
  region_ = context_.expose(buffers_.block(), Access::all);
  send_setup(region_.key());
  if (idle_target_) open_aside();
}

void Side::import() {
  remote_ = endpoint_.import(peer_, receive_setup());
  if (idle_target_) open_aside();
}

void Side::open_aside() {
  aside_.emplace(context_);
  send_setup(aside_->address().bytes());
  peer_aside_ = aside_->add_peer(Address::from_bytes(receive_setup()));
}

void Side::send_setup(ConstBytes message) {
  setup_.assign(message.begin(), message.end());
  while (!taken(endpoint_.send(peer_, setup_tag, setup_).status)) {
  }
  check(*next(1).begin());
}

ConstBytes Side::receive_setup() {
  setup_.resize(max_setup_bytes);
  while (!taken(endpoint_.receive(peer_, setup_tag, setup_).status)) {
  }
  const Completion& received = *next(1).begin();
  check(received);
  return ConstBytes{setup_}.first(received.bytes);
}

void Side::while_waiting(std::function<void()> observer) {
  observer_ = std::move(observer);
  wait_slice_ = observer_ ? observed_interval : watch_interval;
}

Path Side::path(const Round& round) {
  if (!is_one_sided(round.test)) return endpoint_.path(peer_, buffers_.slot(0, round.size));
  Operation operation = Operation::write;
  if (round.test == Test::read) operation = Operation::read;
  if (round.test == Test::atomic) operation = Operation::atomic;
  return endpoint_.path(remote_, operation, round.bytes(),
                        {.piece_bytes = round.pages == 1 ? 0 : round.size});
}

void Side::withdraw(Request request) {
  // Only a failure of the peer can have ended it first.
  endpoint_.cancel(request);
  const Status status = endpoint_.wait(request).status;
  if (status != Status::cancelled) throw_failure(status);
}

void Side::signal(Signal signal, std::uint64_t data) {
  const SendOptions options{.data = data, .has_data = true};
  if (aside_) {
    complete_aside(aside_->send(peer_aside_, tag_of(signal), {}, options));
    return;
  }
  while (!taken(endpoint_.inject(peer_, tag_of(signal), {}, options))) {
  }
}

std::uint64_t Side::await(Signal signal) {
  if (aside_) return complete_aside(aside_->receive(peer_aside_, tag_of(signal), {})).data;
  expect(signal);
  return data_of(*next(1).begin(), signal);
}

std::uint64_t Side::await_as_target(Signal signal) {
  if (idle_target_) return await(signal);
  expect(signal);
  for (std::uint32_t polls = 1; held_count_ == 0; ++polls) {
    held_count_ = endpoint_.poll({held_.data(), 1}).size();
    if (polls % polls_per_yield == 0) let_others_run();
  }
  return data_of(*next(1).begin(), signal);
}

void Side::order_memory() const {
  // Any call takes a turn at the engine. An idle target's signals take theirs at another.
  if (idle_target_) static_cast<void>(endpoint_.traffic());
}

void Side::expect(Signal signal) {
  while (!taken(endpoint_.receive(peer_, tag_of(signal), {}).status)) {
  }
}

std::uint64_t Side::data_of(const Completion& completion, Signal signal) {
  check(completion);
  if (completion.tag != tag_of(signal).value()) fail("an operation completed out of turn");
  return completion.data;
}

void Side::close() {
  closed_ = true;
  // The report adds nothing: the client has its results, and a server that misses Signal::finish
  // says so itself.
  if (aside_) aside_->close(close_patience);
  endpoint_.close(close_patience);
}

void Side::relieve(Status status) {
  if (status != Status::busy) throw_failure(status);
  const Batch batch = endpoint_.poll(std::span{held_}.subspan(held_count_));
  for (const Completion& completion : batch) check(completion);
  held_count_ += batch.size();
  if (++refusals_ % refusals_per_yield == 0) let_others_run();
}

void Side::let_others_run() {
  if (bootstrap_->hung_up()) bootstrap_->throw_departure();
  note_waiting();
  sched_yield();
}

Batch Side::next_slowly(std::size_t most) {
  if (held_count_ != 0) {
    batch_.swap(held_);
    return {.first = batch_.data(),
            .count = static_cast<std::uint32_t>(std::exchange(held_count_, 0))};
  }
  while (true) {
    note_waiting();
    // Look first and wait afterwards: a peer that has finished sent its last message before it
    // left.
    const bool gone = bootstrap_->hung_up();
    const Batch batch = endpoint_.wait({batch_.data(), most}, wait_slice_);
    if (!batch.empty()) return batch;
    if (batch.status != Status::timed_out) throw_failure(batch.status);
    if (gone) bootstrap_->throw_departure();
  }
}

Completion Side::complete_aside(Request request) {
  while (true) {
    const bool gone = bootstrap_->hung_up();  // first, as in next_slowly()
    const Completion completion = aside_->wait(request, wait_slice_);
    if (completion.status == Status::ok) return completion;
    if (completion.status != Status::timed_out) throw_failure(completion.status);
    if (gone) bootstrap_->throw_departure();
    note_waiting();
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
