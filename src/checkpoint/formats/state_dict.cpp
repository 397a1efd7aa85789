#include "checkpoint/formats/state_dict.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "base/printable.h"

namespace unspool {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;
using Values = std::span<const Value* const>;

// A pickle can use one value any number of times, so what is copied or compared for each use has to be short.
constexpr std::size_t kMaxNameBytes = 512;
constexpr std::size_t kMaxAxes = 16;
constexpr std::size_t kMaxTensors = 1 << 16;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kTensorWithState = "torch._tensor._rebuild_from_type_v2";
constexpr std::array kOtherGlobals{kOrderedDict,
                                   kTensorV2,
                                   kTensorV3,
                                   kParameter,
                                   kParameterWithState,
                                   kTensorWithState,
                                   std::string_view("torch.Tensor")};

struct TorchType {
  std::string_view global;
  std::int64_t bytes = 0;
  std::optional<DType> weight_type;
};

/// Old types are named by a class of storage, and newer ones by a dtype beside an untyped storage.
constexpr auto kTorchTypes = std::to_array<TorchType>({{"torch.FloatStorage", 4, DType::kF32},
                                                       {"torch.HalfStorage", 2, DType::kF16},
                                                       {"torch.BFloat16Storage", 2, DType::kBF16},
                                                       {"torch.DoubleStorage", 8, DType::kF32},
                                                       {"torch.LongStorage", 8},
                                                       {"torch.IntStorage", 4},
                                                       {"torch.ShortStorage", 2},
                                                       {"torch.CharStorage", 1},
                                                       {"torch.ByteStorage", 1},
                                                       {"torch.BoolStorage", 1},
                                                       {"torch.ComplexFloatStorage", 8},
                                                       {"torch.ComplexDoubleStorage", 16},
                                                       {"torch.storage.UntypedStorage", 1},
                                                       {"torch.uint16", 2},
                                                       {"torch.uint32", 4},
                                                       {"torch.uint64", 8},
                                                       {"torch.complex32", 4},
                                                       {"torch.float8_e4m3fn", 1},
                                                       {"torch.float8_e4m3fnuz", 1},
                                                       {"torch.float8_e5m2", 1},
                                                       {"torch.float8_e5m2fnuz", 1},
                                                       {"torch.float8_e8m0fnu", 1}});

const TorchType* find_type(std::string_view global) {
  const auto* type = std::ranges::find(kTorchTypes, global, &TorchType::global);
  return type == kTorchTypes.end() ? nullptr : type;
}

void expect(bool condition, std::string_view what) {
  if (!condition) refuse("damaged: {} is malformed", what);
}

ElementType type_of(const Value& value) {
  const TorchType* type = value.kind == Kind::kGlobal ? find_type(value.text) : nullptr;
  if (type == nullptr) refuse("damaged: the type of an element is malformed");
  return {std::string(type->global), type->bytes, type->weight_type};
}

std::int64_t count_of(const Value& value, std::string_view what) {
  expect(value.kind == Kind::kInteger && value.integer >= 0, what);
  return value.integer;
}

std::string_view name_of(const Value& value, std::string_view what) {
  expect(value.kind == Kind::kText, what);
  if (value.text.size() > kMaxNameBytes) refuse("{} is longer than {} bytes", what, kMaxNameBytes);
  return value.text;
}

Values tuple_of(const Value& value, std::size_t least, std::size_t most, std::string_view what) {
  expect(value.kind == Kind::kTuple && value.items.size() >= least && value.items.size() <= most, what);
  return value.items;
}

std::vector<std::int64_t> counts_of(const Value& value, std::string_view what) {
  std::vector<std::int64_t> counts;
  for (const Value* item : tuple_of(value, 0, kMaxAxes, what)) counts.push_back(count_of(*item, what));
  return counts;
}

bool is_call(const Value& value, std::string_view global) { return value.kind == Kind::kCall && value.text == global; }
bool is_tensor(const Value& value) { return value.kind == Kind::kCall && value.text != kOrderedDict; }

/// Keys and values in turn. Python 2 passed an OrderedDict its pairs as a list of lists.
std::vector<const Value*> entries_of(const Value& dict) {
  if (dict.kind != Kind::kDict && !is_call(dict, kOrderedDict)) refuse("the pickle does not hold a dict of tensors");
  std::vector<const Value*> entries;
  for (const Value* pairs : dict.kind == Kind::kCall ? tuple_of(*dict.argument, 0, 1, "the dict") : Values()) {
    expect(pairs->kind == Kind::kList, "the dict");
    for (const Value* pair : pairs->items) {
      expect((pair->kind == Kind::kList || pair->kind == Kind::kTuple) && pair->items.size() == 2, "the dict");
      entries.insert(entries.end(), pair->items.begin(), pair->items.end());
    }
  }
  entries.insert(entries.end(), dict.items.begin(), dict.items.end());
  return entries;
}

/// The function that makes a tensor, and its arguments.
struct Recipe {
  std::string_view function;
  const Value* arguments = nullptr;
};

Recipe plain_call(const Value& value) {
  expect(value.kind == Kind::kCall && !value.has_state && value.items.empty(), "its description");
  return {value.text, value.argument};
}

/// A parameter wraps a tensor, and a tensor with attributes wraps the recipe of one without.
Recipe recipe_of(const Value& value) {
  Recipe recipe = plain_call(value);
  if (recipe.function == kParameter || recipe.function == kParameterWithState) {
    recipe = plain_call(*tuple_of(*recipe.arguments, 3, 4, "the parameter")[0]);
  }
  if (recipe.function == kTensorWithState) {
    const Values parts = tuple_of(*recipe.arguments, 4, 4, "its description");
    expect(parts[0]->kind == Kind::kGlobal, "its description");
    recipe = {parts[0]->text, parts[2]};
  }
  expect(recipe.function == kTensorV2 || recipe.function == kTensorV3, "its description");
  return recipe;
}

void check_extent(const StoredTensor& tensor) {
  if (std::ranges::count(tensor.shape, 0) > 0) return;
  const std::int64_t stored = static_cast<std::int64_t>(tensor.storage.size) / tensor.type.bytes;
  std::int64_t last = tensor.offset;
  bool overflows = false;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    std::int64_t reach = 0;
    overflows |= __builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach);
    overflows |= __builtin_add_overflow(last, reach, &last);
  }
  if (overflows || last >= stored) refuse("damaged: it reaches beyond the {} elements of its storage", stored);
}

StoredTensor tensor_of(const Value& value, const std::function<FileRegion(std::string_view)>& find_storage) {
  // (storage, offset, shape, strides, requires_grad, hooks), then for v3 a dtype, then perhaps flags.
  const Recipe recipe = recipe_of(value);
  const std::size_t required = recipe.function == kTensorV3 ? 7 : 6;
  const Values arguments = tuple_of(*recipe.arguments, required, required + 1, "its description");
  if (arguments.size() > required && !arguments.back()->items.empty()) {
    refuse("it is a negated or conjugated view: save it after resolve_neg() and resolve_conj()");
  }
  const StorageId id = read_storage_id(*arguments[0]);
  StoredTensor tensor{.storage = find_storage(id.key),
                      .type = recipe.function == kTensorV3 ? type_of(*arguments[6]) : id.type,
                      .shape = counts_of(*arguments[2], "its shape"),
                      .strides = counts_of(*arguments[3], "its list of strides"),
                      .offset = count_of(*arguments[1], "its offset")};
  expect(tensor.strides.size() == tensor.shape.size(), "its list of strides");
  if (tensor.storage.size != static_cast<std::size_t>(id.bytes())) {
    refuse("damaged: its storage has {} bytes, not {}", tensor.storage.size, id.bytes());
  }
  check_extent(tensor);
  return tensor;
}

}  // namespace

bool is_state_dict_global(std::string_view name) {
  return find_type(name) != nullptr || std::ranges::count(kOtherGlobals, name) > 0;
}

StorageId read_storage_id(const Value& value) {
  // ("storage", class, key, device, elements), and in the older container a view, which is None since PyTorch 1.0.
  expect(value.kind == Kind::kPersistent, "a storage");
  const Values parts = tuple_of(*value.argument, 5, 6, "a storage");
  expect(parts[0]->kind == Kind::kText && parts[0]->text == "storage", "a storage");
  if (parts.size() == 6 && parts[5]->kind != Kind::kNone) refuse("views of storages are not supported");
  StorageId id{name_of(*parts[2], "a storage's key"), type_of(*parts[1]), count_of(*parts[4], "a storage's size")};
  expect(id.elements <= INT64_MAX / id.type.bytes, "a storage's size");
  return id;
}

TensorTable read_state_dict(const Value& dict, const std::function<FileRegion(std::string_view)>& find_storage) {
  const std::vector<const Value*> entries = entries_of(dict);
  TensorTable tensors;
  std::size_t count = 0;
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    if (!is_tensor(*entries[i + 1])) continue;
    if (++count > kMaxTensors) refuse("the dict has more than {} tensors", kMaxTensors);
    const std::string name(name_of(*entries[i], "a tensor's name"));
    try {
      tensors.insert_or_assign(name, tensor_of(*entries[i + 1], find_storage));
    } catch (const InputError& error) {
      refuse("tensor {}: {}", printable(name), error.what());
    }
  }
  if (tensors.empty()) refuse("the dict holds no tensors: save a model's state_dict(), and not a dict around it");
  return tensors;
}

}  // namespace unspool
