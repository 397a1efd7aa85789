#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "jinja/values/budget.h"

namespace unspool::jinja {

/// Python's types. kKeys, kValues and kItems are the views of a dict.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kDict,
  kKeys,
  kValues,
  kItems,
  kGenerator,
  kNamespace,
  kLoop,
  kFunction,
};

/// How deep values may lie inside each other. It bounds the recursion of their destructors.
inline constexpr int kMaxValueDepth = 128;

class Value;

/// The part of a value that its copies share.
struct Object {
  Object() = default;
  Object(Object&&) = default;
  virtual ~Object() = default;

  /// Notes that the object keeps `value` alive.
  void hold(const Value& value);

  int depth = 1;
  Charge charge{160};
};

/// An immutable value that is cheap to copy. A string, list or tuple is a window on its object. A string without an
/// object borrows its bytes from the template or the input, which outlive the rendering.
class Value {
 public:
  Value() = default;
  Value(Kind kind, std::shared_ptr<Object> object) : kind_(kind), object_(std::move(object)) {}

  /// `name` is a string that says in errors what was missing.
  static Value undefined(Value name);
  static Value none() { return {Kind::kNone, nullptr}; }
  static Value boolean(bool truth);
  static Value integer(int64_t number);
  /// From 2^63 on, it can be printed and compared, and no more.
  static Value natural(uint64_t number);
  static Value real(double number);
  static Value string(std::string_view bytes, std::shared_ptr<Object> owner = nullptr);
  static Value sequence(Kind kind, std::span<const Value> items, std::shared_ptr<Object> owner);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_array() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool is_view() const { return is(Kind::kKeys) || is(Kind::kValues) || is(Kind::kItems); }
  /// Whether a string is markupsafe's Markup, which escapes the plain strings that it is joined with.
  bool is_markup() const { return markup_; }
  /// Whether all of the value came from untrusted input. The object of a string may mark parts of it instead.
  bool is_untrusted() const { return untrusted_; }

  /// Each of these three refuses a value of another type.
  int64_t to_int() const;
  long double to_number() const;
  std::string_view bytes() const {
    if (!is(Kind::kString)) refuse_as("a string");
    return {chars_, size_};
  }
  /// Of a list or tuple.
  std::span<const Value> items() const { return {items_, size_}; }
  /// The bytes of a string or the items of an array, from `begin` to `end`.
  Value window(size_t begin, size_t end) const;

  const std::shared_ptr<Object>& object() const { return object_; }
  template <class T>
  T& as() const {
    return static_cast<T&>(*object_);
  }

  Value with_markup(bool markup) const;
  Value untrusted_if(bool untrusted) const;

  int depth() const;
  std::string_view type_name() const;
  /// Refuses the value for not being what `wanted` says, or for being undefined.
  [[noreturn]] void refuse_as(std::string_view wanted) const;
  void require_defined() const {
    if (is(Kind::kUndefined)) refuse_as("a value");
  }

 private:
  Kind kind_ = Kind::kUndefined;
  bool untrusted_ = false;
  bool markup_ = false;
  bool wide_ = false;
  union {
    const char* chars_ = nullptr;
    const Value* items_;
    int64_t int_;
    double float_;
  };
  size_t size_ = 0;
  std::shared_ptr<Object> object_;
};

}  // namespace unspool::jinja
