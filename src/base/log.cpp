// Turns a message into one safe line, and gives the line in one piece to stderr or to the
// application's sink.
#include "base/log.h"

#include <polyrail/log.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <ctime>

#include "base/printable.h"

namespace polyrail {
namespace {

// The sink is sequentially consistent, so that a thread that calls it sees what the application
// prepared before it set the sink.
std::atomic<LogSink> log_sink{nullptr};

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
