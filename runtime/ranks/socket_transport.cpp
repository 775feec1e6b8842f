#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <sstream>

#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/transport.h"

namespace snug {
namespace {

[[noreturn]] void lost(size_t rank) { fail("rank {} is gone: its process has ended", rank); }

class SocketTransport final : public Transport {
 public:
  SocketTransport(int own, std::vector<int> sockets)
      : Transport(own, static_cast<int>(sockets.size())), sockets_(std::move(sockets)) {}

  std::vector<std::string> all_gather(std::string_view mine, const Patience& patience) override {
    const uint64_t length = mine.size();
    std::vector<std::string> messages(size, std::string(sizeof(length), '\0'));
    trade({reinterpret_cast<const char*>(&length), sizeof(length)}, messages, patience);
    for (std::string& message : messages) {
      uint64_t theirs = 0;
      std::memcpy(&theirs, message.data(), sizeof(theirs));
      message.resize(theirs);
    }
    trade(mine, messages, patience);
    return messages;
  }

  void sum(std::span<float> values, int root, const Patience& patience) override {
    const std::string_view mine(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    const bool wanted = root == kEveryRank || root == rank;
    std::vector<std::string> terms(size, std::string(wanted ? mine.size() : 0, '\0'));
    trade(mine, terms, patience, root);
    if (!wanted) return;
    // In one order on every rank, so that all get the same bits.
    std::ranges::fill(values, 0.0F);
    for (const std::string& term : terms) {
      for (size_t i = 0; i < values.size(); ++i) {
        float value = 0;
        std::memcpy(&value, &term[i * sizeof(float)], sizeof(float));
        values[i] += value;
      }
    }
  }

  void broadcast(std::span<std::byte> bytes, int root, const Patience& patience) override {
    std::vector<std::string> messages(size);
    messages[root].resize(bytes.size());
    trade({reinterpret_cast<const char*>(bytes.data()), root == rank ? bytes.size() : 0}, messages, patience);
    std::memcpy(bytes.data(), messages[root].data(), bytes.size());
  }

  void check() const override {
    for (size_t other = 0; other < sockets_.size(); ++other) {
      pollfd watch{sockets_[other], POLLRDHUP};
      if (poll(&watch, 1, 0) > 0) lost(other);
    }
  }

 private:
  // Sends `mine` to the rank `to`, or to all, while it fills each rank's entry of `theirs`.
  void trade(std::string_view mine, std::vector<std::string>& theirs, const Patience& patience, int to = kEveryRank) {
    constexpr int kPollMs = 50;
    theirs[rank] = mine;
    std::vector<size_t> sent(size);
    std::vector<size_t> received(size);
    for (std::vector<pollfd> watches(size);; patience()) {
      for (int other = 0; other < size; ++other) {
        const bool sends = (to == kEveryRank || to == other) && sent[other] < mine.size();
        const int events = (sends ? POLLOUT : 0) | (received[other] < theirs[other].size() ? POLLIN : 0);
        watches[other] = {events != 0 ? sockets_[other] : -1, static_cast<short>(events)};
      }
      if (std::ranges::all_of(watches, [](const pollfd& watch) { return watch.fd < 0; })) return;
      poll(watches.data(), watches.size(), kPollMs);
      for (int other = 0; other < size; ++other) {
        const auto [socket, wanted, ready] = watches[other];
        if (ready == 0) continue;
        const auto advance = [other](size_t& done, ssize_t moved) {
          if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) lost(other);
          done += std::max<ssize_t>(0, moved);
        };
        size_t& in = received[other];
        size_t& out = sent[other];
        if (wanted & POLLIN) advance(in, recv(socket, &theirs[other][in], theirs[other].size() - in, MSG_DONTWAIT));
        if (wanted & POLLOUT) advance(out, send(socket, &mine[out], mine.size() - out, MSG_DONTWAIT | MSG_NOSIGNAL));
      }
    }
  }

  std::vector<int> sockets_;
};

}  // namespace

std::unique_ptr<Transport> open_socket_transport(const std::string& descriptors) {
  std::istringstream text(descriptors);
  const std::vector<int> sockets{std::istream_iterator<int>(text), {}};
  // A child that inherited a socket would hide this rank's end from the others.
  const auto usable = [](int socket) { return socket == -1 || fcntl(socket, F_SETFD, FD_CLOEXEC) == 0; };
  if (std::ranges::count(sockets, -1) != 1 || !std::ranges::all_of(sockets, usable))
    reject("{}='{}' is not of this process; unset it", kSocketsVariable, descriptors);
  return std::make_unique<SocketTransport>(std::ranges::find(sockets, -1) - sockets.begin(), sockets);
}

}  // namespace snug
