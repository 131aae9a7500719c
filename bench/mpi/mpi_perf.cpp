// Times messages between two MPI ranks, and prints a JSON line for each case. It needs only MPI.
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

namespace {

constexpr const char* usage =
    "usage: mpirun -np 2 mpi_perf SECONDS CASE...\n"
    "A case is latency:BYTES or bandwidth:BYTES:WINDOW, and lasts about SECONDS.\n"
    "With - as the only case, each rank reads the cases from its own standard input.\n";
constexpr int data_tag = 1;
constexpr int reply_tag = 2;

struct Case {
  int size = 0;
  int window = 0;  // 0 for a ping-pong
};

std::optional<Case> parse_case(const char* text) {
  Case parsed;
  int end = 0;
  const bool known =
      std::sscanf(text, "latency:%9d%n", &parsed.size, &end) == 1 ||
      (std::sscanf(text, "bandwidth:%9d:%5d%n", &parsed.size, &parsed.window, &end) == 2 &&
       parsed.window > 0);
  if (!known || parsed.size < 0 || text[end] != '\0') return std::nullopt;
  return parsed;
}

// One buffer each way is reused, as in `polyrail perf`.
class Side {
 public:
  Side(int rank, Case timed)
      : leads_(rank == 0),
        peer_(1 - rank),
        case_(timed),
        out_(timed.size, 1),
        in_(timed.size, 2),
        requests_(timed.window) {}

  // A round trip is two messages.
  double messages_per_second(double seconds) {
    long iterations = 1;
    double taken = time(iterations);  // opens the connection, and touches the memory
    if (taken < seconds) taken = time(iterations);
    while (taken < seconds / 8) taken = time(iterations *= 2);
    iterations = std::max(1L, static_cast<long>(static_cast<double>(iterations) * seconds / taken));
    const long messages = iterations * (case_.window == 0 ? 2 : case_.window);
    return static_cast<double>(messages) / time(iterations);
  }

 private:
  // Both ranks get the leader's time, so that they choose the same counts.
  double time(long iterations) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (long done = 0; done < iterations; ++done) case_.window == 0 ? ping_pong() : stream();
    double taken = MPI_Wtime() - start;
    MPI_Bcast(&taken, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return taken;
  }

  void ping_pong() {
    if (leads_) MPI_Send(out_.data(), case_.size, MPI_BYTE, peer_, data_tag, MPI_COMM_WORLD);
    MPI_Recv(in_.data(), case_.size, MPI_BYTE, peer_, data_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!leads_) MPI_Send(out_.data(), case_.size, MPI_BYTE, peer_, data_tag, MPI_COMM_WORLD);
  }

  // A window of messages, and a reply once all have arrived.
  void stream() {
    for (MPI_Request& request : requests_) {
      if (leads_) {
        MPI_Isend(out_.data(), case_.size, MPI_BYTE, peer_, data_tag, MPI_COMM_WORLD, &request);
      } else {
        MPI_Irecv(in_.data(), case_.size, MPI_BYTE, peer_, data_tag, MPI_COMM_WORLD, &request);
      }
    }
    MPI_Waitall(case_.window, requests_.data(), MPI_STATUSES_IGNORE);
    if (leads_) {
      MPI_Recv(nullptr, 0, MPI_BYTE, peer_, reply_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Send(nullptr, 0, MPI_BYTE, peer_, reply_tag, MPI_COMM_WORLD);
    }
  }

  bool leads_;
  int peer_;
  Case case_;
  std::vector<char> out_;
  std::vector<char> in_;
  std::vector<MPI_Request> requests_;
};

void report(Case timed, double seconds, int rank) {
  const double rate = Side{rank, timed}.messages_per_second(seconds);
  if (rank != 0) return;
  std::printf(R"({"test":"%s","size":%d,"messages_per_s":%.3f,"bytes_per_s":%.0f)",
              timed.window == 0 ? "latency" : "bandwidth", timed.size, rate, rate * timed.size);
  if (timed.window == 0) std::printf(R"(,"latency_ns":%.1f)", 1e9 / rate);
  std::puts("}");
  std::fflush(stdout);
}

// Both ranks sleep between cases, so other jobs can take turns with this one.
bool serve(double seconds, int rank) {
  for (std::string word; std::cin >> word;) {
    const auto timed = parse_case(word.c_str());
    if (!timed) return false;
    report(*timed, seconds, rank);
  }
  return true;
}

bool run(int argc, char** argv, int rank) {
  char* end = nullptr;
  const double seconds = argc > 2 ? std::strtod(argv[1], &end) : 0;
  if (!(seconds > 0 && seconds < 1e6) || *end != '\0') return false;
  if (argc == 3 && std::string{argv[2]} == "-") return serve(seconds, rank);
  if (!std::all_of(argv + 2, argv + argc, parse_case)) return false;
  for (int index = 2; index < argc; ++index) report(*parse_case(argv[index]), seconds, rank);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const bool understood = ranks == 2 && run(argc, argv, rank);
  if (!understood && rank == 0) std::fputs(usage, stderr);
  MPI_Finalize();
  return understood ? 0 : 1;
}
