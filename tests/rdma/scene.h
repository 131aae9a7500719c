// Two modelled hosts in one process, each with devices and an endpoint.
#pragma once

#include <optional>

#include "models/rdma/fixture.h"
#include "support/network.h"
#include "system/links/mix.h"

namespace polyrail::test::rdma {

void PrintTo(Fabric fabric, std::ostream* out);

inline constexpr std::array every_fabric{Fabric::infiniband, Fabric::roce, Fabric::efa};
// RoCE differs from InfiniBand only in its addresses.
inline constexpr std::array each_rail{Fabric::infiniband, Fabric::efa};

// Large enough to be lent in several chunks.
inline constexpr std::size_t lent = sanitized ? (600 * kib) + 13 : large;

struct Plan {
  DeviceSpec device{};
  int devices = 1;        // each on a subnet of its own, with the other host's of that number
  bool with_tcp = false;  // for more than setting links up
  Config config{};        // unless it says otherwise, peers never time out
};

// Adds the devices to a new host, and makes its context.
Context open_host(const Plan& plan);

// The rest of a test that cannot go on, while other threads still use its endpoints.
void or_exit(const std::function<void()>& body);
// Runs `body` isolated, on a fresh model.
void on_model(const std::function<void()>& body, std::uint64_t seed = 1);

// Polls both endpoints until both requests have ended, and gives their statuses.
std::pair<Status, Status> finish_both(Endpoint& one, Request its, Endpoint& other, Request theirs);

class Scene {
 public:
  Scene(const Plan& near_plan, const Plan& far_plan);
  explicit Scene(const Plan& both) : Scene(both, both) {}
  ~Scene();
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;

  [[nodiscard]] HostSide& near() { return *near_; }
  [[nodiscard]] HostSide& far() { return *far_; }
  [[nodiscard]] static Port near_port(int number = 0) { return {.device = number}; }
  [[nodiscard]] Port far_port(int number = 0) const { return {.device = devices_ + number}; }
  // Its name on either host.
  [[nodiscard]] std::string rail(int number = 0) const;
  [[nodiscard]] Counters near_counters() const { return controls().counters(near_port().device); }
  [[nodiscard]] Counters far_counters() const { return controls().counters(far_port().device); }

  // Returns once each device has its link, at both ends.
  Scene& connect();
  // Whether the near end has that link, and does not suspect it.
  bool is_healthy(int number);
  // A message from near to far. Gives the statuses of the send and the receive.
  std::pair<Status, Status> pass(ConstBytes from, Bytes to);
  // The same with a pattern, which has to arrive.
  void move(std::size_t size);
  // Traffic of every kind flows both ways around and during the script, and all of it is checked.
  void under_traffic(const std::function<void(Mix&)>& script);

 private:
  std::pair<Line, Line> lines_ = Line::make_pair();
  Fabric fabric_;
  int devices_;
  std::uint64_t messages_ = 0;
  std::optional<HostSide> near_;
  std::optional<HostSide> far_;
};

inline constexpr std::pair both_ok{Status::ok, Status::ok};

class FabricTest : public testing::TestWithParam<Fabric> {
 protected:
  // Connected, isolated and on a fresh model.
  void run(const std::function<void(Scene&)>& script) const;
  [[nodiscard]] static bool is_efa() { return GetParam() == Fabric::efa; }

  [[nodiscard]] Plan near_plan() const;

  Plan plan{.device = {.fabric = GetParam()}};
  std::optional<Config> near_config;  // in place of the plan's
};

}  // namespace polyrail::test::rdma

// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name
#define FABRIC_SUITE(suite, fabrics) \
  using suite = FabricTest;          \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(fabrics), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
