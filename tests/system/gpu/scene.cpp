#include "system/gpu/scene.h"

#include <algorithm>

namespace polyrail::test {
namespace {

constexpr std::size_t scattered_page = 1000;
constexpr std::array<std::uint32_t, 16> from_pages{9, 2,  14, 7, 0,  12, 5,  10,
                                                   3, 15, 8,  1, 13, 6,  11, 4};
constexpr std::array<std::uint32_t, 16> to_pages{1, 4,  7,  10, 13, 0, 3,  6,
                                                 9, 12, 15, 2,  5,  8, 11, 14};

// Waits for both at once, so that neither depends on its service thread.
std::pair<Status, Status> outcomes(Party& me, Request ours, Other& other, Request theirs) {
  other.start([=](Party& party) { return party.outcome(theirs); });
  const Status status = me.outcome(ours);
  return {status, other.join<Status>()};
}

}  // namespace

void PrintTo(Via via, std::ostream* out) {
  constexpr std::array names{"ipc", "self", "shm", "tcp"};
  *out << names.at(static_cast<std::size_t>(via));
}

void PrintTo(Places places, std::ostream* out) {
  *out << "ours: " << testing::PrintToString(places.ours)
       << ", theirs: " << testing::PrintToString(places.theirs);
}

void PrintTo(Ends ends, std::ostream* out) {
  *out << "sent: " << to_string(ends.sent) << ", received: " << to_string(ends.received);
}

Cast cast_for(Via via) {
  const char* const rails =
      via == Via::shm ? "shm" : (via == Via::tcp ? "tcp:lo" : "cuda_ipc,shm,tcp:lo");
  return {.config = {.rails = rails},
          .way = {via == Via::self ? Route::self : Route::automatic},
          .before = [](std::size_t) { gpu().context(); },
          .after = [] { gpu().finish(); }};
}

void stage(const Cast& cast, const Scene& scene) {
  isolated([&] { play(cast, [&](Party& me, std::span<Other> others) { scene(me, others[0]); }); });
}

Bytes buffer_at(Other& other, Place place, std::size_t size, int device) {
  return other([=](Party&) { return gpu().buffer(place, size, device); });
}

Bytes patterned_at(Other& other, Place place, std::size_t size, std::uint64_t seed, int device) {
  return other([=](Party&) { return gpu().patterned(place, size, seed, device); });
}

void fill_at(Other& other, Bytes theirs, std::uint64_t seed) {
  other([=](Party&) { gpu().fill(theirs, seed); });
}

bool holds_at(Other& other, ConstBytes theirs, std::uint64_t seed) {
  return other([=](Party&) { return gpu().holds(theirs, seed); });
}

bool blank_at(Other& other, ConstBytes theirs) {
  return other([=](Party&) { return gpu().blank(theirs); });
}

bool equals_at(Other& other, ConstBytes theirs, ConstBytes expected) {
  return other([=](Party&) { return digest(gpu().get(theirs)); }) == digest(expected);
}

void free_at(Other& other, ConstBytes theirs) {
  other([=](Party&) { gpu().free(theirs); });
}

Target expose_at(Other& other, Bytes theirs, const RegionOptions& options) {
  return other.import(
      other([=](Party& owner) { return owner.expose(theirs, Access::all, options); }));
}

std::uint64_t new_tag() {
  static std::uint64_t last = 1000;
  return ++last;
}

Ends take(Party& me, Other& other, Bytes ours, ConstBytes theirs) {
  const std::uint64_t tag = new_tag();
  const Request receive = me.endpoint.receive(other.peer, tag, ours);
  const Request send = other([=](Party& it) { return it.endpoint.send(it.peer, tag, theirs); });
  if (!send) me.endpoint.cancel(receive);
  const auto [received, sent] = outcomes(me, receive, other, send);
  return {sent, received};
}

Ends give(Party& me, Other& other, ConstBytes ours, Bytes theirs) {
  const std::uint64_t tag = new_tag();
  const Request send = me.endpoint.send(other.peer, tag, ours);
  if (!send) return {send.status, Status::not_found};
  const Request receive =
      other([=](Party& it) { return it.endpoint.receive(it.peer, tag, theirs); });
  const auto [sent, received] = outcomes(me, send, other, receive);
  return {sent, received};
}

void expect_taken(Party& me, Other& other, ConstBytes theirs, std::uint64_t seed) {
  const Bytes ours = gpu().buffer(Place::device, theirs.size());
  EXPECT_EQ(take(me, other, ours, theirs), both_ok);
  EXPECT_TRUE(gpu().holds(ours, seed)) << "pattern " << seed;
}

Request write_scattered(Party& me, ConstBytes ours, Remote theirs, const TransferOptions& options) {
  return me.endpoint.write_pages(ours, from_pages, theirs, to_pages, {.page_bytes = scattered_page},
                                 options);
}

Buffer scattered(ConstBytes source) {
  Buffer result(scattered_bytes);
  for (std::size_t i = 0; i < from_pages.size(); ++i) {
    std::ranges::copy(source.subspan(from_pages[i] * scattered_page, scattered_page),
                      &result[to_pages[i] * scattered_page]);
  }
  return result;
}

void expect_all_transfers_work(Party& me, Other& other, Places places, int our_device,
                               int their_device) {
  SCOPED_TRACE(testing::PrintToString(places) + ", on devices " + std::to_string(our_device) +
               " and " + std::to_string(their_device));
  const Bytes ours = gpu().patterned(places.ours, medium, 1, our_device);
  const Bytes theirs = buffer_at(other, places.theirs, medium, their_device);
  EXPECT_EQ(give(me, other, ours, theirs), both_ok);
  EXPECT_TRUE(holds_at(other, theirs, 1));
  fill_at(other, theirs, 2);
  EXPECT_EQ(take(me, other, ours, theirs), both_ok);
  EXPECT_TRUE(gpu().holds(ours, 2));

  const Remote remote = expose_at(other, theirs).remote;
  gpu().fill(ours, 3);
  EXPECT_EQ(me.outcome(me.endpoint.write(ours, remote, 0)), Status::ok);
  EXPECT_TRUE(holds_at(other, theirs, 3));
  fill_at(other, theirs, 4);
  EXPECT_EQ(me.outcome(me.endpoint.read(ours, remote, 0)), Status::ok);
  EXPECT_TRUE(gpu().holds(ours, 4));
  EXPECT_EQ(me.outcome(write_scattered(me, ours, remote)), Status::ok);
  EXPECT_TRUE(equals_at(other, theirs.first(scattered_bytes), scattered(pattern(medium, 4))));
}

CacheInfo handle_cache(const Context& context) {
  for (CacheInfo& cache : context.caches()) {
    if (cache.name == "cuda_ipc") return cache;
  }
  return {};
}

std::uint64_t bytes_over_ipc(const Party& party) {
  const RailTraffic traffic = party.traffic("cuda_ipc");
  return traffic.bytes_sent + traffic.bytes_received;
}

}  // namespace polyrail::test
