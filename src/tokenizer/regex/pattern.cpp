#include "tokenizer/regex/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <new>

#include "base/fail.h"
#include "tokenizer/regex/pattern_syntax.h"

namespace unspool::text {
namespace {

// A repeated class needs no stack, but a repeated group needs some for each repeat. This is address space: pages are
// touched only as they are needed.
constexpr std::size_t kMaxStackBytes = std::size_t{256} << 20;
// Ends a pattern that backtracks without bound, and lets any linear one through.
constexpr std::size_t kStepLimit = 10'000'000;
constexpr std::size_t kStepLimitPerByte = 16;

template <auto Free>
struct Freer {
  void operator()(auto* object) const { Free(object); }
};

template <auto Free, class T>
std::unique_ptr<T, Freer<Free>> own(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, Freer<Free>>(object);
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

class Pattern::Regex {
 public:
  explicit Regex(std::string_view source) {
    const auto context = own<pcre2_compile_context_free>(pcre2_compile_context_create(nullptr));
    pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile(units(source), source.size(), PCRE2_UTF | PCRE2_MULTILINE, &error, &offset, context.get()));
    if (!code_) refuse("not a valid pattern: {}", error_text(error));
    // Where the system forbids generated code, the interpreter gives the same matches.
    match_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0 ? pcre2_jit_match : pcre2_match;
  }

  std::optional<Span> find(std::string_view text, std::size_t from) const {
    thread_local const auto data = own<pcre2_match_data_free>(pcre2_match_data_create(1, nullptr));
    const auto match = [&](pcre2_match_context* context) {
      return match_(code_.get(), units(text), text.size(), from, PCRE2_NO_UTF_CHECK, data.get(), context);
    };
    int status = match(nullptr);
    if (status < PCRE2_ERROR_NOMATCH) {
      const auto context = own<pcre2_match_context_free>(pcre2_match_context_create(nullptr));
      const auto stack = own<pcre2_jit_stack_free>(pcre2_jit_stack_create(1 << 16, kMaxStackBytes, nullptr));
      pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
      pcre2_set_match_limit(context.get(), std::min<std::size_t>(kStepLimit + kStepLimitPerByte * text.size(),
                                                                 std::numeric_limits<std::uint32_t>::max()));
      status = match(context.get());
    }
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) refuse("the tokenizer's pattern failed on {} bytes of text: {}", text.size(), error_text(status));
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data.get());
    return Span{offsets[0], offsets[1]};
  }

 private:
  std::unique_ptr<pcre2_code, Freer<pcre2_code_free>> code_;
  decltype(&pcre2_match) match_ = nullptr;
};

Pattern Pattern::load(Field field) {
  if (const std::optional<Field> text = field.find("String")) {
    if (text->string().empty()) text->refuse("must not be empty");
    return literal(text->string());
  }
  const Field expression = field["Regex"];
  const std::string_view source = expression.string();
  try {
    return regex(source);
  } catch (const InputError& error) {
    expression.refuse(error.what());
  }
}

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<const Regex>(to_pcre2(source));
  return pattern;
}

Pattern Pattern::any_of(const CharacterSet& set) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<const Regex>(to_pcre2(set));
  return pattern;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  result.reserve(text.size());
  scan(text, [&](Span span, bool is_match) { result += is_match ? replacement : span.of(text); });
  return result;
}

std::optional<Span> Pattern::find(std::string_view text, std::size_t from) const {
  if (text.empty()) return std::nullopt;
  if (regex_) return regex_->find(text, from);
  const std::size_t begin = text.find(literal_, from);
  if (begin == std::string_view::npos) return std::nullopt;
  return Span{begin, begin + literal_.size()};
}

std::optional<Span> Pattern::find_after(std::string_view text, std::size_t previous_end) const {
  if (previous_end == text.size()) return std::nullopt;
  const std::optional<Span> match = find(text, previous_end);
  if (!match || match->end > previous_end) return match;
  return find(text, previous_end + first_character(text.substr(previous_end)).size);
}

}  // namespace unspool::text
