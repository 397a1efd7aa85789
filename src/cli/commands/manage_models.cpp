#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/byte_size.h"
#include "cli/commands/commands.h"
#include "cli/io/output.h"
#include "cli/terminal/console.h"
#include "unspool/hub.h"

namespace unspool::cli {
namespace {

std::string json_line_of(const CachedModel& model) {
  rapidjson::StringBuffer line;
  rapidjson::Writer writer(line);
  writer.StartObject();
  writer.Key("name");
  writer.String(model.name.c_str());
  writer.Key("bytes");
  writer.Uint64(model.bytes);
  writer.Key("revisions");
  writer.StartArray();
  for (const std::string& revision : model.revisions) writer.String(revision.c_str());
  writer.EndArray();
  writer.Key("path");
  writer.String(model.path.c_str());
  writer.EndObject();
  return fmt::format("{}\n", line.GetString());
}

std::string table_row_of(const CachedModel& model, std::size_t name_width) {
  const std::string revisions = fmt::to_string(fmt::join(model.revisions, ", "));
  return fmt::format("{:<{}}  {:>7}  {}\n", model.name, name_width, format_bytes(model.bytes),
                     revisions.empty() ? "(incomplete)" : revisions);
}

}  // namespace

ExitStatus run_pull(const Arguments& arguments) {
  const std::string folder = pull_model(arguments.model, arguments.engine.callbacks);
  clear_progress();
  Output("-").write(folder + '\n');
  return kDone;
}

ExitStatus run_list(const Arguments& arguments) {
  const std::vector<CachedModel> models = cached_models();
  std::size_t width = 0;
  for (const CachedModel& model : models) width = std::max(width, model.name.size());
  Output output("-");
  for (const CachedModel& model : models) {
    output.write(arguments.json ? json_line_of(model) : table_row_of(model, width));
  }
  if (models.empty() && !arguments.json) log_line("the cache has no models; `unspool pull MODEL` gets one");
  return kDone;
}

ExitStatus run_remove(const Arguments& arguments) {
  const std::uint64_t freed = remove_model(arguments.model);
  Output("-").write(fmt::format("removed {}, which freed {}\n", arguments.model, format_bytes(freed)));
  return kDone;
}

}  // namespace unspool::cli
