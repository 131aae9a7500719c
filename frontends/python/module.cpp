// polyrail._core, the extension. polyrail/_core.pyi says what it offers.
#include <sys/uio.h>

#include <climits>
#include <stdexcept>

#include "binding.h"

namespace polyrail::python {
namespace {

std::atomic<int> log_pipe{-1};

// A thread of the library must never wait for the interpreter's lock, so each line goes into a pipe
// that a Python thread reads. It goes whole, or to stderr if the pipe is full.
void pass_on(LogLevel level, std::string_view text) noexcept {
  char digit = static_cast<char>('0' + static_cast<int>(level));
  char newline = '\n';
  std::array<iovec, 3> parts{
      {{&digit, 1},
       {const_cast<char*>(text.data()), std::min<std::size_t>(text.size(), PIPE_BUF - 16)},
       {&newline, 1}}};
  if (writev(log_pipe, parts.data(), parts.size()) >= 0) return;
  std::array prefix = std::to_array("polyrail: ");
  parts[0] = {prefix.data(), prefix.size() - 1};
  std::ignore = writev(STDERR_FILENO, parts.data(), parts.size());
}

void log_to(int descriptor) {
  log_pipe = descriptor;
  set_log_sink(descriptor >= 0 ? pass_on : nullptr);
}

}  // namespace

const Description& described(const std::string& name) {
  static constexpr Description all[] = {
#include "descriptions.inc"
  };
  for (const Description& description : all) {
    if (name == description.name) return description;
  }
  throw std::logic_error("_core.pyi lacks " + name);
}

}  // namespace polyrail::python

NB_MODULE(_core, module) {
  namespace python = polyrail::python;
  // Memory that a peer may still write to is left alive on purpose.
  nanobind::set_leak_warnings(false);
  python::meet_interpreter();
  module.attr("__version__") = polyrail::version();
  python::define(module, "_log_to", python::log_to);
  python::define(module, "_reserve_standard_descriptors",
                 polyrail::os::reserve_standard_descriptors);
  python::bind_storage(module);
  python::bind_memory(module);
  python::bind_endpoint(module);
}
