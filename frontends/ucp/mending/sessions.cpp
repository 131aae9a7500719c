// Open MPI 5's UCX component can neither make a communicator from a group, as sessions do, nor
// revoke one. A rank that needs either takes libfabric, if `polyrail run` has offered both ways.
// The rank decides, since the command may have been a script.
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "open_mpi.h"

namespace polyrail::ucp {
namespace {

// The names of what a loaded file exports and imports.
std::string_view names_in(const dl_phdr_info& file) {
  const std::span segments{file.dlpi_phdr, file.dlpi_phnum};
  const auto dynamic = std::ranges::find(segments, PT_DYNAMIC, &ElfW(Phdr)::p_type);
  if (dynamic == segments.end()) return {};
  ElfW(Addr) start = 0;
  std::size_t size = 0;
  // NOLINTBEGIN(performance-no-int-to-ptr)
  const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(file.dlpi_addr + dynamic->p_vaddr);
  for (; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) start = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  // The loader relocates the entry only where it can write.
  return {reinterpret_cast<const char*>(start < file.dlpi_addr ? file.dlpi_addr + start : start),
          size};
  // NOLINTEND(performance-no-int-to-ptr)
}

// Bindings name every call, whatever the program does.
bool makes_communicators_from_groups() {
  const auto imports_the_call = [](dl_phdr_info* file, std::size_t, void*) noexcept -> int {
    const std::string_view path{file->dlpi_name};
    if (path.find("/libmpi") != path.npos || path.find("/mpi4py/") != path.npos) return 0;
    // This is in the names for C and for Fortran, and in that for an intercommunicator.
    return names_in(*file).find("omm_create_from_group") != path.npos ? 1 : 0;
  };
  return dl_iterate_phdr(imports_the_call, nullptr) != 0;
}

bool needs_libfabric() {
  const std::string_view tolerant = variable("OMPI_MCA_mpi_ft_enable");
  if (!tolerant.empty() && tolerant != "0" && tolerant != "false") return true;
  // MPI_Init would have left the first state by now, so this is MPI_Session_init.
  const int* const state = mpi_symbol<int>("ompi_mpi_state");
  return (state != nullptr && *state == 0) || makes_communicators_from_groups();
}

// A component that is a file of its own has not been loaded yet.
bool has_libfabric_component() {
  if (mpi_symbol<char>("mca_btl_ofi_component") != nullptr) return true;
  Dl_info library{};
  if (dladdr(mpi_symbol<int>("ompi_mpi_state"), &library) == 0) return false;
  const std::string_view path{library.dli_fname};
  const std::string file = std::string(path.substr(0, path.rfind('/'))) + "/openmpi/mca_btl_ofi.so";
  return access(file.c_str(), R_OK) == 0;
}

void choose_the_way() {
  const std::string_view layer = variable("OMPI_MCA_pml");
  const bool has_both_ways = (layer == "ucx" || layer == "^cm") &&
                             variable("OMPI_MCA_btl_ofi_mode") == "0" && is_offered_polyrail();
  if (!has_both_ways || !needs_libfabric() || !has_libfabric_component()) return;
  // These are what `--via libfabric` sets.
  setenv("OMPI_MCA_pml", "ob1", 1);
  setenv("OMPI_MCA_btl", "self,ofi", 1);
  setenv("OMPI_MCA_btl_ofi_mode", "2", 1);
  unsetenv("OMPI_MCA_mpi_leave_pinned");
  // An earlier call, such as MPI_Info_create, may have read that variable already.
  if (int* const leave_pinned = mpi_symbol<int>("opal_leave_pinned")) *leave_pinned = -1;
}

}  // namespace

// Both MPI_Init and MPI_Session_init call this, and the first call chooses the components.
extern "C" [[gnu::visibility("default")]] int ompi_mpi_instance_init(int level, void* hints,
                                                                     void* handler, void* instance,
                                                                     int argc, char** argv) noexcept
    try {
  static std::once_flag chosen;
  std::call_once(chosen, choose_the_way);
  const auto theirs = mpi_symbol("ompi_mpi_instance_init", ompi_mpi_instance_init);
  return theirs(level, hints, handler, instance, argc, argv);
} catch (const std::exception&) {
  return out_of_resource;
}

}  // namespace polyrail::ucp
