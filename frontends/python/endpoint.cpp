// An endpoint's peers and remotes, and what it tells of its work.
#include "binding.h"

namespace polyrail::python {
namespace {

using namespace nb::literals;

constexpr Duration path_timeout = std::chrono::seconds(10);
// Each attempt at a path asks the peer anew, so it must outlast a round trip.
constexpr Duration path_slice = std::chrono::milliseconds(500);

// Copies the bytes of an address or a key.
std::vector<std::byte> bytes_of(nb::handle object, const char* name) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    fail(PyExc_TypeError, std::string(name) + " must be bytes, not " + class_of(object));
  }
  View view;
  view.take(object, Use::inspect, name);
  if (view.kind != MemoryKind::host) fail(PyExc_TypeError, std::string(name) + " is on a GPU");
  return {view.bytes.begin(), view.bytes.end()};
}

PeerObject add_peer(EndpointObject& self, nb::handle address) {
  const Address parsed = Address::from_bytes(bytes_of(address, "address"));
  return self.session->wrap(self.session->endpoint().add_peer(parsed));
}

void remove_peer(EndpointObject& self, const PeerObject& peer) {
  self.session->remove_peer(self.session->unwrap(peer));
}

nb::object peer_info(EndpointObject& self, const PeerObject& peer) {
  const PeerInfo info = self.session->endpoint().peer_info(self.session->unwrap(peer));
  return call_in(modules.records, "PeerInfo", to_bytes(info.address.bytes()),
                 to_string(info.status), text(info.detail));
}

RemoteObject import_region(EndpointObject& self, const PeerObject& peer, nb::handle key) {
  const Peer owner = self.session->unwrap(peer);
  const std::vector<std::byte> bytes = bytes_of(key, "key");
  return {self.session, owner, self.session->endpoint().import(owner, bytes)};
}

nb::object path_of(EndpointObject& self, nb::handle target, nb::handle buffer, bool read,
                   nb::handle page_bytes, nb::handle timeout) {
  const Session& session = *self.session;
  View view;
  view.take(buffer, Use::inspect, "buffer");
  PathOptions options{.piece_bytes = natural(page_bytes, "page_bytes"), .memory = view.kind};
  std::optional<Remote> remote;
  Peer peer;
  if (nb::isinstance<RemoteObject>(target)) {
    remote = nb::cast<const RemoteObject&>(target).on(session);
    if (options.memory == MemoryKind::detect) {
      options.memory = session.context().memory_kind(view.bytes);
    }
  } else if (nb::isinstance<PeerObject>(target)) {
    peer = session.unwrap(nb::cast<const PeerObject&>(target));
  } else {
    fail(PyExc_TypeError, "target must be a Peer or a Remote, not " + class_of(target));
  }

  Endpoint& endpoint = session.endpoint();
  const Operation operation = read ? Operation::read : Operation::write;
  Path path;
  const auto known = [&](Duration slice) {
    options.timeout = slice;
    path = remote ? endpoint.path(*remote, operation, view.bytes.size(), options)
                  : endpoint.path(peer, view.bytes, options);
    return path.status != Status::timed_out;
  };
  wait_interruptibly(duration(timeout, "timeout"), known, path_slice);
  if (path.status != Status::ok) fail(path.status, path.reason);
  return call_in(modules.records, "Path", text(path.rail), text(path.method), path.direct,
                 path.fallback, text(path.reason));
}

nb::object traffic_of(const Session& session, const PeerTraffic& peer) {
  nb::list links;
  for (const LinkInfo& link : peer.links) {
    links.append(call_in(modules.statistics, "LinkInfo", text(link.rail), text(link.far_end),
                         link.suspect, link.bytes_per_second,
                         std::chrono::duration<double>(link.round_trip).count()));
  }
  return call_in(modules.statistics, "PeerTraffic", session.wrap(peer.peer), links, peer.bytes_sent,
                 peer.bytes_received, peer.writes, peer.reads, peer.failures, peer.unfinished,
                 peer.notifications, peer.fallbacks);
}

nb::object statistics_of(EndpointObject& self) {
  const Statistics statistics = self.session->endpoint().statistics();
  nb::list rails;
  for (const RailTraffic& rail : statistics.rails) {
    rails.append(call_in(modules.statistics, "RailTraffic", text(rail.name), rail.links,
                         rail.suspect_links, rail.lost_links, rail.bytes_sent, rail.bytes_received,
                         rail.bytes_direct, rail.bytes_repeated));
  }
  nb::list peers;
  for (const PeerTraffic& peer : statistics.peers) peers.append(traffic_of(*self.session, peer));
  return call_in(modules.statistics, "Statistics", rails, peers);
}

// A Peer can be pickled, so that the records that name one can. It stays good only for its
// endpoint.
void bind_peer(nb::module_& module) {
  Class<PeerObject>(module, "Peer")
      .property("index", [](const PeerObject& self) { return self.peer.index; })
      .bound
      .def(
          "__eq__", [](const PeerObject& self, const PeerObject& other) { return self == other; },
          nb::is_operator())
      .def("__hash__", [](const PeerObject& self) { return self.peer.index; })
      .def("__repr__",
           [](const PeerObject& self) {
             return text("<polyrail.Peer " + std::to_string(self.peer.index) + ">");
           })
      .def("__getstate__",
           [](const PeerObject& self) {
             return nb::make_tuple(self.peer.index, self.peer.generation, self.endpoint);
           })
      .def("__setstate__", [](PeerObject* self, const nb::tuple& state) {
        new (self)
            PeerObject{{nb::cast<std::uint32_t>(state[0]), nb::cast<std::uint32_t>(state[1])},
                       nb::cast<std::uint64_t>(state[2])};
      });
}

}  // namespace

void bind_endpoint(nb::module_& module) {
  bind_peer(module);
  Class<RemoteObject>(module, "Remote")
      .property("peer", [](const RemoteObject& self) { return self.session->wrap(self.owner); })
      .method("close", [](RemoteObject& self) { self.close(); })
      .context_manager([](RemoteObject& self, nb::handle /*raised*/) { self.close(); });

  const double path_seconds = std::chrono::duration<double>(path_timeout).count();
  Class<EndpointObject> endpoint(module, "Endpoint", nb::is_weak_referenceable());
  endpoint
      .method(
          "__init__",
          [](EndpointObject* self, nb::handle context) {
            call_in(modules.process, "close_at_a_workers_exit");
            free_quiet_buffers();
            new (self) EndpointObject{SharedPtr(new Session(context_or_default(context)))};
          },
          "context"_a = nb::none())
      .property(
          "address",
          [](EndpointObject& self) { return to_bytes(self.session->endpoint().address().bytes()); })
      .method("add_peer", add_peer, "address"_a.none())
      .method("remove_peer", remove_peer, "peer"_a)
      .method("peer_info", peer_info, "peer"_a)
      .method("import_region", import_region, "peer"_a, "key"_a.none())
      .method("path", path_of, "target"_a, "buffer"_a, nb::kw_only(), "read"_a = false,
              "page_bytes"_a = 0, "timeout"_a.none() = path_seconds)
      .method("statistics", statistics_of)
      .method(
          "close",
          [](EndpointObject& self, nb::handle timeout) {
            const CloseReport report = self.session->close(duration(timeout, "timeout"));
            return call_in(modules.records, "CloseReport", report.undelivered, report.unfenced);
          },
          "timeout"_a = nb::none())
      .context_manager([](EndpointObject& self, nb::handle raised) {
        const bool interrupted =
            PyErr_GivenExceptionMatches(raised.ptr(), PyExc_KeyboardInterrupt) != 0;
        self.session->close(interrupted ? Session::short_patience : no_limit);
      });
  bind_posting(endpoint);
  bind_waiting(module, endpoint);
  define(module, "_close_all", Session::close_all);
}

}  // namespace polyrail::python
