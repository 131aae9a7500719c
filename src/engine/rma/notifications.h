// Notifications. An initiator may have only so many that the target's application has not taken.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// An endpoint that closes cannot wait for the target's application, so it may send all that it has.
inline bool has_room_for_notification(const Channel& channel) noexcept {
  return channel.rma.notifications_out < wire::max_untaken_notifications ||
         channel.leaving == Leaving::closing;
}

// Makes the notification that follows a transfer of so many bytes.
inline wire::Notification notification_of(std::uint64_t value, std::uint64_t region,
                                          std::uint64_t bytes) noexcept {
  return {.value = value, .follows_transfer = 1, .region = region, .bytes = bytes};
}

void deliver_notification(Engine& engine, Channel& channel, const wire::Notification& notification);
// The application has taken the notification's completion.
void notification_taken(Engine& engine, Op& notification) noexcept;
// Tells the initiator how many notifications have been taken, unless they are held. Those of a
// channel that is leaving are never held.
void report_taken(Engine& engine, Channel& channel) noexcept;
void hold_notifications(Engine& engine, bool held) noexcept;
void on_taken(Engine& engine, Channel& channel, const wire::Taken& taken);

}  // namespace polyrail::engine
