#include "checkpoint/formats/pickle.h"

#include <cstring>
#include <map>
#include <utility>

#include "base/printable.h"

namespace unspool {
namespace {

/// Named as in Python's pickletools.
enum class Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kInst = 'i',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

}  // namespace

class Pickle::Reader {
 public:
  Reader(Pickle& pickle, Bytes bytes, const std::function<bool(std::string_view)>& is_allowed)
      : pickle_(pickle), bytes_(bytes), is_allowed_(is_allowed) {}

  /// Returns the bytes after the pickle.
  Bytes run() {
    for (std::size_t count = 0; count < kMaxOpcodes; ++count) {
      start_ = at_;
      const auto opcode = take<Opcode>();
      if (opcode == Opcode::kStop) {
        pickle_.root_ = &pop();
        return bytes_.from(at_);
      }
      step(opcode);
    }
    refuse("the pickle has more than {} opcodes", kMaxOpcodes);
  }

 private:
  using Kind = Value::Kind;
  using Items = std::vector<const Value*>;

  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: return check_protocol(take<std::uint8_t>());
      case Opcode::kFrame: take<std::uint64_t>(); return;  // A frame only tells a reader how much to fetch at once.
      case Opcode::kMark: return marks_.push_back(stack_.size());

      case Opcode::kNone: return push({});
      case Opcode::kNewFalse: return push_integer(0);
      case Opcode::kNewTrue: return push_integer(1);
      case Opcode::kBinInt1: return push_integer(take<std::uint8_t>());
      case Opcode::kBinInt2: return push_integer(take<std::uint16_t>());
      case Opcode::kBinInt: return push_integer(take<std::int32_t>());
      case Opcode::kLong1: return push_long(take_counted<std::uint8_t>());
      case Opcode::kShortBinString:
      case Opcode::kShortBinUnicode: return push({.kind = Kind::kText, .text = take_counted<std::uint8_t>()});
      case Opcode::kBinString:
      case Opcode::kBinUnicode: return push({.kind = Kind::kText, .text = take_counted<std::uint32_t>()});
      case Opcode::kShortBinBytes: return push({.kind = Kind::kOpaque, .text = take_counted<std::uint8_t>()});
      case Opcode::kBinBytes: return push({.kind = Kind::kOpaque, .text = take_counted<std::uint32_t>()});
      case Opcode::kBinFloat: return push({.kind = Kind::kOpaque, .text = take_bytes(sizeof(double))});

      case Opcode::kEmptyTuple: return push_tuple({});
      case Opcode::kTuple1: return push_tuple(pop_items(1));
      case Opcode::kTuple2: return push_tuple(pop_items(2));
      case Opcode::kTuple3: return push_tuple(pop_items(3));
      case Opcode::kTuple: return push_tuple(pop_marked());
      case Opcode::kEmptyList: return push({.kind = Kind::kList});
      case Opcode::kAppend: return append(pop_items(1));
      case Opcode::kAppends: return append(pop_marked());
      case Opcode::kEmptyDict: return push({.kind = Kind::kDict});
      case Opcode::kSetItem: return set_items(pop_items(2));
      case Opcode::kSetItems: return set_items(pop_marked());

      case Opcode::kBinPut: return remember(take<std::uint8_t>());
      case Opcode::kLongBinPut: return remember(take<std::uint32_t>());
      case Opcode::kMemoize: return remember(memo_.size());
      case Opcode::kBinGet: return recall(take<std::uint8_t>());
      case Opcode::kLongBinGet: return recall(take<std::uint32_t>());

      case Opcode::kGlobal: return read_global();
      case Opcode::kInst: read_global(); break;  // Refused, and by its class's name where that is not allowed.
      case Opcode::kStackGlobal: return pop_global();
      case Opcode::kReduce: return push_call();
      case Opcode::kBuild: return set_state();
      case Opcode::kBinPersId: return push({.kind = Kind::kPersistent, .argument = &pop()});
      case Opcode::kStop: break;
    }
    refuse("the pickle has opcode {:#04x} at offset {}, which no dict of tensors needs", static_cast<int>(opcode),
           start_);
  }

  void require(bool condition, std::string_view fault) const {
    if (!condition) refuse("damaged: the pickle {} at offset {}", fault, start_);
  }

  static void check_protocol(int protocol) {
    if (protocol < 2 || protocol > 5) refuse("the pickle has protocol {}, and only 2 to 5 are supported", protocol);
  }

  std::string_view take_bytes(std::uint64_t count) {
    const std::string_view taken = bytes_.slice(at_, count, "the pickle's next item").text();
    at_ += count;
    return taken;
  }

  template <class T>
  T take() {
    return Bytes(take_bytes(sizeof(T))).read<T>(0, {});
  }

  template <class Count>
  std::string_view take_counted() {
    return take_bytes(take<Count>());
  }

  std::string_view take_line() {
    const std::string_view line = take_bytes(bytes_.find("\n", at_) - at_);
    take_bytes(1);
    return line;
  }

  void push(Value value) { stack_.push_back(&pickle_.values_.emplace_back(std::move(value))); }
  void push_integer(std::int64_t integer) { push({.kind = Kind::kInteger, .integer = integer}); }
  void push_tuple(Items items) { push({.kind = Kind::kTuple, .items = std::move(items)}); }

  /// Little-endian two's complement.
  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(std::int64_t)) return push({.kind = Kind::kOpaque, .text = digits});
    std::int64_t integer = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&integer, digits.data(), digits.size());
    push_integer(integer);
  }

  std::size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Value& top() const {
    require(above_mark() > 0, "runs out of values");
    return *stack_.back();
  }

  Value& pop() {
    Value& value = top();
    stack_.pop_back();
    return value;
  }

  Items pop_items(std::size_t count) {
    Items items(count);
    while (count > 0) items[--count] = &pop();
    return items;
  }

  Items pop_marked() {
    require(!marks_.empty(), "lacks a mark");
    Items items = pop_items(above_mark());
    marks_.pop_back();
    return items;
  }

  void append(const Items& items) {
    Value& list = top();
    require(list.kind == Kind::kList, "appends to what is no list");
    list.items.insert(list.items.end(), items.begin(), items.end());
  }

  void set_items(const Items& items) {
    Value& dict = top();
    require(dict.kind == Kind::kDict || dict.kind == Kind::kCall, "sets an item of what is no dict");
    require(items.size() % 2 == 0, "has a key without a value");
    dict.items.insert(dict.items.end(), items.begin(), items.end());
  }

  void remember(std::size_t key) { memo_[key] = &top(); }

  void recall(std::size_t key) {
    const auto found = memo_.find(key);
    require(found != memo_.end(), "recalls a value that it never kept");
    stack_.push_back(found->second);
  }

  void push_global(std::string_view module, std::string_view name) {
    std::string global = fmt::format("{}.{}", printable(module), printable(name));
    if (!is_allowed_(global)) {
      refuse("the pickle refers to {}, which is no part of a plain dict of tensors; nothing was run", global);
    }
    push({.kind = Kind::kGlobal, .text = pickle_.globals_.emplace_back(std::move(global))});
  }

  void read_global() {
    const std::string_view module = take_line();
    push_global(module, take_line());
  }

  void pop_global() {
    const Items parts = pop_items(2);
    require(parts[0]->kind == Kind::kText && parts[1]->kind == Kind::kText, "names a global by what is no text");
    push_global(parts[0]->text, parts[1]->text);
  }

  void push_call() {
    const Items parts = pop_items(2);
    require(parts[0]->kind == Kind::kGlobal && parts[1]->kind == Kind::kTuple, "has a malformed call");
    push({.kind = Kind::kCall, .text = parts[0]->text, .argument = parts[1]});
  }

  void set_state() {
    pop();
    require(top().kind == Kind::kCall, "sets the state of what is no object");
    top().has_state = true;
  }

  Pickle& pickle_;
  Bytes bytes_;
  const std::function<bool(std::string_view)>& is_allowed_;
  std::size_t at_ = 0;
  /// Where the current opcode is.
  std::size_t start_ = 0;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  /// Not a hash table, since the file chooses the keys.
  std::map<std::size_t, Value*> memo_;
};

Pickle::Pickle(Bytes& bytes, const std::function<bool(std::string_view)>& is_allowed) {
  bytes = Reader(*this, bytes, is_allowed).run();
}

}  // namespace unspool
