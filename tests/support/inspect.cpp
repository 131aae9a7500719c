#include "support/inspect.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <sstream>

namespace polyrail::test {
namespace {

std::vector<int> numbers_in(const char* path) {
  DIR* const directory = opendir(path);
  if (directory == nullptr) throw std::system_error(errno, std::generic_category(), path);
  std::vector<int> numbers;
  while (const dirent* entry = readdir(directory)) {
    if (entry->d_name[0] != '.') numbers.push_back(std::stoi(entry->d_name));
  }
  closedir(directory);
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

// By raw calls: the service thread may close the descriptor meanwhile, which is harmless here but
// would be a finding for the thread sanitizer.
bool is_tcp_connection(int fd) {
  int protocol = 0;
  sockaddr_storage far{};
  socklen_t protocol_size = sizeof protocol;
  socklen_t far_size = sizeof far;
  return syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &protocol_size) == 0 &&
         protocol == IPPROTO_TCP && syscall(SYS_getpeername, fd, &far, &far_size) == 0;
}

}  // namespace

std::vector<int> open_descriptors() {
  std::vector<int> descriptors = numbers_in("/proc/self/fd");
  // The listing includes the descriptor that it was read through.
  std::erase_if(descriptors, [](int fd) { return fcntl(fd, F_GETFD) < 0; });
  return descriptors;
}

std::vector<int> tcp_connections() {
  std::vector<int> descriptors = open_descriptors();
  std::erase_if(descriptors, [](int fd) { return !is_tcp_connection(fd); });
  return descriptors;
}

std::vector<int> thread_ids() { return numbers_in("/proc/self/task"); }

std::vector<std::string> shared_mappings() {
  std::vector<std::string> lines;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") != std::string::npos) lines.push_back(line);
  }
  return lines;
}

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

std::chrono::nanoseconds processor_time() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

CapturedLog::CapturedLog()
    : original_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0), "dup"),
      file_(memfd_create("log", MFD_CLOEXEC), "memfd_create") {
  checked(fcntl(file_.get(), F_SETFL, O_APPEND), "fcntl");
  checked(dup2(file_.get(), STDERR_FILENO), "dup2");
}

CapturedLog::~CapturedLog() {
  dup2(original_.get(), STDERR_FILENO);
  std::fputs(text().c_str(), stderr);
}

std::string CapturedLog::text() const {
  std::string text(std::size_t{1} << 20U, '\0');
  text.resize(std::max<ssize_t>(0, pread(file_.get(), text.data(), text.size(), 0)));
  return text;
}

std::size_t CapturedLog::lines_with(std::string_view word) const {
  std::size_t count = 0;
  std::istringstream lines(text());
  for (std::string line; std::getline(lines, line);) {
    if (line.find(word) != std::string::npos) ++count;
  }
  return count;
}

}  // namespace polyrail::test
