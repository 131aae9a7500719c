#include "name.h"

#include <polyrail/datagram.h>

#include <string_view>

#include "base/bytes.h"
#include "base/words.h"

namespace polyrail::fi {
namespace {

// A datagram endpoint's address has no text form in the library, so it gets that of an Address.
constexpr std::string_view name_prefix = "polyrail:";

Name datagram_name_from(std::string_view text) {
  const auto bytes = text.starts_with(name_prefix)
                         ? words::from_hexadecimal(text.substr(name_prefix.size()))
                         : std::nullopt;
  if (!bytes || bytes->size() != sizeof(Name))
    throw Error(Status::invalid_argument, "the node is not a text of fi_av_straddr()");
  const auto name = load<Name>(bytes->data());
  polyrail::DatagramEndpoint::check_address(name);
  return name;
}

}  // namespace

void check_name(const Name& name, fi_ep_type type) {
  if (name == own_name()) return;
  if (type == FI_EP_DGRAM) return polyrail::DatagramEndpoint::check_address(name);
  Address::from_bytes(name);
}

Name name_from_text(const char* node, const char* service, fi_ep_type type) {
  if (node == nullptr || service != nullptr) {
    throw Error(Status::invalid_argument,
                "a host and a port cannot name a peer, since they lack its secret: exchange the "
                "results of fi_getname(), or give the text of fi_av_straddr() as the node alone");
  }
  return type == FI_EP_DGRAM ? datagram_name_from(node) : Address::from_text(node).compact();
}

std::string text_of_name(const Name& name, fi_ep_type type) {
  if (name == own_name()) return "self";
  check_name(name, type);
  return std::string(name_prefix) + words::to_hexadecimal(name);
}

}  // namespace polyrail::fi
