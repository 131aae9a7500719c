// Breaches of each rule of layers.cpp, which scripts/lint expects it to find.
#include <utility>
#include <vector>

#line 1 "src/engine/stream/state.h"
struct Stream {
  void advance() { ++next; }
  int next = 0;
  std::vector<int> early;
};

#line 1 "src/engine/rma/state.h"
void serve();

#line 1 "src/engine/tag/send.cpp"
int send(Stream& stream) {
  stream.advance();
  stream.next = 1;                // expected-error {{only its own layer may write}}
  ++stream.next;                  // expected-error {{only its own layer may write}}
  std::exchange(stream.next, 2);  // expected-error {{only its own layer may write}}
  stream.early.clear();           // expected-error {{only its own layer may write}}
  serve();                        // expected-error {{not below this one}}
  return stream.next + stream.early.front();
}

#line 1 "src/engine/core/op.cpp"
int peek(const Stream& stream) {
  return stream.next;  // expected-error {{not below this one}}
}
