#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace unspool {

/// One Python pickle of protocol 2 to 5, read as a description: a call is written down, and never made. Values point
/// at each other and into the bytes, and may form cycles. Reading does not recurse, and takes time and memory in
/// proportion to the opcodes, of which there may be kMaxOpcodes.
class Pickle {
 public:
  /// Enough for about 50,000 tensors.
  static constexpr std::size_t kMaxOpcodes = std::size_t{1} << 21;

  struct Value {
    enum class Kind : std::uint8_t {
      kNone,
      kInteger,  ///< Booleans too.
      kText,
      kOpaque,  ///< A float, bytes, or an integer beyond 64 bits: `text` holds it as it was written.
      kTuple,
      kList,
      kDict,        ///< `items` are keys and values in turn.
      kGlobal,      ///< `text` is "module.name".
      kCall,        ///< `text` is the global, `argument` a tuple, and `items` what was then set as in a dict.
      kPersistent,  ///< `argument` identifies something outside the pickle.
    };

    Kind kind = Kind::kNone;
    /// Whether attributes were set on the result of a call. They are not kept.
    bool has_state = false;
    std::int64_t integer = 0;
    std::string_view text;
    const Value* argument = nullptr;
    std::vector<const Value*> items;
  };

  /// Reads the pickle at the start of `bytes`, and leaves there what follows it. Throws InputError for damage, an
  /// opcode that plain data does not need, and a global that `is_allowed` does not know.
  Pickle(Bytes& bytes, const std::function<bool(std::string_view)>& is_allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }
  /// Every value that was made, whether the root leads to it or not.
  const std::deque<Value>& values() const { return values_; }

 private:
  class Reader;

  std::deque<Value> values_;
  std::deque<std::string> globals_;
  const Value* root_ = nullptr;
};

}  // namespace unspool
