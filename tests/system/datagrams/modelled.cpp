// The rails that any machine can test on.
#include "pair.h"

namespace polyrail::test {

std::vector<Medium> media() {
  return {{"udp", [](const auto& body) { body("tcp:lo", "tcp:lo"); }}};
}

}  // namespace polyrail::test
