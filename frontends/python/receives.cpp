#include "receives.h"

#include <ranges>

#include "base/bytes.h"

namespace polyrail::python {
namespace {

using Standing = Job::Standing;

Filter filter_of(const Completion& message) { return {.from = message.peer, .tag = message.tag}; }

Completion failure(const Job& job, Status status) {
  return {.status = status, .operation = Operation::receive, .peer = job.filter.from};
}

void widen(Filter& filter, const Filter& other) {
  if (filter.from != other.from) filter.from = any_peer;
  if (filter.tag != other.tag) filter.tag.reset();
}

bool share_memory(const Job& one, const Job& other) {
  for (const View& ours : one.held->buffers.views()) {
    for (const View& theirs : other.held->buffers.views()) {
      if (std::max(ours.bytes.data(), theirs.bytes.data()) <
          std::min(std::to_address(ours.bytes.end()), std::to_address(theirs.bytes.end()))) {
        return true;
      }
    }
  }
  return false;
}

// Gives the buffers of a job, cut off after so many bytes.
std::vector<Bytes> first_bytes(const Job& job, std::size_t count) {
  std::vector<Bytes> parts = job.held->buffers.parts<Bytes>();
  for (Bytes& part : parts) {
    part = part.first(std::min(part.size(), count));
    count -= part.size();
  }
  return parts;
}

enum class Towards : bool { copy, buffers };

// Only the library can reach GPU memory, so those bytes go as a message to an endpoint of its own.
Status copy_by_message(const Context& context, std::span<const Bytes> from,
                       std::span<const Bytes> to, CudaStream after) {
  Endpoint endpoint(context);
  const Peer self = endpoint.add_peer(endpoint.address());
  const Request received = endpoint.receive_parts(self, untagged, to, {.after = after});
  const std::vector<ConstBytes> source(from.begin(), from.end());
  Status status = received.status;
  if (status == Status::ok) status = endpoint.send_parts(self, untagged, source).status;
  if (status == Status::ok) status = endpoint.wait(received).status;
  endpoint.close({});
  return status;
}

Status copy_message(const Context& context, const Job& job, Bytes copy, Towards towards) noexcept {
  try {
    const std::vector<Bytes> parts = first_bytes(job, copy.size());
    const Placement& placement = job.placement;
    if (placement.memory != MemoryKind::host || placement.after) {
      return towards == Towards::copy
                 ? copy_by_message(context, parts, {&copy, 1}, {})
                 : copy_by_message(context, {&copy, 1}, parts, placement.after);
    }
    if (towards == Towards::copy) {
      gather(copy.data(), parts);
    } else {
      scatter(parts, copy.data());
    }
    return Status::ok;
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc&) {
    return Status::out_of_resources;
  }
}

}  // namespace

Status Receives::post(Job& job) {
  if (owed_) recall_owed();
  if (!overdue_.empty()) withdraw_overlapping(job);
  const auto wanted = [&](const auto& each) {
    return job.filter.intersects(filter_of(each.second.completion));
  };
  if (is_settled() && std::ranges::none_of(copies_, wanted)) [[likely]] {
    if (const Status status = post_to_library(job); status != Status::ok) return status;
  } else {
    std::ignore = job.held->buffers.parts<Bytes>();  // throws now if they are too many
    unsettle(job, Standing::parked);
  }
  list(job);
  return Status::ok;
}

Status Receives::post_to_library(Job& job) {
  const Buffers& buffers = job.held->buffers;
  const auto& [from, tag] = job.filter;
  const ReceiveOptions options{.context = static_cast<Outcome*>(&job),
                               .ignore = tag ? 0 : UINT64_MAX,
                               .memory = job.placement.memory,
                               .after = job.placement.after};
  job.turn = ++turns_;
  return job.record(
      buffers.is_list()
          ? endpoint_.receive_parts(from, tag.value_or(0), buffers.parts<Bytes>(), options)
          : endpoint_.receive(from, tag.value_or(0), buffers.only(), options));
}

void Receives::list(Job& job) noexcept {
  job.listed = true;
  job.earlier = std::exchange(last_, &job);
  if (job.earlier != nullptr) job.earlier->later = &job;
}

void Receives::forget(Job& job) noexcept {
  if (!std::exchange(job.listed, false)) return;
  if (job.earlier != nullptr) job.earlier->later = job.later;
  (job.later != nullptr ? job.later->earlier : last_) = job.earlier;
  if (!job.overdue) return;
  for (const View& view : job.held->buffers.views()) {
    const auto found = overdue_.find(view.bytes.data());
    if (found != overdue_.end() && found->second.job == &job) overdue_.erase(found);
  }
}

std::size_t Receives::discard_messages(Peer from) noexcept {
  return std::erase_if(copies_, [&](const auto& each) {
    return from == any_peer || each.second.completion.peer == from;
  });
}

void Receives::note_overdue(Job& job) {
  if (!job.listed) return;
  for (const View& view : job.held->buffers.views()) {
    if (view.bytes.empty()) continue;
    overdue_.insert_or_assign(view.bytes.data(), Stretch{std::to_address(view.bytes.end()), &job});
  }
}

// In `transfer = endpoint.receive(peer, buffer)`, the last transfer is dropped only afterwards. By
// then the new one could have overwritten its message.
void Receives::withdraw_overlapping(const Job& job) {
  for (const View& view : job.held->buffers.views()) {
    if (view.bytes.empty()) continue;
    const auto beyond = overdue_.lower_bound(std::to_address(view.bytes.end()));
    for (auto each = std::make_reverse_iterator(beyond);
         each != overdue_.rend() && each->second.end > view.bytes.data(); ++each) {
      withdraw(*each->second.job);
    }
  }
}

void Receives::withdraw(Job& job) {
  if (!job.listed || job.told || std::exchange(job.withdrawn, true)) return;
  if (job.standing != Standing::posted) return;
  if (!job.done() && endpoint_.cancel(job.request) == Status::ok) {
    job.told = true;
  } else {
    const bool matched = job.done() && has_message(job.completion);
    recall({.order = job.order, .filter = matched ? filter_of(job.completion) : job.filter});
  }
}

bool Receives::give_back(Job& job) {
  if (!job.listed || job.told || job.in_library || !job.ended() || !has_message(job.completion) ||
      copy_aside(job) != Status::ok) {
    return false;
  }
  const Filter message = filter_of(job.completion);
  if (!owed_) owed_ = {.order = job.order, .filter = message};
  owed_->order = std::min(owed_->order, job.order);
  widen(owed_->filter, message);
  job.told = true;
  job.end_with(failure(job, Status::cancelled));
  return true;
}

void Receives::recall_owed() {
  if (const std::optional<Recall> owed = std::exchange(owed_, std::nullopt)) recall(*owed);
}

void Receives::recall(Recall which) {
  Job* from = nullptr;
  for (Job* each = last_; each != nullptr && each->order >= which.order; each = each->earlier) {
    from = each;
  }
  std::vector<Job*> recalled;
  for (Job* each = from; each != nullptr; each = each->later) {
    if (!each->filter.intersects(which.filter)) continue;
    if (each->order != which.order) widen(which.filter, each->filter);
    if (each->standing == Standing::posted && !each->told) recalled.push_back(each);
  }
  // The last goes first, so that none takes a message that was due to an earlier one.
  for (Job* const each : std::views::reverse(recalled)) {
    unsettle(*each, Standing::recalled);
    if (!each->done()) std::ignore = endpoint_.cancel(each->request);
  }
}

void Receives::unsettle(Job& job, Standing standing) {
  unsettled_.emplace(job.order, &job);
  job.self = SharedPtr(&job);
  job.standing = standing;
}

void Receives::end(Job& job, const Completion& completion) noexcept {
  job.end_with(completion);
  unsettled_.erase(job.order);
}

std::vector<Job*> Receives::settle() {
  recall_owed();
  const auto values = std::views::values(unsettled_);
  const std::vector<Job*> unsettled(values.begin(), values.end());
  std::vector<Job*> ended;
  std::vector<const Job*> obstacles;
  for (Job* const job : unsettled) {
    if (job->standing != Standing::recalled) continue;
    if (job->in_library) {
      obstacles.push_back(job);
    } else if (!take_back(*job)) {
      ended.push_back(job);
    }
  }
  for (Job* const job : unsettled) {
    if (job->standing != Standing::parked) continue;
    const auto in_the_way = [&](const Job* other) {
      return other->filter.intersects(job->filter) || share_memory(*other, *job);
    };
    if (job->withdrawn) {
      job->told = true;
      end(*job, failure(*job, Status::cancelled));
    } else if (std::ranges::any_of(obstacles, in_the_way) || !deal(*job)) {
      obstacles.push_back(job);
    }
    if (job->standing == Standing::posted && !job->in_library) ended.push_back(job);
  }
  return ended;
}

Status Receives::copy_aside(Job& job) {
  try {
    Copy copy{.completion = job.completion, .bytes = std::exchange(job.held->passed_on, {})};
    if (copy.bytes.empty()) {
      copy.bytes.resize(job.completion.bytes);
      const Status status = copy_message(context_, job, copy.bytes, Towards::copy);
      if (status != Status::ok) return status;
    }
    copies_.emplace(job.turn, std::move(copy));
    job.cut_earlier = false;
    return Status::ok;
  } catch (const std::bad_alloc&) {
    return Status::out_of_resources;
  }
}

// Parks a recalled receive, or ends it and gives false if it has a failure to report.
bool Receives::take_back(Job& job) {
  Completion& result = job.completion;
  Status status = result.status == Status::cancelled ? Status::ok : result.status;
  if (has_message(result)) status = copy_aside(job);
  if (status != Status::ok) {
    result.status = status;
    end(job, result);
    return false;
  }
  job.standing = Standing::parked;
  job.finished = false;
  return true;
}

// Gives a parked receive its message, or posts it. Gives false if the library has no room yet.
bool Receives::deal(Job& job) {
  const auto found = std::ranges::find_if(copies_, [&](const auto& each) {
    return job.filter.intersects(filter_of(each.second.completion));
  });
  if (found == copies_.end()) {
    const Status status = post_to_library(job);
    if (status == Status::busy) return false;
    if (status == Status::ok) {
      job.standing = Standing::posted;
      unsettled_.erase(job.order);
    } else {
      const bool gone = status == Status::closed || status == Status::unknown_peer;
      end(job, failure(job, gone ? Status::cancelled : status));
    }
    return true;
  }
  Copy& copy = found->second;
  Completion result = copy.completion;
  result.bytes = std::min(copy.bytes.size(), job.held->buffers.size());
  result.status = result.bytes < result.message_bytes ? Status::truncated : Status::ok;
  const Status status =
      copy_message(context_, job, Bytes(copy.bytes).first(result.bytes), Towards::buffers);
  if (status == Status::ok) {
    job.turn = found->first;
    job.cut_earlier = result.bytes < std::min(result.message_bytes, job.held->buffers.size());
    job.held->passed_on = std::move(copy.bytes);
    copies_.erase(found);
  }
  end(job, status == Status::ok ? result : failure(job, status));
  return true;
}

}  // namespace polyrail::python
