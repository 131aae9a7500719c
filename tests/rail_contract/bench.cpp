#include "rail_contract/bench.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "os/system.h"
#include "rail/self/self_rail.h"
#include "rail/shm/shm_rail.h"
#include "rail/tcp/tcp_rail.h"

namespace polyrail::contract {
namespace {

std::unique_ptr<rail::Rail> make_rail(const std::string& kind, const rail::Services& services,
                                      sim::Network& network) {
  if (kind == "self") return rail::make_self_rail(services);
  if (kind == "shm") return rail::make_shm_rail(services);
  if (kind == "sim") return std::make_unique<sim::SimRail>(network, services.identity);
  const os::Interface loopback{.name = "lo", .up = true, .ips = {os::loopback_ip(kind == "tcp6")}};
  return rail::make_tcp_rail(services, {.selected = {loopback}, .restricted = true});
}

}  // namespace

bool Recorder::on_frame(rail::Link& /*on*/, ConstBytes frame) {
  frames.emplace_back(frame.begin(), frame.end());
  return hungry;
}

void Recorder::on_chunk(rail::Link& /*on*/, const wire::Chunk& chunk, std::size_t length,
                        rail::Landing& landing) {
  begun.push_back(chunk);
  const auto place = places.find(chunk.receive);
  if (place == places.end()) return;
  ASSERT_EQ(length, total_bytes(place->second));
  landing = {.parts = place->second, .owner = chunk.receive};
}

void Recorder::on_landed(rail::Link& /*on*/, const wire::Chunk& chunk, std::size_t /*length*/) {
  landed.push_back(chunk);
}

void Recorder::on_lost(rail::Link& /*on*/, rail::Loss how, std::string_view why) {
  EXPECT_FALSE(loss) << "lost twice";
  EXPECT_FALSE(why.empty());
  loss = how;
  frames_before_loss = frames.size();
  link = nullptr;
}

End::End(const std::string& kind, sim::Network& network, std::uint64_t identity)
    : services{.settings = settings,
               .log = log,
               .regions = regions,
               .poller = poller,
               .traffic = traffic,
               .identity = identity},
      rail(make_rail(kind, services, network)),
      card{.identity = identity, .ips = {}} {
  rail->describe(card);
}

Bench::Bench(const std::string& kind) {
  const std::uint64_t unique = static_cast<std::uint64_t>(getpid()) << 8U;
  near_ = std::make_unique<End>(kind, network_, unique + 1);
  if (kind != "self") far_ = std::make_unique<End>(kind, network_, unique + 2);
}

void Bench::dial() {
  const std::vector<rail::Lane> lanes = near().rail->lanes(far().card);
  ASSERT_FALSE(lanes.empty());
  ASSERT_EQ(near().rail->connect(far().card, lanes.front()).size(), 1U);
}

bool Bench::poll(End& end) {
  network_.advance(std::chrono::microseconds(100));
  if (!end.rail) return false;
  end.poller.dispatch();
  end.rail->attend(os::now());
  return end.rail->needs_poll && end.rail->poll(end.got);
}

bool Bench::poll_until(const std::function<bool()>& done, End* only) {
  const Time deadline = os::now() + std::chrono::seconds(30);
  while (!done()) {
    if (os::now() > deadline) return false;
    for (End* const end : {near_.get(), far_.get()}) {
      if (end != nullptr && (only == nullptr || only == end)) poll(*end);
    }
  }
  return true;
}

}  // namespace polyrail::contract
