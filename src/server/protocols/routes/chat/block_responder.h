#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/routes/chat/responders.h"

namespace unspool::server {

/// Anthropic's content block, or an output item of the responses API.
struct ReplyBlock {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  /// For a call, its arguments.
  std::string content = {};
  std::string call_id = {};
  std::string name = {};
  /// Known once it is closed. False where the reply was cut within it.
  bool is_whole = false;
};

/// For the protocols whose one reply is a list of blocks, of which a stream opens, fills and closes one at a time.
class BlockResponder : public Responder {
 public:
  explicit BlockResponder(const ChatShape& shape) : shape_(shape) {}

  void begin(int index, const Request& request, Result head, int choices) final;
  bool add(int index, const Event& event, std::string& body) final;
  void end(const Usage& usage, std::string& body) final;

 protected:
  /// These are called only for a stream. The middle three concern the last of blocks().
  virtual void send_start(std::string& body) = 0;
  virtual void send_opening(std::string& body) = 0;
  virtual void send_piece(std::string_view piece, std::string& body) = 0;
  virtual void send_closing(std::string& body) = 0;
  virtual void send_end(std::string& body) = 0;
  virtual void write_whole(JsonWriter& json) const = 0;

  /// Sends the start, once.
  void start(std::string& body);
  const std::vector<ReplyBlock>& blocks() const { return blocks_; }
  /// The generated tokens are known only at the end.
  const Usage& usage() const { return usage_; }
  FinishReason finish_reason() const { return finish_reason_; }
  bool was_cut() const { return finish_reason_ != FinishReason::kStop && finish_reason_ != FinishReason::kToolCalls; }
  const std::optional<std::string>& stop_string() const { return stop_string_; }

 private:
  void add_text(ReplyBlock::Kind kind, std::string_view piece, std::string& body);
  void open(ReplyBlock block, std::string& body);
  void extend(std::string_view piece, std::string& body);
  void close(bool is_cut, std::string& body);

  ChatShape shape_;
  bool started_ = false;
  std::vector<ReplyBlock> blocks_;
  int calls_ = 0;
  Usage usage_;
  FinishReason finish_reason_ = FinishReason::kUnfinished;
  std::optional<std::string> stop_string_;
};

}  // namespace unspool::server
