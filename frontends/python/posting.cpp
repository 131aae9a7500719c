// The calls that post an operation. They keep the interpreter's lock: the library does not wait in
// them, and no other thread can free a job before its request has been stored.
#include "binding.h"

namespace polyrail::python {
namespace {

using namespace nb::literals;

// nanobind's own conversion would look the type up for each transfer.
nb::object to_python(TransferObject transfer) {
  static const nb::handle type = nb::type<TransferObject>();
  nb::object made = nb::inst_alloc(type);
  new (nb::inst_ptr<TransferObject>(made)) TransferObject(std::move(transfer));
  nb::inst_mark_ready(made);
  return made;
}

template <typename Post>
nb::object start(const EndpointObject& self, SharedPtr<Job> job, Post post) {
  self.session->start(job, post);
  return to_python({self.session, std::move(job)});
}

Priority priority_of(nb::handle name) {
  if (name.is_none()) return Priority::normal;
  if (!nb::isinstance<nb::str>(name))
    fail(PyExc_TypeError, "priority must be a str, not " + class_of(name));
  for (const auto& [word, priority] :
       {std::pair("high", Priority::high), {"low", Priority::low}, {"normal", Priority::normal}}) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), word) == 0) return priority;
  }
  fail(PyExc_ValueError,
       std::string("priority must be 'low', 'normal' or 'high', not ") + nb::repr(name).c_str());
}

nb::object send(EndpointObject& self, const PeerObject& peer, nb::handle buffer, nb::handle tag,
                nb::handle stream, nb::handle priority) {
  const Priority turn = priority_of(priority);
  const Peer to = self.session->unwrap(peer);
  const Tag number = natural(tag, "tag");
  auto job = make_job(Operation::send);
  Buffers& buffers = job->held->buffers;
  buffers.take(buffer, Use::read, "buffer");
  const Placement placement = buffers.placement(self.session->context(), stream);
  return start(self, std::move(job), [&](Endpoint& endpoint, void* context) {
    const SendOptions options{
        .context = context, .memory = placement.memory, .priority = turn, .after = placement.after};
    return buffers.is_list() ? endpoint.send_parts(to, number, buffers.parts<ConstBytes>(), options)
                             : endpoint.send(to, number, buffers.only(), options);
  });
}

nb::object receive(EndpointObject& self, const PeerObject* peer, nb::handle buffer, nb::handle tag,
                   nb::handle stream) {
  auto job = make_job(Operation::receive);
  if (peer != nullptr) job->filter.from = self.session->unwrap(*peer);
  if (!tag.is_none()) job->filter.tag = natural(tag, "tag");
  Buffers& buffers = job->held->buffers;
  buffers.take(buffer, Use::write, "buffer");
  job->placement = buffers.placement(self.session->context(), stream);
  self.session->start_receive(job);
  return to_python({self.session, std::move(job)});
}

// The two directions differ only in these.
struct Writing {
  using Piece = WritePiece;
  static constexpr Operation operation = Operation::write;
  static constexpr Use use = Use::read;
  static constexpr auto stretch = &Endpoint::write;
  static constexpr auto batch = &Endpoint::write_batch;
  static Request pages(Endpoint& endpoint, const auto&... arguments) {
    return endpoint.write_pages(arguments...);
  }
};

struct Reading {
  using Piece = ReadPiece;
  static constexpr Operation operation = Operation::read;
  static constexpr Use use = Use::write;
  static constexpr auto stretch = &Endpoint::read;
  static constexpr auto batch = &Endpoint::read_batch;
  static Request pages(Endpoint& endpoint, const auto&... arguments) {
    return endpoint.read_pages(arguments...);
  }
};

template <typename Way>
SharedPtr<Job> make_job_for(const EndpointObject& self, const RemoteObject& remote) {
  auto job = make_job(Way::operation);
  if (Way::operation == Operation::write) job->identity = self.session->identify(remote.owner);
  return job;
}

TransferOptions options_for(const EndpointObject& self, Job& job, const Buffers& buffers,
                            nb::handle notify, nb::handle stream, nb::handle priority) {
  const Placement placement = buffers.placement(self.session->context(), stream);
  TransferOptions options{.context = static_cast<Outcome*>(&job),
                          .memory = placement.memory,
                          .priority = priority_of(priority),
                          .after = placement.after};
  if (!notify.is_none()) options.notify = natural(notify, "notify");
  return options;
}

template <typename Way>
nb::object move_stretch(EndpointObject& self, nb::handle buffer, const RemoteObject& remote,
                        nb::handle offset, nb::handle notify, nb::handle stream,
                        nb::handle priority) {
  const Remote there = remote.on(*self.session);
  std::uint64_t at = natural(offset, "offset");
  auto job = make_job_for<Way>(self, remote);
  Buffers& buffers = job->held->buffers;
  buffers.take(buffer, Way::use, "buffer");
  const TransferOptions options = options_for(self, *job, buffers, notify, stream, priority);
  std::vector<typename Way::Piece> pieces;
  if (buffers.is_list()) {
    for (const View& view : buffers.views()) {
      pieces.push_back({.local = view.bytes, .at = at});
      if (__builtin_add_overflow(at, view.bytes.size(), &at)) fail(Status::out_of_bounds);
    }
  }
  return start(self, std::move(job), [&](Endpoint& endpoint, void* /*context*/) {
    return buffers.is_list() ? (endpoint.*Way::batch)(pieces, there, options)
                             : (endpoint.*Way::stretch)(buffers.only(), there, at, options);
  });
}

void check_lengths(std::size_t one, const char* one_name, std::size_t other,
                   const char* other_name) {
  if (one == other) return;
  fail(PyExc_ValueError, std::string(one_name) + " has " + std::to_string(one) + " items, but " +
                             other_name + " has " + std::to_string(other));
}

PageGrid grid_of(nb::handle grid, const char* name) {
  if (grid.is_none()) return {};
  if (!grid.type().is(nb::getattr(modules.records, "Grid"))) {
    fail(PyExc_TypeError, std::string(name) + " must be a Grid, not " + class_of(grid));
  }
  return {.start = natural(nb::getattr(grid, "start"), "a grid's start"),
          .page_stride = natural(nb::getattr(grid, "page_stride"), "page_stride"),
          .layer_stride = natural(nb::getattr(grid, "layer_stride"), "layer_stride")};
}

// The region outlasts the job, and so do its buffers if it is revoked meanwhile.
const RegionObject& hold_region(Job& job, const Session& session, nb::handle local, Use use) {
  const auto& region = nb::cast<const RegionObject&>(local);
  if (!session.belongs_to(region.context)) {
    fail(PyExc_ValueError, "the region belongs to another context than the endpoint");
  }
  if (!region.buffers) fail(Status::revoked, "the local region was revoked");
  if (use == Use::write && !std::ranges::all_of(region.buffers->views(), &View::writable)) {
    fail(PyExc_ValueError, "local is read-only, but would be written to");
  }
  job.held->region = nb::borrow(local);
  job.held->exposed = region.buffers;
  return region;
}

template <typename Way>
nb::object move_pages(EndpointObject& self, nb::handle local, nb::handle local_pages,
                      const RemoteObject& remote, nb::handle remote_pages, nb::handle page_bytes,
                      nb::handle layers, nb::handle local_grid, nb::handle remote_grid,
                      nb::handle notify, nb::handle stream, nb::handle priority) {
  const Remote there = remote.on(*self.session);
  PageLayout layout{.page_bytes = natural(page_bytes, "page_bytes"),
                    .layers = natural(layers, "layers")};
  if (layout.page_bytes == 0 || layout.layers == 0) {
    fail(PyExc_ValueError, "page_bytes and layers must be 1 or more");
  }
  layout.local = grid_of(local_grid, "local_grid");
  layout.remote = grid_of(remote_grid, "remote_grid");
  const auto ours = indices<std::uint32_t>(local_pages, "local_pages");
  const auto theirs = indices<std::uint32_t>(remote_pages, "remote_pages");
  check_lengths(ours.size(), "local_pages", theirs.size(), "remote_pages");

  auto job = make_job_for<Way>(self, remote);
  Job::Held& held = *job->held;
  const RegionObject* region = nullptr;
  static const nb::handle region_type = nb::type<RegionObject>();
  if (local.type().is(region_type)) {
    region = &hold_region(*job, *self.session, local, Way::use);
  } else if (layout.layers > 1 && layout.local.layer_stride == 0) {
    fail(PyExc_ValueError,
         "local is one buffer, so its layers need a layer_stride in local_grid. Or pass a Region "
         "with a buffer for each layer");
  } else {
    held.buffers.take_one(local, Way::use, "local");
  }
  const TransferOptions options = options_for(
      self, *job, region != nullptr ? *held.exposed : held.buffers, notify, stream, priority);
  return start(self, std::move(job), [&](Endpoint& endpoint, void* /*context*/) {
    return region != nullptr
               ? Way::pages(endpoint, region->region, ours, there, theirs, layout, options)
               : Way::pages(endpoint, held.buffers.only(), ours, there, theirs, layout, options);
  });
}

template <typename Way>
nb::object move_batch(EndpointObject& self, nb::handle local, nb::handle local_offsets,
                      const RemoteObject& remote, nb::handle remote_offsets, nb::handle lengths,
                      nb::handle notify, nb::handle stream, nb::handle priority) {
  const Remote there = remote.on(*self.session);
  const auto ours = indices<std::uint64_t>(local_offsets, "local_offsets");
  const auto theirs = indices<std::uint64_t>(remote_offsets, "remote_offsets");
  const auto sizes = indices<std::uint64_t>(lengths, "lengths");
  check_lengths(ours.size(), "local_offsets", theirs.size(), "remote_offsets");
  check_lengths(ours.size(), "local_offsets", sizes.size(), "lengths");

  auto job = make_job_for<Way>(self, remote);
  Buffers& buffers = job->held->buffers;
  buffers.take_one(local, Way::use, "local");
  const Bytes whole = buffers.only();
  std::vector<typename Way::Piece> pieces(ours.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (ours[i] > whole.size() || sizes[i] > whole.size() - ours[i]) {
      fail(Status::out_of_bounds, "piece " + std::to_string(i) + " lies outside the local buffer");
    }
    pieces[i] = {.local = whole.subspan(ours[i], sizes[i]), .at = theirs[i]};
  }
  const TransferOptions options = options_for(self, *job, buffers, notify, stream, priority);
  return start(self, std::move(job), [&](Endpoint& endpoint, void* /*context*/) {
    return (endpoint.*Way::batch)(pieces, there, options);
  });
}

nb::object notify(EndpointObject& self, const PeerObject& peer, nb::handle value) {
  auto job = make_job(Operation::notify);
  job->filter.from = self.session->unwrap(peer);
  job->identity = self.session->identify(job->filter.from);
  self.session->start_notification(job, natural(value, "value"));
  return to_python({self.session, std::move(job)});
}

nb::object flush(EndpointObject& self, const PeerObject* peer) {
  const Peer to = peer != nullptr ? self.session->unwrap(*peer) : any_peer;
  auto job = make_job(Operation::flush);
  job->filter.from = to;
  if (to != any_peer) job->identity = self.session->identify(to);
  return start(self, std::move(job), [&](Endpoint& endpoint, void* context) {
    return endpoint.flush(to, {.context = context});
  });
}

template <typename Way>
void bind_way(Class<EndpointObject>& endpoint, const char* stretch, const char* pages,
              const char* batch) {
  endpoint
      .method(stretch, move_stretch<Way>, "buffer"_a, "remote"_a, "offset"_a = 0, nb::kw_only(),
              "notify"_a = nb::none(), "stream"_a = nb::none(), "priority"_a = nb::none())
      .method(pages, move_pages<Way>, "local"_a, "local_pages"_a, "remote"_a, "remote_pages"_a,
              "page_bytes"_a, nb::kw_only(), "layers"_a = 1, "local_grid"_a = nb::none(),
              "remote_grid"_a = nb::none(), "notify"_a = nb::none(), "stream"_a = nb::none(),
              "priority"_a = nb::none())
      .method(batch, move_batch<Way>, "local"_a, "local_offsets"_a, "remote"_a, "remote_offsets"_a,
              "lengths"_a, nb::kw_only(), "notify"_a = nb::none(), "stream"_a = nb::none(),
              "priority"_a = nb::none());
}

}  // namespace

void bind_posting(Class<EndpointObject>& endpoint) {
  endpoint
      .method("send", send, "peer"_a, "buffer"_a, "tag"_a = 0, nb::kw_only(),
              "stream"_a = nb::none(), "priority"_a = nb::none())
      .method("receive", receive, "peer"_a.none(), "buffer"_a, "tag"_a.none() = 0, nb::kw_only(),
              "stream"_a = nb::none())
      .method("notify", notify, "peer"_a, "value"_a)
      .method("flush", flush, "peer"_a = nb::none());
  bind_way<Writing>(endpoint, "write", "write_pages", "write_batch");
  bind_way<Reading>(endpoint, "read", "read_pages", "read_batch");
}

}  // namespace polyrail::python
