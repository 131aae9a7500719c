// A worker whose peers come and go keeps nothing of them, and loses none of their messages.
#include <array>
#include <cstdio>
#include <list>
#include <string>
#include <vector>

#include "ucp/inbox.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(UcpChurn);

constexpr std::size_t crowd = 12;
constexpr std::size_t crowds = sanitized ? 3 : 20;

void close_by_force(ucp_ep_h ep) {
  must(finish(ucp_ep_close_nbx(ep, With().flags(UCP_EP_CLOSE_FLAG_FORCE))));
}

// A worker numbers its records of peers, and makes a new one only if none is free.
std::size_t record_of(ucp_ep_h ep) {
  std::array<char, 200> text{};
  FILE* const stream = fmemopen(text.data(), text.size(), "w");
  ucp_ep_print_info(ep, stream);
  std::fclose(stream);
  const std::string line = text.data();
  return std::stoul(line.substr(line.rfind(' ')));
}

struct Server : Node {
  // Runs `visit` on crowd after crowd of new clients. Then it sees how many records there are.
  void serve(const std::function<void(std::list<Node>&)>& visit) {
    for (std::size_t round = 0; round <= crowds; ++round) {
      std::list<Node> clients;
      while (clients.size() < crowd) clients.emplace_back(NodeOptions{.context = home.context});
      if (round == crowds) {
        for (const Node& client : clients)
          EXPECT_LT(record_of(connect(client.address()).ep), 3 * crowd);
      } else {
        visit(clients);
        clients.clear();
        progress_for(5ms);
      }
    }
  }

  Node home;  // The clients share its context.
};

TEST_P(UcpChurn, ForgetsPeersWhetherTheyOrTheirEndpointsGoFirst) {
  Server server;
  server.serve([&](std::list<Node>& clients) {
    for (int turn = 0; !clients.empty(); ++turn) {
      const Connection& connection = server.connect(clients.front().address());
      if (turn % 3 != 0) {
        void* const receiving = clients.front().receive({}, 1);
        must(finish(send(connection.ep, {}, 1)));
        must(finish(receiving));
      }
      if (turn % 3 != 2) close_by_force(connection.ep);
      clients.pop_front();
      if (turn % 3 != 2) continue;
      progress_until("the error handler", [&] { return connection.failures != 0; });
      close_by_force(connection.ep);
    }
  });
}

TEST_P(UcpChurn, ForgetsPeersThatOnlySentOnceTheirLastMessagesAreReceived) {
  Server server;
  Inbox inbox(server, 1);
  const Buffer out = pattern(100, 1);
  server.serve([&](std::list<Node>& clients) {
    for (Node& client : clients) {
      ucp_ep_h ep = client.connect(server.address()).ep;
      must(finish(send(ep, out, 1)));
      must(finish(send_active(ep, 1, {}, out)));
    }
    clients.clear();
    // Half of the messages are claimed, so that no probe finds them any more.
    ucp_tag_recv_info_t info{};
    std::vector<ucp_tag_message_h> claims(crowd / 2);
    for (ucp_tag_message_h& claim : claims) claim = server.probe(1, true, info);
    progress_for(5ms);
    for (std::size_t index = 0; index < crowd; ++index) {
      Buffer in(out.size());
      must(finish(index < claims.size() ? ucp_tag_msg_recv_nbx(server.worker, in.data(), in.size(),
                                                               claims[index], With())
                                        : server.receive(in, 1)));
      EXPECT_EQ(in, out);
      EXPECT_EQ(inbox.next().payload, out);
    }
  });
}

TEST_P(UcpChurn, KeepsAPeerThatHasGoneForThePayloadOfItsActiveMessage) {
  const Node server;
  Inbox inbox(server, 1);
  const Buffer out = pattern(100, 1);
  {
    Node client;
    ucp_ep_h ep = client.connect(server.address()).ep;
    must(finish(send_active(ep, 1, {}, out, UCP_AM_SEND_FLAG_RNDV)));
  }
  progress_for();
  EXPECT_EQ(inbox.next_whole().payload, out);
}

TEST_P(UcpChurn, GoesOnReceivingFromAPeerToWhichItHasClosedItsEndpoint) {
  Pair pair;
  const Connection& back = pair.far.connect(pair.near.address());
  must(finish(send(back.ep, {}, 1)));
  must(finish(pair.near.receive({}, 1)));
  close_by_force(pair.ep);
  progress_for();
  must(finish(send(back.ep, {}, 1)));
  must(finish(pair.near.receive({}, 1)));
  EXPECT_EQ(back.failures, 0);
}

}  // namespace
}  // namespace polyrail::test
