#include "simulation/estrangement.h"

#include "engine/closing.h"
#include "engine/core/completions.h"
#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"
#include "engine/tag/receive.h"
#include "engine/tag/send.h"
#include "simulation/audit.h"
#include "simulation/check.h"
#include "simulation/contents.h"
#include "support/layouts.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration peer_timeout = 400ms;
constexpr std::size_t longest_message = 20'000;

}  // namespace

Estrangement::Estrangement(std::uint64_t seed, LogLevel log)
    : inbox_(longest_message), world_(seed), network_(world_.network), story_(log) {
  network_.fabric.cables.resize(1 + network_.below(2));
  network_.fabric.kinds[0].ordered = network_.one_in(2);
  sender_ = &world_.add_node({.peer_timeout = peer_timeout, .log = log});
  sender_->takes_completions = false;
  receiver_ =
      &world_.add_node({.peer_timeout = network_.one_of<Duration>({peer_timeout, 1h}),
                        .eager_credit = network_.one_of<std::uint64_t>({4 << 10, 1 << 20}),
                        .fetch_unmatched = network_.one_of<std::uint64_t>({0, longest_message}),
                        .clock_ahead = network_.within(1h),
                        .log = log});
  const std::array buffers{std::as_writable_bytes(std::span<std::uint64_t>(words_))};
  region_ = receiver_->regions.expose(buffers, Access::write, {});
  to_ = sender_->add(*receiver_);
}

void Estrangement::send_some() {
  for (auto n = network_.below(12); n != 0; --n) {
    const std::size_t size =
        network_.below(network_.one_of<std::size_t>({9, 257, longest_message}));
    const ConstBytes wanted = contents(messages_.size(), size);
    Message& message = messages_.emplace_back(Message{{wanted.begin(), wanted.end()}, refusals_});
    const SendOptions options{.data = messages_.size() - 1, .has_data = true};
    const Request request = size <= max_inject_bytes
                                ? Request{.status = engine::queue_inject(sender_->engine, to_, 0,
                                                                         message.payload, options)}
                                : sender_->send(to_, 0, message.payload, options);
    const Status status = request.status;
    message.request = request.id;
    sender_->settle();
    if (status == Status::ok) continue;
    story_.write(LogLevel::info, "message {} is refused: {}", options.data, to_string(status));
    messages_.pop_back();
    ++refusals_;
  }
}

void Estrangement::write() {
  if (writes_ == words_.size()) return;
  auto job = std::make_unique<engine::RmaOp>();
  engine::use_buffer(*job, std::as_bytes(std::span(&written_, 1)));
  job->here = test::stretch_layout(0, sizeof written_);
  job->there = test::stretch_layout(writes_ * sizeof written_, sizeof written_);
  const Remote remote = engine::import_key(sender_->engine, to_, region_->key);
  const bool posted = bool(engine::post_rma(sender_->engine, remote, std::move(job), {}));
  sender_->settle();
  writes_ += posted ? 1 : 0;
  refusals_ += posted ? 0 : 1;
}

// Only this completion is ever taken.
void Estrangement::flush() {
  const Request request = engine::post_flush(sender_->engine, to_, nullptr);
  sender_->settle();
  Completion completion{.status = request.status};
  if (request) {
    engine::Op& op = *sender_->engine.ops.find(request.id);
    check(world_.run_until([&] { return engine::has_completion(op); }), "a flush hangs");
    engine::take_completion(sender_->engine, op, completion);
  }
  for (; flushed_ < writes_; ++flushed_) {
    check(words_.at(flushed_) == written_ || completion.status != Status::ok,
          "a flush forgot that write {} had failed", flushed_);
  }
  refusals_ += completion.status != Status::ok ? 1 : 0;
}

void Estrangement::take(const Completion& completion) {
  receiving_ = false;
  // A message whose payload was lost fails its receive, and so leaves no gap.
  if (!completion.has_data) return;
  const std::size_t number = completion.data;
  check(number >= next_, "message {} came out of order, or twice", number);
  const Message& message = messages_.at(number);
  check(completion.status == Status::ok || number < first_safe_, "message {} failed", number);
  check(completion.status != Status::ok ||
            (completion.bytes == message.payload.size() && same(message.payload, inbox_)),
        "message {} has wrong bytes", number);
  while (next_ != number && messages_[next_].withdrawn) ++next_;
  if (number != next_) {
    ++gaps;
    check(message.refusals_before != messages_[next_].refusals_before,
          "message {} followed a gap from {} on, of which its sender was not told", number, next_);
  }
  next_ = number + 1;
}

void Estrangement::receive_some(std::size_t most) {
  for (; most != 0; --most) {
    if (!std::exchange(receiving_, true))
      check(bool(receiver_->receive(any_peer, 0, inbox_)), "a receive was refused");
    const Completion completion = world_.next_completion(*receiver_, 5ms);
    if (completion.status == Status::timed_out) return;
    take(completion);
  }
}

// A sender that removes its peer cancels its own unfinished sends, which makes no gap.
void Estrangement::leave_each_other() {
  for (Message& message : messages_) {
    const engine::Op* const send = engine::find_request(sender_->engine, message.request);
    message.withdrawn |= send != nullptr && !engine::has_completion(*send);
  }
  engine::remove_peer(sender_->engine, to_);
  sender_->settle();
  world_.run_for(network_.within(network_.one_of<Duration>({0us, 200us, 5ms})));
  engine::remove_peer(receiver_->engine, receiver_->add(*sender_));
  receiver_->settle();
  to_ = sender_->add(*receiver_);
}

void Estrangement::act() {
  const std::uint64_t choice = network_.below(16);
  story_.write(LogLevel::info, "act {}", choice);
  if (choice < 5) return send_some();
  if (choice < 8) return receive_some(network_.below(20));
  if (choice == 8) return write();
  if (choice == 9) return flush();
  if (choice == 10) {
    to_ = sender_->add(*receiver_);
  } else if (choice == 11) {
    engine::remove_peer(receiver_->engine, receiver_->add(*sender_));
    receiver_->settle();
  } else if (choice == 14 && network_.one_in(2)) {
    leave_each_other();
  } else if (choice == 12) {
    polyrail::Message unseen;
    std::ignore = engine::peek(receiver_->engine, receiver_->add(*sender_), 1, {}, unseen);
    receiver_->settle();
  } else if (choice == 13) {
    network_.set_all(network_.one_of({Fault::severed, Fault::silent}));
    send_some();
    write();
    world_.run_for(network_.within(5 * peer_timeout));
    network_.set_all(Fault::none);
  } else {
    world_.run_for(network_.within(network_.one_of<Duration>({100us, 20ms, 400ms})));
  }
}

// First the two make peace, so that the last messages have no excuse.
void Estrangement::close() {
  receiver_->add(*sender_);
  receiver_->settle();
  world_.run_for(3s);
  for (bool peace = false; !peace;) {
    first_safe_ = messages_.size();
    to_ = sender_->add(*receiver_);
    send_some();
    world_.run_for(500ms);
    peace = messages_.size() != first_safe_ &&
            sender_->engine.peers.find(to_)->untold->gap == Status::ok;
  }
  send_some();
  const std::uint64_t lost_before = sender_->engine.undelivered;
  engine::begin_close(sender_->engine);
  sender_->settle();
  check(world_.run_until([&] { return sender_->engine.channels == 0; }), "closing hangs");
  check(sender_->engine.undelivered == lost_before, "closing lost a message");
  sender_->takes_completions = true;
  world_.run_for(1500ms);
  engine::abandon_channels(sender_->engine);
  sender_->step();
  check_closed(*sender_);
  world_.crash(*std::exchange(sender_, nullptr));
  const std::size_t before = next_;
  receive_some(SIZE_MAX);
  received_after_close = next_ - before;
  check(next_ == messages_.size(), "message {} was accepted, and never arrived", next_);
  check(receiver_->engine.tag.stashed_bytes == 0, "a stashed payload is left");
}

void Estrangement::run() {
  story_.write(LogLevel::info, "two nodes lose each other again and again");
  for (auto n = network_.below(40); n != 0; --n) act();
  close();
}

}  // namespace polyrail::sim
