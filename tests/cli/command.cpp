// Spawns the command with its output in memory files, which never fill up as pipes do.
#include "command.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

#include "fail.h"
#include "perf/sockets.h"
#include "text.h"

namespace polyrail::cli {
namespace {

void await(std::string_view what, const std::function<bool()>& happened) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{90};
  while (!happened()) {
    if (std::chrono::steady_clock::now() > deadline) fail("gave up waiting for {}", what);
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
}

std::string contents(const Descriptor& file) {
  std::string text;
  std::array<char, 4096> chunk{};
  while (true) {
    const auto got = pread(file.get(), chunk.data(), chunk.size(), static_cast<off_t>(text.size()));
    if (got <= 0) return text;
    text.append(chunk.data(), got);
  }
}

std::string await_line(const Descriptor& file) {
  await("a line of output", [&] { return contents(file).find('\n') != std::string::npos; });
  const std::string text = contents(file);
  return text.substr(0, text.find('\n'));
}

std::vector<std::string> environment_with(std::vector<std::string> variables) {
  const auto add_unless_given = [&variables](std::string_view variable) {
    const std::string_view name = variable.substr(0, variable.find('=') + 1);
    const auto has_name = [name](const std::string& given) { return given.starts_with(name); };
    if (std::ranges::none_of(variables, has_name)) variables.emplace_back(variable);
  };
  add_unless_given("POLYRAIL_RAILS=shm,tcp:lo");
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view{*variable}.starts_with("POLYRAIL_")) add_unless_given(*variable);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Launch with_cuda_model(std::vector<std::string> environment) {
  environment.emplace_back("LD_LIBRARY_PATH=" CUDA_MODEL_DIRECTORY);
  return {.environment = std::move(environment)};
}

Command::Command(std::string_view arguments, const Launch& launch)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  std::vector<std::string> words{launch.program.empty() ? COMMAND_FILE : launch.program};
  for (const auto word : split(arguments, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  auto environment = environment_with(launch.environment);

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, launch.err < 0 ? err_.get() : launch.err,
                                   STDERR_FILENO);
  const int error = posix_spawn(&pid_, words[0].c_str(), &actions, nullptr,
                                pointers_to(words).data(), pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}", words[0], error_text(error));
}

Command::~Command() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Command::await_out_line() const { return await_line(out_); }
std::string Command::await_err_line() const { return await_line(err_); }

Outcome Command::finish() {
  int status = 0;
  await("the command to end", [&] { return waitpid(pid_, &status, WNOHANG) == pid_; });
  pid_ = 0;
  return {.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
          .out = contents(out_),
          .err = contents(err_)};
}

std::string endless_run() {
  std::string options = " --json --seconds 0.2 --size 8";
  for (int i = 0; i < 1000; ++i) options += ",1M";
  return options;
}

std::string place_of(const Command& listener) {
  const std::string line = listener.await_err_line();
  if (line.find("listening on") == std::string::npos) fail("the listener said: {}", line);
  return line.substr(line.rfind(' ') + 1);
}

std::string place_of(const Descriptor& socket) {
  return "127.0.0.1:" + std::to_string(port_of(socket));
}

Descriptor connect_to_listener(const Command& listener) {
  return connect_to(HostPort::parse("", place_of(listener)));
}

}  // namespace polyrail::cli
