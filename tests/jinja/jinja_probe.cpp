// Renders templates for the comparison with Jinja2. Each line of input is {"template", "now", "cases"}, where a case is
// {"trusted", "untrusted"}. Each case gives a line of output: {"text", "untrusted"} or {"error"}.

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "jinja/template.h"
#include "unspool/error.h"

int main() {
  using Json = nlohmann::ordered_json;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const unspool::jinja::Limits limits{.now = request.at("now").get<std::time_t>()};
    std::optional<unspool::jinja::Template> parsed;
    for (const Json& variables : request.at("cases")) {
      Json reply;
      try {
        if (!parsed) parsed.emplace(request.at("template").get<std::string>());
        const auto rendered = parsed->render(variables.at("trusted"), variables.at("untrusted"), limits);
        reply = {{"text", rendered.text}, {"untrusted", Json::array()}};
        for (const auto& range : rendered.untrusted) reply["untrusted"].push_back({range.begin, range.end});
      } catch (const unspool::InputError& error) {
        reply = {{"error", error.what()}};
      }
      std::cout << reply << '\n';
    }
  }
}
