// Where the library's log goes.
#pragma once

#include <polyrail/config.h>
#include <polyrail/export.h>

#include <string_view>

namespace polyrail {

/// Takes one line of printable text, with no prefix or newline. LogLevel::off marks a report that
/// was asked for. Any thread may call it, also under the library's locks, so it must neither block
/// nor call the library.
using LogSink = void (*)(LogLevel level, std::string_view text) noexcept;

/// Gives the log of every context to `sink`, or with null to stderr again. A call to the last sink
/// may still be under way on return.
POLYRAIL_API void set_log_sink(LogSink sink) noexcept;

}  // namespace polyrail
