#pragma once

// A chat model of each format, as far as the parser and the grammar know one: a template's markers and a vocabulary.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "decoding/reply/reply_parser.h"

namespace unspool::test {

struct ChatModel {
  std::string name;
  std::string source;
  std::vector<std::string> specials;
  /// As its template writes it: the reasoning "Why.", if it has any, and a call of f with a = "x" and b = [1, true].
  std::string reply;
  bool reasons = false;
};

inline const std::vector<ChatModel>& chat_models() {
  static const std::vector<ChatModel> models = {
      {"hermes",
       R"(<tool_call> "arguments" </think>)",
       {},
       "<think>\nWhy.\n</think>\n\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"x\", \"b\": [1, "
       "true]}}\n</tool_call>",
       true},
      {"qwen_xml",
       "<tool_call><function=<parameter= </think>",
       {},
       "<think>\nWhy.\n</think>\n\n<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n<parameter=b>\n[1, "
       "true]\n"
       "</parameter>\n</function>\n</tool_call>",
       true},
      {"glm",
       "<tool_call><arg_key>",
       {"<tool_call>", "<arg_key>", "</arg_value>"},
       "<think>Why.</think><tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value><arg_key>b</arg_key>"
       "<arg_value>[1, true]</arg_value></tool_call>",
       true},
      {"glm_with_newlines",
       "<tool_call><arg_key>",
       {},
       "\n<think>Why.</think>\n<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n<arg_key>b</arg_key>\n"
       "<arg_value>[1, true]</arg_value>\n</tool_call>",
       true},
      {"llama",
       R"(ipython "parameters")",
       {"<|python_tag|>"},
       R"({"name": "f", "parameters": {"a": "x", "b": [1, true]}})"},
      {"nemo",
       "[TOOL_CALLS]",
       {"[TOOL_CALLS]"},
       R"([TOOL_CALLS][{"name": "f", "arguments": {"a": "x", "b": [1, true]}, "id": "abcdefghi"}])"},
      {"ministral",
       "[TOOL_CALLS][ARGS][THINK]",
       {"[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"},
       R"([THINK]Why.[/THINK][TOOL_CALLS]f[ARGS]{"a": "x", "b": [1, true]})",
       true},
      {"mistral_small",
       "[TOOL_CALLS][CALL_ID][ARGS]",
       {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
       R"([TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": "x", "b": [1, true]})"},
      {"granite",
       "<|start_of_role|>",
       {"<|tool_call|>"},
       R"(<|tool_call|>[{"name": "f", "arguments": {"a": "x", "b": [1, true]}}])"},
      {"gemma",
       "<|tool_call>",
       {"<|tool_call>", "<tool_call|>", R"(<|"|>)", "<|channel>", "<channel|>"},
       "<|channel>thought\nWhy.\n<channel|><|tool_call>call:f{a:<|\"|>x<|\"|>,b:[1,true]}<tool_call|>",
       true},
      {"harmony",
       "<|channel|>",
       {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"},
       "<|channel|>analysis<|message|>Why.<|end|><|start|>assistant to=functions.f<|channel|>commentary json<|message|>"
       R"({"a": "x", "b": [1, true]})",
       true},
  };
  return models;
}

inline const ChatModel& chat_model(std::string_view name) {
  return *std::ranges::find(chat_models(), name, &ChatModel::name);
}

/// Token 0 is the end token. The model's special tokens follow, and then `words`, which are ASCII.
inline text::Tokenizer tokenizer_of(const ChatModel& model, const std::vector<std::string>& words = {"x"}) {
  nlohmann::json file = {{"model", {{"type", "BPE"}, {"merges", nlohmann::json::array()}}},
                         {"decoder", {{"type", "Fuse"}}}};
  nlohmann::json& vocabulary = file["model"]["vocab"];
  const auto add = [&](const std::string& token) {
    const std::size_t id = vocabulary.size();
    if (!vocabulary.contains(token)) vocabulary[token] = id;
    return id;
  };
  const auto add_special = [&](const std::string& name) {
    file["added_tokens"].push_back({{"id", add(name)},
                                    {"content", name},
                                    {"special", true},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"normalized", false}});
  };
  add_special("<eos>");
  for (const std::string& name : model.specials) add_special(name);
  for (const std::string& word : words) add(word);
  return text::Tokenizer::from_json(file.dump(), model.name);
}

inline ReplyPlan plan_for(const ChatModel& model, const Request& request, std::string_view prompt = "assistant") {
  const text::Tokenizer tokenizer = tokenizer_of(model);
  return plan_reply(request, recognise_format(model.source, tokenizer), prompt, tokenizer);
}

struct ParsedReply {
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;
  std::optional<std::string> stop_string;
  bool has_cut_call = false;

  bool operator==(const ParsedReply&) const = default;
};

/// Joins the deltas as a client does, and holds each to what a client may assume.
inline ParsedReply parse_pieces(const ReplyPlan& plan, std::span<const std::string> pieces,
                                std::span<const std::string> stops = {}) {
  ReplyParser parser(plan, stops, 0);
  ParsedReply reply;
  const auto is_utf8 = [](const std::string& piece) { return text::valid_prefix_size(piece) == piece.size(); };
  for (std::size_t i = 0; i <= pieces.size() && !parser.stopped(); ++i) {
    ReplyDelta delta;
    if (i < pieces.size()) {
      parser.push(pieces[i], delta);
    } else {
      parser.finish(delta);
    }
    EXPECT_TRUE(is_utf8(delta.text) && is_utf8(delta.reasoning));
    reply.reasoning += delta.reasoning;
    reply.text += delta.text;
    reply.stop_string = delta.stop_string;
    for (const ToolCall& piece : delta.calls) {
      const bool is_new = piece.index == std::ssize(reply.calls);
      EXPECT_TRUE(is_utf8(piece.arguments));
      EXPECT_TRUE(is_new || piece.index + 1 == std::ssize(reply.calls));
      EXPECT_EQ(piece.id.empty() || piece.name.empty(), !is_new);
      if (is_new) {
        reply.calls.push_back(piece);
      } else {
        reply.calls.back().arguments += piece.arguments;
      }
    }
  }
  reply.has_cut_call = parser.has_cut_call();
  return reply;
}

}  // namespace unspool::test
