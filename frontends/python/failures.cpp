#include "failures.h"

namespace polyrail::python {
namespace {

// A dead peer can fail a great many at once, so each kind gets one line in this time.
constexpr Duration time_between_lines = std::chrono::seconds(1);

const char* name_of(Operation operation) {
  switch (operation) {
    case Operation::send:
      return "send";
    case Operation::receive:
      return "receive";
    case Operation::write:
      return "write";
    case Operation::read:
      return "read";
    case Operation::notify:
      return "notify";
    default:
      return "flush";
  }
}

// Whether a flush or notification comes after the write with this order and peer.
bool covers(const Job& job, std::uint64_t order, Peer peer) {
  return order < job.order && (job.filter.from == peer || job.filter.from == any_peer);
}

void warn_of(std::pair<Operation, Status> kind, std::uint64_t count) noexcept {
  call_quietly(modules.process, "warn_of_failures", name_of(kind.first), to_string(kind.second),
               count);
}

}  // namespace

void Failures::note(const Job& job) {
  const Status status = job.completion.status;
  // Only the application's own calls cancel.
  if (status == Status::ok || status == Status::cancelled || job.told) [[likely]] {
    if (!unlogged_.empty()) unlogged_.erase(job.order);  // a recalled receive ends twice
    return;
  }
  const Kind kind{job.operation, status};
  repeats_.try_emplace(kind);
  unlogged_.insert_or_assign(job.order, kind);
  if (job.operation == Operation::write) {
    writes_.emplace(job.order, Write{.peer = job.completion.peer, .status = status});
  }
}

void Failures::tell(const Job& job) noexcept {
  unlogged_.erase(job.order);
  writes_.erase(job.order);
  if (job.operation != Operation::flush && job.operation != Operation::notify) return;
  if (job.completion.status == Status::cancelled) return;
  std::erase_if(writes_,
                [&](const auto& each) { return covers(job, each.first, each.second.peer); });
}

Status Failures::of_writes_before(const Job& job) const noexcept {
  for (const auto& [order, write] : writes_) {
    if (covers(job, order, write.peer)) return write.status;
  }
  return Status::ok;
}

void Failures::forget_writes_to(Peer peer) noexcept {
  std::erase_if(writes_, [&](const auto& each) { return each.second.peer == peer; });
}

void Failures::log(const Job& job) noexcept {
  const auto found = unlogged_.find(job.order);
  if (found == unlogged_.end()) return;
  const Kind kind = found->second;
  unlogged_.erase(found);
  // Of the writes that can no longer be asked, the latest to each peer stands for them all.
  if (const auto write = writes_.find(job.order); write != writes_.end()) {
    write->second.dropped = true;
    const auto earlier = std::find_if(writes_.begin(), write, [&](const auto& each) {
      return each.second.dropped && each.second.peer == write->second.peer;
    });
    if (earlier != write) writes_.erase(earlier);
  }
  log(kind);
}

void Failures::log(Kind kind) noexcept {
  Repeats& repeats = repeats_.find(kind)->second;
  ++repeats.count;
  const Clock::time_point now = Clock::now();
  if (now < repeats.quiet_until) return;
  repeats.quiet_until = now + time_between_lines;
  warn_of(kind, std::exchange(repeats.count, 0));
}

void Failures::log_repeats() noexcept {
  for (auto& [kind, repeats] : repeats_) {
    if (repeats.count != 0) warn_of(kind, std::exchange(repeats.count, 0));
  }
}

void Failures::log_all() noexcept {
  for (const auto& [order, kind] : std::exchange(unlogged_, {}))
    ++repeats_.find(kind)->second.count;
  log_repeats();
}

}  // namespace polyrail::python
