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
  SharedPtr<Session> session;
  Dispatcher::Subject subject;
};

Dispatcher::Subject subject_of(const InboxObject& inbox) { return inbox.subject; }
Dispatcher::Subject subject_of(const TransferObject& transfer) {
  return static_cast<const Outcome*>(transfer.job.get());
}

// Imported late, because asyncio is slow to import.
nb::handle asyncio_part() {
  static nb::handle module;
  if (!module) module = import_late("polyrail._asyncio").release();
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
  Job& job = *self.job;
  if (self.session->wait_for(job, {})) {
    self.session->claim(job);
    return true;
  }
  if (job.operation == Operation::receive) self.session->note_overdue(job);
  return false;
}

[[noreturn]] void fail_as(const TransferObject& self) {
  const Completion& result = self.job->completion;
  std::string detail;
  if (result.status == Status::truncated && self.job->cut_earlier) {
    detail = "a message of " + std::to_string(result.message_bytes) + " bytes was cut to " +
             std::to_string(result.bytes) +
             " by an earlier receive that was given up. Give every receive a buffer that holds "
             "the longest message that it can match";
  } else if (result.status == Status::truncated) {
    detail = "a message of " + std::to_string(result.message_bytes) +
             " bytes came to a buffer of " + std::to_string(result.bytes);
  } else if (result.status == Status::cancelled && result.operation == Operation::quiet) {
    detail = "it was cut short, but may have taken effect";
  } else {
    detail = self.session->tell_of_peer(result.peer, result.status);
  }
  fail(result.status, detail);
}

// Gives the size of a transfer that has ended, or throws its failure.
std::size_t result_of(TransferObject& self) {
  self.session->tell(*self.job);
  if (self.job->completion.status != Status::ok) fail_as(self);
  return self.job->completion.bytes;
}

std::size_t wait_for_transfer(TransferObject& self, nb::handle timeout) {
  const Duration patience = duration(timeout, "timeout");
  Job& job = *self.job;
  try {
    if (!self.session->wait_for(job, patience)) {
      if (self.session->is_unfenced(job)) fail(Status::unfenced);
      fail(Status::timed_out, "the transfer has not ended");
    }
  } catch (const nb::python_error&) {
    Session::note_early_end();
    self.session->note_overdue(job);
    throw;
  }
  return result_of(self);
}

// A `with` block ends in three steps: this, a wait, and end_leaving().
void begin_leaving(TransferObject& self, bool raised) {
  Job& job = *self.job;
  if (raised) Session::note_early_end();
  if (raised || job.overdue) {
    self.session->give_up(job);
  } else if (job.operation == Operation::receive) {
    self.session->cancel(job, false);
  }
}

void end_leaving(TransferObject& self, bool raised) {
  self.session->claim(*self.job);
  if (!raised && !self.job->told) result_of(self);
}

void leave(TransferObject& self, nb::handle raised) {
  if (self.session->inherited()) return;  // a forked child leaves its parent's blocks too
  begin_leaving(self, !raised.is_none());
  try {
    self.session->wait_for(*self.job, no_limit);
  } catch (const nb::python_error&) {
    Session::note_early_end();
    self.session->abandon(*self.job);
    throw;
  }
  end_leaving(self, !raised.is_none());
}

const char* peek_at_status(const TransferObject& self) {
  const Job& job = *self.job;
  if (job.ended()) return to_string(job.completion.status);
  return self.session->is_unfenced(job) ? "unfenced" : "pending";
}

const char* status_of(TransferObject& self) {
  if (self.session->has_ended(*self.job)) self.session->tell(*self.job);
  return peek_at_status(self);
}

nb::object peer_of(TransferObject& self) {
  if (!self.session->has_ended(*self.job)) return nb::none();
  self.session->claim(*self.job);
  const Peer peer = self.job->completion.peer;
  return peer != any_peer ? nb::cast(self.session->wrap(peer)) : nb::none();
}

nb::object tag_of(TransferObject& self) {
  const Job& job = *self.job;
  const bool is_message = job.operation == Operation::send || job.operation == Operation::receive;
  if (!is_message || !self.session->has_ended(*self.job)) return nb::none();
  self.session->claim(*self.job);
  return nb::cast(job.completion.tag);
}

// Binds what polyrail/_asyncio.py needs of a transfer, and the calls that it answers.
void bind_asynchronous(Class<TransferObject>& transfer) {
  make_awaitable(transfer, "finish");
  transfer
      .method("_has_ended",
              [](TransferObject& self) { return self.session->wait_for(*self.job, {}); })
      .method(
          "_is_parked",
          [](const TransferObject& self) { return self.job->standing == Job::Standing::parked; })
      .method("_is_claimed", [](const TransferObject& self) { return self.job->claimed; })
      .method("_give_up",
              [](TransferObject& self) {
                Session::note_early_end();
                self.session->give_up(*self.job);
              })
      .method("_begin_leaving", begin_leaving)
      .method("_end_leaving", end_leaving)
      .method("__aenter__", [](nb::handle self) { return call_in(asyncio_part(), "enter", self); })
      .method(
          "__aexit__",
          [](nb::handle self, nb::handle raised, nb::handle, nb::handle) {
            return call_in(asyncio_part(), "leave", self, !raised.is_none());
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .method(
          "send",
          [](nb::handle self, nb::handle) {
            return call_in(asyncio_part(), "step", self, nb::none());
          },
          nb::arg().none())
      .method("throw",
              [](nb::handle self, nb::handle error) {
                return call_in(asyncio_part(), "step", self, error);
              })
      .method("close", [](TransferObject& self) { self.session->abandon(*self.job); });
}

// Runs no bytecode, in which a signal's handler could raise and lose the items taken so far.
nb::object record(const char* name,
                  std::initializer_list<std::pair<const char*, nb::object>> fields) {
  const nb::object type = modules.records.attr(name);
  nb::object made = checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
  for (const auto& [field, value] : fields) {
    if (PyObject_GenericSetAttr(made.ptr(), nb::str(field).ptr(), value.ptr()) != 0)
      throw nb::python_error();
  }
  return made;
}

// Gives a null object if the inbox is empty.
nb::object take_item(const InboxObject& self) {
  Session& session = *self.session;
  Dispatcher& dispatcher = session.dispatcher();
  if (self.subject == dispatcher.events()) {
    const std::optional<Event> event = dispatcher.take_event();
    if (!event) return {};
    if (event->kind == EventKind::peer_down) session.tell_of_peer(event->peer, event->status);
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
  // Only the items that are here now are taken, since another thread may go on adding more.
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

  Class<TransferObject> transfer(module, "Transfer", nb::pooled());
  transfer.method("done", is_done)
      .method("wait", wait_for_transfer, "timeout"_a = nb::none())
      .method(
          "cancel",
          [](TransferObject& self, bool force) { return self.session->cancel(*self.job, force); },
          nb::kw_only(), "force"_a = false)
      .property("status", status_of)
      .property("peer", peer_of)
      .property("tag", tag_of)
      .context_manager(leave)
      .bound.def("__repr__", [](const TransferObject& self) {
        return text(std::string("<polyrail.Transfer ") + peek_at_status(self) + ">");
      });
  bind_asynchronous(transfer);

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
