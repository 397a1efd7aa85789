#include "jinja/builtins/tests.h"

#include <map>

#include "jinja/builtins/filters.h"
#include "jinja/operations/arithmetic.h"
#include "jinja/values/characters.h"
#include "jinja/values/compare.h"
#include "jinja/values/iteration.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

template <Kind... Kinds>
bool test_kind(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  return (input.is(Kinds) || ...);
}

template <bool (*Holds)(const Value&)>
bool plain_test(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  return Holds(input);
}

template <Comparison Wanted>
bool test_comparison(const Value& input, const Arguments& arguments) {
  return compare(Wanted, input, arguments.only());
}

bool leaves(const Value& input, const Value& divisor, int64_t remainder) {
  return equal(apply(Operator::kModulo, input, divisor), Value::integer(remainder));
}

bool test_divisible(const Value& input, const Arguments& arguments) {
  return leaves(input, *arguments.bind({"num"}, 1)[0], 0);
}

bool test_in(const Value& input, const Arguments& arguments) {
  return compare(Comparison::kIn, input, *arguments.bind({"seq"}, 1)[0]);
}

bool test_same(const Value& input, const Arguments& arguments) {
  const Value& other = *arguments.bind({"other"}, 1)[0];
  if (input.kind() != other.kind() || !equal(input, other)) return false;
  if (input.is(Kind::kNone) || input.is(Kind::kBool) || input.is(Kind::kNamespace)) return true;
  if (input.is(Kind::kDict)) return input.object() == other.object();
  // The answer would depend on which objects Python happens to share.
  unsupported("'sameas' between equal numbers, strings or sequences");
}

bool is_defined(const Value& input) { return !input.is(Kind::kUndefined); }
bool is_true(const Value& input) { return input.is(Kind::kBool) && truthy(input); }
bool is_false(const Value& input) { return input.is(Kind::kBool) && !truthy(input); }
bool is_odd(const Value& input) { return leaves(input, Value::integer(2), 1); }
bool is_even(const Value& input) { return leaves(input, Value::integer(2), 0); }
bool is_escaped(const Value& input) { return input.is_markup(); }
bool prints_lower(const Value& input) { return is_lower(to_string(input).bytes()); }
bool prints_upper(const Value& input) { return is_upper(to_string(input).bytes()); }

template <auto Find>
bool names_one(const Value& input) {
  hash(input);
  return input.is(Kind::kString) && Find(input.bytes()) != nullptr;
}

}  // namespace

Test find_test(std::string_view name) {
  static const std::map<std::string_view, Test> kTests = {
      {"!=", test_comparison<Comparison::kUnequal>},
      {"<", test_comparison<Comparison::kLess>},
      {"<=", test_comparison<Comparison::kAtMost>},
      {"==", test_comparison<Comparison::kEqual>},
      {">", test_comparison<Comparison::kGreater>},
      {">=", test_comparison<Comparison::kAtLeast>},
      {"boolean", test_kind<Kind::kBool>},
      {"callable", test_kind<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
      {"defined", plain_test<is_defined>},
      {"divisibleby", test_divisible},
      {"eq", test_comparison<Comparison::kEqual>},
      {"equalto", test_comparison<Comparison::kEqual>},
      {"escaped", plain_test<is_escaped>},
      {"even", plain_test<is_even>},
      {"false", plain_test<is_false>},
      {"filter", plain_test<names_one<find_filter>>},
      {"float", test_kind<Kind::kFloat>},
      {"ge", test_comparison<Comparison::kAtLeast>},
      {"greaterthan", test_comparison<Comparison::kGreater>},
      {"gt", test_comparison<Comparison::kGreater>},
      {"in", test_in},
      {"integer", test_kind<Kind::kInt>},
      {"iterable", plain_test<iterable>},
      {"le", test_comparison<Comparison::kAtMost>},
      {"lessthan", test_comparison<Comparison::kLess>},
      {"lower", plain_test<prints_lower>},
      {"lt", test_comparison<Comparison::kLess>},
      {"mapping", test_kind<Kind::kDict>},
      {"ne", test_comparison<Comparison::kUnequal>},
      {"none", test_kind<Kind::kNone>},
      {"number", test_kind<Kind::kBool, Kind::kInt, Kind::kFloat>},
      {"odd", plain_test<is_odd>},
      {"sameas", test_same},
      {"sequence", test_kind<Kind::kString, Kind::kList, Kind::kTuple, Kind::kRange, Kind::kDict, Kind::kUndefined>},
      {"string", test_kind<Kind::kString>},
      {"test", plain_test<names_one<find_test>>},
      {"true", plain_test<is_true>},
      {"undefined", test_kind<Kind::kUndefined>},
      {"upper", plain_test<prints_upper>},
  };
  const auto found = kTests.find(name);
  return found != kTests.end() ? found->second : nullptr;
}

}  // namespace unspool::jinja
