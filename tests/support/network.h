// Network namespaces, so that a test can have any addresses and cut any link.
#pragma once

#include <string>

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

}  // namespace polyrail::test
