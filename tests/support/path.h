// The ways that a message can take, and a fixture that runs a test over each.
#pragma once

#include <gtest/gtest.h>

#include <array>

#include "support/side.h"

namespace polyrail::test {

enum class Path : std::uint8_t { shm_attach, shm_bounce, tcp4, tcp6, self };
void PrintTo(Path path, std::ostream* out);

inline constexpr std::array every_path{Path::shm_attach, Path::shm_bounce, Path::tcp4, Path::tcp6,
                                       Path::self};
inline constexpr std::array remote_paths{Path::shm_attach, Path::shm_bounce, Path::tcp4,
                                         Path::tcp6};
// For slow tests that neither the way of copying nor the IP version bears on.
inline constexpr std::array each_rail{Path::shm_attach, Path::tcp4};
inline constexpr std::array tcp_paths{Path::tcp4, Path::tcp6};

// TCP stays available on the shm paths, as it is by default.
Config config_for(Path path);

class PathTest : public testing::TestWithParam<Path> {
 protected:
  // Runs the scripts as converse() does, isolated, and expects that no other rail carried a byte.
  // On Path::self they are two threads that share an endpoint.
  void run(const Script& first, const Script& second) const;
  // For a test that starts its own processes: isolated(), with the network that the path needs.
  static void on_path(const std::function<void()>& body);
  // The path's name in Endpoint::traffic().
  static const char* rail();

  Config config = config_for(GetParam());
};

}  // namespace polyrail::test

// Declares a suite whose TEST_Ps run once over each of `paths`.
// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name
#define PATH_SUITE(suite, paths) \
  using suite = PathTest;        \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(paths), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
