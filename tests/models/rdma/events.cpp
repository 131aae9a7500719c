// Asynchronous events and completion channels, on real descriptors.
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "models/rdma/state.h"

namespace polyrail::test::rdma::model {
namespace {

// Null for the events of a port or a device.
Owned* subject_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return &state().queues.of(event.element.cq);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return &state().shared_receives.of(event.element.srq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return &state().pairs.of(event.element.qp);
    default:
      return nullptr;
  }
}

// Tries until there is an event, as a read of the descriptor would.
template <typename Attempt>
int read_event(int descriptor, const Attempt& attempt) {
  for (;;) {
    const int error = attempt();
    if (error == 0) return 0;
    if (error != EAGAIN || (fcntl(descriptor, F_GETFL) & O_NONBLOCK) != 0) return -1;
    pollfd readable{.fd = descriptor, .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, -1) < 0) return -1;
  }
}

void acknowledge(Owned& subject, std::size_t count) {
  insist(count <= subject.unacknowledged, "more events were acknowledged than were read");
  subject.unacknowledged -= count;
}

}  // namespace

EventQueue::EventQueue() : descriptor_(eventfd(0, EFD_CLOEXEC)) {
  require(descriptor_ >= 0, errno);
}

EventQueue::~EventQueue() { close(descriptor_); }

void EventQueue::push(const ibv_async_event& event) {
  events_.push_back(event);
  eventfd_write(descriptor_, 1);
}

std::optional<ibv_async_event> EventQueue::pop() {
  if (events_.empty()) return std::nullopt;
  const ibv_async_event event = events_.front();
  events_.pop_front();
  settle();
  return event;
}

void EventQueue::forget(const void* object) {
  const auto is_its = [&](const ibv_async_event& event) { return event.element.cq == object; };
  if (std::erase_if(events_, is_its) != 0) settle();
}

void EventQueue::settle() {
  eventfd_t count = 0;
  if (events_.empty()) eventfd_read(descriptor_, &count);
}

void raise_event(Context& context, ibv_event_type type, void* object) {
  context.events.push({.element = {.cq = static_cast<ibv_cq*>(object)}, .event_type = type});
}

void raise_port_event(const PortState& port, ibv_event_type type) {
  ibv_async_event event{};
  event.element.port_num = port.number;
  event.event_type = type;
  for (const auto& [handle, context] : state().contexts) {
    if (context->device == port.device) context->events.push(event);
  }
}

EXPORTED int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return read_event(context->async_fd, [&] {
    return enter("ibv_get_async_event", [&] {
      const auto next = state().contexts.of(context).events.pop();
      if (!next) return errno = EAGAIN;
      *event = *next;
      if (Owned* const subject = subject_of(*event)) ++subject->unacknowledged;
      return 0;
    });
  });
}

EXPORTED void ibv_ack_async_event(ibv_async_event* event) {
  enter("ibv_ack_async_event", [&] {
    if (Owned* const subject = subject_of(*event)) acknowledge(*subject, 1);
  });
}

EXPORTED ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return enter("ibv_create_comp_channel", [&]() -> ibv_comp_channel* {
    Channel& channel = state().channels.make(working(state().contexts.of(context)));
    channel.context = context;
    channel.fd = channel.events.descriptor();
    return &channel;
  });
}

EXPORTED int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return enter("ibv_destroy_comp_channel", [&] {
    Channel& it = state().channels.of(channel);
    insist(it.children == 0, "a channel was destroyed before its completion queue", EBUSY);
    state().channels.destroy(it);
    return 0;
  });
}

EXPORTED int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  return read_event(channel->fd, [&] {
    return enter("ibv_get_cq_event", [&] {
      const auto next = state().channels.of(channel).events.pop();
      if (!next) return errno = EAGAIN;
      CompletionQueue& queue = state().queues.of(next->element.cq);
      ++queue.unacknowledged;
      *cq = next->element.cq;
      *cq_context = queue.cq_context;
      return 0;
    });
  });
}

EXPORTED void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  enter("ibv_ack_cq_events", [&] { acknowledge(state().queues.of(cq), nevents); });
}

}  // namespace polyrail::test::rdma::model
