#include "rail_contract/bench.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "os/system.h"
#include "rail/polling.h"
#include "rail/rdma/rdma_rail.h"
#include "rail/self/self_rail.h"
#include "rail/shm/shm_rail.h"
#include "rail/tcp/tcp_rail.h"

// The model is loaded only when it is asked for, so that this program can test real devices too.
polyrail::test::rdma::Controls& polyrail::test::rdma::controls() {
  void* const model = dlopen(EFA_MODEL_FILE, RTLD_NOW);
  if (model == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<Controls* (*)()>(dlsym(model, controls_symbol))();
}

namespace polyrail::contract {
namespace {

using test::rdma::Fabric;

const std::map<std::string, Fabric>& modelled_fabrics() {
  static const std::map<std::string, Fabric> fabrics{
      {"infiniband", Fabric::infiniband}, {"roce", Fabric::roce}, {"efa", Fabric::efa}};
  return fabrics;
}

const char* real_devices() { return std::getenv("RAIL_CONTRACT_DEVICES"); }

// The near end has the odd identity.
std::unique_ptr<rail::Rail> make_rdma_rail(const std::string& kind, End& end) {
  const bool near = end.services.identity % 2 == 1;
  if (kind == "device") {
    const std::string both = real_devices();
    const std::size_t comma = both.find(',');
    end.settings.rails.excluding = false;
    end.settings.rails.names = {near ? both.substr(0, comma) : both.substr(comma + 1)};
  } else {
    const std::string host = near ? "near" : "far";
    test::rdma::controls().add_device({.fabric = modelled_fabrics().at(kind), .host = host});
    test::rdma::controls().enter_host(host);
  }
  const rail::rdma::Devices& devices = end.devices.emplace(end.settings);
  if (devices.ports().empty()) throw std::runtime_error("there is no such active RDMA port");
  const std::array<memory::Registrar*, 1> registrars{devices.nics().front().get()};
  return rail::make_rdma_rail(end.services, devices,
                              end.pinning.emplace(end.settings, end.log, registrars));
}

std::unique_ptr<rail::Rail> make_rail(const std::string& kind, End& end, sim::Network& network) {
  const rail::Services& services = end.services;
  if (kind == "device" || modelled_fabrics().contains(kind)) return make_rdma_rail(kind, end);
  if (kind == "self") return rail::make_self_rail(services);
  if (kind == "shm") return rail::make_shm_rail(services);
  if (kind == "sim") return std::make_unique<sim::SimRail>(network, services.identity);
  const os::Interface loopback{.name = "lo", .up = true, .ips = {os::loopback_ip(kind == "tcp6")}};
  return rail::make_tcp_rail(services, {.selected = {loopback}, .restricted = true});
}

}  // namespace

Buffer noise(std::size_t size, std::uint64_t seed) {
  Buffer bytes(size);
  std::mt19937_64 random(seed);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

std::vector<Bytes> split(Bytes whole, std::size_t count) {
  std::vector<Bytes> parts;
  for (; count > 1; --count) {
    parts.push_back(whole.first(std::max<std::size_t>(whole.size() / count - (count % 3), 1)));
    whole = whole.subspan(parts.back().size());
  }
  parts.push_back(whole);
  return parts;
}

std::vector<std::string> rdma_kinds() {
  if (real_devices() != nullptr) return {"device"};
  return {"infiniband", "roce", "efa"};
}

bool Recorder::on_frame(rail::Link& /*on*/, ConstBytes frame) {
  frames.emplace_back(frame.begin(), frame.end());
  return hungry;
}

void Recorder::on_chunk(rail::Link& /*on*/, rail::Landing& landing) {
  const wire::Chunk& chunk = begun.emplace_back(landing.chunk);
  const auto place = places.find(chunk.receive);
  if (place == places.end()) return;
  ASSERT_EQ(landing.length, total_bytes(place->second));
  landing.parts = place->second;
  landing.owner = chunk.receive;
  if (landing.lent) landing.pins = std::exchange(pins[chunk.receive], {});
}

void Recorder::on_landed(rail::Link& /*on*/, const rail::Landing& landing) {
  (landing.is_dropped() ? dropped : landed).push_back(landing.chunk);
}

void Recorder::on_lost(rail::Link& /*on*/, rail::Loss how, std::string_view why) {
  EXPECT_FALSE(loss) << "lost twice";
  EXPECT_FALSE(why.empty());
  loss = how;
  why_lost = why;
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
      rail(make_rail(kind, *this, network)),
      info{.identity = identity, .ips = {}} {
  rail->describe(info);
}

Bench::Bench(const std::string& kind) {
  if (modelled_fabrics().contains(kind)) {
    model_.emplace();
    test::rdma::controls().scale_time(0.1);
  }
  const std::uint64_t unique = static_cast<std::uint64_t>(getpid()) << 8U;
  near_ = std::make_unique<End>(kind, network_, unique + 1);
  if (kind != "self") far_ = std::make_unique<End>(kind, network_, unique + 2);
}

bool Bench::needs_reply() {
  return !near().info.rdma.empty() && near().info.rdma.front().fabric != wire::Fabric::efa;
}

void Bench::dial() {
  const std::vector<rail::Lane> lanes = near().rail->lanes(far().info, false);
  ASSERT_FALSE(lanes.empty());
  const std::vector<rail::Link*> links = near().rail->connect(far().info, lanes.front());
  ASSERT_EQ(links.size(), 1U);
  if (!needs_reply()) return;
  far().got.link = far().rail->answer(near().info, lanes.front(), links[0]->introduction);
  ASSERT_NE(far().got.link, nullptr);
  links[0]->take_reply(far().got.link->introduction);
}

bool Bench::connect() {
  dial();
  // A link that answers may learn only later whether it can lend.
  return poll_until([&] {
    return near().got.link != nullptr && far().got.link != nullptr &&
           (near().got.link->lender == nullptr || far().got.link->lender != nullptr);
  });
}

bool Bench::poll(End& end) {
  network_.advance(std::chrono::microseconds(100));
  if (!end.rail) return false;
  end.poller.dispatch();
  end.rail->attend(os::now());
  const bool worked = rail::poll_flagged(end.rail->needs_poll.set(), end.got);
  const auto read = [&](rail::Rings& rings, std::uint64_t word) {
    rail::read_ring(
        rings, word, [](std::uint8_t /*flags*/, ConstBytes /*body*/) { return true; },
        [&](const rail::RingReader::Record& record) { return rings.take_record(end.got, record); });
  };
  return rail::poll_rings(end.rail->needs_poll.set(), read) || worked;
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
