#pragma once

#include <memory>
#include <optional>
#include <string>

namespace snug {

// Short messages between ranks. No call waits for the other rank, which may be dead. Any thread may send.
class Mailbox {
 public:
  struct Message {
    int from;
    int kind;
    int64_t number;
    std::string text;
  };

  // Every rank makes one at the same point.
  Mailbox();
  ~Mailbox();

  void send(int to, int kind, int64_t number, const std::string& text = "");
  // It also moves sent messages along, so call it often.
  std::optional<Message> receive();

  // Has the launcher kill every rank, also one that answers no message.
  [[noreturn]] static void abort_job(int status);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug
