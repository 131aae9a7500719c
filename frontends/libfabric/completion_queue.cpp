#include "completion_queue.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "delivery.h"

namespace polyrail::fi {
namespace {

constexpr std::size_t least_capacity = std::size_t{1} << 20U;

// Each format is the one before it with more fields.
template <typename Format>
[[gnu::always_inline]] inline void store(Format& out, const fi_cq_tagged_entry& fields) noexcept {
  out.op_context = fields.op_context;
  if constexpr (sizeof out >= sizeof(fi_cq_msg_entry)) {
    out.flags = fields.flags;
    out.len = fields.len;
  }
  if constexpr (sizeof out >= sizeof(fi_cq_data_entry)) {
    out.buf = fields.buf;
    out.data = fields.data;
  }
  if constexpr (sizeof out >= sizeof(fi_cq_tagged_entry)) out.tag = fields.tag;
}

// A threshold to wait for is only a hint, and is not taken.
template <typename Format>
fi_ops_cq queue_calls{
    .size = sizeof(fi_ops_cq),
    .read =
        [](fid_cq* queue, void* out, std::size_t count) noexcept {
          return CompletionQueue::of(queue).read(static_cast<Format*>(out), count, nullptr);
        },
    .readfrom =
        [](fid_cq* queue, void* out, std::size_t count, fi_addr_t* sources) noexcept {
          return CompletionQueue::of(queue).read(static_cast<Format*>(out), count, sources);
        },
    .readerr =
        [](fid_cq* queue, fi_cq_err_entry* out, std::uint64_t flags) noexcept {
          return CompletionQueue::of(queue).read_failure(out, flags);
        },
    .sread =
        [](fid_cq* queue, void* out, std::size_t count, const void*, int timeout) {
          return CompletionQueue::of(queue).wait(static_cast<Format*>(out), count, nullptr,
                                                 timeout);
        },
    .sreadfrom =
        [](fid_cq* queue, void* out, std::size_t count, fi_addr_t* sources, const void*,
           int timeout) {
          return CompletionQueue::of(queue).wait(static_cast<Format*>(out), count, sources,
                                                 timeout);
        },
    .signal = [](fid_cq* queue) noexcept { return CompletionQueue::of(queue).interrupt(); },
    .strerror = [](fid_cq*, int status, const void*, char* buffer,
                   std::size_t size) noexcept { return describe_status(status, buffer, size); }};

fi_ops_cq& calls_for(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
      return queue_calls<fi_cq_entry>;
    case FI_CQ_FORMAT_MSG:
      return queue_calls<fi_cq_msg_entry>;
    case FI_CQ_FORMAT_DATA:
      return queue_calls<fi_cq_data_entry>;
    case FI_CQ_FORMAT_TAGGED:
      return queue_calls<fi_cq_tagged_entry>;
  }
  throw Refusal(FI_EINVAL, "the format of the completion queue is unknown");
}

}  // namespace

CompletionQueue::CompletionQueue(Domain& owner, fi_cq_attr* attributes, void* context)
    : Object(FI_CLASS_CQ, context),
      Reporter(owner, given(attributes).wait_obj),
      capacity_(std::max(attributes->size, least_capacity)) {
  require_known_flags(attributes->flags, FI_AFFINITY);
  require(attributes->wait_cond <= FI_CQ_COND_THRESHOLD, FI_EINVAL, "wait_cond is unknown");
  ops = &calls_for(attributes->format);
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
}

[[gnu::noinline]] void CompletionQueue::push(const Entry& entry) noexcept {
  try {
    entries_.push_back(entry);
    ++waiting_;
  } catch (const std::bad_alloc&) {
    waiting_ = entries_.size() + 1;
  }
  announce();
}

bool CompletionQueue::has_news() noexcept {
  if (waiting_ == 0) progress();
  return waiting_ != 0;
}

template <typename Format>
[[gnu::noinline]] ssize_t CompletionQueue::take_waiting(Format* out, std::size_t count,
                                                        fi_addr_t* sources) noexcept {
  // Polling also when just enough entries wait keeps a loop of peeks from hiding all else.
  if (waiting_ <= count) progress();
  if (waiting_ == 0) return -FI_EAGAIN;
  const auto is_next_good = [&] { return !entries_.empty() && entries_[0].status == Status::ok; };
  if (!is_next_good()) return -FI_EAVAIL;
  std::size_t taken = 0;
  for (; taken < count && is_next_good(); ++taken) {
    store(out[taken], entries_.front().fields);
    if (sources != nullptr) sources[taken] = entries_.front().source;
    entries_.pop_front();
  }
  waiting_ -= taken;
  return static_cast<ssize_t>(taken);
}

template <typename Format>
[[gnu::always_inline]] inline ssize_t CompletionQueue::take(Format* out, std::size_t count,
                                                            fi_addr_t* sources) noexcept {
  Endpoint* const endpoint = sole_source_;
  if (endpoint == nullptr || waiting_ != 0 || count == 0) [[unlikely]]
    return take_waiting(out, count, sources);
  const Batch batch = endpoint->poll(count);
  if (batch.empty()) return -FI_EAGAIN;
  std::size_t taken = 0;
  // Once an entry has had to wait, later ones wait behind it.
  const auto push_or_store = [&](const Pending&, Status status, auto make)
                                 __attribute__((always_inline)) {
                                   if (status != Status::ok || waiting_ != 0) [[unlikely]]
                                     return push(make());
                                   if (sources != nullptr) sources[taken] = make().source;
                                   store(out[taken++], make().fields);
                                 };
  for (const Completion& completion : batch) endpoint->deliver(completion, push_or_store);
  return taken != 0 ? static_cast<ssize_t>(taken) : take_waiting(out, count, sources);
}

template <typename Format>
[[gnu::noinline]] ssize_t CompletionQueue::take_locked(Format* out, std::size_t count,
                                                       fi_addr_t* sources) noexcept {
  const Guard guard(lock_);
  return take(out, count, sources);
}

template <typename Format>
[[gnu::always_inline]] inline ssize_t CompletionQueue::read(Format* out, std::size_t count,
                                                            fi_addr_t* sources) noexcept {
  Lock& lock = lock_;
  if (!lock.enter_gate()) [[unlikely]]
    return take_locked(out, count, sources);
  return lock.leave_gate(take(out, count, sources));
}

template <typename Format>
ssize_t CompletionQueue::wait(Format* out, std::size_t count, fi_addr_t* sources, int timeout) {
  const Guard guard(lock_);
  return wait_for_entry(timeout, [&] { return take(out, count, sources); });
}

ssize_t CompletionQueue::read_failure(fi_cq_err_entry* out, std::uint64_t flags) noexcept {
  if (flags != 0) return refuse_flags(flags);
  if (out == nullptr) return refuse(FI_EINVAL, "there is nowhere to put the entry");
  const Guard guard(lock_);
  const bool lost = entries_.empty();
  if (waiting_ == 0 || (!lost && entries_.front().status == Status::ok)) return -FI_EAGAIN;
  const Entry entry = lost ? Entry{.status = Status::out_of_resources} : entries_.front();
  if (!lost) entries_.pop_front();
  --waiting_;

  store(*out, entry.fields);
  out->olen = entry.overflow;
  out->err = lost ? FI_EOVERRUN : error_to_report(entry.status);
  out->prov_errno = static_cast<int>(entry.status);
  const std::uint32_t version = domain->fabric->api_version;
  leave_no_error_data(*out, version);
  if (version >= FI_VERSION(1, 20)) {
    // The caller's entry ends in src_addr, which older headers do not have.
    constexpr std::size_t source_at =
        offsetof(fi_cq_err_entry, err_data_size) + sizeof(std::size_t);
    std::memcpy(reinterpret_cast<std::byte*>(out) + source_at, &entry.source, sizeof entry.source);
  }
  return 1;
}

}  // namespace polyrail::fi
