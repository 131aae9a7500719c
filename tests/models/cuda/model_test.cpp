// The model is as strict as it claims to be. A lenient one would let every GPU test pass.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstring>
#include <thread>

#include "models/cuda/driver.h"
#include "support/process.h"

namespace polyrail::test::cuda {
namespace {

constexpr std::size_t granule = 2 * mib;

// Word i becomes i times the factor, by way of most kinds of instruction.
constexpr const char* kernel_text = R"(.version 7.0 .target sm_50 .address_size 64
.visible .entry scale(.param .u64 words, .param .s32 factor) {
  .reg .pred %p; .reg .b32 %r<4>; .reg .b64 %d<2>;
  ld.param.u64 %d0, [words]; ld.param.s32 %r0, [factor];
  mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x; mov.u32 %r3, %tid.x;
  mad.lo.u32 %r1, %r1, %r2, %r3;
  mad.wide.u32 %d0, %r1, 8, %d0;
  mov.b64 %d1, 0;
again:  // adds the factor, sign extended, i times
  setp.gt.s32 %p, %r1, 0; @!%p bra done;
  mad.wide.s32 %d1, %r0, 1, %d1; add.s32 %r1, %r1, -1; bra.uni again;
done:
  cvt.u32.u64 %r2, %d1; shr.u64 %d1, %d1, 32; cvt.u32.u64 %r3, %d1;
  st.global.v2.u32 [%d0+0], {%r2, %r3};
})";

const Driver& cu() { return driver(); }

void use(int device = 0) {
  ContextHandle context{};
  controls();
  must(cu().init(0));
  must(cu().retain_primary(&context, device));
  must(cu().set_context(context));
}

Pointer allocate(std::size_t size) {
  Pointer pointer = 0;
  must(cu().allocate(&pointer, size));
  return pointer;
}

std::span<std::byte> pinned(std::size_t size, std::uint64_t seed) {
  void* start = nullptr;
  must(cu().allocate_host(&start, size, 0));
  const std::span bytes(static_cast<std::byte*>(start), size);
  fill(bytes, seed);
  return bytes;
}

StreamHandle new_stream(unsigned flags = non_blocking) {
  StreamHandle stream{};
  must(cu().create_stream(&stream, flags));
  return stream;
}

Buffer contents(Pointer pointer, std::size_t size) {
  Buffer bytes(size);
  must(cu().copy(pointer_to(bytes.data()), pointer, size));
  return bytes;
}

Result launch_on(Pointer words, int factor) {
  ModuleHandle module{};
  FunctionHandle function{};
  must(cu().load_module(&module, kernel_text));
  must(cu().find_function(&function, module, "scale"));
  std::array<void*, 2> parameters{&words, &factor};
  must(cu().launch(function, 2, 1, 1, 4, 1, 1, 0, {}, parameters.data(), nullptr));
  return cu().synchronize_context();
}

void expect_violation(const char* words, const std::function<void()>& body) {
  isolated([&] {
    controls();
    EXPECT_DEATH((use(), body()), words);
  });
}

TEST(CudaModel, TheProcessorCannotTouchDeviceMemory) {
  isolated([] {
    use();
    const Descriptor file(memfd_create("sink", 0), "memfd_create");

    EXPECT_EQ(write(file.get(), reinterpret_cast<void*>(allocate(100)), 1), -1);
    EXPECT_EQ(errno, EFAULT);
  });
}

TEST(CudaModel, ACopyReadsAndWritesLate) {
  isolated([] {
    use();
    const auto from = pinned(100, 1);
    const Pointer device = allocate(100);
    const StreamHandle stream = new_stream();
    controls().pause(patience);
    must(cu().copy_async(device, pointer_to(from.data()), 100, stream));
    EXPECT_EQ(cu().query_stream(stream), Result::not_ready);
    fill(from, 2);
    controls().pause(0s);
    must(cu().synchronize_stream(stream));
    EXPECT_TRUE(holds(contents(device, 100), 2));
  });
}

TEST(CudaModel, ASynchronousCopyToTheDeviceReturnsEarly) {
  isolated([] {
    use();
    const Pointer device = allocate(200);
    controls().pause(patience);
    must(cu().copy(device, pointer_to(pattern(100, 1).data()), 100));
    must(cu().copy(device + 100, device, 100));
    EXPECT_EQ(controls().unfinished(), 2U);
    controls().pause(0s);
    EXPECT_TRUE(holds(contents(device + 100, 100), 1));
  });
}

TEST(CudaModel, OnlyEventsAndTheLegacyStreamOrderStreams) {
  isolated([] {
    use();
    const std::array streams{new_stream(), new_stream(), new_stream(0)};
    std::array<EventHandle, 4> events{};
    for (EventHandle& event : events) must(cu().create_event(&event, 0));
    controls().pause(patience);
    must(cu().set_bytes(allocate(1), 0, 1));
    must(cu().record_event(events[3], StreamHandle::null));
    must(cu().wait_for_event(streams[1], events[3], 0));
    for (std::size_t i = 0; i < 3; ++i) must(cu().record_event(events[i], streams[i]));
    must(cu().synchronize_event(events[0]));
    std::this_thread::sleep_for(a_while);
    EXPECT_EQ(cu().query_event(events[1]), Result::not_ready);
    EXPECT_EQ(cu().query_event(events[2]), Result::not_ready);
    controls().pause(0s);
    for (const EventHandle event : events) must(cu().synchronize_event(event));
  });
}

TEST(CudaModel, EachThreadHasItsOwnContextAndAChildHasNone) {
  isolated([] {
    use();
    Pointer pointer = 0;
    Child([&](Line&) { EXPECT_EQ(cu().init(0), Result::not_initialized); }).join();
    std::jthread([&] { EXPECT_EQ(cu().allocate(&pointer, 1), Result::invalid_context); }).join();
  });
}

TEST(CudaModel, AFreedAddressReturnsAsAnotherAllocationWhoseHandleClashesWithTheOld) {
  isolated([] {
    Child exporter([](Line& line) {
      use();
      for (const std::uint64_t seed : {1, 2}) {
        const Pointer pointer = allocate(100);
        IpcHandle handle{};
        Pointer own = 0;
        must(cu().copy(pointer, pointer_to(pinned(100, seed).data()), 100));
        must(cu().get_ipc_handle(&handle, pointer));
        EXPECT_EQ(cu().open_ipc_handle(&own, handle, lazy_peer_access), Result::invalid_context);
        line.put_bytes(std::as_bytes(std::span(handle)));
        line.meet();
        must(cu().deallocate(pointer));
        if (seed != 1) continue;
        controls().limit_memory(100, SIZE_MAX);
        EXPECT_EQ(cu().allocate(&own, 100), Result::out_of_memory) << "its importer still has it";
        controls().limit_memory(SIZE_MAX, SIZE_MAX);
      }
    });
    const auto next_handle = [&] {
      IpcHandle handle{};
      std::memcpy(handle.data(), exporter.line().get_bytes().data(), handle.size());
      return handle;
    };
    const IpcHandle first = next_handle();
    Pointer mapped = 0;
    use(lone_device);
    EXPECT_EQ(cu().open_ipc_handle(&mapped, first, 1), Result::peer_access_unsupported);
    use(1);
    must(cu().open_ipc_handle(&mapped, first, 1));
    EXPECT_TRUE(holds(contents(mapped, 100), 1));
    exporter.line().meet();
    const IpcHandle second = next_handle();
    EXPECT_EQ(cu().open_ipc_handle(&mapped, second, 1), Result::already_mapped);
    EXPECT_EQ(controls().held().ipc_mappings, 1U);
    must(cu().close_ipc_handle(mapped));
    EXPECT_EQ(cu().open_ipc_handle(&mapped, first, 1), Result::invalid_handle);
    must(cu().open_ipc_handle(&mapped, second, 1));
    EXPECT_TRUE(holds(contents(mapped, 100), 2));
    exporter.line().meet();
  });
}

TEST(CudaModel, VirtualMemoryNeedsRightsAndIsSharedOnlyByDescriptor) {
  isolated([] {
    use();
    const BlockProperties properties{.handle_types = by_descriptor};
    const AccessRight right{.flags = may_read_and_write};
    const Buffer bytes = pattern(200, 1);
    BlockHandle own{};
    BlockHandle imported{};
    IpcHandle handle{};
    Pointer start = 0;
    int descriptor = -1;
    must(cu().reserve(&start, 2 * granule, 0, 0, 0));
    must(cu().create_block(&own, granule, &properties, 0));
    must(cu().export_block(&descriptor, own, by_descriptor, 0));
    EXPECT_NE(cu().import_block(&imported, &descriptor, by_descriptor), Result::success);
    must(cu().import_block(&imported, reinterpret_cast<void*>(descriptor), by_descriptor));
    must(cu().map(start, granule, 0, own, 0));
    must(cu().map(start + granule, granule, 0, imported, 0));
    const auto copy_across_the_seam = [&] {
      return cu().copy(start + granule - 100, pointer_to(bytes.data()), 200);
    };
    EXPECT_EQ(copy_across_the_seam(), Result::invalid_value);
    must(cu().set_access(start, 2 * granule, &right, 1));
    must(copy_across_the_seam());
    EXPECT_EQ(contents(start, 100), Buffer(bytes.begin() + 100, bytes.end()));
    EXPECT_EQ(cu().get_ipc_handle(&handle, start), Result::invalid_value);
    EXPECT_EQ(cu().unreserve(start, 2 * granule), Result::invalid_value);
  });
}

TEST(CudaModel, CallsFailAndMemoryRunsOutOnDemand) {
  isolated([] {
    use();
    Pointer pointer = 0;
    controls().fail("cuMemAlloc_v2", Result::unknown, 1, 1);
    controls().limit_memory(200, 0);
    for (const Result expected :
         {Result::success, Result::unknown, Result::success, Result::out_of_memory}) {
      EXPECT_EQ(cu().allocate(&pointer, 100), expected);
    }
    EXPECT_EQ(controls().calls("cuMemAlloc_v2"), 4U);
    EXPECT_EQ(controls().held(), (Held{.allocations = 2, .context_references = 1}));
    EXPECT_EQ(cu().set_bytes(pointer, 0, 101), Result::invalid_value);
    controls().fail_on_device();
    must(cu().set_bytes(pointer, 0, 100));
    EXPECT_EQ(cu().synchronize_context(), Result::illegal_address);
    EXPECT_EQ(cu().allocate(&pointer, 1), Result::illegal_address);
    EXPECT_EQ(controls().stop_failing(), 2U);
  });
}

TEST(CudaModel, AKernelRunsFromItsText) {
  isolated([] {
    use();
    const Pointer device = allocate(64);
    must(launch_on(device, -3));
    std::array<std::int64_t, 8> words{};
    must(cu().copy(pointer_to(words.data()), device, 64));
    EXPECT_EQ(words, (std::array<std::int64_t, 8>{0, -3, -6, -9, -12, -15, -18, -21}));
  });
}

TEST(CudaModel, WhatIsUndefinedEndsTheProcess) {
  expect_violation("past an allocation's end", [] { launch_on(allocate(60), 1); });
  expect_violation("misaligned", [] { launch_on(allocate(100) + 4, 1); });
  expect_violation("not mapped", [] { launch_on(pointer_to(Buffer(64).data()), 1); });
  expect_violation("cannot reach", [] {
    const Pointer elsewhere = allocate(64);
    use(1);
    launch_on(elsewhere, 1);
  });
  expect_violation("while the device still used it", [] {
    const auto host = pinned(100, 1);
    controls().pause(patience);
    must(cu().copy_async(pointer_to(host.data()), allocate(100), 100, {}));
    const std::jthread resume([] {
      await("the memory to go", [] { return controls().held().pinned_bytes == 0; });
      controls().pause(0s);
    });
    cu().deallocate_host(host.data());
  });
}

}  // namespace
}  // namespace polyrail::test::cuda
