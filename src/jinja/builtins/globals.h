#pragma once

#include <ctime>
#include <memory>
#include <string_view>
#include <vector>

#include "jinja/values/function.h"

namespace unspool::jinja {

/// The global functions of one rendering. It must outlive the values that they make.
class Globals {
 public:
  explicit Globals(std::time_t now) : now_(now) {}
  Globals(const Globals&) = delete;
  ~Globals();

  /// Undefined where there is none of that name.
  Value find(std::string_view name);

 private:
  Value make_namespace(const Arguments& arguments);

  std::time_t now_;
  // Only through a namespace can values form a cycle or a long chain, so each is held here and emptied at the end.
  std::vector<std::shared_ptr<Dict>> namespaces_;
  size_t next_sweep_ = 64;
};

/// `{% set target.name = value %}`.
void set_attribute(const Value& target, const Value& name, Value value);

}  // namespace unspool::jinja
