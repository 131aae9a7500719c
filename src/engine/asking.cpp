#include "engine/asking.h"

#include "engine/bulk.h"
#include "engine/job_ending.h"
#include "engine/long_frames.h"
#include "engine/write_lease.h"

namespace polyrail::engine {
namespace {

using wire::Verb;

bool travels_inline(const Channel& channel, const Job& job) noexcept {
  if (job.op->gpu && job.there.bytes != 0) return false;  // so that no pass waits for its copy
  return travels_inline(channel, job.verb, job.there.bytes, job.there.encoded_bytes());
}

std::size_t reply_bytes(const Job& job, bool is_inline) noexcept {
  return is_inline && job.verb != Verb::write ? job.here.bytes : 0;
}

// A target that has no lease holds the whole ask, so what rides in that weighs too.
std::size_t weight_of_ask(const Job& job, bool is_inline) noexcept {
  return weight_of(job.there, job.operands.size() + (is_inline ? job.here.bytes : 0));
}

wire::Ask head_of(const Op& op) noexcept {
  const Job& job = *op.job;
  const wire::RegionName& name = job.import->name;
  const bool carries = job.travels_inline && (job.verb != Verb::atomic || job.here.bytes != 0);
  return {.request = op.id(),
          .region = {.id = name.id,
                     .generation = job.generation != 0 ? job.generation : name.generation},
          .note = job.note.value_or(0),
          .verb = job.verb,
          .flags = static_cast<std::uint8_t>(
              (job.note && job.verb != Verb::read ? wire::ask_flag::notify : 0) |
              (carries ? wire::ask_flag::inline_payload : 0)),
          .atomic_op = static_cast<std::uint8_t>(job.arithmetic.op),
          .atomic_type = static_cast<std::uint8_t>(job.arithmetic.type)};
}

void close_ask(Engine& engine, Channel& channel, std::size_t weight) noexcept {
  --channel.one_sided.open_asks;
  channel.one_sided.open_weight -= weight;
  if (!channel.one_sided.pending.empty()) engine.stir(channel);
}

void answer_orphan(Engine& engine, Channel& channel, std::uint64_t request) {
  const auto orphan = channel.one_sided.orphans.extract(request);
  require(!orphan.empty(), "it answered an ask that was not made");
  close_ask(engine, channel, orphan.mapped());
}

// Only we know whether a read has succeeded, so its notification does not ride in the ask.
void hand_over_note(Engine& engine, Op& op) {
  Job& job = *op.job;
  if (job.note && job.verb == Verb::read) {
    post_frame(engine, *op.channel,
               wire::Note{.value = *job.note,
                          .follows_transfer = 1,
                          .region = job.import->name.id,
                          .bytes = job.there.bytes});
  }
  job.holds_note = false;
}

// A target's word alone never completes a transfer whose chunks have not all moved.
void take_success(Engine& engine, Channel& channel, Op& op, ConstBytes payload) {
  Job& job = *op.job;
  require(payload.size() == reply_bytes(job, job.travels_inline) &&
              (job.travels_inline || job.landed || op.transfer->all_left),
          "its answer does not fit the ask");
  if (!payload.empty()) memory::scatter_to(job.here, job.space, payload.data());
  count_received(channel, payload.size());
  hand_over_note(engine, op);
}

}  // namespace

bool travels_inline(const Channel& channel, Verb verb, std::uint64_t bytes,
                    std::size_t layout_bytes) noexcept {
  const std::size_t others = verb == Verb::write ? sizeof(wire::Ask) + layout_bytes : 0;
  return verb == Verb::atomic || bytes == 0 ||
         others + bytes <= std::min(longest_body(channel), wire::max_inline_reply);
}

// With one ask at a time in the control queue, a link that is busy pushes back.
bool may_ask(const Channel& channel, const Job& job) noexcept {
  const OneSided& state = channel.one_sided;
  const std::size_t weight = weight_of_ask(job, travels_inline(channel, job));
  return channel.control.empty() && state.open_asks < wire::max_open_asks &&
         state.open_weight + weight <= wire::max_open_weight;
}

void ask(Engine& engine, Channel& channel, Op& op) {
  OneSided& state = channel.one_sided;
  Job& job = *op.job;
  job.travels_inline = true;  // it has no transfer yet, should making one fail
  if (!travels_inline(channel, job)) {
    op.need_transfer().pulled = job.verb == Verb::read;
    op.capacity = job.there.bytes;
    job.travels_inline = false;
  }
  job.weight = weight_of_ask(job, job.travels_inline);
  ++state.open_asks;
  state.open_weight += job.weight;
  if (job.verb == Verb::atomic) ++state.open_atomics;
  const std::size_t payload = job.travels_inline && job.verb == Verb::write ? job.here.bytes : 0;
  count_sent(channel, job.operands.size() + payload);
  renew_lease(engine, channel);
  post_frame(engine, channel, head_of(op),
             job.there.encoded_bytes() + job.operands.size() + payload, [&](std::byte* to) {
               to = std::ranges::copy(job.operands, job.there.encode(to)).out;
               if (payload != 0) memory::gather_from(job.here, job.space, to);
             });
}

void on_answer(Engine& engine, Channel& channel, const wire::Answer& answer, ConstBytes payload) {
  Status status = wire::status_of(answer.verdict);
  Op* const op = find_transfer(engine, channel, answer.request, State::asked);
  if (op == nullptr) return answer_orphan(engine, channel, answer.request);
  const Job& job = *op->job;
  if (status == Status::ok) take_success(engine, channel, *op, payload);
  if (status == Status::cancelled && job.aborted) status = op->transfer->outcome;
  if (!job.travels_inline) withdraw_from_links(engine, channel, *op);
  if (job.verb == Verb::atomic) --channel.one_sided.open_atomics;
  close_ask(engine, channel, job.weight);
  end_job(engine, *op, status);
}

// A target that counts has to have done so by the time that the read completes.
void end_read(Engine& engine, Op& op) {
  Channel& channel = *op.channel;
  op.job->landed = true;
  op.transfer->pulled = false;
  withdraw_from_links(engine, channel, op);
  post_frame(engine, channel, wire::Finish{.request = op.id()});
  const memory::Shape* const shape = op.job->import->shape.get();
  if (op.job->import->name.generation == 0 || shape->key.counted) return;
  hand_over_note(engine, op);
  end_unanswered(engine, op, Status::ok);
}

void repeat_reads(Engine& engine, Channel& channel) {
  channel.one_sided.underway.for_each([&](const Op& op) {
    if (op.state != State::asked || !op.transfer || !op.transfer->pulled) return;
    notify(engine, channel,
           wire::Repeat{.request = op.id(), .from = op.transfer->coverage.prefix()});
  });
}

void end_unanswered(Engine& engine, Op& op, Status status) {
  op.channel->one_sided.orphans.emplace(op.id(), op.job->weight);
  end_job(engine, op, status);
}

}  // namespace polyrail::engine
