#include "server/protocols/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/printable.h"

namespace unspool::server {
namespace {

bool can_serve(const Host& host, Use use) {
  const std::string& task = host.engine.info().task;
  return use == Use::kAny || task == (use == Use::kEmbed ? "embed" : use == Use::kRerank ? "rerank" : "generate");
}

std::string routes_for(const Host& host) {
  const std::string_view what =
      can_serve(host, Use::kEmbed) ? "an embedding model, which answers at /v1/embeddings"
      : can_serve(host, Use::kRerank)
          ? "a reranker, which answers at /v1/rerank"
          : "a model that generates, which answers at /v1/completions and /v1/chat/completions";
  return fmt::format("{} is {}", host.options.model_name, what);
}

}  // namespace

Registry::Registry(std::span<const ServedModel> models, const ServiceOptions& options) {
  for (const ServedModel& model : models) {
    ServiceOptions own = options;
    own.model_name = model.name;
    hosts_.emplace_back(*model.engine, std::move(own));
  }
}

const Host& Registry::main() const {
  const Host* generator = first_for(Use::kComplete);
  return generator != nullptr ? *generator : hosts_.front();
}

const Host* Registry::find(std::string_view name) const {
  const auto found = std::ranges::find_if(hosts_, [&](const Host& host) { return host.options.model_name == name; });
  return found == hosts_.end() ? nullptr : &*found;
}

Failure Registry::unknown(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const Host& host : hosts_) names.emplace_back(host.options.model_name);
  return {404, "model_not_found", fmt::format("this server has {}, not {}", fmt::join(names, ", "), printable(name)),
          "model"};
}

/// A model without a chat template suits the chat routes only where no other has one.
const Host* Registry::first_for(Use use) const {
  const Host* first = nullptr;
  for (const Host& host : hosts_) {
    if (!can_serve(host, use)) continue;
    if (use != Use::kChat || host.chats) return &host;
    if (first == nullptr) first = &host;
  }
  return first;
}

std::variant<const Host*, Failure> Registry::choose(std::string_view name, Use use, std::string_view route) const {
  if (name.empty() && use == Use::kAny) {
    // Ids do not say whose they are, so a guess would go unnoticed.
    std::vector<std::string_view> names;
    for (const Host& host : hosts_) {
      if (can_serve(host, Use::kComplete)) names.emplace_back(host.options.model_name);
    }
    if (names.size() > 1) {
      return Failure{400, "wrong_model", fmt::format("{} needs a model, such as {}", route, fmt::join(names, " or ")),
                     "model"};
    }
  }
  const Host* host = !name.empty() ? find(name) : use == Use::kAny ? &main() : first_for(use);
  if (host == nullptr && !name.empty()) return unknown(name);
  if (host != nullptr && can_serve(*host, use)) return host;
  std::vector<std::string> facts;
  for (const Host& each : hosts_) {
    if (host == nullptr || host == &each) facts.push_back(routes_for(each));
  }
  const Host* other = first_for(use);
  facts.push_back(other != nullptr ? fmt::format("for {}, use {}", route, other->options.model_name)
                                   : fmt::format("no model here answers at {}", route));
  return Failure{400, "wrong_model", fmt::to_string(fmt::join(facts, "; ")), "model"};
}

}  // namespace unspool::server
