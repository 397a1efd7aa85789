#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <sstream>

#include "base/fail.h"

namespace unspool::hub {
namespace {

using Names = std::initializer_list<const char*>;

std::string first_set(Names names, const std::string& fallback = {}) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool is_on(Names names) {
  const std::string value = first_set(names);
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

std::string home_folder() {
  if (std::string home = first_set({"HOME"}); !home.empty()) return home;
  const passwd* user = ::getpwuid(::getuid());
  if (user == nullptr) fail("there is no home folder for the Hugging Face cache: set HF_HOME");
  return user->pw_dir;
}

std::filesystem::path path_setting(Names names, const std::string& fallback) {
  std::string path = first_set(names, fallback);
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder());
  return path;
}

std::chrono::seconds timeout_setting(const char* name) {
  const std::string text = first_set({name}, "10");
  char* end = nullptr;
  const long long seconds = std::strtoll(text.c_str(), &end, 10);
  if (*end != '\0' || seconds <= 0) refuse("{} must be a positive whole number of seconds, not '{}'", name, text);
  return std::min<std::chrono::seconds>(std::chrono::seconds(seconds), std::chrono::hours(24));
}

std::string read_token(const std::filesystem::path& file) {
  std::string token;
  std::istringstream(first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) >> token;
  if (token.empty()) std::ifstream(file) >> token;
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const auto home = path_setting({"HF_HOME"}, first_set({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  std::string endpoint = first_set({"HF_ENDPOINT"}, "https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT must start with https:// or http://, but is '{}'", endpoint);
  }
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  const bool anonymous = is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"});
  return {.cache = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
          .endpoint = endpoint,
          .token = anonymous ? "" : read_token(path_setting({"HF_TOKEN_PATH"}, home / "token")),
          .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
          .ca_file = first_set({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}),
          .ca_folder = first_set({"SSL_CERT_DIR"}),
          .lookup_timeout = timeout_setting("HF_HUB_ETAG_TIMEOUT"),
          .download_timeout = timeout_setting("HF_HUB_DOWNLOAD_TIMEOUT")};
}

}  // namespace unspool::hub
