// Times patterns of communication between two MPI ranks, and prints a JSON line for each case. It
// needs only MPI.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr const char* usage =
    "usage: mpirun -np 2 mpi_perf SECONDS PATTERN:BYTES[:WINDOW]...\n"
    "Each case lasts about SECONDS, and its bytes are then checked. The patterns are:\n"
    "  latency       a ping-pong; a round trip counts as two messages\n"
    "  any-source    the same, received from MPI_ANY_SOURCE with MPI_ANY_TAG\n"
    "  probe         the same, with MPI_Probe before each receive\n"
    "  strided       the same, in blocks of 64 bytes that lie 128 apart\n"
    "  bandwidth     a burst of WINDOW messages, and then a reply\n"
    "  exchange      both ranks send WINDOW messages and receive as many\n"
    "  allreduce     a sum of doubles\n"
    "  alltoall      BYTES for each rank\n"
    "  put, get      WINDOW of them and a flush, on memory of MPI_Win_create\n"
    "  fetch-and-op  the same for a sum of 8 bytes\n"
    "With - as the only case, each rank reads the cases from its own standard input.\n";
constexpr int data_tag = 1;
constexpr int reply_tag = 2;
constexpr int block_bytes = 64;
constexpr int stride_bytes = 128;

enum class Pattern : std::uint8_t {
  latency,
  any_source,
  probe,
  strided,
  bandwidth,
  exchange,
  allreduce,
  alltoall,
  put,
  get,
  fetch_and_op,
};

struct Kind {
  std::string_view name;
  Pattern pattern;
  int unit = 1;  // A size is a multiple of this.
  bool has_window = false;
};

constexpr std::array kinds{
    Kind{"latency", Pattern::latency},
    Kind{"any-source", Pattern::any_source},
    Kind{"probe", Pattern::probe},
    Kind{"strided", Pattern::strided, block_bytes},
    Kind{"bandwidth", Pattern::bandwidth, 1, true},
    Kind{"exchange", Pattern::exchange, 1, true},
    Kind{"allreduce", Pattern::allreduce, sizeof(double)},
    Kind{"alltoall", Pattern::alltoall},
    Kind{"put", Pattern::put, 1, true},
    Kind{"get", Pattern::get, 1, true},
    Kind{"fetch-and-op", Pattern::fetch_and_op, sizeof(std::int64_t), true},
};

struct Case {
  Kind kind;
  int size = 0;
  int window = 1;

  bool is(Pattern pattern) const { return kind.pattern == pattern; }
  bool is_ping_pong() const { return kind.pattern <= Pattern::strided; }
  bool is_one_sided() const { return kind.pattern >= Pattern::put; }
  int buffer_bytes() const {
    return is(Pattern::strided) || is(Pattern::alltoall) ? 2 * size : size;
  }
};

std::optional<Case> parse_case(const char* text) {
  const std::string_view name{text, std::strcspn(text, ":")};
  const auto* const kind = std::ranges::find(kinds, name, &Kind::name);
  if (kind == kinds.end()) return std::nullopt;
  Case parsed{*kind};
  const char* const numbers = text + name.size();
  int end = 0;
  const int found = std::sscanf(numbers, ":%9d%n:%5d%n", &parsed.size, &end, &parsed.window, &end);
  const bool well_formed = (found == 1 || (found == 2 && kind->has_window)) && numbers[end] == '\0';
  if (!well_formed || parsed.size < 0 || parsed.window < 1 || parsed.size % kind->unit != 0 ||
      (parsed.is(Pattern::fetch_and_op) && parsed.size != kind->unit)) {
    return std::nullopt;
  }
  return parsed;
}

// What a rank sends. No byte is zero, which is what a buffer holds before it receives.
char byte_of(int rank, int index) { return static_cast<char>(1 + (index + 100 * rank) % 251); }

// One buffer each way is reused, as in `polyrail perf`.
class Side {
 public:
  Side(int rank, Case timed)
      : rank_(rank),
        peer_(1 - rank),
        case_(timed),
        out_(timed.buffer_bytes()),
        in_(timed.buffer_bytes()),
        requests_(2 * static_cast<std::size_t>(timed.window), MPI_REQUEST_NULL),
        fetched_(timed.window),
        count_(timed.size) {
    for (int index = 0; index < case_.buffer_bytes(); ++index) out_[index] = byte_of(rank_, index);
    if (case_.is(Pattern::allreduce)) {
      for (int index = 0; index < case_.size; index += sizeof(double)) {
        const double term = byte_of(rank_, index);
        std::memcpy(&out_[index], &term, sizeof term);
      }
    }
    if (case_.is(Pattern::strided)) {
      MPI_Type_vector(case_.size / block_bytes, block_bytes, stride_bytes, MPI_BYTE, &type_);
      MPI_Type_commit(&type_);
      count_ = 1;
    }
    if (case_.is_one_sided()) {
      char* const exposed = (case_.is(Pattern::get) ? out_ : in_).data();
      MPI_Win_create(exposed, case_.size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
      MPI_Win_lock_all(0, window_);
    }
  }

  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;

  ~Side() {
    if (case_.is(Pattern::strided)) MPI_Type_free(&type_);
    if (case_.is_one_sided()) {
      MPI_Win_unlock_all(window_);
      MPI_Win_free(&window_);
    }
  }

  // A round trip is two messages. An exchange or a collective call is one.
  double messages_per_second(double seconds) {
    long iterations = 1;
    double taken = time(iterations);  // opens the connection, and touches the memory
    if (taken < seconds) taken = time(iterations);
    while (taken < seconds / 8) taken = time(iterations *= 2);
    iterations = std::max(1L, static_cast<long>(static_cast<double>(iterations) * seconds / taken));
    const long messages = iterations * (case_.is_ping_pong() ? 2 : case_.window);
    return static_cast<double>(messages) / time(iterations);
  }

  // Runs the pattern once more, into a cleared buffer. Both ranks get the same answer.
  bool delivers() {
    std::ranges::fill(in_, 0);
    if (case_.is_one_sided()) MPI_Win_sync(window_);
    time(1);
    if (case_.is_one_sided()) MPI_Win_sync(window_);
    int right = in_ == expected() ? 1 : 0;
    if (case_.is(Pattern::fetch_and_op) && leads()) {
      for (int index = 0; index < case_.window; ++index) right &= fetched_[index] == index ? 1 : 0;
    }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return right == 1;
  }

 private:
  bool leads() const { return rank_ == 0; }

  // Both ranks get the leader's time, so that they choose the same counts. The target of a
  // one-sided pattern spends the run in that broadcast, where it polls.
  double time(long iterations) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    if (leads() || !case_.is_one_sided()) {
      for (long done = 0; done < iterations; ++done) step();
    }
    double taken = MPI_Wtime() - start;
    MPI_Bcast(&taken, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return taken;
  }

  void step() {
    if (case_.is_ping_pong()) {
      ping_pong();
    } else if (case_.is_one_sided()) {
      access();
    } else if (case_.is(Pattern::allreduce)) {
      const int terms = case_.size / case_.kind.unit;
      MPI_Allreduce(out_.data(), in_.data(), terms, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    } else if (case_.is(Pattern::alltoall)) {
      MPI_Alltoall(out_.data(), count_, type_, in_.data(), count_, type_, MPI_COMM_WORLD);
    } else {
      stream();
    }
  }

  void ping_pong() {
    if (leads()) MPI_Send(out_.data(), count_, type_, peer_, data_tag, MPI_COMM_WORLD);
    if (case_.is(Pattern::probe)) {
      MPI_Status status;
      MPI_Probe(peer_, data_tag, MPI_COMM_WORLD, &status);
    }
    const bool any = case_.is(Pattern::any_source);
    MPI_Recv(in_.data(), count_, type_, any ? MPI_ANY_SOURCE : peer_, any ? MPI_ANY_TAG : data_tag,
             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!leads()) MPI_Send(out_.data(), count_, type_, peer_, data_tag, MPI_COMM_WORLD);
  }

  // A window of messages goes both ways, or one way with a reply once all have arrived.
  void stream() {
    const bool both_ways = case_.is(Pattern::exchange);
    int posted = 0;
    for (int left = both_ways || !leads() ? case_.window : 0; left > 0; --left) {
      MPI_Irecv(in_.data(), count_, type_, peer_, data_tag, MPI_COMM_WORLD, &requests_[posted++]);
    }
    for (int left = both_ways || leads() ? case_.window : 0; left > 0; --left) {
      MPI_Isend(out_.data(), count_, type_, peer_, data_tag, MPI_COMM_WORLD, &requests_[posted++]);
    }
    MPI_Waitall(posted, requests_.data(), MPI_STATUSES_IGNORE);
    if (both_ways) return;
    if (leads()) {
      MPI_Recv(nullptr, 0, MPI_BYTE, peer_, reply_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Send(nullptr, 0, MPI_BYTE, peer_, reply_tag, MPI_COMM_WORLD);
    }
  }

  void access() {
    static constexpr std::int64_t one = 1;
    for (std::int64_t& fetched : fetched_) {
      if (case_.is(Pattern::put)) {
        MPI_Put(out_.data(), count_, type_, peer_, 0, count_, type_, window_);
      } else if (case_.is(Pattern::get)) {
        MPI_Get(in_.data(), count_, type_, peer_, 0, count_, type_, window_);
      } else {
        MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, peer_, 0, MPI_SUM, window_);
      }
    }
    MPI_Win_flush(peer_, window_);
  }

  bool receives() const {
    if (case_.is(Pattern::get)) return leads();
    return !leads() || !(case_.is_one_sided() || case_.is(Pattern::bandwidth));
  }

  // What one step leaves in a cleared `in_`.
  std::vector<char> expected() const {
    std::vector<char> bytes(in_.size());
    if (!receives()) return bytes;
    for (int index = 0; index < case_.buffer_bytes(); ++index) {
      if (case_.is(Pattern::alltoall)) {
        bytes[index] = byte_of(index / case_.size, rank_ * case_.size + index % case_.size);
      } else if (case_.is(Pattern::allreduce)) {
        const double sum = byte_of(0, index) + byte_of(1, index);
        if (index % case_.kind.unit == 0) std::memcpy(&bytes[index], &sum, sizeof sum);
      } else if (case_.is(Pattern::fetch_and_op)) {
        const std::int64_t sum = case_.window;
        std::memcpy(bytes.data(), &sum, sizeof sum);
      } else if (!case_.is(Pattern::strided) || index % stride_bytes < block_bytes) {
        bytes[index] = byte_of(peer_, index);
      }
    }
    return bytes;
  }

  int rank_;
  int peer_;
  Case case_;
  std::vector<char> out_;
  std::vector<char> in_;
  std::vector<MPI_Request> requests_;
  std::vector<std::int64_t> fetched_;
  int count_;
  MPI_Datatype type_ = MPI_BYTE;
  MPI_Win window_ = MPI_WIN_NULL;
};

void report(Case timed, double seconds, int rank) {
  double rate = 0;
  {
    Side side{rank, timed};
    rate = side.messages_per_second(seconds);
    if (!side.delivers()) {
      std::cerr << "mpi_perf: wrong bytes in " << timed.kind.name << ':' << timed.size << '\n';
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
  if (rank != 0) return;
  std::printf(R"({"test":"%s","size":%d,"messages_per_s":%.3f,"bytes_per_s":%.0f)",
              std::string{timed.kind.name}.c_str(), timed.size, rate, rate * timed.size);
  if (timed.window == 1) std::printf(R"(,"latency_ns":%.1f)", 1e9 / rate);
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
