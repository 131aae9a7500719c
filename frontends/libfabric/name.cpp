#include "name.h"

#include <fmt/core.h>
#include <polyrail/datagram.h>

#include <charconv>
#include <string_view>

namespace polyrail::fi {
namespace {

// A datagram endpoint's address has no text form in the library, so it gets that of an Address.
constexpr std::string_view name_prefix = "polyrail:";

Name datagram_name_from(std::string_view text) {
  Name name{};
  bool sound = text.starts_with(name_prefix) && text.size() == name_prefix.size() + 2 * sizeof name;
  for (std::size_t i = 0; sound && i < name.size(); ++i) {
    const char* const digits = &text[name_prefix.size() + (2 * i)];
    std::uint8_t value = 0;
    sound = std::from_chars(digits, digits + 2, value, 16).ptr == digits + 2;
    name[i] = std::byte{value};
  }
  if (!sound) throw Error(Status::invalid_argument, "the node is not a text of fi_av_straddr()");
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
  std::string text(name_prefix);
  for (const std::byte byte : name) text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
  return text;
}

}  // namespace polyrail::fi
