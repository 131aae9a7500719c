// Cross-memory attach on two cores: the sender writes one half while the receiver reads the other.
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <span>
#include <vector>

#include "mechanisms.h"
#include "second_process.h"
#include "two_cores.h"

namespace polyrail::bench {
namespace {

// Sequentially consistent throughout: beside a system call, that costs nothing.
struct Board {
  std::atomic<char*> source;
  std::atomic<char*> target;
  TwoCores cores;
};

char* await_address(const std::atomic<char*>& address) {
  while (address == nullptr) {
  }
  return address;
}

template <typename Call>
void copy_all(const Call& call, pid_t other, std::span<char> mine, std::span<char> theirs) {
  for (std::size_t done = 0; done < mine.size();) {
    const iovec local{.iov_base = &mine[done], .iov_len = mine.size() - done};
    const iovec remote{.iov_base = &theirs[done], .iov_len = local.iov_len};
    const ssize_t copied = call(other, &local, 1, &remote, 1, 0);
    if (copied <= 0) cli::fail("cross-memory attach does not work here: {}", cli::error_text());
    done += copied;
  }
}

}  // namespace

Count attach_on_two_cores(const Job& job) {
  auto& board = make_shared_with_child<Board>();
  const std::size_t half = job.size / 2;
  // Each side allocates after the fork, so that no page is shared copy-on-write.
  const cli::SecondProcess receiver{[&](Descriptor /*socket*/) -> int {
    cli::pin(job.second_cpus);
    std::vector<char> target(job.size, 'y');
    board.target = target.data();
    const std::span source{await_address(board.source), half};
    const pid_t sender = getppid();
    return board.cores.run_second(
        job, [&] { copy_all(process_vm_readv, sender, std::span{target}.first(half), source); });
  }};
  // Yama would not let a child read its parent. Without Yama this fails, and is not needed.
  prctl(PR_SET_PTRACER, receiver.pid());
  cli::pin(job.first_cpus);
  // Static, because the receiver reads it until the moment it is killed.
  static std::vector<char> source;
  source.assign(job.size, 'x');
  board.source = source.data();
  const auto mine = std::span{source}.subspan(half);
  const auto theirs = std::span{await_address(board.target), job.size}.subspan(half);
  return board.cores.run_first(job,
                               [&] { copy_all(process_vm_writev, receiver.pid(), mine, theirs); });
}

}  // namespace polyrail::bench
