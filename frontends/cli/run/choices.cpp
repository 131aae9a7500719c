// The command may be a script that starts any MPI, so a wrong guess at it may cost speed or stop
// the job with a message, but must never give wrong bytes. A variable also overrides a site's
// parameter file, such as Debian's, which forbids both of Open MPI's ways to us.
#include "choices.h"

namespace polyrail::cli {
namespace {

void windows_on_libfabric(Environment& environment) {
  // The sm component stays, for shared windows, but at 100 it comes second.
  environment.choose("OMPI_MCA_osc_rdma_btls", "ofi");
  environment.choose("OMPI_MCA_osc_rdma_priority", "101");
  // The default of 64 regions is reached sooner than on its own transport.
  environment.suggest("OMPI_MCA_osc_rdma_max_attach", "1024");
}

void open_mpi_on_ucp(Environment& environment, bool has_ucx, bool has_provider) {
  // With one way to go, a setting that polyrail refuses is an error. In doubt, ob1 is left for a
  // build without UCX: it ranks below ucx.
  environment.choose("OMPI_MCA_pml", has_ucx ? "ucx" : "^cm", {"ucx", "^cm"});
  // Otherwise it takes UCX only on the devices of one maker.
  environment.choose("OMPI_MCA_opal_common_ucx_tls", "any");
  environment.choose("OMPI_MCA_opal_common_ucx_devices", "any");
  // These would open devices for themselves.
  environment.suggest("OMPI_MCA_btl", has_provider ? "^openib,uct,usnic" : "^ofi,openib,uct,usnic");
  if (!has_provider) return;
  // Its cache of registrations aborts a program that frees a window's memory before the window.
  // Without that cache, ob1 hangs on long messages by ofi, so ofi must serve windows alone.
  environment.choose("OMPI_MCA_btl_ofi_mode", "0");
  if (environment["OMPI_MCA_btl_ofi_mode"] == "0")
    environment.suggest("OMPI_MCA_mpi_leave_pinned", "0");
}

void open_mpi_on_libfabric(Environment& environment) {
  // The other way, pml cm, loses data in MPI_Mrecv and crashes on persistent sends.
  environment.choose("OMPI_MCA_pml", "ob1");
  environment.choose("OMPI_MCA_btl", "self,ofi");
  environment.choose("OMPI_MCA_btl_ofi_mode", "2");
}

}  // namespace

void choose_for_open_mpi(Environment& environment, std::optional<Interface> via,
                         const std::optional<OpenMpi>& likely, bool has_provider) {
  const bool needs_libfabric = has_provider && likely && !likely->has_ucx && likely->has_libfabric;
  if (via ? via == Interface::libfabric : needs_libfabric) {
    open_mpi_on_libfabric(environment);
  } else {
    open_mpi_on_ucp(environment, via || (likely && likely->is_named && likely->has_ucx),
                    has_provider);
  }
  if (has_provider) windows_on_libfabric(environment);
  // Otherwise its rdma component aborts on most short accumulates over libfabric, and under
  // Open MPI 4 fetches wrong values within a host. They hold the window's lock anyway.
  environment.choose("OMPI_MCA_osc_rdma_network_max_amo", "0");
  // Its UCX component for windows accumulates some types wrongly, and reports no error. Open
  // MPI 4's pt2pt hangs on any UCX's messages.
  environment.choose("OMPI_MCA_osc", "^ucx,pt2pt");
  // Its treematch component sends a graph's edges on the parent communicator, with tags that the
  // collectives there also come to use, and can then hang.
  environment.suggest("OMPI_MCA_topo", "^treematch");
  // These would take collectives out of the messages that we carry.
  environment.choose("OMPI_MCA_coll_hcoll_enable", "0");
  environment.choose("OMPI_MCA_coll_ucc_enable", "0");
}

// MPICH fails on the name of a module that it lacks, and otherwise takes its first. A build that
// has shared memory of its own keeps the traffic within a host. MPIR_CVAR_NOLOCAL would end that,
// but the same table of hosts decides MPI_COMM_TYPE_SHARED, and so which GPU a rank picks.
void choose_for_mpich(Environment& environment, std::optional<Interface> via) {
  if (via) environment.choose("MPIR_CVAR_CH4_NETMOD", via == Interface::ucp ? "ucx" : "ofi");
}

void choose_provider(Environment& environment, bool hides_others) {
  if (hides_others) environment.choose("FI_PROVIDER", "polyrail");
  environment.choose("OMPI_MCA_opal_common_ofi_provider_include", "polyrail");
  environment.choose("I_MPI_FABRICS", "ofi");
}

}  // namespace polyrail::cli
