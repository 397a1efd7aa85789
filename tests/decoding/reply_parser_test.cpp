#include <gtest/gtest.h>

#include <random>
#include <set>

#include "decoding/reply_formats.h"
#include "support/expect_error.h"

namespace unspool::test {
namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

Request with_tools(const std::string& properties = R"({"a": {"type": "string"}, "b": {"type": "array"}})") {
  Request request;
  request.tools = {
      {.name = "f", .parameters = R"({"$defs": {"o": {"type": "object"}}, "properties": )" + properties + "}"},
      {.name = "f2"}};
  return request;
}

Texts characters_of(std::string_view whole) {
  Texts characters;
  for (; !whole.empty(); whole.remove_prefix(characters.back().size())) {
    characters.emplace_back(whole.substr(0, text::first_character(whole).size));
  }
  return characters;
}

/// Also checks that a character at a time, and every cut in two, gives the same.
ParsedReply parse(const ReplyPlan& plan, const std::string& reply, const Texts& stops = {}) {
  ParsedReply whole = parse_pieces(plan, Texts{reply}, stops);
  EXPECT_TRUE(parse_pieces(plan, characters_of(reply), stops) == whole) << reply;
  for (std::size_t cut = 1; cut < reply.size(); ++cut) {
    if (text::is_continuation_byte(reply[cut])) continue;
    EXPECT_TRUE(parse_pieces(plan, Texts{reply.substr(0, cut), reply.substr(cut)}, stops) == whole) << cut << reply;
  }
  return whole;
}

ParsedReply parse(std::string_view model, const std::string& reply, const Texts& stops = {}) {
  return parse(plan_for(chat_model(model), with_tools()), reply, stops);
}

std::string hermes_call(const std::string& arguments, const std::string& name = "f") {
  return "<tool_call>\n{\"name\": \"" + name + R"(", "arguments": )" + arguments + "}\n</tool_call>";
}

json xml_value(const std::string& schema, const std::string& value) {
  const ReplyPlan plan = plan_for(chat_model("qwen_xml"), with_tools(R"({"a": )" + schema + "}"));
  const std::string reply =
      "<tool_call>\n<function=f>\n<parameter=a>\n" + value + "\n</parameter>\n</function>\n</tool_call>";
  return json::parse(parse(plan, reply).calls.at(0).arguments).at("a");
}

TEST(ReplyParser, ReadsEachFormat) {
  for (const ChatModel& model : chat_models()) {
    SCOPED_TRACE(model.name);
    const ParsedReply reply = parse(model.name, model.reply);
    EXPECT_EQ(reply.reasoning, model.reasons ? "Why." : "");
    EXPECT_EQ(reply.text, "");
    ASSERT_EQ(reply.calls.size(), 1U);
    EXPECT_EQ(reply.calls[0].name, "f");
    EXPECT_EQ(json::parse(reply.calls[0].arguments), json::parse(R"({"a": "x", "b": [1, true]})"));
    EXPECT_FALSE(reply.has_cut_call);
  }
}

TEST(ReplyParser, ReadsSeveralCallsWithTheTextAroundThem) {
  const std::vector<std::pair<std::string, std::string>> replies = {
      {"hermes", hermes_call("{}") + hermes_call("{}", "f2")},
      {"qwen_xml",
       "<tool_call>\n<function=f>\n</function>\n</tool_call><tool_call>\n<function=f2>\n</function>\n</tool_call>"},
      {"glm", "<tool_call>f</tool_call><tool_call>f2</tool_call>"},
      {"granite", "<tool_call> [\n  {\"name\":\"f\",\"arguments\":{}},\n  {\"name\": \"f2\", \"arguments\": {}}\n]"},
      {"ministral", "[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]f2[ARGS]{}"},
      {"gemma", "<|tool_call>call:f{}<tool_call|><|tool_call>call:f2{}<tool_call|>"}};
  for (const auto& [model, calls] : replies) {
    const ParsedReply reply = parse(model, "  1 < 2, é.\n" + calls + "After.\n");
    EXPECT_EQ(reply.text, "  1 < 2, é.\nAfter.\n") << model;
    ASSERT_EQ(reply.calls.size(), 2U) << model;
    EXPECT_EQ(reply.calls[0].name + reply.calls[0].arguments + reply.calls[1].name + reply.calls[1].arguments,
              "f{}f2{}");
    EXPECT_EQ(parse(model, "Before.\n\n" + calls + "\n").text, "Before.");
  }
}

TEST(ReplyParser, ReadsHarmonysMessages) {
  const std::string next = "<|end|><|start|>assistant<|channel|>";
  const std::string thought = "<|channel|>analysis<|message|>Why to=functions.f" + next;
  const ParsedReply answer = parse("harmony", thought + "final<|message|>Go to=functions.f<|message|>{}");
  EXPECT_EQ(answer.reasoning, "Why to=functions.f");
  EXPECT_EQ(answer.text, "Go to=functions.f<|message|>{}");
  const ParsedReply call = parse("harmony", thought + "commentary<|message|>Looking." + next +
                                                R"(commentary to=functions.f2 <|constrain|>json<|message|>{"a":1})");
  EXPECT_EQ(call.text, "Looking.");
  EXPECT_EQ(call.calls.at(0).name + call.calls.at(0).arguments, R"(f2{"a":1})");
  EXPECT_EQ(parse("harmony", thought + "fin").text, "");
}

TEST(ReplyParser, KeepsArgumentsThatEndInTheSameTokenAsTheCall) {
  const Texts pieces = {"<tool_call>\n{\"name\": \"f\", \"arguments\": ", R"({"id": 42)", "}\n}\n</tool_call>"};
  const ParsedReply reply = parse_pieces(plan_for(chat_model("hermes"), with_tools()), pieces);
  EXPECT_EQ(reply.calls.at(0).arguments, R"({"id": 42})");
  EXPECT_EQ(reply.text, "");
}

TEST(ReplyParser, StreamsAStringBeforeItEnds) {
  for (const ChatModel& model : chat_models()) {
    const ReplyPlan plan = plan_for(model, with_tools());
    ReplyParser parser(plan, {}, 0);
    ReplyDelta delta;
    parser.push(model.reply.substr(0, model.reply.find('x') + 1), delta);
    EXPECT_TRUE(delta.calls.at(0).arguments.ends_with("\"x")) << model.name;
  }
}

TEST(ReplyParser, LeavesMarkersWhereTheyAreOnlyText) {
  const std::string call = hermes_call("{}");
  const ParsedReply thought = parse("hermes", "<think>Use " + call + "?</think>No <think>.</think>");
  EXPECT_EQ(thought.reasoning, "Use " + call + "?");
  EXPECT_EQ(thought.text, "No <think>.</think>");
  EXPECT_TRUE(thought.calls.empty());
  EXPECT_EQ(parse("hermes", hermes_call(R"({"a": "}</tool_call>"})")).calls.at(0).arguments,
            R"({"a": "}</tool_call>"})");
  for (const std::string& text :
       Texts{hermes_call("{}", "g"), "\n <tool_call>!\n", "<tool_call>\n{\"name\": \"f", " <thi"}) {
    EXPECT_EQ(parse("hermes", text).text, text);
  }
  EXPECT_EQ(parse("llama", R"({"name": "f", "age": 3})").text, R"({"name": "f", "age": 3})");
  EXPECT_EQ(parse(plan_for(chat_model("hermes"), {}), call).text, call);

  Request constrained = with_tools();
  constrained.regex = "(.|\n)*";
  const ReplyPlan plan = plan_for(chat_model("hermes"), constrained, "<think>\n");
  EXPECT_EQ(parse(plan, "Why.</think>\n\n\n\"" + call).text, "\n\"" + call);
  EXPECT_EQ(parse(plan, "Why.</think>\n\n" + call).calls.size(), 1U);
}

TEST(ReplyParser, TypesPlainValuesByTheSchema) {
  const std::string string = R"({"type": "string"})";
  for (const char* value : {"  x\n", "", "\n\n", "42", "null", R"({"a": "\n"})", "</param\t\x01"}) {
    EXPECT_EQ(xml_value(string, value), value);
  }
  EXPECT_EQ(xml_value(R"({"anyOf": [{"$ref": "#/$defs/o"}, {"type": "null"}]})", R"({"city": "Paris"})"),
            json({{"city", "Paris"}}));
  EXPECT_EQ(xml_value(R"({"type": "number"})", "-1.5e2"), -150);
  EXPECT_EQ(xml_value(R"({"type": "boolean"})", "True"), true);
  EXPECT_EQ(xml_value(R"({"type": ["string", "null"]})", "null"), nullptr);
  EXPECT_EQ(xml_value(R"({"type": ["string", "null"]})", "nullify "), "nullify ");
  EXPECT_EQ(xml_value(R"({"type": ["string", "integer"]})", "1.5"), "1.5");
  EXPECT_EQ(xml_value(R"({"type": ["string", "integer"]})", "007"), "007");
  EXPECT_EQ(xml_value(R"({"enum": ["1", 2]})", "1"), "1");
  EXPECT_EQ(xml_value(R"({"enum": ["1", 2]})", "2"), 2);
  EXPECT_EQ(xml_value("{}", "[1]"), json({1}));
  EXPECT_EQ(xml_value("{}", R"(["\"</parameter>"])"), json({"\"</parameter>"}));
  EXPECT_EQ(xml_value("{}", R"(["open)"), "[\"open");
  EXPECT_EQ(xml_value("{}", "[link]"), "[link]");
  EXPECT_TRUE(fails_with([] { xml_value(R"({"$ref": "#/properties/a"})", "x"); }, {"in a circle"}));
}

TEST(ReplyParser, TypesAValueByAllTheSchemasThatHoldForIt) {
  EXPECT_EQ(xml_value(R"({"type": "string", "allOf": [{"pattern": "^1"}, {"pattern": "3$"}]})", "123"), "123");
  EXPECT_EQ(xml_value(R"({"type": "string", "anyOf": [{"format": "date"}, {"maxLength": 4}]})", "true"), "true");
  EXPECT_EQ(xml_value(R"({"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]})", "7"), "7");
  EXPECT_EQ(xml_value(R"({"$ref": "#/properties/a/$defs/s%5B1%5D", "$defs": {"s[1]": {"type": "string"}}})", "7"), "7");
}

TEST(ReplyParser, WritesOnlyValidEscapes) {
  const auto value = [](const std::string& text) {
    return json::parse(parse("hermes", hermes_call(R"({"a": ")" + text + "\"}")).calls.at(0).arguments).at("a");
  };
  EXPECT_EQ(value(R"(\ud83d\ude00\u00e9\\\"\/)"), "😀é\\\"/");
  EXPECT_EQ(value(R"(\ud83d \ude00\ud83d\n\ud83d\ud83d\ude00\ud83d)"), "� ��\n�😀�");
  EXPECT_EQ(value("\\d \\u12 \t"), "\\d \\u12 \t");
  EXPECT_EQ(parse("gemma", "<|tool_call>call:f{a:<|\"|>\"\\n<|\n<<|\"|>,b:[{k:None}]}").calls.at(0).arguments,
            R"({"a":"\"\\n<|\n<","b":[{"k":null}]})");
}

TEST(ReplyParser, LeavesOnlyTheLastBraceOffACallThatIsCutAnywhere) {
  for (const ChatModel& model : chat_models()) {
    const ReplyPlan plan = plan_for(model, with_tools());
    for (std::size_t size = 0; size < model.reply.size(); ++size) {
      SCOPED_TRACE(model.reply.substr(0, size));
      const ParsedReply reply = parse_pieces(plan, Texts{model.reply.substr(0, size)});
      if (reply.calls.empty() && size <= model.reply.find('x')) continue;
      const std::string& written = reply.calls.at(0).arguments;
      const bool is_whole = json::accept(written);
      const json arguments = json::parse(is_whole ? written : written + '}');
      EXPECT_TRUE(is_whole ? arguments.at("b") == json({1, true}) : reply.has_cut_call);
      if (size > model.reply.find('x')) {
        EXPECT_TRUE(arguments.at("a").get<std::string>().starts_with('x'));
      }
      EXPECT_EQ(closing_of(written), is_whole ? "" : "}");
    }
  }
  EXPECT_EQ(closing_of(R"({"a": [{"b": "x)"), R"("}]})");
  EXPECT_EQ(closing_of(""), "{}");
}

TEST(ReplyParser, GivesOneValidResultHoweverDamagedTextIsCut) {
  std::mt19937 random(1);
  const Texts noise = {"\\", "\"", "\\ud83d", "é", "\n", " ", "{", "}", "[", "]", ",", ":", "1e999", "<", "<|\"|>"};
  for (const ChatModel& model : chat_models()) {
    const ReplyPlan plan = plan_for(model, with_tools());
    const Texts sound = characters_of(model.reply + model.reply);
    for (int round = 0; round < 60; ++round) {
      std::string whole;
      Texts pieces = {""};
      for (const std::string& character : sound) {
        const std::string added =
            (random() % 70 == 0 ? noise[random() % noise.size()] : "") + (random() % 200 == 0 ? "" : character);
        whole += added;
        pieces.back() += added;
        if (random() % 4 == 0) pieces.emplace_back();
      }
      const ParsedReply reply = parse_pieces(plan, pieces);
      ASSERT_TRUE(reply == parse_pieces(plan, Texts{whole})) << whole;
      for (const ToolCall& call : reply.calls) {
        const std::string closed = call.arguments + (reply.has_cut_call && !json::accept(call.arguments) ? "}" : "");
        ASSERT_TRUE(json::parse(closed, nullptr, false).is_object()) << whole << '\n' << call.arguments;
      }
    }
  }
}

TEST(ReplyParser, LooksForStopStringsInTheAnswerOnly) {
  const ParsedReply reply =
      parse("hermes", "<think>END</think>EN" + hermes_call(R"({"a": "END"})") + "D. END more", {"!", "END"});
  EXPECT_EQ(reply.reasoning, "END");
  EXPECT_EQ(reply.calls.at(0).arguments, R"({"a": "END"})");
  EXPECT_EQ(reply.text, "END. ");
  EXPECT_EQ(reply.stop_string, "END");
}

TEST(ReplyPlan, StartsWhereThePromptEnds) {
  const auto split = [](const std::string& prompt, const std::string& continued = "") {
    Request request = with_tools();
    request.messages = {{.role = "assistant", .content = continued}};
    request.continue_final_message = !continued.empty();
    const ParsedReply reply = parse(plan_for(chat_model("hermes"), request, prompt + continued), "\na</think>b");
    return reply.reasoning + '|' + reply.text;
  };
  EXPECT_EQ(split("assistant\n<think>\n"), "a|b");
  EXPECT_EQ(split("assistant\n<think>\n\n</think>\n\n"), "|\na</think>b");
  EXPECT_EQ(split("user <think> assistant\n"), "|\na</think>b");
  EXPECT_EQ(split("assistant\n", "<think>So"), "\na|b");
  EXPECT_EQ(split("assistant\n<think>\n", "So"), "\na|b");
  EXPECT_EQ(split("assistant\n", "<think>So</think>Then"), "|\na</think>b");
  EXPECT_EQ(split("user <think> assistant\n", "Type <think>"), "|\na</think>b");
  EXPECT_TRUE(fails_with([&] { split("assistant\n", "<tool_call>\n{"); }, {"continue_final_message", "tool_choice"}));
}

TEST(ReplyPlan, RefusesToolsThatItCannotRead) {
  const ChatModel plain{"plain", "{{ messages }}", {}, ""};
  Request request = with_tools();
  EXPECT_TRUE(fails_with([&] { plan_for(plain, request); }, {"no format of tool calls"}));
  request.tools[0].name = "two words";
  EXPECT_TRUE(fails_with([&] { plan_for(chat_model("glm"), request); }, {"two words"}));
  request.tool_choice.kind = ToolChoice::Kind::kNone;
  EXPECT_FALSE(plan_for(plain, request).needs_parser());
}

TEST(ReplyPlan, GivesIdsThatSuitTheTemplateAndDiffer) {
  for (const auto& [model, size] : {std::pair{"nemo", 9U}, std::pair{"ministral", 9U}, std::pair{"hermes", 29U}}) {
    ReplyPlan plan = plan_for(chat_model(model), with_tools());
    std::set<std::string> ids;
    for (int i = 0; i < 32; ++i) {
      plan.id_seed = id_seed_of(std::vector<TokenId>(1 + i % 2, 7), i / 2 % 2);
      const std::string id = call_id(plan, i / 4 % 2, i / 8 % 2, i < 16 ? "f" : "f2");
      EXPECT_EQ(id.size(), size);
      ids.insert(id);
    }
    EXPECT_EQ(ids.size(), 32U);
  }
}

}  // namespace
}  // namespace unspool::test
