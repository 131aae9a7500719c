// Makes text safe for a log or a terminal.
#pragma once

#include <string>
#include <string_view>

namespace polyrail {

// Escapes control characters, so that text from a user or a peer stays one line of plain text.
std::string printable(std::string_view text);

}  // namespace polyrail
