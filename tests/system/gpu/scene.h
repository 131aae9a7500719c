// Parties that hold GPU memory, the ways between them, and the transfers that the tests repeat.
#pragma once

#include "system/gpu/gpu.h"
#include "system/one_sided/party.h"

namespace polyrail::test {

// `self` is the party's own endpoint. Over the last two, GPU memory is staged.
enum class Via : std::uint8_t { ipc, self, shm, tcp };
void PrintTo(Via via, std::ostream* out);
inline constexpr std::array every_via{Via::ipc, Via::self, Via::shm, Via::tcp};
inline constexpr std::array remote_vias{Via::ipc, Via::shm, Via::tcp};

// Too large to be sent eagerly, and no multiple of anything.
inline constexpr std::size_t medium = (200 * kib) + 3;

// Each party has a GPU before it has a context, and must have leaked nothing at its end.
Cast cast_for(Via via);

using Scene = std::function<void(Party& me, Other& other)>;
// Both run isolated.
void stage(const Cast& cast, const Scene& scene);
inline void stage(const Scene& scene) { stage(cast_for(Via::ipc), scene); }

class ViaTest : public testing::TestWithParam<Via> {
 protected:
  void run(const Scene& scene) const { stage(cast, scene); }
  // Whether a transfer from GPU to GPU needs no staging.
  static bool is_direct() { return GetParam() == Via::ipc || GetParam() == Via::self; }

  Cast cast = cast_for(GetParam());
};

struct Places {
  Place ours;
  Place theirs;
};
void PrintTo(Places places, std::ostream* out);
inline constexpr std::array either_side{
    Places{Place::device, Place::device}, Places{Place::device, Place::host},
    Places{Place::host, Place::device}, Places{Place::segments, Place::segments}};

// Gpu's calls, made by the other party.
Bytes buffer_at(Other& other, Place place, std::size_t size, int device = 0);
Bytes patterned_at(Other& other, Place place, std::size_t size, std::uint64_t seed, int device = 0);
void fill_at(Other& other, Bytes theirs, std::uint64_t seed);
bool holds_at(Other& other, ConstBytes theirs, std::uint64_t seed);
bool blank_at(Other& other, ConstBytes theirs);
bool equals_at(Other& other, ConstBytes theirs, ConstBytes expected);
void free_at(Other& other, ConstBytes theirs);
// Exposes the buffer there, and imports it here.
Target expose_at(Other& other, Bytes theirs, const RegionOptions& options = {});

struct Ends {
  Status sent = Status::ok;
  Status received = Status::ok;

  friend bool operator==(Ends, Ends) = default;
};
void PrintTo(Ends ends, std::ostream* out);
inline constexpr Ends both_ok{};

// A tag of its own keeps a message that failed from matching a later receive.
std::uint64_t new_tag();
// One message from the other party, which makes us the one that opens a handle; and one to it.
Ends take(Party& me, Other& other, Bytes ours, ConstBytes theirs);
Ends give(Party& me, Other& other, ConstBytes ours, Bytes theirs);
// Takes the message into a new buffer on the device, and expects the seed's pattern.
void expect_taken(Party& me, Other& other, ConstBytes theirs, std::uint64_t seed);

// Of 1,000 bytes each, in two orders that have no neighbours: too many to be copied one by one.
inline constexpr std::size_t scattered_bytes = 16 * 1000;
Request write_scattered(Party& me, ConstBytes ours, Remote theirs,
                        const TransferOptions& options = {});
Buffer scattered(ConstBytes source);
// Moves a message each way, a write, a read and pages, between new buffers, and checks each.
void expect_all_transfers_work(Party& me, Other& other, Places places, int our_device = 0,
                               int their_device = 0);

// All zero before GPU memory has been seen.
CacheInfo handle_cache(const Context& context);
std::uint64_t bytes_over_ipc(const Party& party);

// Stops the model's devices in this process. They go on by themselves, since a call under test may
// wait for them.
inline void pause_devices(std::chrono::nanoseconds time = 2 * a_while) {
  cuda::controls().pause(time);
}

}  // namespace polyrail::test

// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name
#define VIA_SUITE(suite, vias) \
  using suite = ViaTest;       \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(vias), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
