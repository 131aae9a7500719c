// Turns a message into one safe line, and gives it in one piece to stderr or the application's
// sink.
#include "base/log.h"

#include <polyrail/log.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <ctime>

namespace polyrail {
namespace {

std::atomic<LogSink> log_sink{nullptr};

// The length of the character that `text` starts with, or 0 for a control or for broken UTF-8.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;

  const std::size_t length = 2U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (byte & 0x3fU);
  }
  // Anything less is an overlong encoding or, below U+00A0, a control that terminals obey.
  constexpr std::array<char32_t, 5> least{0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

// A pipe takes up to PIPE_BUF bytes whole, so such lines never mix with other processes' output.
void end_line(std::string& line) {
  constexpr std::string_view cut = "...\n";
  if (line.size() < PIPE_BUF) {
    line += '\n';
    return;
  }
  std::size_t keep = PIPE_BUF - cut.size();
  while ((static_cast<unsigned char>(line[keep]) & 0xc0U) == 0x80) --keep;
  line.resize(keep);
  line += cut;
}

// A log line must not end the process, as SIGPIPE would once the reader of stderr has gone.
void write_without_sigpipe(std::string_view line) {
  sigset_t broken_pipe;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  sigpending(&pending);

  ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
  while (written < 0 && errno == EINTR) written = ::write(STDERR_FILENO, line.data(), line.size());
  if (written < 0 && errno == EPIPE && sigismember(&pending, SIGPIPE) == 0) {
    const timespec no_wait{};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (const std::size_t length = printable_length(text); length != 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
      text.remove_prefix(1);
    }
  }
  return result;
}

void set_log_sink(LogSink sink) noexcept { log_sink = sink; }

void Log::emit(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  constexpr std::array names{"", "error: ", "warn: ", "info: ", "debug: "};
  const int callers_errno = errno;
  try {
    const std::string text = printable(fmt::vformat(format, args));
    if (const LogSink sink = log_sink) {
      sink(level, text);
    } else {
      std::string line =
          fmt::format("polyrail: {}{}", names.at(static_cast<std::size_t>(level)), text);
      end_line(line);
      write_without_sigpipe(line);
    }
  } catch (...) {
    write_without_sigpipe("polyrail: error: a log message could not be formatted\n");
  }
  errno = callers_errno;
}

}  // namespace polyrail
