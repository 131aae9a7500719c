// The ordinary course of a short one-sided operation that its target has to carry out: its request
// leaves within the call that posts it, and it is then like any other in State::requested.
//
// Its RmaOp holds only what the answer or a failure needs. Making and destroying a whole one would
// cost as much as all the rest, so the RmaOp of an earlier short request is used again.
#pragma once

#include "engine/rma/at_once.h"
#include "engine/rma/request.h"

namespace polyrail::engine {

// Posts work of at_once.h, and gives its id. Gives 0, with nothing changed, if the work has to take
// its turn. It has no notification, and its length is among the import's requested ones.
template <typename Work>
std::uint64_t request_at_once(Engine& engine, Import& import, std::uint64_t at, Work work,
                              const TransferOptions& options) noexcept {
  Channel* const channel = engine.peers.find_channel(import.peer);
  if (channel == nullptr || channel->stream.primary == nullptr || channel->listed() ||
      channel->record->status != Status::ok) [[unlikely]]
    return 0;
  RmaChannel& state = channel->rma;
  const Effect effect = work.effect();
  constexpr std::size_t layout_bytes = memory::Layout::stretch_bytes;
  const RequestShape shape{.is_inline = true,
                           .layout_bytes = layout_bytes,
                           .weight = weight_of(layout_bytes + effect.sent + effect.received),
                           .sent_bytes = effect.sent,
                           .reply_bytes = effect.received};
  if (!state.pending.empty() || is_held_back(*channel, options.fence, false) ||
      state.unfinished >= max_rma_ops || !engine.ops.has_spare() ||
      options.priority > Priority::high || at > UINT64_MAX - effect.bytes ||
      !travels_inline(*channel, Work::verb, effect.bytes, layout_bytes) ||
      !may_request(*channel, shape)) [[unlikely]]
    return 0;

  std::unique_ptr<RmaOp> made;
  const auto prepare = [&] {
    if (open_window(*channel, import, false) && import.requested.has(Work::verb, effect.bytes))
      made = engine.ops.reuse_rma();
  };
  attempt(prepare, [](Status, const char*) {});
  if (!made) [[unlikely]]
    return 0;

  RmaOp& rma = *made;
  rma.is_short = rma.travels_inline = true;
  rma.verb = Work::verb;
  rma.here.bytes = rma.here.piece_bytes = effect.received;
  use_buffer(rma, work.reply());
  Op& op =
      admit_rma(engine, *channel, operation_of(Work::verb), std::move(made), effect.bytes, options);
  op.state = State::requested;
  state.underway.push(op);
  const std::uint64_t id = op.id();
  engine.deferred = true;
  confined(engine, *channel, [&] {
    open_request(engine, *channel, rma, shape);
    post_frame(engine, *channel,
               head_of(id, import.name, Work::verb, work.arithmetic(), options.priority,
                       Work::verb != wire::Verb::atomic || effect.received != 0),
               layout_bytes + effect.sent, [&](std::byte* to) {
                 work.write_inputs(memory::Layout::encode_stretch(to, at, effect.bytes));
               });
  });
  return id;
}

}  // namespace polyrail::engine
