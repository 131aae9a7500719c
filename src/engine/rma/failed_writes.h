// Keeps a lone or fenced notification from announcing writes that have failed unseen.
//
// It fails if an earlier write or atomic to its peer has failed, and the application had not been
// told when it posted the notification. It has been told once it has cancelled that operation, or
// taken its completion, or that of a later flush or notification that reported a failure.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Whether the operation's notification stands for all that came before it.
inline bool notifies_of_all(Operation operation, const RmaOp& rma) noexcept {
  return operation == Operation::notify || (rma.fence && rma.notification);
}

// Books a one-sided operation that is about to complete with `status`.
void note_rma_end(const Engine& engine, Channel& channel, const Op& op, Status status) noexcept;
// Taking this completion tells the application of all operations to the peer that have failed.
void note_report(const Engine& engine, PeerRecord& record, const Op& flush) noexcept;
// The status of the first failure that the application has not been told of, or ok.
Status untold_failure(const Engine& engine, PeerRecord& record) noexcept;
// The status of a notification, once all operations before it have ended.
Status verdict_on_notification(Channel& channel, const RmaOp& notification) noexcept;

}  // namespace polyrail::engine
