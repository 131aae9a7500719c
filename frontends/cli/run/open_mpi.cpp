#include "open_mpi.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>

#include "program.h"
#include "second_process.h"

namespace polyrail::cli {
namespace {

namespace fs = std::filesystem;

// ompi_info loads every component, which can be slow on a network's file system.
constexpr std::chrono::milliseconds longest_silence{20'000};
constexpr std::size_t longest_answer = 1 << 20;

bool is_launcher(const fs::path& word) {
  const fs::path name = word.stem();
  return name == "mpirun" || name == "mpiexec" || name == "orterun";
}

std::string answer_of(const std::string& program) {
  SecondProcess child{[&program](const Descriptor& socket) {
    const Descriptor nothing{open("/dev/null", O_RDWR | O_CLOEXEC)};
    if (nothing.get() < 0) return -1;
    dup2(nothing.get(), STDIN_FILENO);
    dup2(socket.get(), STDOUT_FILENO);
    dup2(nothing.get(), STDERR_FILENO);
    return execlp(program.c_str(), program.c_str(), "--parsable", nullptr);
  }};
  const Descriptor socket = child.take_socket();
  std::string answer;
  std::array<char, 4096> chunk{};
  pollfd readable{.fd = socket.get(), .events = POLLIN, .revents = 0};
  while (answer.size() < longest_answer && poll(&readable, 1, longest_silence.count()) == 1) {
    const auto got = read(socket.get(), chunk.data(), chunk.size());
    if (got <= 0) return answer;
    answer.append(chunk.data(), got);
  }
  return {};
}

}  // namespace

std::optional<OpenMpi> find_open_mpi(const std::vector<std::string>& command) {
  const auto word = std::ranges::find_if(command, is_launcher);
  const fs::path launcher = word == command.end() ? fs::path{} : program_named(*word);
  const std::string answer = answer_of(launcher.parent_path() / "ompi_info");
  if (answer.find("ompi:version:") == std::string::npos) return std::nullopt;
  return OpenMpi{.is_named = !launcher.empty(),
                 .has_ucx = answer.find("\nmca:pml:ucx:") != std::string::npos,
                 .has_libfabric = answer.find("\nmca:btl:ofi:") != std::string::npos};
}

}  // namespace polyrail::cli
