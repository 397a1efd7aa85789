#include "server/page/page.h"

namespace unspool::server {
namespace {

struct PageFile {
  std::string_view name;
  std::string_view text;
};

constexpr PageFile kPageFiles[] = {
#include <embedded/page_files.inc>
};

constexpr const char* kPageHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"
    "X-Frame-Options: DENY\r\n"
    "Cross-Origin-Opener-Policy: same-origin\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "Referrer-Policy: same-origin\r\n";

const PageFile* find_page_file(std::string_view path) {
  if (!path.starts_with('/')) return nullptr;
  for (const PageFile& file : kPageFiles) {
    if (file.name == (path == "/" ? "index.html" : path.substr(1))) return &file;
  }
  return nullptr;
}

std::string_view media_type_of(std::string_view name) {
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/html; charset=utf-8";
}

}  // namespace

bool is_page_path(std::string_view path) { return find_page_file(path) != nullptr; }

std::optional<Response> page_file(std::string_view path) {
  const PageFile* file = find_page_file(path);
  if (file == nullptr) return std::nullopt;
  return Response{.content_type = media_type_of(file->name), .body = std::string(file->text), .headers = kPageHeaders};
}

}  // namespace unspool::server
