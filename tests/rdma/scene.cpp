#include "rdma/scene.h"

#include <future>

// A chunk that is sent again may be copied in by one link while a device still fetches the same
// bytes for another. These are the library's copies of chunks.
// NOLINTNEXTLINE(*-reserved-identifier,*-identifier-naming,cert-dcl*,misc-use-internal-linkage)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:rail/part_cursor.h\nrace:Inbox::read_payload\n";
}

namespace polyrail::test::rdma {

void PrintTo(Fabric fabric, std::ostream* out) {
  *out << (fabric == Fabric::efa ? "efa" : fabric == Fabric::roce ? "roce" : "infiniband");
}

Context open_host(const Plan& plan) {
  static int hosts = 0;
  DeviceSpec device = plan.device;
  device.host = std::to_string(++hosts);
  for (int number = 0; number < plan.devices; ++number) {
    controls().add_device(device);
    device.ports.front().subnet += "'";
  }
  controls().enter_host(device.host);
  Config config = plan.config;
  config.rails = device.fabric == Fabric::efa ? "efa" : "verbs";
  if (plan.with_tcp) *config.rails += ",tcp";
  config.peer_timeout = config.peer_timeout.value_or(1h);
  return Context(config);
}

void or_exit(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
    exit_now();
  }
}

void on_model(const std::function<void()>& body, std::uint64_t seed) {
  isolated([&] {
    const FreshModel model(seed);
    controls().scale_time(0.1);
    body();
  });
}

std::pair<Status, Status> finish_both(Endpoint& one, Request its, Endpoint& other, Request theirs) {
  std::pair ends{Status::timed_out, Status::timed_out};
  for (const Deadline deadline("two requests");; deadline.check()) {
    if (ends.first == Status::timed_out) ends.first = one.wait(its, 0s).status;
    if (ends.second == Status::timed_out) ends.second = other.wait(theirs, 0s).status;
    if (ends.first != Status::timed_out && ends.second != Status::timed_out) return ends;
    // The one that has finished may still owe the other something.
    (ends.first == Status::timed_out ? other : one).poll({});
    std::this_thread::yield();
  }
}

Scene::Scene(const Plan& near_plan, const Plan& far_plan)
    : fabric_(near_plan.device.fabric), devices_(near_plan.devices) {
  const Context near_context = open_host(near_plan);
  const Context far_context = open_host(far_plan);
  auto opened = std::async([&] { far_.emplace(far_context, EndpointOptions{}, lines_.second); });
  near_.emplace(near_context, EndpointOptions{}, lines_.first);
  opened.get();
}

Scene::~Scene() {
  near_->endpoint.close(0s);
  far_->endpoint.close(0s);
}

std::string Scene::rail(int number) const {
  return (fabric_ == Fabric::efa ? "efa:efa_" : "verbs:mlx5_") + std::to_string(number);
}

Scene& Scene::connect() {
  move(0);
  for (int number = 0; number < devices_; ++number) {
    await("a link", [&] { return is_healthy(number) && far().traffic(rail(number)).links == 1; });
  }
  return *this;
}

bool Scene::is_healthy(int number) {
  const RailTraffic traffic = near().traffic(rail(number));
  return traffic.links == 1 && traffic.suspect_links == 0;
}

std::pair<Status, Status> Scene::pass(ConstBytes from, Bytes to) {
  const Request receive = far().endpoint.receive(far().peer, ++messages_, to);
  const Request send = near().endpoint.send(near().peer, messages_, from);
  return finish_both(near().endpoint, send, far().endpoint, receive);
}

void Scene::move(std::size_t size) {
  const std::uint64_t seed = messages_;
  Buffer target(size);
  EXPECT_EQ(pass(pattern(size, seed), target), both_ok)
      << size << " bytes: " << near().endpoint.peer_info(near().peer).detail;
  EXPECT_TRUE(holds(target, seed)) << size << " bytes";
}

void Scene::under_traffic(const std::function<void(Mix&)>& script) {
  const std::jthread follower(or_exit, [&] { Mix::follow(far()); });
  or_exit([&] {
    Mix mix(near());
    mix.advance();
    script(mix);
    mix.advance();
    mix.finish();
  });
}

void FabricTest::run(const std::function<void(Scene&)>& script) const {
  on_model([&] { script(Scene(near_plan(), plan).connect()); });
}

Plan FabricTest::near_plan() const {
  Plan own = plan;
  own.config = near_config.value_or(plan.config);
  return own;
}

}  // namespace polyrail::test::rdma
