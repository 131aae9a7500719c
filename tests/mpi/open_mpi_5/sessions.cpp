// mpi_sessions session|group|revoke, on two ranks: what Open MPI 5 cannot do on UCX. It is no part
// of mpi_check, since a program that names MPI_Comm_create_from_group takes libfabric.
#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>
#include <string_view>
#include <vector>

#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>

namespace {

bool exchanges_a_long_message(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  constexpr int count = 1 << 20;
  std::vector<int> numbers(count, rank);
  MPI_Sendrecv_replace(numbers.data(), count, MPI_INT, 1 - rank, 0, 1 - rank, 0, comm,
                       MPI_STATUS_IGNORE);
  return numbers == std::vector<int>(count, 1 - rank);
}

bool a_group_makes_a_communicator(MPI_Group group) {
#ifdef NAMES_THE_CALL
  const auto create = MPI_Comm_create_from_group;
#else
  const auto create = reinterpret_cast<decltype(&MPI_Comm_create_from_group)>(
      dlsym(RTLD_DEFAULT, "MPI_Comm_create_from_group"));
#endif
  MPI_Comm comm{};
  if (create(group, "polyrail.test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm) != MPI_SUCCESS)
    return false;
  const bool works = exchanges_a_long_message(comm);
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  return works;
}

bool a_session_makes_a_communicator() {
  // This has Open MPI read some of its variables before the session starts.
  MPI_Info hints{};
  MPI_Info_create(&hints);
  MPI_Session session{};
  MPI_Session_init(hints, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Info_free(&hints);
  MPI_Group group{};
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  const bool works = a_group_makes_a_communicator(group);
  MPI_Session_finalize(&session);
  return works;
}

bool a_revocation_ends_a_receive() {
  MPI_Comm comm{};
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  if (!exchanges_a_long_message(comm)) return false;
  MPI_Barrier(MPI_COMM_WORLD);
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  if (rank == 0) return MPIX_Comm_revoke(comm) == MPI_SUCCESS;
  return MPI_Recv(&rank, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE) == MPIX_ERR_REVOKED;
}

bool passes(std::string_view name) {
  if (name == "session") return a_session_makes_a_communicator();
  MPI_Init(nullptr, nullptr);
  MPI_Group all{};
  MPI_Comm_group(MPI_COMM_WORLD, &all);
  const bool works =
      name == "group" ? a_group_makes_a_communicator(all) : a_revocation_ends_a_receive();
  MPI_Finalize();
  return works;
}

}  // namespace

int main(int argc, char** argv) { std::puts(argc == 2 && passes(argv[1]) ? "passed" : "failed"); }
#endif
