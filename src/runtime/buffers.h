// Finds out what kind of memory a call's buffers are, before the call takes its guard.
#pragma once

#include "cuda/presence.h"
#include "runtime/calls.h"

namespace polyrail::runtime {

// Returns whether the CPU may touch the buffer at once, as far as is known with no call. In a
// process that has not loaded the driver, there is neither GPU memory nor a stream.
template <typename Options>
[[gnu::always_inline]] inline bool is_plain_host(const Options& options) noexcept {
  return options.memory <= MemoryKind::host &&
         (cuda::is_surely_absent() || (options.memory == MemoryKind::host && !options.after));
}

inline ConstBytes bytes_of(ConstBytes buffer) noexcept { return buffer; }
inline ConstBytes bytes_of(const WritePiece& piece) noexcept { return piece.local; }
inline ConstBytes bytes_of(const ReadPiece& piece) noexcept { return piece.local; }

// A question about a buffer must neither wait for the GPU nor set anything on it.
enum class Purpose : std::uint8_t { transfer, question };

// Fills in `use` for the buffers. If there are no buffers, `use` may have a placement already.
template <typename Buffer>
[[gnu::noinline]] Status examine(Worker& worker, std::span<const Buffer> buffers, MemoryKind hint,
                                 CudaStream after, device::Use& use,
                                 Purpose purpose = Purpose::transfer) noexcept {
  if (hint > MemoryKind::cuda) return Status::invalid_argument;
  if (worker.birth().inherited()) return Status::forked;
  cuda::Gpus& gpus = worker.gpus();
  try {
    cuda::AskingLocator asking(gpus);
    const bool only_asks = after || purpose == Purpose::question;
    device::Survey survey(only_asks ? static_cast<device::Locator&>(asking) : gpus, hint);
    for (const Buffer& buffer : buffers) {
      if (!is_valid(bytes_of(buffer))) return Status::invalid_argument;
      survey.add(bytes_of(buffer));
    }
    if (!use.placement) use.placement = survey.take();
    if (after) use.after = gpus.mark(after, use.placement.get());
    return Status::ok;
  } catch (const Error& error) {
    gpus.report(error);
    return error.status();
  } catch (const std::bad_alloc&) {
    return Status::out_of_resources;
  }
}

template <typename Buffer, typename Options>
Status examine(Worker& worker, std::span<const Buffer> buffers, const Options& options,
               device::Use& use) noexcept {
  if (is_plain_host(options)) [[likely]]
    return Status::ok;
  return examine(worker, buffers, options.memory, options.after, use);
}

// Does what with_guard() does, and also gives `call` the device::Use of the buffers.
template <typename Buffer, typename Options, typename Call>
auto with_guard_for(Worker& worker, std::span<const Buffer> buffers, const Options& options,
                    Call call) noexcept {
  device::Use use;
  using Result = decltype(call(worker.engine, use));
  if (const Status status = examine(worker, buffers, options, use); status != Status::ok) {
    return failure<Result>(status);
  }
  return with_guard(worker, [&](engine::Engine& engine) { return call(engine, use); });
}

template <typename Buffer>
std::span<const Buffer> just(const Buffer& buffer) noexcept {
  return {&buffer, 1};
}

}  // namespace polyrail::runtime
