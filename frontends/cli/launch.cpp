// Finds the provider, sets the environment for every MPI at once, and executes the command. The
// command may be a script, so nothing here depends on which MPI it starts. docs/mpi.md has more.
#include "launch.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string_view>

#include "base/printable.h"
#include "fail.h"
#include "text.h"

namespace polyrail::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* provider_file = "libpolyrail-fi.so";

struct Choice {
  const char* name;
  const char* value;
};

// Each leaves the MPI one way to go, so a provider that does not load is an error.
constexpr std::array choices{
    Choice{"FI_PROVIDER", "polyrail"},
    // Open MPI's messages. These also override a site's parameter file, such as Debian's.
    Choice{"OMPI_MCA_pml", "cm"},
    Choice{"OMPI_MCA_mtl", "ofi"},
    Choice{"OMPI_MCA_opal_common_ofi_provider_include", "polyrail"},
    // Open MPI's windows. Its sm component stays, for shared windows, but at 100 it comes second.
    Choice{"OMPI_MCA_btl", "self,ofi"},
    Choice{"OMPI_MCA_osc", "^ucx"},
    Choice{"OMPI_MCA_osc_rdma_btls", "ofi"},
    Choice{"OMPI_MCA_osc_rdma_priority", "101"},
    // Short accumulates would ask its ofi component for any operation, and that aborts on all but
    // two. They hold the window's lock anyway.
    Choice{"OMPI_MCA_osc_rdma_network_max_amo", "0"},
    // MPICH, which would keep the traffic within a host to itself.
    Choice{"MPIR_CVAR_CH4_NETMOD", "ofi"},
    Choice{"MPIR_CVAR_NOLOCAL", "1"},
};

// Gives an environment variable, or an empty string if it is not set.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void set(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) != 0) fail("cannot set {}: {}", name, error_text());
}

void add_to_list(const char* name, char separator, std::string_view item) {
  const std::string list = variable(name);
  if (std::ranges::count(split(list, separator), item) > 0) return;
  set(name, list.empty() ? std::string{item} : list + separator + std::string{item});
}

void choose(const Choice& choice) {
  const std::string given = variable(choice.name);
  if (given.empty()) {
    set(choice.name, choice.value);
  } else if (given != choice.value) {
    std::cerr << fmt::format(
        "polyrail: warn: {}=\"{}\" is kept, but traffic may then not go through polyrail. "
        "Unset it to get \"{}\"\n",
        choice.name, printable(given), choice.value);
  }
}

// The provider lies beside the command, in a build tree, or in an installed one.
fs::path provider_folder() {
  const fs::path home = fs::read_symlink("/proc/self/exe").parent_path();
  std::string tried;
  for (const char* way : {".", "../lib", INSTALLED_PROVIDER_FOLDER}) {
    const fs::path file = (home / way / provider_file).lexically_normal();
    if (access(file.c_str(), R_OK) == 0) return file.parent_path();
    tried += (tried.empty() ? "" : ", ") + printable(file.parent_path().string());
  }
  fail("cannot find the libfabric provider, {}, in any of {}", provider_file, tried);
}

std::vector<std::string> names_for_other_hosts() {
  std::vector<std::string> names{"FI_PROVIDER", "FI_PROVIDER_PATH"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text{*entry};
    if (text.starts_with("POLYRAIL_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  return names;
}

// MPICH sends the whole environment to other hosts, but Open MPI only its own variables.
void reach_other_hosts(const std::vector<std::string>& command) {
  const std::vector<std::string> names = names_for_other_hosts();

  // Open MPI 5 has PMIx collect them. Setting its list would drop the default.
  const char* collected = "PMIX_MCA_pmdl_ompi_include_envars";
  if (variable(collected).empty()) set(collected, "OMPI_*,OPAL_*");
  for (const std::string& name : names) add_to_list(collected, ',', name);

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
  } else if (const std::string own = variable("OMPI_MCA_mca_base_env_list_delimiter");
             own.size() == 1) {
    separator = own[0];
  }
  for (const std::string& name : names) add_to_list(list, separator, name);
}

}  // namespace

void run_on_provider(std::vector<std::string> command) {
  if (command.empty()) fail("name a command, as in: polyrail run -- mpirun -np 4 ./app");
  const std::string folder = provider_folder();
  if (folder.find(':') != std::string::npos) {
    fail("libfabric cannot load a provider from {}, since the path has a colon", printable(folder));
  }
  add_to_list("FI_PROVIDER_PATH", ':', folder);
  for (const Choice& choice : choices) choose(choice);
  // Ranks are siblings, which Yama keeps from copying directly unless they name their launcher.
  if (variable("POLYRAIL_SHM_PTRACER").empty()) set("POLYRAIL_SHM_PTRACER", "on");
  reach_other_hosts(command);

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const std::string reason = error_text();
  fail("cannot run \"{}\": {}", printable(command[0]), reason);
}

}  // namespace polyrail::cli
