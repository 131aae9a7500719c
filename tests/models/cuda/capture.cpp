#include "models/cuda/capture.h"

#include <algorithm>

#include "models/cuda/device.h"

namespace polyrail::test::cuda::model {
namespace {

thread_local int thread_mode = capture_global;

// NVIDIA gives no list of the unsafe calls, so all others count as such.
constexpr std::array<std::string_view, 15> safe_prefixes{"cuInit",
                                                         "cuGetErrorName",
                                                         "cuDeviceGet",
                                                         "cuCtxPush",
                                                         "cuCtxPop",
                                                         "cuCtxSetCurrent",
                                                         "cuCtxGet",
                                                         "cuPointerGet",
                                                         "cuThreadExchange",
                                                         "cuStreamGetCtx",
                                                         "cuStreamIsCapturing",
                                                         "cuStreamEndCapture",
                                                         "cuEventCreate",
                                                         "cuEventRecord",
                                                         "cuMemcpyAsync"};

void invalidate(Stream& stream) {
  if (stream.capture != CaptureStatus::none) stream.capture = CaptureStatus::invalidated;
}

template <typename Test>
void invalidate_each(Result refusal, Test is_in_the_way) {
  bool any = false;
  for (const auto& [handle, stream] : state().streams) {
    if (stream->capture == CaptureStatus::none || !is_in_the_way(*stream)) continue;
    invalidate(*stream);
    any = true;
  }
  require(!any, refusal);
}

// The legacy stream takes turns with the blocking ones, so it cannot be used while one captures.
auto takes_turns_with(const Stream& stream) {
  return [&stream](const Stream& other) {
    return stream.legacy && other.blocking && other.context == stream.context;
  };
}

}  // namespace

void check_against_captures(std::string_view symbol) {
  if (thread_mode == capture_relaxed) return;
  invalidate_each(Result::capture_unsupported, [&](const Stream&) {
    return std::ranges::none_of(safe_prefixes, [&](auto safe) { return symbol.starts_with(safe); });
  });
}

void require_no_capture(Stream& stream) {
  if (!is_captured(stream)) return;
  invalidate(stream);
  throw Refusal{Result::capture_unsupported};
}

void require_no_capture(const Event& event) {
  if (!event.captured_in) return;
  invalidate(*event.captured_in);
  throw Refusal{Result::captured_event};
}

void require_no_capture(const Context& context) {
  invalidate_each(Result::capture_unsupported,
                  [&](const Stream& stream) { return stream.context == &context; });
}

bool is_captured(const Stream& stream) {
  invalidate_each(Result::capture_implicit, takes_turns_with(stream));
  return stream.capture != CaptureStatus::none;
}

Result exchange_capture_mode(int* mode) {
  require(*mode >= capture_global && *mode <= capture_relaxed);
  std::swap(*mode, thread_mode);
  return Result::success;
}

Result begin_capture(StreamHandle stream, int mode) {
  if (stream <= StreamHandle::per_thread || mode != capture_global) {
    violation("such a capture is not modelled");
  }
  stream_of(stream)->capture = CaptureStatus::active;
  return Result::success;
}

Result end_capture(StreamHandle stream, GraphHandle* graph) {
  *graph = {};
  const CaptureStatus was = std::exchange(stream_of(stream)->capture, CaptureStatus::none);
  if (was == CaptureStatus::none) violation("a capture was ended that had not begun");
  return was == CaptureStatus::active ? Result::success : Result::capture_invalidated;
}

Result capture_status(StreamHandle stream, CaptureStatus* status) {
  const auto asked = stream_of(stream);
  for (const auto& [handle, other] : state().streams) {
    require(other->capture == CaptureStatus::none || !takes_turns_with(*asked)(*other),
            Result::capture_implicit);
  }
  *status = asked->capture;
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
