// What can be polled, waited for and awaited: Transfer and Inbox.
#include "binding.h"

namespace polyrail::python {
namespace {

using namespace nb::literals;

struct BellObject {
  std::shared_ptr<Bell> bell = std::make_shared<Bell>();
  Birth birth;
};

struct InboxObject {
  std::shared_ptr<Session> session;
  Dispatcher::Subject subject;
};

Dispatcher::Subject subject_of(const InboxObject& inbox) { return inbox.subject; }
Dispatcher::Subject subject_of(const TransferObject& transfer) {
  return static_cast<const Outcome*>(transfer.job.get());
}

// Imported late, because asyncio is slow to import.
nb::handle asyncio_part() {
  static nb::handle module;
  if (!module) module = nb::module_::import_("polyrail._asyncio").release();
  return module;
}

template <typename Object>
void make_awaitable(Class<Object>& type, const char* coroutine) {
  type.method("__await__",
              [coroutine](nb::handle self) {
                return call_in(call_in(asyncio_part(), coroutine, self), "__await__");
              })
      .method("_watch",
              [](Object& self, const BellObject& bell, std::uint64_t token) {
                return self.session->dispatcher().watch(subject_of(self), bell.bell, token);
              })
      .method("_unwatch", [](Object& self, std::uint64_t token) {
        if (!self.session->inherited()) self.session->dispatcher().unwatch(subject_of(self), token);
      });
}

bool is_done(TransferObject& self) {
  if (!self.job->done()) self.session->poll();
  if (!self.job->done()) return false;
  self.job->release();
  return true;
}

[[noreturn]] void fail_as(const TransferObject& self) {
  const Completion& result = self.job->completion;
  std::string detail;
  if (result.status == Status::truncated) {
    detail = "a message of " + std::to_string(result.message_bytes) +
             " bytes came to a buffer of " + std::to_string(result.bytes);
  } else if (result.status == Status::cancelled && self.job->was_unfenced) {
    detail = "it was cut short, but may have taken effect";
  } else {
    try {
      const PeerInfo info = self.session->endpoint().peer_info(result.peer);
      if (info.status == result.status) detail = info.detail;
    } catch (const Error&) {
      // The peer is forgotten, and the status has to do.
    }
  }
  fail(result.status, detail);
}

std::size_t wait_for_transfer(TransferObject& self, nb::handle timeout) {
  const Duration patience = duration(timeout, "timeout");
  if (!is_done(self)) {
    const bool ended = self.session->wait(subject_of(self), patience);
    if (!self.job->done()) {
      if (ended) fail(Status::closed);
      if (self.job->stage == Outcome::Stage::unfenced) fail(Status::unfenced);
      fail(Status::timed_out, "the transfer has not ended, and goes on");
    }
    self.job->release();
  }
  if (self.job->completion.status != Status::ok) fail_as(self);
  return self.job->completion.bytes;
}

bool cancel(TransferObject& self, bool force) {
  if (self.job->done()) return false;
  const Status status = self.session->endpoint().cancel(self.job->request, {.force = force});
  self.session->poll();
  return status == Status::ok;
}

const char* status_of(const TransferObject& self) {
  if (self.job->done()) return to_string(self.job->completion.status);
  return self.job->stage == Outcome::Stage::unfenced ? "unfenced" : "pending";
}

nb::object peer_of(const TransferObject& self) {
  if (!self.job->done() || self.job->completion.peer == any_peer) return nb::none();
  return nb::cast(self.session->wrap(self.job->completion.peer));
}

nb::object tag_of(const TransferObject& self) {
  if (!self.job->done()) return nb::none();
  const Completion& result = self.job->completion;
  const bool is_message =
      result.operation == Operation::send || result.operation == Operation::receive;
  return is_message ? nb::cast(result.tag) : nb::none();
}

// Runs no bytecode, in which a signal's handler could raise and lose the items taken so far.
nb::object record(const char* name,
                  std::initializer_list<std::pair<const char*, nb::object>> fields) {
  const nb::object type = modules.records.attr(name);
  nb::object made = nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
  if (!made) throw nb::python_error();
  for (const auto& [field, value] : fields) {
    if (PyObject_GenericSetAttr(made.ptr(), nb::str(field).ptr(), value.ptr()) != 0)
      throw nb::python_error();
  }
  return made;
}

// Gives a null object if the inbox is empty.
nb::object take_item(const InboxObject& self) {
  const Session& session = *self.session;
  Dispatcher& dispatcher = session.dispatcher();
  if (self.subject == dispatcher.events()) {
    const std::optional<Event> event = dispatcher.take_event();
    if (!event) return {};
    const std::chrono::duration<double> time = event->time.time_since_epoch();
    return record("Event", {{"kind", text(to_string(event->kind))},
                            {"peer", nb::cast(session.wrap(event->peer))},
                            {"rail", text(event->rail)},
                            {"detail", text(event->detail)},
                            {"status", text(to_string(event->status))},
                            {"time", nb::cast(time.count())},
                            {"missed", nb::cast(event->missed)}});
  }
  const std::optional<Notification> note = dispatcher.take_notification();
  if (!note) return {};
  return record("Notification", {{"peer", nb::cast(session.wrap(note->peer))},
                                 {"value", nb::cast(note->value)},
                                 {"nbytes", nb::cast(note->bytes)}});
}

nb::list poll_inbox(InboxObject& self) {
  const bool closed = self.session->dispatcher().is_closed();
  self.session->poll();
  nb::list all;
  // Only those that are here now: another thread may go on adding more.
  for (std::size_t left = self.session->dispatcher().queued(self.subject); left > 0; --left) {
    const nb::object item = take_item(self);
    if (item) all.append(item);
  }
  if (closed && nb::len(all) == 0) fail(Status::closed);
  return all;
}

nb::object wait_for_item(InboxObject& self, nb::handle timeout) {
  const Clock::time_point deadline = Clock::now() + duration(timeout, "timeout");
  for (bool ready = true;;) {
    const bool closed = self.session->dispatcher().is_closed();
    if (nb::object item = take_item(self)) return item;
    if (closed) fail(Status::closed);
    if (!ready) fail(Status::timed_out, "nothing has arrived");
    ready = self.session->wait(self.subject, std::max(deadline - Clock::now(), Duration::zero()));
  }
}

nb::list take_tokens(BellObject& self) {
  self.birth.require_own();
  nb::list all;
  for (const std::uint64_t token : self.bell->take()) all.append(token);
  return all;
}

}  // namespace

void bind_waiting(nb::module_& module, Class<EndpointObject>& endpoint) {
  Class<BellObject>(module, "_Bell")
      .method("__init__", [](BellObject* self) { new (self) BellObject(); })
      .method("fileno", [](const BellObject& self) { return self.bell->descriptor(); })
      .method("take", take_tokens);

  Class<TransferObject> transfer(module, "Transfer");
  transfer.method("done", is_done)
      .method("wait", wait_for_transfer, "timeout"_a = nb::none())
      .method("cancel", cancel, nb::kw_only(), "force"_a = false)
      .property("status", status_of)
      .property("peer", peer_of)
      .property("tag", tag_of)
      .bound.def("__repr__", [](const TransferObject& self) {
        return text(std::string("<polyrail.Transfer ") + status_of(self) + ">");
      });
  make_awaitable(transfer, "finish");

  Class<InboxObject> inbox(module, "Inbox", nb::is_generic());
  inbox.method("poll", poll_inbox)
      .method("wait", wait_for_item, "timeout"_a = nb::none())
      .method("__aiter__", [](nb::handle self) { return call_in(asyncio_part(), "Items", self); });
  make_awaitable(inbox, "take");

  endpoint
      .property("notifications",
                [](EndpointObject& self) {
                  return InboxObject{self.session, self.session->dispatcher().notifications()};
                })
      .property("events", [](EndpointObject& self) {
        return InboxObject{self.session, self.session->dispatcher().events()};
      });
}

}  // namespace polyrail::python
