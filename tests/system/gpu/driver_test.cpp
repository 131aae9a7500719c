// What the library relies on of the driver, with no library in between. On a real GPU these tests
// show where the model is wrong.
#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "support/process.h"
#include "system/gpu/gpu.h"

namespace polyrail::test {
namespace {

using cuda::must;
using cuda::pointer_to;
using cuda::PointerAttribute;
using cuda::Result;
using cuda::StreamHandle;

constexpr const char* empty_kernel =
    ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }";
constexpr unsigned on = 1;

const cuda::Driver& cu() { return cuda::driver(); }

void in_context(const std::function<void()>& body) {
  isolated([&] {
    const Current current(gpu().context());
    body();
  });
}

std::uint64_t attribute(ConstBytes buffer, PointerAttribute which) {
  std::uint64_t value = 0;
  void* place = &value;
  must(cu().pointer_attributes(1, &which, &place, pointer_to(buffer.data())));
  return value;
}

// The stream's work ends by itself, so a call that does not wait is seen only if it is quicker.
bool waits_for(StreamHandle stream, const std::function<Result()>& call) {
  std::atomic<bool> ended = false;
  const auto work = [](void* flag) {
    std::this_thread::sleep_for(5 * a_while);
    *static_cast<std::atomic<bool>*>(flag) = true;
  };
  must(cu().launch_on_host(stream, work, &ended));
  must(call());
  const bool waited = ended;
  must(cu().synchronize_stream(stream));
  return waited;
}

bool copy_waits(Bytes memory) {
  const cuda::Pointer start = pointer_to(memory.data());
  return waits_for(StreamHandle::legacy, [&] { return cu().copy(start, start + 8, 8); });
}

Result set_synchronous(Bytes memory) {
  return cu().set_pointer_attribute(&on, PointerAttribute::sync_memops, pointer_to(memory.data()));
}

TEST(CudaDriver, TellsEachKindOfMemory) {
  in_context([] {
    struct Facts {
      Place place;
      unsigned type, managed, legacy_handle, pool, handle_types;
    };
    for (const Facts facts : {Facts{Place::host, 0, 0, 0, 0, 0},
                              {Place::pinned, cuda::host_memory, 0, 0, 0, 0},
                              {Place::device, cuda::device_memory, 0, 1, 0, 0},
                              {Place::managed, cuda::device_memory, 1, 0, 0, 0},
                              {Place::pooled, cuda::device_memory, 0, 0, 1, 0},
                              {Place::unshareable, cuda::device_memory, 0, 0, 0, 0},
                              {Place::segments, cuda::device_memory, 0, 0, 0, 1}}) {
      SCOPED_TRACE(testing::PrintToString(facts.place));
      const Bytes buffer = gpu().buffer(facts.place, 100);
      EXPECT_EQ(attribute(buffer, PointerAttribute::memory_type), facts.type);
      EXPECT_EQ(attribute(buffer, PointerAttribute::is_managed), facts.managed);
      EXPECT_EQ(attribute(buffer, PointerAttribute::legacy_ipc), facts.legacy_handle);
      EXPECT_EQ(attribute(buffer, PointerAttribute::pool) != 0, facts.pool != 0);
      EXPECT_EQ(attribute(buffer, PointerAttribute::handle_types), facts.handle_types);
    }
  });
}

TEST(CudaDriver, ForgetsFreedMemoryAndGivesItsAddressANewId) {
  in_context([] {
    const Bytes first = gpu().allocation(4 * mib, 1);
    const std::uint64_t id = attribute(first, PointerAttribute::buffer_id);
    gpu().free(first);
    EXPECT_EQ(attribute(first, PointerAttribute::memory_type), 0U);
    ASSERT_EQ(gpu().allocation(4 * mib, 2).data(), first.data());
    EXPECT_NE(attribute(first, PointerAttribute::buffer_id), id);

    const Bytes segments = gpu().buffer(Place::segments, 8 * mib);
    const Bytes middle = segments.subspan(4 * mib);
    const std::uint64_t old_id = attribute(middle, PointerAttribute::buffer_id);
    gpu().replace_block(segments, 4 * mib);
    EXPECT_NE(attribute(middle, PointerAttribute::buffer_id), old_id);
  });
}

TEST(CudaDriver, MakesACopySynchronousByItsAllocationOrOnlyByItsContext) {
  in_context([] {
    const Bytes plain = gpu().buffer(Place::device, 16);
    const Bytes pooled = gpu().buffer(Place::pooled, 16);
    const Bytes segments = gpu().buffer(Place::segments, 16);
    EXPECT_FALSE(copy_waits(plain));
    EXPECT_TRUE(waits_for(StreamHandle::legacy, [&] {
      must(cu().copy(pointer_to(plain.data()), pointer_to(plain.data()) + 8, 8));
      return set_synchronous(plain);
    }));
    EXPECT_TRUE(copy_waits(plain));

    EXPECT_EQ(set_synchronous(pooled), Result::success);
    EXPECT_EQ(set_synchronous(segments), Result::not_supported);
    EXPECT_FALSE(copy_waits(pooled));
    EXPECT_FALSE(copy_waits(segments));
    must(cu().set_context_flags(cuda::context_sync_memops));
    EXPECT_TRUE(copy_waits(pooled));
    EXPECT_TRUE(copy_waits(segments));
  });
}

TEST(CudaDriver, CountsTheWorkOfBlockingStreamsAsTheLegacyStreamsOwn) {
  in_context([] {
    for (const unsigned flags : {0U, cuda::non_blocking}) {
      const Gate gate(gpu().new_stream(0, flags));
      EXPECT_EQ(cu().query_stream(StreamHandle::legacy),
                flags == 0 ? Result::not_ready : Result::success);
    }
  });
}

TEST(CudaDriver, WaitsForEveryStreamOnlyToLoadToFreeOrToSetTheFlag) {
  in_context([] {
    const StreamHandle busy = gpu().new_stream();
    cuda::ModuleHandle module{};
    cuda::Pointer device = 0;
    void* pinned = nullptr;
    EXPECT_FALSE(waits_for(busy, [&] { return cu().allocate(&device, 4 * mib); }));
    EXPECT_FALSE(waits_for(busy, [&] { return cu().allocate_host(&pinned, 4 * mib, 0); }));
    EXPECT_TRUE(waits_for(busy, [&] { return cu().deallocate(device); }));
    EXPECT_TRUE(waits_for(busy, [&] { return cu().deallocate_host(pinned); }));
    EXPECT_TRUE(waits_for(busy, [&] { return cu().load_module(&module, empty_kernel); }));
    EXPECT_TRUE(waits_for(busy, [&] { return cu().unload_module(module); }));
    EXPECT_TRUE(waits_for(busy, [] { return cu().set_context_flags(cuda::context_sync_memops); }));
  });
}

TEST(CudaDriver, OpensNoHandleOverAnOldOneAndWaitsForEveryStreamToCloseIt) {
  isolated([] {
    Child exporter([](Line& line) {
      const Current current(gpu().context());
      gpu().allocation(100, 1);  // keeps the block that the driver takes small allocations from
      for (const std::size_t size : {100, 100'000}) {
        const Bytes memory = gpu().allocation(size, 1);
        cuda::IpcHandle handle{};
        must(cu().get_ipc_handle(&handle, pointer_to(memory.data())));
        line.put_bytes(std::as_bytes(std::span(handle)));
        line.meet();
        gpu().free(memory);
      }
    });
    const auto next_handle = [&] {
      cuda::IpcHandle handle{};
      std::memcpy(handle.data(), exporter.line().get_bytes().data(), handle.size());
      return handle;
    };
    const Current current(gpu().context());
    cuda::Pointer old = 0;
    cuda::Pointer fresh = 0;
    must(cu().open_ipc_handle(&old, next_handle(), cuda::lazy_peer_access));
    exporter.line().meet();
    const cuda::IpcHandle second = next_handle();
    EXPECT_EQ(cu().open_ipc_handle(&fresh, second, cuda::lazy_peer_access), Result::already_mapped);
    EXPECT_TRUE(waits_for(gpu().new_stream(), [&] { return cu().close_ipc_handle(old); }));
    EXPECT_EQ(cu().open_ipc_handle(&fresh, second, cuda::lazy_peer_access), Result::success);
    exporter.line().meet();
  });
}

// Gives the result of a call from another thread, during a capture that it must invalidate unless
// it succeeds.
Result beside(StreamHandle capturing, int mode, const std::function<Result()>& call) {
  Capture capture(capturing);
  Result result{};
  std::jthread([&] {
    const Current current(gpu().context());
    must(cu().exchange_capture_mode(&mode));
    result = call();
  }).join();
  EXPECT_EQ(capture.end(), result == Result::success);
  return result;
}

TEST(CudaDriver, InvalidatesACaptureAtACallThatWaitsOrAsks) {
  in_context([] {
    const StreamHandle stream = gpu().new_stream();
    const StreamHandle idle = gpu().new_stream();
    const auto finish = [](StreamHandle one) {
      return [=] { return cu().synchronize_stream(one); };
    };
    EXPECT_EQ(beside(stream, cuda::capture_global, finish(idle)), Result::capture_unsupported);
    EXPECT_EQ(beside(stream, cuda::capture_relaxed, finish(idle)), Result::success);
    EXPECT_EQ(beside(stream, cuda::capture_relaxed, finish(stream)), Result::capture_unsupported);
    EXPECT_EQ(beside(stream, cuda::capture_relaxed, finish(StreamHandle::legacy)), Result::success);
    EXPECT_EQ(beside(stream, cuda::capture_relaxed,
                     [] { return cu().set_context_flags(cuda::context_sync_memops); }),
              Result::capture_unsupported);
    cuda::EventHandle event{};
    must(cu().create_event(&event, cuda::disable_timing));
    const auto mark = [&] {
      must(cu().record_event(event, stream));
      return cu().query_event(event);
    };
    EXPECT_EQ(beside(stream, cuda::capture_relaxed, mark), Result::captured_event);

    const StreamHandle blocking = gpu().new_stream(0, 0);
    EXPECT_EQ(beside(blocking, cuda::capture_relaxed, finish(StreamHandle::legacy)),
              Result::capture_implicit);
    Capture capture(blocking);
    cuda::CaptureStatus status{};
    EXPECT_EQ(cu().capture_status(StreamHandle::legacy, &status), Result::capture_implicit);
    EXPECT_TRUE(capture.end());
  });
}

}  // namespace
}  // namespace polyrail::test
