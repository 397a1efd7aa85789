// The formats of JSON Schema, and the few that Pydantic adds.

#include <map>

#include "request/grammar/automata/pattern.h"

namespace unspool::grammar {
namespace {

/// Eight groups, of which `::` stands for at least one.
std::string ipv6_pattern() {
  const std::string group = "[0-9a-f]{1,4}";
  std::string pattern = fmt::format("({0}:){{7}}{0}", group);
  const auto groups = [&](int least, int most) {
    return fmt::format("({0}(:{0}){{{1},{2}}})", group, least - 1, most - 1);
  };
  for (int before = 0; before <= 7; ++before) {
    pattern +=
        '|' + (before > 0 ? groups(before, before) : "") + "::" + (before < 7 ? groups(1, 7 - before) + '?' : "");
  }
  return pattern;
}

std::map<std::string, std::string, std::less<>> all_formats() {
  const std::string date =
      R"(([1-9]\d{3}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string hours = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D))";
  const std::string label = "[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*";
  const std::string short_label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string hostname = short_label + R"((\.)" + short_label + "){0,5}";
  const std::string email = R"([\w+-]+(\.[\w+-]+)*@()" + label + R"(\.)+[a-zA-Z]{2,})";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = byte + R"((\.)" + byte + "){3}";
  const std::string in_path = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string query = R"((\?()" + in_path + "|[/?])*)?(#(" + in_path + "|[/?])*)?";
  const std::string uri = "[a-z][a-z0-9+.-]*:(//" + label + R"((\.)" + label + R"()*(:[1-9]\d{0,3})?(/)" + in_path +
                          "*)*|(///|/)?" + in_path + "(" + in_path + "|/)*)" + query;
  const std::string reference = uri + R"(|(/?[\w.~-]+(/)" + in_path + "*)*|/)?" + query;
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-f]", version, variant);
  };
  std::map<std::string, std::string, std::less<>> formats{
      {"date", date},
      {"time", time},
      {"date-time", date + 'T' + time},
      {"duration", "P(" + days + '(' + hours + ")?|" + hours + R"(|\d{1,5}W))"},
      {"email", email},
      {"idn-email", email},
      {"hostname", hostname},
      {"idn-hostname", hostname},
      {"ipv4", ipv4},
      {"ipv6", ipv6_pattern()},
      {"ipvanyaddress", ipv4 + '|' + ipv6_pattern()},
      {"uri", uri},
      {"iri", uri},
      {"url", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
      {"uuid", uuid("[0-9a-f]", "[0-9a-f]")},
  };
  for (const char* version : {"1", "3", "4", "5", "6", "7", "8"}) {
    formats.emplace(std::string("uuid") + version, uuid(version, "[89ab]"));
  }
  // These tell what a string is for, and allow any.
  for (const char* name : {"password", "binary", "path", "file-path", "directory-path"}) {
    formats.emplace(name, R"([\s\S]*)");
  }
  return formats;
}

}  // namespace

std::optional<std::string> format_pattern(std::string_view format) {
  static const auto formats = all_formats();
  const auto found = formats.find(format);
  return found == formats.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace unspool::grammar
