#pragma once

// A request's way through this folder: parse.cpp reads JSON or flags into a Request, through the table of fields.
// RequestResolver then checks it, tokenizes it, and merges it with the model's defaults into Settings.

#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "backend/step.h"
#include "base/json.h"
#include "request/model_settings.h"
#include "unspool/request.h"

namespace unspool {

/// A row of the one table that JSON, flags and generation_config.json are all read, checked and resolved through.
struct Field {
  struct Access {
    void (*read)(std::string_view name, const Json& value, Request& request);
    bool (*is_set)(const Request& request);
    void (*clear)(Request& request);
    /// Empty unless the field is a number, and set.
    std::optional<double> (*number)(const Request& request);
    /// Null unless the field has a member in SamplingParams.
    void (*write)(double value, SamplingParams& params) = nullptr;
    /// That member's default.
    double neutral = 0;
    /// Takes the place of `read` for RequestField::Kind::kJson.
    void (*read_ordered)(std::string_view name, const OrderedJson& value, Request& request) = nullptr;
  };

  /// The numbers that a field takes. None takes infinity or NaN.
  struct Range {
    double least = -std::numeric_limits<double>::infinity();
    double most = std::numeric_limits<double>::infinity();
    bool is_positive = false;
  };

  /// What a member of SamplingParams has to do with sampling.
  enum class Use {
    kAlways,
    kWhenSampling,
    /// Acts when sampling, and asks for it unless its value keeps every token.
    kFilter,
  };

  RequestField about;
  Access access;
  Range range;
  /// Its key in generation_config.json, if it has one. Where that gives a neutral value, a wrong value in the file
  /// stops only the requests that it would act on. Otherwise it stops the model from loading.
  ModelSetting in_model;
  Use use = Use::kAlways;

  bool is_filter() const { return use == Use::kFilter; }
};

std::span<const Field> field_table();

/// Null for an unknown name.
const Field* find_field(std::string_view name);

/// Whether the request sets this field or switches it off, so that the model's value does not count.
bool overrides(const Request& request, std::string_view field);

bool is_neutral(const ModelSetting& setting, const Json& value);

}  // namespace unspool
