#pragma once

#include "client/connect/network.hpp"
#include "queues/channel.hpp"

namespace longarm::detail {

/// A channel whose handshake has succeeded.
struct Established {
  DeviceQueues* queues = nullptr;
  std::unique_ptr<queues::Channel> channel;
  wire::Answer answer;
  ConnectionInfo info;
};

/// One try at a handshake, with one address by one transport.
class Attempt final : queues::ChannelOwner {
 public:
  struct Plan {
    Transport transport = Transport::tcp;
    SocketAddress address;
    std::uint64_t server_id = 0;  ///< 0 if any server will do.
    std::uint64_t service = 0;    ///< Checked along with `server_id`, unless it is 0.
    std::uint64_t predecessor = 0;
    Clock::duration patience{};
    bool only_tcp = false;  ///< Whatever the client's options allow.
    bool extra = false;     ///< As in `wire::Hello`.
  };

  struct Failure {
    enum class Kind : std::uint8_t {
      absent,   ///< Nobody, or the wrong one, is there: worth another try.
      silent,   ///< No answer in time: worth another try.
      refused,  ///< The server said no.
      local,    ///< This host can't do it.
    };
    Kind kind;
    Error error;
  };

  /// `on_done` runs once, from a timer, and may destroy the attempt.
  Attempt(Network& network, const Plan& plan, std::function<void()> on_done);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// How far it has got, for a message.
  [[nodiscard]] std::string progress() const;
  /// When done: the failure, or else the link to take.
  [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }
  Established& link() { return link_; }

 private:
  void on_message(ConstBytes message) override;
  void on_established() override;
  void on_closed() override;

  void follow_refusal(const wire::Answer& answer);
  void give_up_on_iwarp();
  void find_route();
  void connect();
  void choose_depths(const memory::Domain& domain);
  std::optional<wire::Answer> read_answer(ConstBytes data);
  [[nodiscard]] bool proves_token(const wire::Answer& answer) const;
  [[nodiscard]] bool would_be_plain_tcp(const wire::Answer& answer) const;
  [[nodiscard]] Error explain_refusal(const wire::Answer& answer) const;
  void give_up(Failure::Kind kind, const Error& error);
  void give_up(const Error& error);
  void on_time();

  Network& network_;
  Plan plan_;
  std::string where_;
  std::function<void()> on_done_;
  wire::Hello hello_;
  bool same_host_ = false;
  bool wants_encryption_ = false;
  bool encrypts_ = false;  // The present request does.
  /// Set while it asks a server in clear why TLS has failed. That request can't lead to a connection.
  std::optional<Error> tls_failure_;
  int challenges_left_ = 2;
  bool succeeded_ = false;
  bool has_forgiven_absence_ = false;
  std::optional<Failure> failure_;
  loop::Timer timer_;
  std::unique_ptr<fabric::Route> route_;
  Established link_;
};

}  // namespace longarm::detail
