#include "failures.h"

namespace polyrail::python {
namespace {

// A dead peer can fail a great many at once, so each kind gets one line in this time.
constexpr Duration time_between_lines = std::chrono::seconds(1);
constexpr std::size_t most_writes_to_removed_peers = 4096;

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

void warn_of(std::pair<Operation, Status> kind, std::uint64_t count) noexcept {
  call_quietly(modules.process, "warn_of_failures", name_of(kind.first), to_string(kind.second),
               count);
}

}  // namespace

bool Failures::covers(const Job& job, std::uint64_t order, const Write& write) noexcept {
  return order < job.order &&
         (job.filter.from == any_peer ? !write.removed : job.identity == write.identity);
}

void Failures::note(const Job& job) {
  const Status status = job.completion.status;
  if (job.operation == Operation::write && status != Status::ok && !job.told) {
    writes_.emplace(job.order,
                    Write{.peer = job.completion.peer, .identity = job.identity, .status = status});
  }
  // Only the application's own calls cancel.
  if (status == Status::ok || status == Status::cancelled || job.told) [[likely]] {
    if (!unlogged_.empty()) unlogged_.erase(job.order);  // a recalled receive ends twice
    return;
  }
  const Kind kind{job.operation, status};
  repeats_.try_emplace(kind);
  unlogged_.insert_or_assign(job.order, kind);
}

void Failures::tell(const Job& job) noexcept {
  unlogged_.erase(job.order);
  writes_.erase(job.order);
  if (job.operation != Operation::flush && job.operation != Operation::notify) return;
  if (job.completion.status == Status::cancelled && !job.reports_write) return;
  std::erase_if(writes_, [&](const auto& each) { return covers(job, each.first, each.second); });
}

Status Failures::of_writes_before(const Job& job) const noexcept {
  for (const auto& [order, write] : writes_) {
    if (covers(job, order, write)) return write.status;
  }
  return Status::ok;
}

void Failures::note_removal(Peer peer) noexcept {
  std::size_t kept = 0;
  for (auto each = writes_.end(); each != writes_.begin();) {
    Write& write = (--each)->second;
    if (write.peer == peer) write.removed = true;
    if (write.removed && write.dropped && ++kept > most_writes_to_removed_peers) {
      each = writes_.erase(each);
    }
  }
}

// Of the writes that can no longer be asked, the latest to each peer stands for them all.
void Failures::note_dropped(const Job& job) noexcept {
  const auto write = writes_.find(job.order);
  if (write == writes_.end()) return;
  write->second.dropped = true;
  const auto earlier = std::find_if(writes_.begin(), write, [&](const auto& each) {
    return each.second.dropped && each.second.identity == job.identity;
  });
  if (earlier != write) writes_.erase(earlier);
}

void Failures::log(const Job& job) noexcept {
  note_dropped(job);
  const auto found = unlogged_.find(job.order);
  if (found == unlogged_.end()) return;
  const Kind kind = found->second;
  unlogged_.erase(found);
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
