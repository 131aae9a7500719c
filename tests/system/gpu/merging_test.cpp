// Short transfers that are under way together share a call of the driver, and each still has its
// own bytes and its own end.
#include <random>
#include <thread>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

constexpr std::array direct_vias{Via::ipc, Via::self};
VIA_SUITE(GpuMerging, direct_vias);

constexpr std::size_t count = 40;
constexpr std::size_t slot = 3000;

// Each transfer fills part of a slot, from any alignment.
class Slots {
 public:
  Slots(Party& me, Other& other, bool with_kernel = true)
      : me_(me),
        ours_(gpu().buffer(Place::device, count * slot)),
        target_(expose_at(other, patterned_at(other, Place::device, count * slot, 1))) {
    EXPECT_EQ(me.outcome(post(0)), Status::ok);  // maps the region
    if (!with_kernel) return;
    const Bytes pages = gpu().buffer(Place::device, scattered_bytes);
    const Target sink = expose_at(other, buffer_at(other, Place::device, scattered_bytes));
    EXPECT_EQ(me.outcome(write_scattered(me, pages, sink.remote)), Status::ok);
  }

  std::vector<Request> post_all(const TransferOptions& options = {}) {
    std::vector<Request> reads;
    for (std::size_t i = 1; i < count; ++i) reads.push_back(post(i, options));
    return reads;
  }
  void expect_all(const std::vector<Request>& reads, Status status) {
    for (const Request read : reads) EXPECT_EQ(me_.outcome(read), status);
  }
  void expect_bytes() const { EXPECT_EQ(gpu().get(ours_), expected_); }
  [[nodiscard]] Bytes ours() const { return ours_; }

 private:
  Request post(std::size_t index, const TransferOptions& options = {}) {
    const std::size_t to = (index * slot) + (random_() % 17);
    const std::size_t from = (index * slot) + (random_() % 17);
    const std::size_t length = 1 + (random_() % (slot - 17));
    std::ranges::copy(ConstBytes(source_).subspan(from, length), &expected_[to]);
    return me_.endpoint.read(ours_.subspan(to, length), target_.remote, from, options);
  }

  Party& me_;
  Bytes ours_;
  Target target_;
  Buffer source_ = pattern(count * slot, 1);
  Buffer expected_ = Buffer(count * slot);
  std::minstd_rand random_{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
};

std::uint64_t copies_and_launches() {
  std::uint64_t all = 0;
  for (const char* const symbol :
       {"cuMemcpyAsync", "cuMemcpy2DAsync_v2", "cuMemcpyBatchAsync_v2", "cuLaunchKernel"}) {
    all += cuda::controls().calls(symbol);
  }
  return all;
}

TEST_P(GpuMerging, EachReadGetsItsOwnBytes) {
  run([](Party& me, Other& other) {
    Slots slots(me, other);
    for (int round = 0; round < 3; ++round) {
      slots.expect_all(slots.post_all(), Status::ok);
      slots.expect_bytes();
    }
  });
}

TEST_P(GpuMerging, ReadsThatArePostedWhileTheGpuIsBusyShareLaunches) {
  run([](Party& me, Other& other) {
    Slots slots(me, other);
    const std::uint64_t before = copies_and_launches();
    pause_devices();
    slots.expect_all(slots.post_all(), Status::ok);
    EXPECT_LT(copies_and_launches() - before, count / 2);
  });
}

TEST(GpuMergedMessages, ShareALaunchAndEachArrives) {
  stage([](Party& me, Other& other) {
    constexpr std::size_t size = 40 * kib;
    const Bytes ours = gpu().buffer(Place::device, count * size);
    const Bytes theirs = patterned_at(other, Place::device, count * size, 1);
    EXPECT_EQ(take(me, other, ours.first(size), theirs.first(size)), both_ok);
    const std::uint64_t before = on_model() ? copies_and_launches() : 0;
    other([theirs](Party& it) {
      for (std::size_t i = 0; i < count; ++i) {
        EXPECT_TRUE(it.endpoint.send(it.peer, i, theirs.subspan(i * size, size)));
      }
    });
    if (on_model()) pause_devices();
    std::vector<Request> receives;
    for (std::size_t i = 0; i < count; ++i) {
      receives.push_back(me.endpoint.receive(me.peer, i, ours.subspan(i * size, size)));
    }
    for (const Request receive : receives) EXPECT_EQ(me.outcome(receive), Status::ok);
    if (on_model()) {
      EXPECT_LT(copies_and_launches() - before, count / 2);
    }
    EXPECT_TRUE(gpu().holds(ours, 1));
  });
}

TEST_P(GpuMerging, WithNoMemoryForListsStrictModeStillAllowsThem) {
  cast.config.strict = true;
  for (const char* const symbol : {"cuMemAlloc_v2", "cuMemHostAlloc"}) {
    run([&](Party& me, Other& other) {
      Slots slots(me, other, false);
      cuda::controls().fail(symbol, cuda::Result::out_of_memory);
      pause_devices();
      slots.expect_all(slots.post_all(), Status::ok);
      EXPECT_EQ(cuda::controls().stop_failing() != 0, GetParam() == Via::ipc);
      slots.expect_bytes();
    });
  }
}

TEST_P(GpuMerging, ABurstAfterAFirstTransferWaitsForNoOtherStream) {
  run([](Party& me, Other& other) {
    Slots slots(me, other, false);
    const Gate gate(gpu().new_stream());
    if (on_model()) pause_devices();
    slots.expect_all(slots.post_all(), Status::ok);
    slots.expect_bytes();
  });
}

TEST_P(GpuMerging, ALaunchThatFailsFailsEachOfItsTransfersAndNoLaterOne) {
  cast.config.log = LogLevel::off;
  run([](Party& me, Other& other) {
    Slots slots(me, other);
    cuda::controls().fail("cuLaunchKernel", cuda::Result::unknown);
    pause_devices();
    std::size_t failed = 0;
    for (const Request read : slots.post_all()) failed += me.outcome(read) == Status::device_error;
    EXPECT_GT(failed, 4 * cuda::controls().stop_failing());
    EXPECT_GT(failed, 0U);
    gpu().fill(slots.ours(), 2);
    slots.expect_all(slots.post_all(), Status::ok);
  });
}

// All wait for one stream, and so start in one pass.
TEST_P(GpuMerging, NothingLandsAfterOneOfThemIsCancelled) {
  run([](Party& me, Other& other) {
    Slots slots(me, other);
    const std::uint64_t before = copies_and_launches();
    Gate gate(gpu().new_stream());
    const std::vector<Request> reads = slots.post_all({.after = gate.stream()});
    pause_devices();
    gate.open();
    me.poll_until("the copies to start", [&] { return copies_and_launches() != before; });
    EXPECT_EQ(me.endpoint.cancel(reads[1], {.force = true}), Status::ok);
    EXPECT_EQ(cuda::controls().unfinished(), 0U);
    for (const Request read : reads) {
      EXPECT_EQ(me.outcome(read), read.id == reads[1].id ? Status::cancelled : Status::ok);
    }
    slots.expect_bytes();
  });
}

VIA_SUITE(GpuSmallMessages, every_via);

// Message i has i * i bytes, and every fifth comes from the host.
TEST_P(GpuSmallMessages, ABurstKeepsItsOrderAndItsBytes) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::segments, count * slot);
    const std::array theirs{patterned_at(other, Place::device, count * slot, 1),
                            patterned_at(other, Place::host, count * slot, 1)};
    std::vector<Request> receives;
    for (std::size_t i = 0; i < count; ++i) {
      receives.push_back(me.endpoint.receive(me.peer, 1, ours.subspan((i * slot) + i, slot - i)));
    }
    other.start([theirs](Party& it) {
      std::vector<Request> sends;
      for (std::size_t i = 0; i < count; ++i) {
        sends.push_back(
            it.endpoint.send(it.peer, 1, theirs.at(i % 5 == 4 ? 1 : 0).subspan(i * slot, i * i)));
      }
      for (const Request send : sends) EXPECT_EQ(it.outcome(send), Status::ok);
    });
    other.join();
    const Buffer source = pattern(count * slot, 1);
    Buffer expected(count * slot);
    for (std::size_t i = 0; i < count; ++i) {
      EXPECT_EQ(me.outcome(receives[i]), Status::ok);
      std::ranges::copy(ConstBytes(source).subspan(i * slot, i * i), &expected[(i * slot) + i]);
    }
    EXPECT_EQ(gpu().get(ours), expected);
  });
}

TEST_P(GpuSmallMessages, SendsAndReceivesShareCallsAndLoadNoKernel) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, count * 8, 1);
    const Bytes theirs = buffer_at(other, Place::host, count * 8);
    const auto exchange = [](Party& party, Bytes all, bool sends) {
      std::vector<Request> requests;
      for (std::size_t i = 0; i < count; ++i) {
        const Bytes one = all.subspan(i * 8, 8);
        requests.push_back(sends ? party.endpoint.send(party.peer, 1, one)
                                 : party.endpoint.receive(party.peer, 1, one));
      }
      return requests;
    };
    const auto finish = [](Party& party, const std::vector<Request>& requests) {
      for (const Request request : requests) EXPECT_EQ(party.outcome(request), Status::ok);
    };
    const std::uint64_t before = copies_and_launches();
    {
      // All wait behind the first, however slowly they are posted.
      Gate gate(gpu().new_stream());
      const Request first = me.endpoint.send(me.peer, 2, ours.first(8), {.after = gate.stream()});
      const auto sends = exchange(me, ours, true);
      gate.open();
      finish(me, {first});
      finish(me, sends);
    }
    other([=](Party& it) { finish(it, exchange(it, theirs, false)); });
    other([=](Party& it) { finish(it, exchange(it, theirs, true)); });
    pause_devices();
    finish(me, exchange(me, ours, false));
    EXPECT_LT(copies_and_launches() - before, count / 2);
    EXPECT_EQ(cuda::controls().calls("cuModuleLoadData"), 0U);
    EXPECT_TRUE(gpu().holds(ours, 1));
  });
}

TEST_P(GpuSmallMessages, ALoneSendLeavesDuringItsCall) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, 8);
    EXPECT_EQ(give(me, other, ours, buffer_at(other, Place::host, 8)), both_ok);
    for (int i = 0; i < 20; ++i) {
      std::this_thread::sleep_for(100us);
      const Request send = me.endpoint.send(me.peer, 1, ours);
      EXPECT_EQ(me.endpoint.cancel(send), Status::too_late);
      EXPECT_EQ(me.outcome(send), Status::ok);
    }
  });
}

// Gives sends whose copies have started together, and are held up.
std::vector<Request> start_sends(Party& me, Other& other, Bytes ours) {
  EXPECT_EQ(give(me, other, ours, buffer_at(other, Place::host, ours.size())), both_ok);
  const std::uint64_t before = copies_and_launches();
  std::vector<Request> sends;
  Gate gate(gpu().new_stream());
  for (std::size_t at = 0; at < ours.size(); at += 8) {
    sends.push_back(me.endpoint.send(me.peer, 1, ours.subspan(at, 8),
                                     {.after = at == 0 ? gate.stream() : CudaStream()}));
  }
  pause_devices();
  gate.open();
  me.poll_until("the copies to start", [&] { return copies_and_launches() != before; });
  return sends;
}

TEST_P(GpuSmallMessages, ACancelledSendsBufferIsReadNoMore) {
  run([](Party& me, Other& other) {
    const std::vector<Request> sends = start_sends(me, other, gpu().buffer(Place::device, 64));
    EXPECT_EQ(me.endpoint.cancel(sends[1]), Status::ok);
    EXPECT_EQ(cuda::controls().unfinished(), 0U);
    for (const Request send : sends) {
      EXPECT_EQ(me.outcome(send), send.id == sends[1].id ? Status::cancelled : Status::ok);
    }
  });
}

TEST_P(GpuSmallMessages, SendsThatWaitOnlyForTheirCopiesLeaveBeforeTheirPeerIsRemoved) {
  run([](Party& me, Other& other) {
    const std::vector<Request> sends = start_sends(me, other, gpu().buffer(Place::device, 64));
    EXPECT_EQ(me.endpoint.remove_peer(me.peer), Status::ok);
    for (const Request send : sends) EXPECT_EQ(me.outcome(send), Status::ok);
  });
}

TEST_P(GpuSmallMessages, OneThatHasArrivedIsLostToNeitherACancelNorAClose) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, 16);
    const Bytes theirs = patterned_at(other, Place::host, 16, 1);
    other([theirs](Party& it) {
      for (const std::size_t at : {0, 8}) {
        EXPECT_EQ(it.outcome(it.endpoint.send(it.peer, 1, theirs.subspan(at, 8),
                                              {.level = Level::delivered})),
                  Status::ok);
      }
    });
    if (on_model()) pause_devices();
    const Request cancelled = me.endpoint.receive(me.peer, 1, ours.first(8));
    EXPECT_EQ(me.endpoint.cancel(cancelled, {.force = true}), Status::too_late);
    EXPECT_EQ(me.outcome(cancelled), Status::ok);
    if (on_model()) pause_devices();
    EXPECT_TRUE(me.endpoint.receive(me.peer, 1, ours.last(8)));
    me.endpoint.close({});
    EXPECT_TRUE(gpu().holds(ours, 1));
  });
}

}  // namespace
}  // namespace polyrail::test
