// Streams, events and host functions.
#include <thread>

#include "models/cuda/capture.h"
#include "models/cuda/device.h"

namespace polyrail::test::cuda::model {
namespace {

// A context's legacy stream has no thread.
using DefaultStreams =
    std::map<std::pair<const Context*, std::thread::id>, std::shared_ptr<Stream>>;

DefaultStreams& default_streams() {
  static auto* const all = new DefaultStreams;
  return *all;
}

// The driver's handles are pointers, so it cannot tell one that was destroyed.
template <typename Handle, typename Value>
Value& look_up(std::map<Handle, Value>& table, Handle handle, const std::string& what) {
  require(handle != Handle{}, Result::invalid_handle);
  const auto found = table.find(handle);
  if (found == table.end()) violation(what + " was used that does not exist, or no longer does");
  return found->second;
}

Event& event_of(EventHandle handle) { return look_up(state().events, handle, "an event"); }

}  // namespace

std::shared_ptr<Stream> stream_of(StreamHandle handle) {
  if (handle > StreamHandle::per_thread) {
    auto stream = look_up(state().streams, handle, "a stream");
    usable(*stream->context);
    return stream;
  }
  Context& context = current();
  const bool legacy = handle != StreamHandle::per_thread;
  auto& stream =
      default_streams()[{&context, legacy ? std::thread::id() : std::this_thread::get_id()}];
  if (!stream) stream = std::make_shared<Stream>(Stream{.context = &context, .legacy = legacy});
  return stream;
}

void forget_default_streams(const Context& context) {
  std::erase_if(default_streams(), [&](const auto& each) { return each.first.first == &context; });
}

Result create_stream(StreamHandle* stream, unsigned flags) {
  Context& context = current();
  require(flags <= non_blocking);
  *stream = state().new_handle<StreamHandle>();
  state().streams[*stream] =
      std::make_shared<Stream>(Stream{.context = &context, .blocking = flags == 0});
  return Result::success;
}

// A priority is only a hint, and one out of range is clamped.
Result create_ranked_stream(StreamHandle* stream, unsigned flags, int /*priority*/) {
  return create_stream(stream, flags);
}

// Its work goes on.
Result destroy_stream(StreamHandle stream) {
  require(stream > StreamHandle::per_thread, Result::invalid_handle);
  const Result ruin = look_up(state().streams, stream, "a stream")->context->ruin;
  state().streams.erase(stream);
  return ruin;
}

Result stream_context(StreamHandle stream, ContextHandle* context) {
  *context = stream_of(stream)->context->handle;
  return Result::success;
}

Result stream_flags(StreamHandle stream, unsigned* flags) {
  *flags = stream_of(stream)->blocking ? 0 : non_blocking;
  return Result::success;
}

Result query_stream(StreamHandle stream) {
  const auto asked = stream_of(stream);
  require_no_capture(*asked);
  const bool idle = asked->legacy ? work_before(*asked).empty() : asked->queue.empty();
  return idle ? Result::success : Result::not_ready;
}

Result synchronize_stream(StreamHandle stream) {
  const auto asked = stream_of(stream);
  require_no_capture(*asked);
  if (asked->legacy) {
    for (const auto& work : work_before(*asked)) wait_for(work);
  } else if (!asked->queue.empty()) {
    wait_for(std::shared_ptr(asked->queue.back()));
  }
  return asked->context->ruin;
}

Result wait_for_event(StreamHandle stream, EventHandle event, unsigned flags) {
  const auto waiting = stream_of(stream);
  const Event& awaited = event_of(event);
  require(flags == 0);
  if (awaited.recorded) enqueue(waiting, {.after = {awaited.recorded}});
  return Result::success;
}

Result launch_on_host(StreamHandle stream, HostFunction function, void* data) {
  current();
  enqueue(stream_of(stream), {.on_host = [=] { function(data); }});
  return Result::success;
}

Result create_event(EventHandle* event, unsigned flags) {
  Context& context = current();
  require(flags < 8 && ((flags & interprocess) == 0 || (flags & disable_timing) != 0));
  *event = state().new_handle<EventHandle>();
  state().events[*event] = {.context = &context};
  return Result::success;
}

Result destroy_event(EventHandle event) {
  const Result ruin = event_of(event).context->ruin;
  state().events.erase(event);
  return ruin;
}

Result record_event(EventHandle event, StreamHandle stream) {
  const auto recording = stream_of(stream);
  Event& recorded = event_of(event);
  require(recorded.context == recording->context, Result::invalid_handle);
  recorded.recorded = enqueue(recording, {});
  recorded.captured_in = recording->capture != CaptureStatus::none ? recording : nullptr;
  return Result::success;
}

// One that was never recorded counts as complete.
Result query_event(EventHandle event) {
  const Event& asked = event_of(event);
  usable(*asked.context);
  require_no_capture(asked);
  return !asked.recorded || asked.recorded->done ? Result::success : Result::not_ready;
}

Result synchronize_event(EventHandle event) {
  const Event asked = event_of(event);
  require_no_capture(asked);
  if (asked.recorded) wait_for(asked.recorded);
  return asked.context->ruin;
}

}  // namespace polyrail::test::cuda::model
