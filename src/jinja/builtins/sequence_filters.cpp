#include <map>

#include "base/fail.h"
#include "base/printable.h"
#include "jinja/builtins/access.h"
#include "jinja/builtins/filters.h"
#include "jinja/builtins/tests.h"
#include "jinja/operations/arithmetic.h"
#include "jinja/operations/numbers.h"
#include "jinja/operations/strings.h"
#include "jinja/values/characters.h"
#include "jinja/values/compare.h"
#include "jinja/values/iteration.h"
#include "jinja/values/loop.h"
#include "jinja/values/print.h"

namespace unspool::jinja {
namespace {

// The keys that the argument `attribute` names, as "function.name" names two.
Value attribute_path(const Value* attribute) {
  if (!given(attribute)) return make_tuple({});
  if (!attribute->is(Kind::kString)) return make_tuple({*attribute});
  const Value dot = Value::string(".");
  const Value parts = split(*attribute, &dot, -1);
  List keys;
  for (const Value& part : parts.items()) {
    const bool number = truthy(part) && part.bytes().find_first_not_of("0123456789") == std::string_view::npos;
    keys.push(number ? Value::integer(parse_int(part.bytes()).value_or(0)) : part);
  }
  return std::move(keys).finish();
}

Value follow(Value item, const Value& path, const Value* fallback = nullptr) {
  for (const Value& key : path.items()) {
    spend(1);
    item = get_item(item, key);
    if (given(fallback) && item.is(Kind::kUndefined)) item = *fallback;
  }
  return item;
}

Value sort_key(const Value& key, bool case_sensitive) {
  return key.is(Kind::kString) && !case_sensitive ? change_case(key, Case::kLower) : key;
}

// Changes an item, and says whether to keep it.
using Step = std::function<bool(Value&)>;

Source each_of(const Value& input, Step step) {
  return [items = Iterator(input), keeps = std::move(step)](Value& item) mutable {
    while (items.next(item)) {
      if (keeps(item)) return true;
    }
    return false;
  };
}

Source no_items() {
  return [](Value&) { return false; };
}

// A filter that does nothing, not even check its input, until its first item is asked for.
template <Source (*Start)(const Value&, const Arguments&)>
Value lazy_filter(const Value& input, const Arguments& arguments) {
  auto generator = std::make_shared<Generator>([input, arguments] { return Start(input, arguments); });
  generator->charge.add((4 + 2 * arguments.positional.size() + 4 * arguments.keywords.size()) * sizeof(Value));
  generator->hold(input);
  for (const Value& argument : arguments.positional) generator->hold(argument);
  for (const Entry& entry : arguments.keywords) generator->hold(entry.second);
  return {Kind::kGenerator, std::move(generator)};
}

Source start_map(const Value& input, const Arguments& arguments) {
  if (!truthy(input)) return no_items();
  if (arguments.positional.empty()) {
    const auto bound = arguments.bind({"attribute", "default"}, 1);
    return each_of(input, [path = attribute_path(bound[0]),
                           fallback = bound[1] != nullptr ? *bound[1] : Value::none()](Value& item) {
      item = follow(item, path, &fallback);
      return true;
    });
  }
  return each_of(input, [name = arguments.positional[0], rest = arguments.without_first(1)](Value& item) mutable {
    const Filter filter = find_filter(name.bytes());
    if (filter == nullptr) refuse("there is no filter '{}'", printable(name.bytes()));
    spend(rest.positional.size() + rest.keywords.size());
    rest.name = name.bytes();
    item = filter(item, rest);
    return true;
  });
}

template <bool Keeps, bool ByAttribute>
Source start_select(const Value& input, const Arguments& arguments) {
  if (!truthy(input)) return no_items();
  constexpr size_t kTest = ByAttribute ? 1 : 0;
  if (ByAttribute && arguments.positional.empty()) refuse("'{}' needs the name of an attribute", arguments.name);
  const Value path = attribute_path(ByAttribute ? arguments.positional.data() : nullptr);
  if (arguments.positional.size() == kTest) {
    return each_of(input, [path](Value& item) { return truthy(follow(item, path)) == Keeps; });
  }
  return each_of(input,
                 [path, name = arguments.positional[kTest], rest = arguments.without_first(kTest + 1)](Value& item) {
                   const Test test = find_test(name.bytes());
                   if (test == nullptr) refuse("there is no test '{}'", printable(name.bytes()));
                   return test(follow(item, path), rest) == Keeps;
                 });
}

Source start_unique(const Value& input, const Arguments& arguments) {
  const auto bound = arguments.bind({"case_sensitive", "attribute"});
  return each_of(input, [exact = switched_on(bound[0]), path = attribute_path(bound[1]),
                         seen = std::make_shared<Dict>()](Value& item) {
    const size_t before = seen->entries().size();
    const Value key = sort_key(follow(item, path), exact);
    // The generator's depth does not count what it has seen.
    if (key.depth() > 1 && hashable(key)) unsupported("'unique' of nested tuples");
    seen->set(key, {});
    return seen->entries().size() > before;
  });
}

Value pairs_of(const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.refuse_as("a dict");
  return Value(Kind::kItems, dict.object()).untrusted_if(dict.is_untrusted());
}

Source start_items(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  if (input.is(Kind::kUndefined)) return no_items();
  return each_of(pairs_of(input), [](Value&) { return true; });
}

Source start_reverse(const Value& input, const Arguments&) {
  return [input, left = item_count(input).value_or(0)](Value& item) mutable {
    if (left == 0) return false;
    item = item_at(input, --left);
    return true;
  };
}

Value filter_reverse(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  if (item_count(input)) return lazy_filter<start_reverse>(input, arguments);
  return get_slice(input.is(Kind::kString) ? input : to_list(input), Value::none(), Value::none(), Value::integer(-1));
}

Value filter_length(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  if (input.is(Kind::kString)) return Value::natural(count_characters(input.bytes()));
  if (input.is(Kind::kLoop)) return Value::natural(input.as<Loop>().length());
  if (const auto count = item_count(input)) return Value::natural(*count);
  input.refuse_as("something with a length");
}

Value filter_first(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  Value item;
  return Iterator(input).next(item) ? item : Value();
}

Value filter_last(const Value& input, const Arguments& arguments) {
  arguments.bind_nothing();
  if (input.is(Kind::kString)) return get_item(input, Value::integer(-1));
  if (const auto count = item_count(input)) return *count > 0 ? item_at(input, *count - 1) : Value();
  input.refuse_as("a sequence");
}

Value filter_join(const Value& input, const Arguments& arguments) {
  const auto [between, attribute] = arguments.bind({"d", "attribute"});
  const Value separator = between != nullptr ? to_string(*between) : Value::string("");
  const Value path = attribute_path(attribute);
  Text out;
  Iterator items(input);
  bool first = true;
  for (Value item; items.next(item); first = false) {
    if (!first) out.append(separator);
    append_str(out, follow(item, path));
  }
  return std::move(out).finish();
}

Value filter_sum(const Value& input, const Arguments& arguments) {
  const auto [attribute, start] = arguments.bind({"attribute", "start"});
  const Value path = attribute_path(attribute);
  Value total = start != nullptr ? *start : Value::integer(0);
  if (total.is(Kind::kString)) refuse("'sum' cannot add strings");
  Iterator items(input);
  for (Value item; items.next(item);) total = apply(Operator::kAdd, total, follow(item, path));
  return total;
}

template <Comparison Better>
Value filter_extreme(const Value& input, const Arguments& arguments) {
  const auto [case_sensitive, attribute] = arguments.bind({"case_sensitive", "attribute"});
  const Value path = attribute_path(attribute);
  Value best;
  Value best_key;
  Iterator items(input);
  bool first = true;
  for (Value item; items.next(item); first = false) {
    const Value key = sort_key(follow(item, path), switched_on(case_sensitive));
    if (!first && !compare(Better, key, best_key)) continue;
    best = item;
    best_key = key;
  }
  return best;
}

bool descending(const Value* reverse) { return reverse != nullptr && reverse->to_int() != 0; }

Value filter_sort(const Value& input, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] = arguments.bind({"reverse", "case_sensitive", "attribute"});
  List paths;
  if (given(attribute) && attribute->is(Kind::kString)) {
    const Value comma = Value::string(",");
    const Value names = split(*attribute, &comma, -1);
    for (const Value& name : names.items()) paths.push(attribute_path(&name));
  } else {
    paths.push(attribute_path(attribute));
  }
  const Value items = to_list(input);
  List keys;
  for (const Value& item : items.items()) {
    List key;
    for (size_t i = 0; i < paths.size(); ++i) key.push(sort_key(follow(item, paths[i]), switched_on(case_sensitive)));
    keys.push(std::move(key).finish());
  }
  return sorted(items, std::move(keys).finish(), descending(reverse));
}

Value filter_dictsort(const Value& input, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind({"case_sensitive", "by", "reverse"});
  const std::string_view part = by != nullptr ? by->bytes() : "key";
  if (part != "key" && part != "value") refuse("'dictsort' sorts by key or by value");
  const Value pairs = to_list(pairs_of(input));
  List keys;
  for (const Value& pair : pairs.items()) {
    keys.push(sort_key(pair.items()[part == "key" ? 0 : 1], switched_on(case_sensitive)));
  }
  return sorted(pairs, std::move(keys).finish(), descending(reverse));
}

}  // namespace

Filter find_sequence_filter(std::string_view name) {
  static const std::map<std::string_view, Filter> kFilters = {
      {"count", filter_length},
      {"dictsort", filter_dictsort},
      {"first", filter_first},
      {"items", lazy_filter<start_items>},
      {"join", filter_join},
      {"last", filter_last},
      {"length", filter_length},
      {"map", lazy_filter<start_map>},
      {"max", filter_extreme<Comparison::kGreater>},
      {"min", filter_extreme<Comparison::kLess>},
      {"reject", lazy_filter<start_select<false, false>>},
      {"rejectattr", lazy_filter<start_select<false, true>>},
      {"reverse", filter_reverse},
      {"select", lazy_filter<start_select<true, false>>},
      {"selectattr", lazy_filter<start_select<true, true>>},
      {"sort", filter_sort},
      {"sum", filter_sum},
      {"unique", lazy_filter<start_unique>},
  };
  const auto found = kFilters.find(name);
  return found != kFilters.end() ? found->second : nullptr;
}

}  // namespace unspool::jinja
