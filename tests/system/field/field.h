// What the tests of docs/containers.md share: ways to confine a process, and work to give it.
#pragma once

#include <sys/resource.h>
#include <sys/un.h>

#include <string>

#include "support/network.h"
#include "support/path.h"

namespace polyrail::test {

// An RDMA device would reach out of the namespaces that a test has made.
inline const Config no_devices{.rails = "shm,tcp"};

// As unshare(), but skips the test where that is not permitted.
void need_namespaces(int kinds);
// Gives this process a mount namespace of its own, in which an empty tmpfs hides `directory`.
void hide(const std::string& directory, const std::string& options = {}, unsigned long flags = 0);
// The same for one file, which then reads as `text`.
void fake_file(const std::string& path, const std::string& text);
void write_text(const std::string& path, const std::string& text);

// Gives up root for good. Skips the test without it.
void become_user(uid_t user);
// Sets the soft limit.
void set_limit(int resource, rlim_t value);

// Both sides call it: messages, writes and reads, small and large, on memory of both kinds. Returns
// how many of their bytes were copied directly.
std::uint64_t exercise(HostSide& side);
// As converse(), with one script for both.
void play_both(const Config& config, const HostScript& script);
// Expects that `rail` has carried payload, and no other.
void expect_only(const Side& side, std::string_view rail);

// The abstract name of an endpoint's Unix socket.
struct UnixName {
  explicit UnixName(std::uint64_t identity);

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size;
};

// A connection to the endpoint's Unix socket or loopback port, on which nothing has been said.
Descriptor call(Path path, const Address& target);
// The text of the Error that `attempt` throws.
std::string error_of(const std::function<void()>& attempt);

}  // namespace polyrail::test
