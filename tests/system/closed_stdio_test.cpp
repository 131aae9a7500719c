// No descriptor of the library's takes the number of a standard one that the program has closed.
#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>

#include "os/standard_descriptors.h"
#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr std::array standard{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};

// Closes the standard descriptors for as long as it exists, while a thread goes on printing.
class ClosedStdio {
 public:
  ClosedStdio() {
    for (const int fd : standard) saved_.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 3), "fcntl");
    for (const int fd : standard) close(fd);
    printer_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        print();
        std::this_thread::yield();
      }
    });
  }
  ~ClosedStdio() {
    printer_ = {};
    print();
    for (const int fd : standard) dup2(saved_[fd].get(), fd);
    EXPECT_EQ(hits_, 0) << "prints have reached a file";
  }
  ClosedStdio(const ClosedStdio&) = delete;
  ClosedStdio& operator=(const ClosedStdio&) = delete;

 private:
  // It bypasses the thread sanitizer, to which a write that races with an open is a mistake.
  void print() {
    for (const int fd : standard) {
      if (syscall(SYS_write, fd, "printed\n", 8) >= 0 || errno != EBADF) ++hits_;
    }
  }

  std::vector<Descriptor> saved_;
  std::atomic<int> hits_ = 0;
  std::jthread printer_;
};

// The sender's allocate() memory makes it pass a descriptor.
void exchange(Side& side, const Context& context) {
  const Memory memory = context.allocate(large);
  fill(memory.bytes(), 1);
  const Request request = side.endpoint.send(side.peer, 1, memory.bytes());
  side.receive(1, large);
  EXPECT_EQ(side.outcome(request), Status::ok);
  EXPECT_TRUE(holds(memory.bytes(), 1));
  side.meet();
}

PATH_SUITE(StandardDescriptors, remote_paths);

TEST_P(StandardDescriptors, StayOutOfUseWhetherClosedBeforeOrAfterSetUp) {
  for (const bool before : {true, false}) {
    const auto play = [&](Line& line) {
      std::optional<ClosedStdio> closed;
      if (before) closed.emplace();
      const Context context(config);
      Side side(std::make_shared<Endpoint>(context), line);
      if (!before) closed.emplace();
      side.meet();
      exchange(side, context);
      closed.reset();
    };
    on_path([&] {
      Child child(play);
      play(child.line());
    });
  }
}

TEST(StandardDescriptor, ThatIsClosedDuringTheOpeningIsGivenBack) {
  isolated([] {
    const int made = os::open_above_standard([] {
      close(STDIN_FILENO);
      return open("/dev/zero", O_RDONLY | O_CLOEXEC);
    });
    EXPECT_GT(made, STDERR_FILENO);
    EXPECT_EQ(fcntl(made, F_GETFD), FD_CLOEXEC);
    EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
  });
}

}  // namespace
}  // namespace polyrail::test
