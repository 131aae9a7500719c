// Network namespaces, so that a test can have any addresses and cut any link.
#pragma once

#include <string>
#include <vector>

#include "support/side.h"

namespace polyrail::test {

// Moves this process, which must have one thread, to a new namespace that has only loopback.
// Does nothing where that is not permitted.
void try_own_network();
// The same, but skips the test where it is not permitted.
void need_own_network();

// Runs lines of ip(8) commands, each without the leading "ip". Throws if one fails, or if this
// process is in a namespace that no test made.
void ip(const std::string& commands);
// An interface that has just got its carrier may drop packets for up to a second.
void await_running(const std::string& interface);

// Resets this process's TCP connections, or only those from one IPv4 address of its own.
void reset_connections(const std::string& from = {});

// A further namespace, which starts with only loopback: a host, a switch or a router. Any thread of
// any process of the test may work on it.
class Network {
 public:
  // Throws unless need_own_network() came first.
  Network();

  // Moves the calling thread here for good.
  void enter() const;
  // Runs `body` here, and moves the thread back.
  void visit(const std::function<void()>& body) const;

  void ip(const std::string& commands) const;
  // These two skip the test if they fail, since the kernel may lack their modules.
  void tc(const std::string& commands) const;
  void nft(const std::string& commands) const;
  // Changes a setting under /proc/sys/net.
  void set(const std::string& name, int value) const;

  // Joins the two by a veth pair for each name, and waits for the carriers. The other network's
  // interfaces have `prefix` before the name.
  void cable(const Network& other, const std::vector<std::string>& names,
             const std::string& prefix = {}) const;
  // As the kernel counts them, headers included.
  [[nodiscard]] std::uint64_t bytes_sent(const std::string& interface) const;

 private:
  Descriptor namespace_;
};

// A side that keeps its context, to expose memory.
struct HostSide : Side {
  HostSide(const Context& own, const EndpointOptions& options, Line& to_peer)
      : Side(std::make_shared<Endpoint>(own, options), to_peer), context(own) {}
  // For a further peer of an endpoint that is open.
  HostSide(std::shared_ptr<Endpoint> open, Context own, Line& to_peer)
      : Side(std::move(open), to_peer), context(std::move(own)) {}

  Context context;
};

using HostScript = std::function<void(HostSide&)>;

// One host's part in a conversation. `setup` is a list of ip commands.
struct Host {
  Config config{};
  EndpointOptions options{};
  std::string setup{};
  HostScript script;
};

struct TwoHosts {
  // As the free converse(): the near host's script runs in this process, the far one's in a child.
  void converse(const Host& near_host, const Host& far_host) const;

  Network near;
  Network far;
};

// Runs `body` isolated, on the near one of two hosts that nothing joins yet.
void on_two_hosts(const std::function<void(const TwoHosts&)>& body,
                  Clock::duration allowed = 5 * patience);

}  // namespace polyrail::test
