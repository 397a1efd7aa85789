#include "checkpoint/quantised/matrix_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <utility>

#include "checkpoint/quantised/decoder.h"

namespace unspool {
namespace {

using Sides = std::vector<std::int64_t>;

/// The name of another tensor of the module whose weight this is.
std::string beside_weight(const std::string& name, std::string_view other) {
  constexpr std::string_view kWeight = "weight";
  return (name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) : name + ".") + std::string(other);
}

bool has_type(const MappedTensor& tensor, std::string_view type) { return tensor.stored.type.name == type; }

void check_type(const MappedTensor& tensor, std::initializer_list<std::string_view> types) {
  if (std::ranges::count(types, tensor.stored.type.name) > 0) return;
  tensor.reject(fmt::format("has type {}, but must have {}", tensor.stored.type.name, fmt::join(types, " or ")));
}

/// For a safetensors file's tensor of a known type, whose size then agrees with its shape.
FilePart bytes_of(const MappedTensor& tensor) { return tensor.place().part(tensor.stored.storage.size, tensor.name); }

quant::Field field_of_type(const MappedTensor& tensor) {
  const ElementType& type = tensor.stored.type;
  if (type.weight_type) return float_field(*type.weight_type);
  if (has_type(tensor, "F8_E4M3")) return {quant::Encoding::kE4M3, 8};
  if (has_type(tensor, "U8") || has_type(tensor, "F8_E8M0")) return {quant::Encoding::kE8M0, 8};
  return quant::integer(static_cast<int>(8 * type.bytes));
}

/// Finds and checks the tensors of one matrix or stack.
class MatrixReader {
 public:
  MatrixReader(const MappedTensors& tensors, const QuantisationConfig& config, const TensorRequest& request)
      : tensors_(tensors),
        config_(config),
        name_(request.name),
        stack_(request.shape.begin(), request.shape.end() - 2),
        rows_(request.shape[stack_.size()]),
        columns_(request.shape.back()),
        matrix_{.layout = request.layout(config.type)} {}

  /// gpt-oss's own layout, which needs no declaration.
  StoredMatrix read_blocks(const MappedTensor& codes) && {
    matrix_.scheme = kMxfp4Scheme;
    const int group = kMxfp4Scheme.group_columns;
    if (columns_ % group != 0)
      codes.reject(fmt::format("cannot hold rows of {}, which are not whole blocks", columns_));
    check_type(codes, {"U8"});
    codes.check_shape(stacked({rows_, columns_ / group, group / 2}));
    matrix_.codes = {bytes_of(codes), Packing::kRows, 4, columns_, columns_ / 2};
    read_scales(tensors_.at(name_ + "_scales"));
    return std::move(matrix_);
  }

  StoredMatrix read(const MappedTensor& codes) && {
    by_columns_ = codes.name.ends_with("qweight");
    if (config_.method == QuantMethod::kNone) codes.reject("is quantised, but the config has no quantization_config");
    if (const MappedTensor* factors = tensors_.find(beside_weight(name_, "pre_quant_scale"))) {
      factors->reject("scales a product's input, which is not implemented");
    }
    const bool is_inverse = tensors_.contains(name_ + "_scale_inv") ||
                            (config_.method == QuantMethod::kFp8 && !tensors_.contains(name_ + "_scale"));
    const std::vector<Scheme> schemes = schemes_for(codes);
    const MappedTensor& scales =
        tensors_.at(by_columns_ ? beside_weight(name_, "scales") : name_ + (is_inverse ? "_scale_inv" : "_scale"));
    matrix_.scheme = std::ranges::max(schemes, {}, [&](const Scheme& scheme) { return fit_of(scheme, codes, scales); });
    // Schemes that differ only in these are told apart by the tensors that follow.
    matrix_.scheme.is_symmetric = std::ranges::any_of(schemes, &Scheme::is_symmetric);
    matrix_.scheme.is_reordered = std::ranges::all_of(schemes, &Scheme::is_reordered);
    read_codes(codes);
    read_scales(scales);
    if (matrix_.scheme.numbers == Scheme::Numbers::kInteger) read_zero_points();
    if (matrix_.scheme.numbers == Scheme::Numbers::kNvfp4) read_global_scales();
    read_groups();
    return std::move(matrix_);
  }

 private:
  Sides stacked(Sides sides) const {
    sides.insert(sides.begin(), stack_.begin(), stack_.end());
    return sides;
  }

  /// The declared schemes whose codes have this type.
  std::vector<Scheme> schemes_for(const MappedTensor& codes) const {
    const auto has_such_codes = [&](const Scheme& scheme) {
      if (by_columns_ != is_stored_by_columns(config_.method) || (by_columns_ && !stack_.empty())) return false;
      if (scheme.numbers == Scheme::Numbers::kFp8) return has_type(codes, "F8_E4M3");
      if (scheme.numbers != Scheme::Numbers::kInteger) return has_type(codes, "U8");
      return codes.name == name_ ? has_type(codes, "I8") && scheme.bits == 8 : has_type(codes, "I32");
    };
    std::vector<Scheme> schemes;
    std::ranges::copy_if(config_.schemes, std::back_inserter(schemes), has_such_codes);
    if (!schemes.empty()) return schemes;
    codes.reject(fmt::format("is quantised in type {}, but the config's quantization_config declares no such matrix",
                             codes.stored.type.name));
  }

  Sides code_shape(const Scheme& scheme, const MappedTensor& codes) const {
    const std::int64_t each = 8 * codes.stored.type.bytes / scheme.bits;
    if (config_.method == QuantMethod::kAwq) return {columns_, ceil_div(rows_, each)};
    return by_columns_ ? Sides{ceil_div(columns_, each), rows_} : stacked({rows_, ceil_div(columns_, each)});
  }

  int fit_of(const Scheme& scheme, const MappedTensor& codes, const MappedTensor& scales) const {
    if (codes.stored.shape != code_shape(scheme, codes)) return 0;
    const std::int64_t groups = scheme.groups(columns_);
    return holds_grid(scales, rows_, scheme.block_rows, groups) || holds_halves(scales, scheme.block_rows, groups) ? 2
                                                                                                                   : 1;
  }

  bool holds_grid(const MappedTensor& tensor, std::int64_t part_rows, std::int64_t block_rows,
                  std::int64_t groups) const {
    const std::int64_t blocks = rows_ / part_rows * ceil_div(part_rows, block_rows);
    const Sides& shape = tensor.stored.shape;
    if (by_columns_) return shape == Sides{groups, blocks};
    return shape == stacked({blocks, groups}) || shape == stacked({blocks, 1, groups, 1}) ||
           (groups == 1 && shape == stacked({blocks})) || (groups == 1 && blocks == 1 && shape == stack_);
  }

  /// A stack's gates and their partners may have been quantised apart, and joined afterwards.
  bool holds_halves(const MappedTensor& tensor, std::int64_t block_rows, std::int64_t groups) const {
    return !stack_.empty() && name_.find("gate_up_proj") != std::string::npos && rows_ % 2 == 0 &&
           holds_grid(tensor, rows_ / 2, block_rows, groups);
  }

  StoredGrid grid_of(const MappedTensor& tensor, std::int64_t block_rows, std::int64_t groups) const {
    const bool is_whole = holds_grid(tensor, rows_, block_rows, groups);
    const bool is_halved = holds_halves(tensor, block_rows, groups);
    const std::int64_t blocks = ceil_div(rows_, block_rows);
    if (!is_whole && !is_halved) tensor.reject_shape(by_columns_ ? Sides{groups, blocks} : stacked({blocks, groups}));
    if (is_whole && is_halved && rows_ / 2 % block_rows != 0) {
      tensor.reject(fmt::format("does not show whether its blocks of {} rows start anew after the {} gates", block_rows,
                                rows_ / 2));
    }
    return {bytes_of(tensor), field_of_type(tensor), groups, block_rows, is_whole ? rows_ : rows_ / 2, by_columns_};
  }

  void read_codes(const MappedTensor& codes) {
    const Sides shape = code_shape(matrix_.scheme, codes);
    codes.check_shape(shape);
    Packing packing = has_type(codes, "I8") ? Packing::kSignedRows : Packing::kRows;
    if (by_columns_) packing = config_.method == QuantMethod::kAwq ? Packing::kAwq : Packing::kGptq;
    matrix_.codes = {bytes_of(codes), packing, matrix_.scheme.bits, columns_, shape.back() * codes.stored.type.bytes};
  }

  void read_scales(const MappedTensor& scales) {
    const Scheme& scheme = matrix_.scheme;
    switch (scheme.numbers) {
      case Scheme::Numbers::kInteger: check_type(scales, {"F32", "F16", "BF16"}); break;
      case Scheme::Numbers::kFp8: check_type(scales, {"F32", "F16", "BF16", "F8_E8M0", "U8"}); break;
      case Scheme::Numbers::kNvfp4: check_type(scales, {"F8_E4M3"}); break;
      case Scheme::Numbers::kMxfp4: check_type(scales, {"U8", "F8_E8M0"}); break;
    }
    matrix_.scales = grid_of(scales, scheme.block_rows, scheme.groups(columns_));
  }

  void read_zero_points() {
    Scheme& scheme = matrix_.scheme;
    const std::string name = by_columns_ ? beside_weight(name_, "qzeros") : name_ + "_zero_point";
    const bool is_gptq = matrix_.codes.packing == Packing::kGptq;
    if (scheme.is_symmetric && !is_gptq && !tensors_.contains(name)) return;
    const MappedTensor& zeros = tensors_.at(name);
    if (by_columns_) check_type(zeros, {"I32"});
    check_type(zeros, {"I32", "I8"});
    const bool is_packed = has_type(zeros, "I32");
    if (is_packed && scheme.block_rows != 1) check_type(zeros, {"I8"});
    const StoredGrid grid = grid_of(zeros, is_packed ? 32 / scheme.bits : scheme.block_rows, matrix_.scales.groups);
    const std::span bytes(reinterpret_cast<const std::int8_t*>(grid.data.bytes.data()), grid.data.bytes.size());
    const int middle = 1 << (scheme.bits - 1);
    if (!is_packed && std::ranges::any_of(bytes, [&](int zero) { return zero < -middle || zero >= middle; })) {
      zeros.reject(fmt::format("has a zero point that does not fit {} bits", scheme.bits));
    }
    matrix_.zero_points = grid;
    matrix_.zero_point_addend = config_.method == QuantMethod::kGptq ? 1 : 0;
    // The stored zero points count, whatever the config says of them.
    const int middle_byte = is_packed ? (middle - matrix_.zero_point_addend) * (scheme.bits == 4 ? 0x11 : 1) : 0;
    scheme.is_symmetric = scheme.is_symmetric && bytes.front() == static_cast<std::int8_t>(middle_byte) &&
                          std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
  }

  void read_global_scales() {
    matrix_.global_scale_divides = config_.method != QuantMethod::kModelOpt;
    const MappedTensor& scales = tensors_.at(name_ + (matrix_.global_scale_divides ? "_global_scale" : "_scale_2"));
    check_type(scales, {"F32", "F16", "BF16"});
    matrix_.global_scales = grid_of(scales, Scheme::kAll, 1);
  }

  void read_groups() {
    const std::string name = by_columns_ ? beside_weight(name_, "g_idx") : name_ + "_g_idx";
    const std::int64_t count = matrix_.scales.groups;
    if (!tensors_.contains(name) && (!matrix_.scheme.is_reordered || count == 1)) return;
    const MappedTensor& tensor = tensors_.at(name);
    if (!stack_.empty()) tensor.reject("reorders the groups of a stack, which is not implemented");
    check_type(tensor, {"I32"});
    tensor.check_shape({columns_});
    std::vector<std::int32_t> groups(columns_);
    std::memcpy(groups.data(), bytes_of(tensor).bytes.data(), groups.size() * sizeof(std::int32_t));
    // compressed-tensors leaves this in an index that it never filled.
    if (!by_columns_ && std::ranges::count(groups, -1) == columns_) return;
    for (const std::int32_t group : groups) {
      if (group < 0 || group >= count)
        tensor.reject(fmt::format("names group {}, but a row has {} groups", group, count));
    }
    matrix_.groups = std::move(groups);
  }

  const MappedTensors& tensors_;
  const QuantisationConfig& config_;
  const std::string& name_;
  /// The number of matrices, or nothing for one alone.
  Sides stack_;
  std::int64_t rows_;
  std::int64_t columns_;
  bool by_columns_ = false;
  StoredMatrix matrix_;
};

/// Null for a matrix of floats, and for one that is missing.
const MappedTensor* find_codes(const MappedTensors& tensors, const QuantisationConfig& config,
                               const std::string& name) {
  for (const std::string& other : {beside_weight(name, "qweight"), name + "_packed"}) {
    if (const MappedTensor* codes = tensors.find(other)) return codes;
  }
  const MappedTensor* own = tensors.find(name);
  if (own == nullptr) return nullptr;
  const bool is_declared = config.method != QuantMethod::kNone;
  const bool has_scales = tensors.contains(name + "_scale") || tensors.contains(name + "_scale_inv");
  const bool is_quantised = own->stored.type.weight_type ? is_declared && has_scales : is_declared || has_scales;
  return is_quantised ? own : nullptr;
}

}  // namespace

bool stores_matrix(const MappedTensors& tensors, const std::string& name) {
  return tensors.contains(name) || tensors.contains(name + "_packed") ||
         tensors.contains(beside_weight(name, "qweight"));
}

bool packs_matrix(const MappedTensors& tensors, const std::string& name) {
  return tensors.contains(name + "_blocks") || tensors.contains(beside_weight(name, "qweight"));
}

std::optional<Weight> read_quantised(const MappedTensors& tensors, const QuantisationConfig& config,
                                     const TensorRequest& request) {
  if (request.shape.size() != 2 && request.shape.size() != 3) return std::nullopt;
  const MappedTensor* blocks = tensors.find(request.name + "_blocks");
  const MappedTensor* codes = blocks != nullptr ? blocks : find_codes(tensors, config, request.name);
  if (codes == nullptr) return std::nullopt;
  if (!tensors.are_safetensors()) codes->reject("is quantised, and such tensors are read only from safetensors files");
  if (request.use == TensorRequest::Use::kTransposedMatrix) {
    codes->reject("is quantised as [inputs, outputs], which is not implemented");
  }
  MatrixReader reader(tensors, config, request);
  return decode_matrix(blocks != nullptr ? std::move(reader).read_blocks(*codes) : std::move(reader).read(*codes));
}

}  // namespace unspool
