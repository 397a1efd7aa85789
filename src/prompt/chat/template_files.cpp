#include "prompt/chat/template_files.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/has_file.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/utf8.h"
#include "jinja/template.h"

namespace unspool::text {
namespace {

std::string read_jinja_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::string_view text = file.text();
  if (constexpr std::string_view kMark = "\xef\xbb\xbf"; text.starts_with(kMark)) text.remove_prefix(kMark.size());
  if (valid_prefix_size(text) < text.size() || text.find('\0') != std::string_view::npos) {
    refuse("{} is not text in UTF-8", path.string());
  }
  return std::string(text);
}

/// A string, or a list of named templates.
TemplateSources templates_in_config(const std::filesystem::path& folder, std::string_view name) {
  if (!has_file(folder, name)) return {};
  const Json config = read_json_file(folder / name);
  const auto found = config.find("chat_template");
  if (found == config.end() || found->is_null()) return {};
  if (found->is_string()) return {.usual = found->get<std::string>()};
  TemplateSources sources;
  for (const Json& entry : *found) {
    if (!entry.contains("name") || !entry.contains("template") || !entry["template"].is_string()) {
      refuse("{}: chat_template must be a string, or a list of names and templates", name);
    }
    if (entry["name"] == "default") sources.usual = entry["template"].get<std::string>();
    if (entry["name"] == "tool_use") sources.tool_use = entry["template"].get<std::string>();
  }
  return sources;
}

}  // namespace

TemplateSources find_chat_templates(const std::filesystem::path& folder) {
  try {
    const auto read = [&](const char* name) { return has_file(folder, name) ? read_jinja_file(folder / name) : ""; };
    TemplateSources sources{.usual = read("chat_template.jinja"),
                            .tool_use = read("additional_chat_templates/tool_use.jinja")};
    if (sources.usual.empty() && sources.tool_use.empty())
      sources = templates_in_config(folder, "tokenizer_config.json");
    if (sources.usual.empty() && sources.tool_use.empty()) sources = templates_in_config(folder, "chat_template.json");
    return sources;
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

TemplateSources read_chat_template(const std::filesystem::path& file) {
  try {
    TemplateSources sources{.usual = read_jinja_file(file)};
    if (sources.usual.find('{') == std::string::npos) refuse("{} holds no Jinja template", file.string());
    const jinja::Template parsed(sources.usual);
    return sources;
  } catch (const Error& error) {
    refuse_param("chat_template", "chat_template: {}", error.what());
  }
}

}  // namespace unspool::text
