// Two processes exchange a tagged message. The parent's address reaches the child through a pipe.
#include <polyrail/polyrail.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace {

constexpr polyrail::Tag greeting_tag = 42;
constexpr std::chrono::seconds patience{10};

void check(polyrail::Status status) {
  if (status != polyrail::Status::ok) throw polyrail::Error(status, polyrail::to_string(status));
}

void receive_greeting(int to_child) {
  const polyrail::Context context;
  polyrail::Endpoint endpoint{context};

  // There is no name server: the application carries addresses, by any means.
  const std::string address = endpoint.address().text();
  if (write(to_child, address.data(), address.size()) < 0) throw std::runtime_error("write failed");
  close(to_child);

  std::array<char, 64> buffer{};
  const polyrail::Request request =
      endpoint.receive(polyrail::any_peer, greeting_tag, std::as_writable_bytes(std::span(buffer)));
  const polyrail::Completion done = endpoint.wait(request, patience);
  // A buffer is the library's until its operation ends, and a wait that times out does not end it.
  endpoint.close(patience);
  check(done.status);
  std::cout << "tag " << done.tag << ": " << std::string_view(buffer.data(), done.bytes) << '\n';
}

void send_greeting(int from_parent) {
  std::string address;
  for (char letter = 0; read(from_parent, &letter, 1) == 1;) address += letter;

  const polyrail::Context context;
  polyrail::Endpoint endpoint{context};
  const polyrail::Peer parent = endpoint.add_peer(polyrail::Address::from_text(address));

  constexpr std::string_view text = "hello from the child";
  const polyrail::Request request =
      endpoint.send(parent, greeting_tag, std::as_bytes(std::span(text)));
  check(endpoint.wait(request, patience).status);
  // Closing waits until the message has arrived.
  check(endpoint.close(patience).status);
}

}  // namespace

int main() try {
  std::array<int, 2> pipe_ends{};
  if (pipe(pipe_ends.data()) != 0) throw std::runtime_error("pipe failed");

  // A context belongs to the process that made it, so each makes its own after the fork.
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("fork failed");
  if (child == 0) {
    close(pipe_ends[1]);
    send_greeting(pipe_ends[0]);
    return 0;
  }

  receive_greeting(pipe_ends[1]);
  int child_status = 0;
  return waitpid(child, &child_status, 0) == child && child_status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "hello: " << error.what() << '\n';
  return 1;
}
