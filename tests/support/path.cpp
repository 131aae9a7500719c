#include "support/path.h"

#include <thread>

#include "support/network.h"

namespace polyrail::test {
namespace {

void converse_with_self(const Config& config, const Script& first, const Script& second) {
  const auto endpoint =
      std::make_shared<Endpoint>(Context(config), EndpointOptions{.shared = true});
  auto lines = Line::make_pair();
  const auto play = [&](const Script& script, Line& line) {
    try {
      Side side(endpoint, line);
      script(side);
      line.hang_up();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
      exit_now();
    }
  };
  const std::jthread thread([&] { play(second, lines.second); });
  play(first, lines.first);
}

}  // namespace

void PrintTo(Path path, std::ostream* out) {
  constexpr std::array names{"shm_attach", "shm_bounce", "tcp4", "tcp6", "self"};
  *out << names.at(static_cast<std::size_t>(path));
}

Config config_for(Path path) {
  if (path == Path::tcp4 || path == Path::tcp6) return {.rails = "tcp:lo"};
  return {.rails = "shm,tcp:lo",
          .shm_copy = path == Path::shm_bounce ? ShmCopy::bounce : ShmCopy::attach};
}

const char* PathTest::rail() {
  constexpr std::array names{"shm", "shm", "tcp:lo", "tcp:lo", "self"};
  return names.at(static_cast<std::size_t>(GetParam()));
}

void PathTest::on_path(const std::function<void()>& body) {
  isolated([&] {
    if (GetParam() == Path::tcp6) {
      need_own_network();
      if (access("/proc/net/if_inet6", F_OK) != 0) throw Skip{"this kernel has no IPv6"};
      ip("address del 127.0.0.1/8 dev lo");
    }
    body();
  });
}

void PathTest::run(const Script& first, const Script& second) const {
  const auto first_then_check = [&](Side& side) {
    first(side);
    for (const RailTraffic& each : side.endpoint.traffic()) {
      if (each.name != rail()) {
        EXPECT_EQ(each.bytes_sent + each.bytes_received, 0U) << "went over " << each.name;
      } else if (GetParam() != Path::shm_attach && GetParam() != Path::self) {
        EXPECT_EQ(each.bytes_direct, 0U);
      }
    }
  };
  on_path([&] {
    (GetParam() == Path::self ? converse_with_self : converse)(config, first_then_check, second);
  });
}

}  // namespace polyrail::test
