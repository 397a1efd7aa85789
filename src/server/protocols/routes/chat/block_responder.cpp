#include "server/protocols/routes/chat/block_responder.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace unspool::server {

void BlockResponder::begin(int /*index*/, const Request& /*request*/, Result head, int /*choices*/) {
  usage_ = {.prompt_tokens = std::ssize(head.prompt_token_ids), .cached_tokens = head.cached_tokens};
}

bool BlockResponder::add(int /*index*/, const Event& event, std::string& body) {
  start(body);
  const Completion& delta = event.delta;
  // An event of many tokens does not say in which order its parts came, but an open call must end before all else.
  auto piece = delta.tool_calls.begin();
  for (; piece != delta.tool_calls.end() && piece->index < calls_; ++piece) extend(piece->arguments, body);
  if (shape_.shows_reasoning) add_text(ReplyBlock::Kind::kReasoning, delta.reasoning, body);
  add_text(ReplyBlock::Kind::kText, delta.text, body);
  for (; piece != delta.tool_calls.end(); ++piece) {
    if (piece->index >= calls_) {
      ++calls_;
      open({.kind = ReplyBlock::Kind::kCall, .call_id = piece->id, .name = piece->name}, body);
    }
    extend(piece->arguments, body);
  }
  finish_reason_ = delta.finish_reason;
  if (delta.stop_string) stop_string_ = delta.stop_string;
  return true;
}

void BlockResponder::end(const Usage& usage, std::string& body) {
  usage_ = usage;
  start(body);
  close(was_cut(), body);
  if (shape_.stream) return send_end(body);
  JsonWriter json(body);
  write_whole(json);
}

void BlockResponder::start(std::string& body) {
  if (shape_.stream && !std::exchange(started_, true)) send_start(body);
}

void BlockResponder::add_text(ReplyBlock::Kind kind, std::string_view piece, std::string& body) {
  if (piece.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) open({.kind = kind}, body);
  extend(piece, body);
}

void BlockResponder::open(ReplyBlock block, std::string& body) {
  close(false, body);
  blocks_.push_back(std::move(block));
  if (shape_.stream) send_opening(body);
}

void BlockResponder::extend(std::string_view piece, std::string& body) {
  if (piece.empty()) return;
  blocks_.back().content += piece;
  if (shape_.stream) send_piece(piece, body);
}

void BlockResponder::close(bool is_cut, std::string& body) {
  if (blocks_.empty()) return;
  ReplyBlock& block = blocks_.back();
  block.is_whole = block.kind == ReplyBlock::Kind::kCall ? Json::accept(block.content) : !is_cut;
  if (shape_.stream) send_closing(body);
}

}  // namespace unspool::server
