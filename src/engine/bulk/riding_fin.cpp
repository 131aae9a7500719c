#include "engine/bulk/riding_fin.h"

namespace polyrail::engine {

void note_reply(const Engine& engine, Channel& channel) noexcept {
  constexpr Duration prompt = std::chrono::microseconds(30);
  if (Reply& reply = channel.bulk.reply; !channel.stream.lossless)
    reply.is_prompt = engine.options.precise_clock() - reply.received_at < prompt;
}

void await_reply(Engine& engine, Channel& channel) noexcept {
  if (channel.stream.lossless || engine.unattended) return;
  Reply& reply = channel.bulk.reply;
  reply.received_at = engine.options.precise_clock();
  // A FIN that has waited in vain may have kept its sender for a millisecond.
  constexpr std::uint16_t most_required = 1024;
  if (std::exchange(reply.is_prompt, false)) {
    if (reply.streak < most_required) ++reply.streak;
  } else if (std::exchange(reply.streak, 0) >= reply.required && reply.required < most_required) {
    reply.required = static_cast<std::uint16_t>(2 * reply.required);
  }
  if (reply.streak >= reply.required) reply.fin = Reply::Fin::waits;
}

Reply::Fin advance_fin(Channel& channel) noexcept {
  using Fin = Reply::Fin;
  Reply& reply = channel.bulk.reply;
  const Fin fin = std::exchange(reply.fin, Fin::none);
  if (fin != Fin::waits) return fin;
  if (channel.stream.control.size() != 1) return Fin::none;
  reply.fin = Fin::rides;
  return Fin::waits;
}

}  // namespace polyrail::engine
