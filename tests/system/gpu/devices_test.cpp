// Several devices, the application's own contexts, and peers in one process.
#include <cstdlib>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using cuda::must;

VIA_SUITE(GpuDevices, every_via);

constexpr Places plain{Place::device, Place::device};
constexpr Places virtual_memory{Place::segments, Place::segments};

cuda::ContextHandle current_context() {
  cuda::ContextHandle context{};
  must(cuda::driver().get_context(&context));
  return context;
}

TEST_P(GpuDevices, AnyTwoOfTwoWorkTogether) {
  run([](Party& me, Other& other) {
    gpu().context(1);
    for (const auto& [ours, theirs] : {std::pair{0, 1}, {1, 1}, {1, 0}}) {
      expect_all_transfers_work(me, other, plain, ours, theirs);
      expect_all_transfers_work(me, other, virtual_memory, ours, theirs);
    }
  });
}

TEST_P(GpuDevices, TwoThatCannotReachEachOtherStillGetTheirBytes) {
  run([](Party& me, Other& other) {
    cuda::controls();
    for (const Places places : {plain, virtual_memory}) {
      expect_all_transfers_work(me, other, places, 0, cuda::lone_device);
      expect_all_transfers_work(me, other, places, cuda::lone_device, 0);
    }
    if (GetParam() == Via::ipc) {
      EXPECT_GT(me.peer_traffic().fallbacks, 0U);
    }
  });
}

TEST_P(GpuDevices, OneRegionServesBuffersOnTwoDevicesAndOneBatchMaySpanThem) {
  run([](Party& me, Other& other) {
    gpu().context(1);
    for (const Place place : {Place::device, Place::segments}) {
      const Target target = expose_at(other, patterned_at(other, place, medium, 1));
      std::vector<ReadPiece> pieces;
      for (const int device : {0, 1, 0, 1, 0, 1}) {
        const Bytes ours = gpu().buffer(place, medium, device);
        EXPECT_EQ(me.outcome(me.endpoint.read(ours, target.remote, 0)), Status::ok);
        EXPECT_TRUE(gpu().holds(ours, 1));
        pieces.push_back({ours.first(1000), 0});
      }
      fill_at(other, target.bytes, 2);
      EXPECT_EQ(me.outcome(me.endpoint.read_batch(pieces, target.remote)), Status::ok);
      for (const ReadPiece& piece : pieces) EXPECT_TRUE(gpu().holds(piece.local, 2));
    }
  });
}

TEST_P(GpuDevices, MemoryOfAContextThatIsNotThePrimaryOneWorks) {
  cast.before = [](std::size_t) { gpu().own_context(); };
  run([](Party& me, Other& other) {
    for (const Places places : either_side) expect_all_transfers_work(me, other, places);
  });
}

TEST_P(GpuDevices, TheCallersContextIsLeftAsItWas) {
  run([](Party& me, Other& other) {
    expect_all_transfers_work(me, other, plain);
    EXPECT_EQ(current_context(), cuda::ContextHandle{});

    cuda::ContextHandle unrelated{};
    must(cuda::driver().create_context(&unrelated, 0, on_model() ? 1 : 0));
    for (const Places places : either_side) expect_all_transfers_work(me, other, places);
    me.endpoint.close(patience);
    EXPECT_EQ(current_context(), unrelated);
    must(cuda::driver().destroy_context(unrelated));
    EXPECT_EQ(current_context(), cuda::ContextHandle{});
    int capture_mode = cuda::capture_global;
    must(cuda::driver().exchange_capture_mode(&capture_mode));
    EXPECT_EQ(capture_mode, cuda::capture_global);
  });
}

TEST_P(GpuDevices, ATransferMayFollowAStreamOfAnotherDevice) {
  run([](Party& me, Other& other) {
    const Bytes result = gpu().patterned(Place::device, medium, 1, 1);
    const Bytes ours = gpu().buffer(Place::device, medium);
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0)), Status::ok);
    Gate gate(gpu().new_stream(1), 1);
    gate.then_copy(ours, result);
    const Request write = me.endpoint.write(ours, target.remote, 0, {.after = gate.stream()});
    EXPECT_TRUE(me.pending(write, 10ms));
    gate.open();
    EXPECT_EQ(me.outcome(write), Status::ok);
    EXPECT_TRUE(holds_at(other, target.bytes, 1));
  });
}

// As under a launcher that gives each rank its own list: device 0 is another one on each side.
TEST(GpuOrdinals, MeanNothingToAnotherProcess) {
  for (const std::array lists : {std::array{"0,1", "1,0"}, {"0", "1"}, {"0", "2"}}) {
    SCOPED_TRACE(std::string(lists[0]) + " and " + lists[1]);
    Cast cast = cast_for(Via::ipc);
    cast.before = [&](std::size_t number) {
      cuda::controls();
      setenv("CUDA_VISIBLE_DEVICES", lists.at(number), 1);
    };
    stage(cast, [](Party& me, Other& other) {
      for (const Places places : {plain, virtual_memory}) {
        expect_all_transfers_work(me, other, places);
      }
    });
  }
}

// A process cannot open its own handles.
TEST(GpuSameProcess, EndpointsOfOneContextOrOfTwoCopyDirectly) {
  for (const bool one_context : {true, false}) {
    stage(cast_for(Via::self), [&](Party& me, Other&) {
      const Context context = one_context ? me.context : Context(cast_for(Via::ipc).config);
      Endpoint neighbour(context);
      const Peer peer = me.endpoint.add_peer(neighbour.address());
      for (const Place place : {Place::device, Place::segments, Place::pooled}) {
        const std::uint64_t before = bytes_over_ipc(me);
        const Bytes ours = gpu().patterned(place, medium, 1);
        const Bytes theirs = gpu().buffer(place, medium);
        const Request send = me.endpoint.send(peer, 1, ours);
        EXPECT_EQ(neighbour.wait(neighbour.receive(any_peer, 1, theirs), patience).status,
                  Status::ok);
        EXPECT_EQ(me.outcome(send), Status::ok);
        EXPECT_TRUE(gpu().holds(theirs, 1));

        const Region region = context.expose(theirs, Access::write);
        EXPECT_EQ(me.outcome(write_scattered(me, ours, me.endpoint.import(peer, region.key()))),
                  Status::ok);
        EXPECT_TRUE(gpu().get(theirs.first(scattered_bytes)) == scattered(pattern(medium, 1)));
        EXPECT_EQ(bytes_over_ipc(me) - before, medium + scattered_bytes);
      }
      EXPECT_TRUE(handle_cache(context).entries.empty());
    });
  }
}

TEST(GpuSameProcess, ThreadsWithEndpointsOfTheirOwnShareAPeersMemory) {
  Cast cast = cast_for(Via::ipc);
  cast.config.cuda_handles = 1;
  stage(cast, [&](Party& me, Other& other) {
    const std::array targets{expose_at(other, patterned_at(other, Place::device, medium, 0)),
                             expose_at(other, patterned_at(other, Place::device, medium, 1))};
    constexpr std::size_t rounds = 10;
    std::vector<Bytes> ours;
    while (ours.size() < 3 * rounds) ours.push_back(gpu().buffer(Place::device, medium));
    const auto read = [&](const Context& context, std::size_t first) {
      Endpoint endpoint(context);
      const Peer peer = endpoint.add_peer(me.peer_address);
      for (std::size_t i = first; i < first + rounds; ++i) {
        const Remote remote = endpoint.import(peer, targets[i % 2].key.bytes());
        EXPECT_EQ(endpoint.wait(endpoint.read(ours[i], remote, 0), patience).status, Status::ok);
      }
    };
    {
      const std::jthread first(read, me.context, 0);
      const std::jthread second(read, me.context, rounds);
      read(Context(cast.config), 2 * rounds);
    }
    for (std::size_t i = 0; i < ours.size(); ++i) EXPECT_TRUE(gpu().holds(ours[i], i % 2));
  });
}

}  // namespace
}  // namespace polyrail::test
