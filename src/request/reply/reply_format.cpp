#include "request/reply/reply_format.h"

namespace unspool {
namespace {

constexpr std::string_view kBeforeJsonName = R"(~{~"name"~:~")";
constexpr std::string_view kAfterJsonName = R"("~,~"arguments"~:~)";

ReplyFormat hermes_format() {
  return {.calls = {.openers = {"<tool_call>"},
                    .before_name = {kBeforeJsonName},
                    .after_name = {kAfterJsonName},
                    .tail = {"~}~</tool_call>"}},
          .call_markers = {"<tool_call>", "</tool_call>"}};
}

ReplyFormat qwen_xml_format() {
  return {.calls = {.openers = {"<tool_call>"},
                    .before_name = {"~<function="},
                    .after_name = {">"},
                    .style = ArgumentStyle::kQwenXml,
                    .tail = {"~</function>~</tool_call>"}},
          .call_markers = {"<tool_call>", "</tool_call>"}};
}

ReplyFormat glm_format() {
  return {.reasoning = {.open = "<think>", .close = "</think>", .follows_newline = true},
          .calls = {.openers = {"<tool_call>"}, .style = ArgumentStyle::kGlmXml, .tail = {"~</tool_call>"}},
          .reasoning_markers = {"<think>", "</think>"},
          .call_markers = {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
          .enders = {"<|observation|>"}};
}

ReplyFormat llama_format() {
  return {.calls = {.openers = {"<|python_tag|>"},
                    .opener_is_optional = true,
                    .before_name = {R"({"name": ")", R"({"type": "function", "name": ")"},
                    .after_name = {R"(", "parameters":~)"},
                    .tail = {"~}"},
                    .one_call = true},
          .call_markers = {"<|python_tag|>"},
          .enders = {"<|eom_id|>"}};
}

ReplyFormat list_format(const Patterns& openers) {
  return {.calls = {.openers = openers,
                    .list_open = "~[",
                    .list_separator = "~,",
                    .list_close = "~]",
                    .before_name = {kBeforeJsonName},
                    .after_name = {kAfterJsonName},
                    .tail = {"~}"}},
          .call_markers = openers};
}

ReplyFormat nemo_format() {
  ReplyFormat format = list_format({"[TOOL_CALLS]"});
  format.calls.tail.emplace_back(R"(~,~"id"~:~"#"~})");
  format.calls.short_ids = true;
  return format;
}

ReplyFormat mistral_format() {
  return {.calls = {.openers = {"[TOOL_CALLS]"}, .after_name = {"[ARGS]~", "[CALL_ID]#[ARGS]~"}, .short_ids = true},
          .call_markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"}};
}

ReplyFormat gemma_format() {
  return {.reasoning = {.open = "<|channel>thought", .close = "<channel|>"},
          .calls = {.openers = {"<|tool_call>"},
                    .before_name = {"call:"},
                    .style = ArgumentStyle::kGemma,
                    .tail = {"<tool_call|>"}},
          .reasoning_markers = {"<|channel>", "<channel|>"},
          .call_markers = {"<|tool_call>", "<tool_call|>", R"(<|"|>)"},
          .enders = {"<|tool_response>"}};
}

// The template names the recipient before the channel, and the model after it.
ReplyFormat harmony_format() {
  return {.reasoning = {.open = "<|channel|>analysis<|message|>", .close = "<|end|>"},
          .headers = {.next = "<|start|>assistant",
                      .answer = {"<|channel|>final<|message|>", "<|channel|>final~<|constrain|>~json<|message|>"},
                      .preamble = "<|channel|>commentary<|message|>"},
          .calls = {.openers = {"<|channel|>commentary to=", "<|channel|>analysis to=", " to="},
                    .before_name = {"functions."},
                    .after_name = {"<|message|>~", " json<|message|>~", "~<|constrain|>~json<|message|>~",
                                   "<|channel|>commentary<|message|>~", "<|channel|>commentary json<|message|>~",
                                   "<|channel|>commentary~<|constrain|>~json<|message|>~"},
                    .one_call = true},
          .reasoning_markers = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"},
          .enders = {"<|call|>", "<|return|>"}};
}

ReplyFormat format_of_calls(std::string_view source, const text::Tokenizer& tokenizer) {
  const auto spells = [&](std::string_view marker) { return source.find(marker) != std::string_view::npos; };
  const auto knows = [&](std::string_view marker) { return spells(marker) || tokenizer.find_marker(marker); };
  if (spells("<|channel|>")) return harmony_format();
  if (spells("<|tool_call>")) return gemma_format();
  if (spells("[TOOL_CALLS]")) return spells("[ARGS]") ? mistral_format() : nemo_format();
  if (spells("<tool_call>") && !spells("<tool_calls>")) {
    if (spells("<arg_key>")) return glm_format();
    if (spells("<function=") && spells("<parameter=")) return qwen_xml_format();
    if (spells(R"("arguments)")) return hermes_format();
  }
  // Granite 3.1 often spells the second.
  if (spells("<|start_of_role|>") && knows("<|tool_call|>")) return list_format({"<|tool_call|>", "<tool_call>"});
  if (spells("ipython") && spells(R"("parameters")") && !spells("<function=")) return llama_format();
  return {};
}

}  // namespace

ReplyFormat recognise_format(std::string_view source, const text::Tokenizer& tokenizer) {
  ReplyFormat format = format_of_calls(source, tokenizer);
  for (const ReasoningFormat& reasoning : {ReasoningFormat{.open = "[THINK]", .close = "[/THINK]"},
                                           ReasoningFormat{.open = "<think>", .close = "</think>", .gap = "\n\n"}}) {
    if (!format.reasoning.open.empty()) break;
    const bool is_spelled =
        source.find(reasoning.open) != std::string_view::npos || source.find(reasoning.close) != std::string_view::npos;
    if (!is_spelled && !tokenizer.find_marker(reasoning.close)) continue;
    format.reasoning = reasoning;
    format.reasoning.is_doubtful = !is_spelled;
    format.reasoning_markers = {reasoning.open, reasoning.close};
  }
  return format;
}

}  // namespace unspool
