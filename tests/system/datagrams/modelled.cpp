// The rails that any machine can test on.
#include "models/rdma/fixture.h"
#include "pair.h"

namespace polyrail::test {
namespace {

Medium on_model(const char* name, rdma::Fabric fabric, const std::string& kind) {
  return {name, [=](const WithRails& body) {
            const rdma::FreshModel model;
            rdma::controls().add_device({.fabric = fabric, .name = "near"});
            rdma::controls().add_device({.fabric = fabric, .name = "far"});
            body(kind + ":near", kind + ":far");
          }};
}

}  // namespace

std::vector<Medium> media() {
  return {{"udp", [](const WithRails& body) { body("tcp:lo", "tcp:lo"); }},
          on_model("infiniband", rdma::Fabric::infiniband, "verbs"),
          on_model("roce", rdma::Fabric::roce, "verbs"),
          on_model("efa", rdma::Fabric::efa, "efa")};
}

}  // namespace polyrail::test
