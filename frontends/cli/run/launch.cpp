// Finds our two libraries, has the variables reach every host, and executes the command.
#include "launch.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "base/printable.h"
#include "fail.h"
#include "os/launcher.h"
#include "program.h"
#include "text.h"

namespace polyrail::cli {
namespace {

namespace fs = std::filesystem;

// A library lies beside the command, in a build tree, or in an installed one.
class Library {
 public:
  Library(const char* name, const char* installed_folder) : name_(name) {
    const fs::path home = fs::read_symlink("/proc/self/exe").parent_path();
    for (const char* way : {".", "../lib", installed_folder}) {
      const fs::path file = (home / way / name).lexically_normal();
      if (file_.empty() && access(file.c_str(), R_OK) == 0) file_ = file;
      tried_ += (tried_.empty() ? "" : ", ") + printable(file.parent_path().string());
    }
  }

  [[nodiscard]] bool exists() const { return !file_.empty(); }
  [[nodiscard]] std::string absence() const {
    return fmt::format("{} in any of {}", name_, tried_);
  }
  // Throws unless the file exists, and a list of paths can hold its name.
  [[nodiscard]] const fs::path& file() const {
    if (!exists()) fail("cannot find {}", absence());
    if (file_.native().find(':') != std::string::npos) {
      fail("{} cannot be loaded, since its path has a colon", printable(file_.native()));
    }
    return file_;
  }

 private:
  const char* name_;
  fs::path file_;
  std::string tried_;
};

// The loader splits LD_PRELOAD at blanks too, but not the list of folders that it searches.
void preload(Environment& environment, const fs::path& file) {
  const bool has_blank = file.native().find(' ') != std::string::npos;
  if (has_blank) environment.add_to_list("LD_LIBRARY_PATH", ':', file.parent_path().native());
  environment.add_to_list("LD_PRELOAD", ':', (has_blank ? file.filename() : file).native());
  // A program with AddressSanitizer would refuse to start, lest we had replaced its malloc.
  environment.add_to_list("ASAN_OPTIONS", ':', "verify_asan_link_order=0");
  // UCX's own libraries are still loaded, and take half a second to hook the memory calls.
  environment.suggest("UCX_MEM_EVENTS", "no");
  // NIXL would bind its calls to its own copy of UCX.
  if (!environment["NIXL_UCX_DEEPBIND"].empty()) environment.choose("NIXL_UCX_DEEPBIND", "0");
}

std::vector<std::string> names_for_other_hosts(const Environment& environment) {
  std::vector<std::string> names;
  for (const auto& [name, value] : environment.wanted()) {
    if (!name.starts_with("OMPI_")) names.push_back(name);
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text{*entry};
    if (text.starts_with("POLYRAIL_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  return names;
}

// MPICH and Slurm send the whole environment to other hosts, but Open MPI only its own variables.
void reach_other_hosts(Environment& environment, const std::vector<std::string>& command) {
  const std::vector<std::string> names = names_for_other_hosts(environment);

  // Open MPI 5 has PMIx collect them. Setting its list would drop the default.
  const char* collected = "PMIX_MCA_pmdl_ompi_include_envars";
  environment.suggest(collected, "OMPI_*,OPAL_*");
  for (const std::string& name : names) environment.add_to_list(collected, ',', name);

  // Open MPI 4 refuses its public list beside -x. The list that holds a tuning file's -x lines goes
  // with -x, but not with the public one, and setting it would hide such a file's own.
  const char* list = "OMPI_MCA_mca_base_env_list";
  char separator = ';';
  if (std::getenv(list) == nullptr) {
    list = "OMPI_MCA_mca_base_env_list_internal";
    const auto has_own_list = [](std::string_view word) {
      return word == "mca_base_env_list" || word == "--tune" || word == "-tune";
    };
    if (std::ranges::any_of(command, has_own_list)) return;
  } else if (const std::string own = environment["OMPI_MCA_mca_base_env_list_delimiter"];
             own.size() == 1) {
    separator = own[0];
  }
  for (const std::string& name : names) environment.add_to_list(list, separator, name);
}

Environment environment_for(const RunArguments& arguments) {
  const Library ucp{"libpolyrail-ucp.so", INSTALLED_LIBRARY_FOLDER};
  const Library provider{"libpolyrail-fi.so", INSTALLED_LIBRARY_FOLDER "/libfabric"};
  if (!ucp.exists() && !provider.exists()) {
    fail("cannot find {}, nor {}", ucp.absence(), provider.absence());
  }
  std::optional<Interface> via = arguments.via;
  if (!via && !ucp.exists()) via = Interface::libfabric;

  Environment environment;
  // The UCP library is preloaded for libfabric too, since it tells when nothing was carried.
  if (ucp.exists() || via == Interface::ucp) preload(environment, ucp.file());
  const bool has_provider = via ? via == Interface::libfabric : provider.exists();
  if (has_provider) {
    environment.add_to_list("FI_PROVIDER_PATH", ':', provider.file().parent_path().native());
    // A server in Python may need another provider, such as EFA's for NCCL.
    const bool is_server =
        !arguments.command.empty() && is_python(arguments.command[0]) && !os::is_mpi_rank();
    choose_provider(environment, via || !is_server);
  }

  std::optional<OpenMpi> likely;
  if (!via) likely = find_open_mpi(arguments.command);
  choose_for_open_mpi(environment, via, likely, has_provider);
  choose_for_mpich(environment, via);
  // Ranks are siblings, which Yama keeps from copying directly unless they name their launcher.
  environment.suggest("POLYRAIL_SHM_PTRACER", "on");
  reach_other_hosts(environment, arguments.command);
  return environment;
}

[[noreturn]] void become(std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const std::string reason = error_text();
  fail("cannot run \"{}\": {}", printable(command[0]), reason);
}

}  // namespace

void run_on_polyrail(RunArguments arguments) {
  if (arguments.print) {
    print(environment_for(arguments).as_shell_commands());
    return;
  }
  if (arguments.command.empty()) fail("name a command, as in: polyrail run -- mpirun -np 4 ./app");
  environment_for(arguments).apply();
  become(arguments.command);
}

}  // namespace polyrail::cli
