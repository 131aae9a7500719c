#include "event_queue.h"

#include <algorithm>
#include <cstring>

namespace polyrail::fi {
namespace {

constexpr std::size_t least_event_capacity = std::size_t{1} << 16U;

fi_ops_eq event_queue_calls{
    .size = sizeof(fi_ops_eq),
    .read = guarded_method<&EventQueue::read>,
    .readerr = guarded_method<&EventQueue::read_failure>,
    .write = guarded_method<&EventQueue::write>,
    .sread =
        [](fid_eq* queue, std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
           std::uint64_t flags) {
          return EventQueue::of(queue).wait(kind, buffer, size, timeout, flags);
        },
    .strerror = [](fid_eq*, int status, const void*, char* buffer,
                   std::size_t size) noexcept { return describe_status(status, buffer, size); }};

}  // namespace

EventQueue::EventQueue(Fabric& owner, const fi_eq_attr* attributes, void* context)
    : Object(FI_CLASS_EQ, context),
      Waitable(own_lock_, given(attributes).wait_obj),
      fabric_(use(owner)),
      capacity_(std::max(attributes->size, least_event_capacity)) {
  require_known_flags(attributes->flags, FI_WRITE | FI_AFFINITY);
  ops = &event_queue_calls;
}

void EventQueue::push(std::uint32_t kind, int error, const void* bytes, std::size_t size) {
  const Guard guard(lock_);
  require(events_.size() < capacity_, FI_EAGAIN, "the event queue is full");
  const auto* const first = static_cast<const std::byte*>(bytes);
  events_.push_back({.kind = kind, .error = error, .bytes = {first, first + size}});
  announce();
}

void EventQueue::post(std::uint32_t kind, const fi_eq_entry& entry) {
  push(kind, 0, &entry, sizeof entry);
}

void EventQueue::post_failure(const fi_eq_entry& entry, int error) {
  push(FI_NOTIFY, error, &entry, sizeof entry);
}

ssize_t EventQueue::write(std::uint32_t kind, const void* bytes, std::size_t size,
                          std::uint64_t flags) {
  require_known_flags(flags, 0);
  require(bytes != nullptr && size != 0, FI_EINVAL, "the event is empty");
  push(kind, 0, bytes, size);
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::take(std::uint32_t* kind, void* buffer, std::size_t size,
                         std::uint64_t flags) noexcept {
  if ((flags & ~FI_PEEK) != 0) return refuse_flags(flags & ~FI_PEEK);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& event = events_.front();
  if (event.error != 0) return -FI_EAVAIL;
  const std::size_t length = event.bytes.size();
  if (buffer == nullptr || size < length) return refuse(FI_ETOOSMALL, "the event does not fit");
  if (kind != nullptr) *kind = event.kind;
  std::memcpy(buffer, event.bytes.data(), length);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return static_cast<ssize_t>(length);
}

ssize_t EventQueue::read(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags) {
  const Guard guard(lock_);
  return take(kind, buffer, size, flags);
}

ssize_t EventQueue::wait(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
                         std::uint64_t flags) {
  const Guard guard(lock_);
  return wait_for_entry(timeout, [&] { return take(kind, buffer, size, flags); });
}

ssize_t EventQueue::read_failure(fi_eq_err_entry* entry, std::uint64_t flags) {
  require_known_flags(flags, FI_PEEK);
  const Guard guard(lock_);
  if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
  fi_eq_entry failed{};
  std::memcpy(&failed, events_.front().bytes.data(), sizeof failed);
  given(entry).fid = failed.fid;
  entry->context = failed.context;
  entry->data = failed.data;
  entry->err = events_.front().error;
  entry->prov_errno = static_cast<int>(Status::invalid_argument);
  leave_no_error_data(*entry, fabric_->api_version);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return sizeof *entry;
}

void bind_event_queue(Use<EventQueue>& bound, fid_t queue) {
  EventQueue* const ours = EventQueue::if_ours(queue);
  require(ours != nullptr, FI_EINVAL, "this object cannot be bound to that one");
  require(!bound, FI_EINVAL, "an event queue is bound already");
  bound = use(*ours);
}

}  // namespace polyrail::fi
