// `polyrail run`: where it finds its libraries, what it sets, and how it becomes the command.
// tests/mpi checks that the MPIs heed those settings.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <link.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "command.h"
#include "folder.h"
#include "text.h"

namespace polyrail::cli {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::StartsWith;

constexpr const char* public_list = "OMPI_MCA_mca_base_env_list";
constexpr const char* inner_list = "OMPI_MCA_mca_base_env_list_internal";
constexpr const char* collected = "PMIX_MCA_pmdl_ompi_include_envars";

// The UCP library is loaded into the command, so its stand-in has to be a library too.
fs::path some_library() {
  link_map* library = nullptr;
  void* const handle = dlopen("libutil.so.1", RTLD_NOW);
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) {
    fail("cannot find libutil");
  }
  return library->l_name;
}

// A copy of the command. It never loads the provider, so an empty file will do for that.
class CliRun : public testing::Test {
 protected:
  void copy_to(const fs::path& folder) { program_ = root_.take(COMMAND_FILE, folder); }

  [[nodiscard]] fs::path write(const fs::path& file, const std::string& text) const {
    const fs::path path = root_.place(file);
    std::ofstream{path} << text;
    return path;
  }

  fs::path put_provider_in(const fs::path& folder) {
    return write(folder / "libpolyrail-fi.so", "").parent_path();
  }

  fs::path put_ucp_library_in(const fs::path& folder) {
    const fs::path file = root_.place(folder / "libpolyrail-ucp.so");
    fs::copy_file(some_library(), file);
    return file.lexically_normal();
  }

  fs::path install() {
    copy_to("bin");
    ucp_library_ = put_ucp_library_in("lib");
    return put_provider_in("lib");
  }

  // Makes an Open MPI whose ompi_info lists these components, and gives its launcher.
  [[nodiscard]] fs::path open_mpi_with(const std::vector<std::string>& components) const {
    std::string text = "#!/bin/sh\necho ompi:version:full:5.0.0\n";
    for (const std::string& component : components) text += "echo mca:" + component + ":version\n";
    const fs::path launcher = write("mpi/mpirun", "");
    for (const fs::path& file : {launcher, write("mpi/ompi_info", text)}) {
      fs::permissions(file, fs::perms::owner_all);
    }
    return launcher;
  }

  [[nodiscard]] std::string script(const std::string& text) const {
    return "sh " + write("script", text).string();
  }

  [[nodiscard]] Outcome launch(const std::string& words,
                               const std::vector<std::string>& given = {}) const {
    return run("run " + words, {.environment = given, .program = program_});
  }

  [[nodiscard]] std::map<std::string, std::string> environment(
      const std::vector<std::string>& given = {}, const std::string& words = "",
      const std::string& options = "") const {
    const Outcome outcome = launch(options + "-- " + script("env -0") + " " + words, given);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::map<std::string, std::string> variables;
    for (const auto entry : split(outcome.out, '\0')) {
      const auto equals = entry.find('=');
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
    return variables;
  }

  Folder root_;
  fs::path program_;
  fs::path ucp_library_;
};

TEST_F(CliRun, FindsTheProviderInEachKindOfTree) {
  copy_to("bin");
  for (const auto& folder :
       {fs::path{"bin"} / INSTALLED_LIBRARY_FOLDER / "libfabric", {"lib"}, {"bin"}}) {
    const fs::path expected = put_provider_in(folder).lexically_normal();
    EXPECT_EQ(environment()["FI_PROVIDER_PATH"], expected);
  }
}

TEST_F(CliRun, FindsTheProviderThroughALinkToTheCommand) {
  const fs::path expected = install();
  const fs::path link = root_.place("far/away/polyrail");
  fs::create_symlink(program_, link);
  program_ = link;
  EXPECT_EQ(environment()["FI_PROVIDER_PATH"], expected);
}

TEST_F(CliRun, PreloadsTheUcpLibraryAfterTheUsersOwn) {
  install();
  EXPECT_EQ(environment()["LD_PRELOAD"], ucp_library_);
  // The command itself may have been built with AddressSanitizer.
  auto seen = environment({"ASAN_OPTIONS=verify_asan_link_order=0", "LD_PRELOAD=libm.so.6"});
  EXPECT_EQ(seen["LD_PRELOAD"], "libm.so.6:" + ucp_library_.string());
}

TEST_F(CliRun, LetsAProgramWithAddressSanitizerStart) {
  install();
  EXPECT_THAT(environment()["ASAN_OPTIONS"], EndsWith("verify_asan_link_order=0"));
}

TEST_F(CliRun, PreloadsFromAFolderWithABlankInItsName) {
  copy_to("a b");
  const fs::path file = put_ucp_library_in("a b");
  const Outcome outcome = launch("-- cat /proc/self/maps");
  EXPECT_THAT(outcome.out, HasSubstr(file.string()));
  EXPECT_THAT(outcome.err, IsEmpty());
}

TEST_F(CliRun, GivesOpenMpiTheInterfaceThatItHas) {
  install();
  EXPECT_EQ(environment({}, open_mpi_with({"pml:ucx", "btl:ofi"}))["OMPI_MCA_pml"], "ucx");
  auto seen = environment({}, open_mpi_with({"btl:ofi"}));
  EXPECT_EQ(seen["OMPI_MCA_pml"], "ob1");
  EXPECT_EQ(seen["OMPI_MCA_btl_ofi_mode"], "2");
  // The job then runs on the MPI's own transport, and the preloaded library says so.
  EXPECT_EQ(environment({}, open_mpi_with({}))["OMPI_MCA_pml"], "^cm");
}

TEST_F(CliRun, AScriptMayStartAnotherOpenMpiThanThatOnThePath) {
  install();
  const std::string path = "PATH=" + open_mpi_with({"pml:ucx"}).parent_path().string() + ":/bin";
  EXPECT_EQ(environment({path}, "mpirun")["OMPI_MCA_pml"], "ucx");
  EXPECT_EQ(environment({path})["OMPI_MCA_pml"], "^cm");
  std::ignore = open_mpi_with({"btl:ofi"});
  EXPECT_EQ(environment({path})["OMPI_MCA_pml"], "ob1");
}

TEST_F(CliRun, LeavesAServerInPythonTheOtherProviders) {
  install();
  const fs::path python = write("bin/python3", "#!/bin/sh\necho \"$FI_PROVIDER\"\n");
  const fs::path server = write("bin/vllm", "#!" + python.string() + "\n");
  const fs::path other = write("bin/job", "#!/bin/sh\necho \"$FI_PROVIDER\"\n");
  for (const fs::path& file : {python, server, other}) fs::permissions(file, fs::perms::owner_all);
  EXPECT_EQ(launch(python).out, "\n");
  EXPECT_EQ(launch(server).out, "\n");
  EXPECT_EQ(launch(other).out, "polyrail\n");
  EXPECT_EQ(launch(python, {"PMI_RANK=0"}).out, "polyrail\n");
  EXPECT_EQ(launch("--via libfabric " + python.string()).out, "polyrail\n");
}

TEST_F(CliRun, GivesOpenMpisWindowsTheProviderUnlessToldToUseUcp) {
  install();
  EXPECT_EQ(environment()["OMPI_MCA_osc_rdma_btls"], "ofi");
  EXPECT_EQ(environment()["OMPI_MCA_mpi_leave_pinned"], "0");
  EXPECT_FALSE(environment({"OMPI_MCA_btl_ofi_mode=2"}).contains("OMPI_MCA_mpi_leave_pinned"));
  EXPECT_THAT(environment()["OMPI_MCA_btl"], testing::Not(HasSubstr("ofi")));
  EXPECT_THAT(environment({}, "", "--via ucp ")["OMPI_MCA_btl"], StartsWith("^ofi"));
}

TEST_F(CliRun, LeavesMpichItsHostsAndItsChoiceUnlessTold) {
  install();
  auto seen = environment();
  EXPECT_FALSE(seen.contains("MPIR_CVAR_NOLOCAL"));
  EXPECT_FALSE(seen.contains("MPIR_CVAR_CH4_NETMOD"));
  EXPECT_EQ(seen["I_MPI_FABRICS"], "ofi");
  EXPECT_EQ(environment({}, "", "--via ucp ")["MPIR_CVAR_CH4_NETMOD"], "ucx");
  EXPECT_EQ(environment({}, "", "--via=libfabric ")["MPIR_CVAR_CH4_NETMOD"], "ofi");
}

TEST_F(CliRun, WithOnlyTheProviderItTakesLibfabric) {
  copy_to("bin");
  put_provider_in("bin");
  auto seen = environment();
  EXPECT_EQ(seen["OMPI_MCA_btl"], "self,ofi");
  EXPECT_FALSE(seen.contains("LD_PRELOAD"));
  EXPECT_THAT(launch("--via ucp true").err, HasSubstr("cannot find libpolyrail-ucp.so"));
}

TEST_F(CliRun, WarnsOfASettingThatKeepsNixlFromThePreloadedLibrary) {
  install();
  EXPECT_THAT(launch("true", {"NIXL_UCX_DEEPBIND=1"}).err, HasSubstr("NIXL_UCX_DEEPBIND"));
}

TEST_F(CliRun, AShellThatEvaluatesWhatIsPrintedGetsTheSameVariables) {
  copy_to("it's$a`folder");
  put_provider_in("it's$a`folder");
  put_ucp_library_in("it's$a`folder");
  const Outcome printed = launch("--print");
  EXPECT_THAT(printed.out, AllOf(StartsWith("export "), HasSubstr("LD_PRELOAD")));
  const std::string in_run = launch("-- " + script("env | sort")).out;
  const std::string file = write("script", printed.out + "env | sort");
  EXPECT_EQ(run(file, {.program = "/bin/sh"}).out, in_run);
}

TEST_F(CliRun, WithoutALibraryItSaysWhereItLookedAndRunsNothing) {
  copy_to("bin");
  const Outcome outcome = launch("-- echo ran");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, IsEmpty());
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("libpolyrail-fi.so"), HasSubstr(program_.parent_path().string())));
}

TEST_F(CliRun, RefusesAFolderThatLibfabricWouldSplit) {
  copy_to("a:b");
  put_provider_in("a:b");
  const Outcome outcome = launch("-- true");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("colon"));
}

TEST_F(CliRun, AMissingCommandIsAnError) {
  install();
  for (const auto& [words, cause] :
       std::map<std::string, std::string>{{"", "name a command"},
                                          {"--", "name a command"},
                                          {"--np 4 true", "see --help"},
                                          {"--via smoke true", "ucp or libfabric"},
                                          {"-- no-such-\033program", "no-such-"},
                                          {"-- /", "Permission denied"}}) {
    const Outcome outcome = launch(words);
    EXPECT_EQ(outcome.status, 1) << words;
    EXPECT_THAT(outcome.err, AllOf(StartsWith("polyrail: "), HasSubstr(cause)));
    EXPECT_EQ(outcome.err.find('\033'), std::string::npos);
  }
}

TEST_F(CliRun, TheCommandsWordsArePassedAsTheyAre) {
  install();
  for (const std::string mark : {"", "-- "}) {
    const Outcome outcome = launch(mark + "printf %s| --help -- perf [a,b] --version ++ -h");
    EXPECT_EQ(outcome.out, "--help|--|perf|[a,b]|--version|++|-h|");
    EXPECT_THAT(outcome.err, IsEmpty());
  }
}

TEST_F(CliRun, BecomesTheCommandSoThatStatusAndSignalsAreItsOwn) {
  install();
  EXPECT_EQ(launch(script("exit 42")).status, 42);
  Command command{"run " + script("echo $$; exec sleep 100"), {.program = program_}};
  EXPECT_EQ(command.await_out_line(), std::to_string(command.pid()));
  ASSERT_EQ(kill(command.pid(), SIGTERM), 0);
  EXPECT_EQ(command.finish().status, 128 + SIGTERM);
}

TEST_F(CliRun, KeepsAUsersChoiceAndWarnsOfIt) {
  install();
  EXPECT_EQ(environment({"OMPI_MCA_pml=ob1"})["OMPI_MCA_pml"], "ob1");
  EXPECT_THAT(launch("true", {"OMPI_MCA_pml=ob1"}).err, HasSubstr("OMPI_MCA_pml=\"ob1\" is kept"));
  EXPECT_EQ(environment({"OMPI_MCA_pml="}, "", "--via ucp ")["OMPI_MCA_pml"], "ucx");
}

TEST_F(CliRun, LetsRanksNameAPtracerOnEveryHostUnlessTheUserHasChosen) {
  install();
  auto seen = environment();
  EXPECT_EQ(seen["POLYRAIL_SHM_PTRACER"], "on");
  EXPECT_THAT(seen[collected], HasSubstr("POLYRAIL_SHM_PTRACER"));
  EXPECT_EQ(environment({"POLYRAIL_SHM_PTRACER=off"})["POLYRAIL_SHM_PTRACER"], "off");
  EXPECT_THAT(launch("true", {"POLYRAIL_SHM_PTRACER=off"}).err, IsEmpty());
}

TEST_F(CliRun, AddsToAUsersLists) {
  const std::string folder = install();
  auto seen = environment({"FI_PROVIDER_PATH=/mine", std::string{public_list} + "=A=1+B",
                           std::string{public_list} + "_delimiter=+",
                           std::string{collected} + "=OMPI_*,MINE"});
  EXPECT_EQ(seen["FI_PROVIDER_PATH"], "/mine:" + folder);
  EXPECT_THAT(seen[public_list], AllOf(StartsWith("A=1+B+"), HasSubstr("+LD_PRELOAD+")));
  EXPECT_THAT(seen[collected], AllOf(StartsWith("OMPI_*,MINE,"), HasSubstr(",LD_PRELOAD,")));
  EXPECT_FALSE(seen.contains(inner_list));
}

TEST_F(CliRun, NamesEverySettingForOtherHostsWithoutForbiddingDashX) {
  install();
  auto seen = environment({"POLYRAIL_LOG=info"});
  const auto all = IsSupersetOf({"FI_PROVIDER", "FI_PROVIDER_PATH", "LD_PRELOAD", "POLYRAIL_LOG"});
  EXPECT_THAT(split(seen[inner_list], ';'), all);
  EXPECT_THAT(split(seen[collected], ','), all);
  EXPECT_FALSE(seen.contains(public_list));
}

TEST_F(CliRun, LeavesAListOnTheCommandLineAlone) {
  install();
  for (const std::string words : {"--mca mca_base_env_list A", "--tune file"}) {
    EXPECT_FALSE(environment({}, words).contains(inner_list)) << words;
  }
}

TEST_F(CliRun, TwiceIsTheSameAsOnce) {
  install();
  const Outcome twice = launch("-- " + program_.string() + " run -- env");
  EXPECT_EQ(twice.out, launch("-- env").out);
  EXPECT_THAT(twice.err, IsEmpty());
}

}  // namespace
}  // namespace polyrail::cli
