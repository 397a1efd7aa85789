#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "server/protocols/failure.h"
#include "server/protocols/host.h"

namespace unspool::server {

/// What a route asks of a model.
enum class Use { kAny, kComplete, kChat, kEmbed, kRerank };

/// The models of a service, in the order in which they were given.
class Registry {
 public:
  Registry(std::span<const ServedModel> models, const ServiceOptions& options);

  const std::deque<Host>& hosts() const { return hosts_; }
  /// The one that speaks for the server: the first that generates, or else the first.
  const Host& main() const;
  /// Null for an unknown name.
  const Host* find(std::string_view name) const;
  Failure unknown(std::string_view name) const;

  /// The model for a call to `route`. Without a name it is the first that suits the route.
  std::variant<const Host*, Failure> choose(std::string_view name, Use use, std::string_view route) const;
  /// Null where none can serve.
  const Host* first_for(Use use) const;

 private:
  std::deque<Host> hosts_;
};

}  // namespace unspool::server
