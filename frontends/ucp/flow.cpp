#include "flow.h"

#include "datatype.h"
#include "ep.h"
#include "errors.h"
#include "fragments.h"
#include "worker.h"

namespace polyrail::ucp {

Flow::Flow(Request& request) noexcept
    : Task([](Task& task, const Completion&) noexcept { static_cast<Flow&>(task).end_if_idle(); }),
      worker_(*request.worker),
      request_(request) {
  request.flow = this;
  worker_.flows.push(*this);
}

void Flow::cancel() noexcept {
  fail(UCS_ERR_CANCELED);
  look_again();
}

void Flow::check(const Buffer& buffer) {
  if (buffer.size() > Series::most_bytes) {
    fail(complain(UCS_ERR_EXCEEDS_LIMIT, "a UCP request has failed",
                  "a buffer must be shorter than 1 TiB"));
  } else if (!buffer.is_direct() && buffer.is_on_gpu(worker_.context.library)) {
    fail(complain(UCS_ERR_EXCEEDS_LIMIT, "a UCP request has failed",
                  "an iov in GPU memory may have at most 1,024 parts"));
  }
}

void Flow::fail(ucs_status_t status) noexcept {
  if (failure_ != UCS_OK) return;
  failure_ = status;
  pieces_.remove_if([](const Piece& piece) { return piece.ended; });
  for (Piece& piece : pieces_) worker_.withdraw(piece, {.force = true});
}

void Flow::look_again() noexcept { worker_.dispatcher.defer(*this, Status::ok); }

void Flow::end_if_idle() noexcept {
  if (!pieces_.empty() || (failure_ == UCS_OK && has_unposted())) return;
  const ucs_status_t status = conclude();
  Request& request = request_;
  request.flow = nullptr;
  delete this;
  end_request(request, status);
}

void Flow::on_piece_end(Task& task, const Completion& completion) noexcept {
  auto& piece = static_cast<Piece&>(task);
  Flow& flow = piece.flow;
  const Status status = completion.status;
  if (flow.failure_ == UCS_OK && (status == Status::ok || status == Status::truncated)) {
    piece.ended = true;
    piece.result = completion;
    flow.attempt([&] { flow.on_piece(piece); });
  } else {
    flow.pieces_.erase(piece.place);
    flow.fail(ucs_status_of(status));
  }
  flow.end_if_idle();
}

}  // namespace polyrail::ucp
