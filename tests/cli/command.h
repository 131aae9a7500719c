// Runs the real polyrail command, and collects what it prints.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "descriptor.h"

namespace polyrail::cli {

struct Outcome {
  int status = -1;  // 128 + the signal, if one killed it
  std::string out;
  std::string err;
};

struct Launch {
  // Added to ours, which loses its POLYRAIL_ variables. Unless told, only loopback rails are used.
  std::vector<std::string> environment{};
  std::string program{};  // if not the one in the build tree
  int err = -1;           // a descriptor for stderr, if it is not to be collected
};

// The command finds the model in the place of the CUDA driver.
Launch with_cuda_model(std::vector<std::string> environment = {});

// Each wait throws if it lasts so long that the command must be stuck.
class Command {
 public:
  // `arguments` are separated by spaces.
  explicit Command(std::string_view arguments, const Launch& launch = {});
  ~Command();
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  // The first line, once it is whole.
  [[nodiscard]] std::string await_out_line() const;
  [[nodiscard]] std::string await_err_line() const;
  Outcome finish();

 private:
  Descriptor out_;
  Descriptor err_;
  pid_t pid_ = 0;
};

inline Outcome run(std::string_view arguments, const Launch& launch = {}) {
  return Command{arguments, launch}.finish();
}

// Options for a run that prints a line soon, and then goes on until it is stopped.
std::string endless_run();

// HOST:PORT: where a listener says that it listens, or where a loopback socket is bound.
std::string place_of(const Command& listener);
std::string place_of(const Descriptor& socket);
Descriptor connect_to_listener(const Command& listener);

}  // namespace polyrail::cli
